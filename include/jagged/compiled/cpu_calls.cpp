#include <jagged/cpu/detail/scan.hpp>
#include <jagged/cpu/detail/sort.hpp>
#include <jagged/jagged.hpp>

JAGGED_HOST_CLASSES()
JAGGED_HOST_CALLS(JAGGED_DEFINE)
JAGGED_CPU_PRIMITIVES(JAGGED_DEFINE)
JAGGED_CALLS(JAGGED_DEFINE, cpu::Executor)
