#include <jagged/compiled/instances.hpp>
#include <jagged/io/criteo/detail/text_batches.hpp>

JAGGED_CRITEO(JAGGED_DEFINE)
