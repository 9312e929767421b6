#include <jagged/compiled/instances.hpp>
#include <jagged/cpu/detail/look_up_entries.hpp>
#include <jagged/cpu/detail/pool_features.hpp>
#include <jagged/cpu/simd/id_maps/targets.hpp>

JAGGED_CPU_POOLING(JAGGED_DEFINE)
