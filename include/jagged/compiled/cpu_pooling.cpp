#include <jagged/compiled/instances.hpp>
#include <jagged/cpu/detail/pool_features.hpp>
#include <jagged/cpu/detail/sequence_lookup.hpp>

JAGGED_CPU_POOLING(JAGGED_DEFINE)
