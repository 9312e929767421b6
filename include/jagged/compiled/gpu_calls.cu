#include <jagged/gpu.cuh>

JAGGED_CALLS(JAGGED_DEFINE, gpu::Executor)
