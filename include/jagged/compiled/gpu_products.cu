// The GPU's attention and search.
#include <jagged/gpu.cuh>

JAGGED_PRODUCTS(JAGGED_DEFINE, JAGGED_GPU_BACKEND)
