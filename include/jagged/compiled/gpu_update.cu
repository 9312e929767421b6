#include <jagged/compiled/instances.hpp>
#include <jagged/gpu/update.cuh>
#include <jagged/training/rules.hpp>

JAGGED_UPDATES(JAGGED_DEFINE, JAGGED_GPU_BACKEND)
