#ifdef JAGGED_STORAGE_COMPILED
#include <jagged/dist/plan/detail/plan_json.hpp>
#include <jagged/io/arrays/detail/safetensors_header.hpp>
#include <jagged/storage.hpp>

JAGGED_FILES(JAGGED_DEFINE)
JAGGED_STORAGE(JAGGED_DEFINE, cpu::Executor)
#endif
