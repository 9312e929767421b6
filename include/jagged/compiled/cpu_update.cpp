#include <jagged/compiled/instances.hpp>
#include <jagged/cpu/detail/update_rows.hpp>
#include <jagged/training/rules.hpp>

JAGGED_CPU_CHUNKS(JAGGED_DEFINE)
JAGGED_UPDATES(JAGGED_DEFINE, cpu_backend)
