#include <jagged/sharding.hpp>
JAGGED_SHARDING(JAGGED_DEFINE, gpu::Executor)

#ifdef JAGGED_STORAGE_COMPILED
#include <jagged/storage.hpp>
JAGGED_STORAGE(JAGGED_DEFINE, gpu::Executor)
#endif
