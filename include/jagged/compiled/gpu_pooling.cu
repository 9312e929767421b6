#include <jagged/compiled/instances.hpp>
#include <jagged/gpu/pooled_lookup.cuh>
#include <jagged/gpu/sequence_lookup.cuh>

JAGGED_GPU_POOLING(JAGGED_DEFINE)
