#include <jagged/sharding.hpp>

JAGGED_PLANNER(JAGGED_DEFINE)
JAGGED_SHARDING(JAGGED_DEFINE, cpu::Executor)
