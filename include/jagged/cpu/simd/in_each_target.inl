// Includes the file JAGGED_KERNELS in the namespace of each instruction set, after targets.hpp.

#define JAGGED_TARGET
namespace portable {
#include JAGGED_KERNELS
}  // namespace portable
#undef JAGGED_TARGET

#ifdef JAGGED_X86
#define JAGGED_TARGET JAGGED_AVX2
namespace avx2 {
#include JAGGED_KERNELS
}  // namespace avx2
#undef JAGGED_TARGET

#define JAGGED_TARGET JAGGED_AVX512
namespace avx512 {
#include JAGGED_KERNELS
}  // namespace avx512
#undef JAGGED_TARGET
#endif

#undef JAGGED_KERNELS
