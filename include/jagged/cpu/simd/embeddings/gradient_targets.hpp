// Compiles the sums of a gradient for each instruction set, as ../targets.hpp does. They depend on
// no type of the user's, so a program that links jagged::compiled need not parse them.
#pragma once

#include <jagged/cpu/simd/targets.hpp>

namespace jagged::detail::cpu_backend {

#define JAGGED_TARGET
namespace portable {
#include <jagged/cpu/simd/embeddings/sum_terms.inl>
}  // namespace portable
#undef JAGGED_TARGET

#ifdef JAGGED_X86
#define JAGGED_TARGET JAGGED_AVX2
namespace avx2 {
#include <jagged/cpu/simd/embeddings/sum_terms.inl>
}  // namespace avx2
#undef JAGGED_TARGET

#define JAGGED_TARGET JAGGED_AVX512
namespace avx512 {
#include <jagged/cpu/simd/embeddings/sum_terms.inl>
}  // namespace avx512
#undef JAGGED_TARGET
#endif

}  // namespace jagged::detail::cpu_backend
