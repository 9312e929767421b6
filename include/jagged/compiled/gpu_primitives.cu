#include <jagged/compiled/instances.hpp>
#include <jagged/gpu/choose_best.cuh>
#include <jagged/gpu/reduce.cuh>
#include <jagged/gpu/reduce_scalars.cuh>

JAGGED_GPU_PRIMITIVES(JAGGED_DEFINE)
