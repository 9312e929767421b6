// The CPU's attention and search.
#include <jagged/sequences.hpp>

JAGGED_PRODUCTS(JAGGED_DEFINE, cpu_backend)
