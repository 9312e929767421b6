#include <jagged/compiled/instances.hpp>
#include <jagged/cpu/detail/update.hpp>
#include <jagged/training/rules.hpp>

JAGGED_UPDATES(JAGGED_DEFINE, cpu_backend)
