// Compiles the sums of a gradient for each instruction set, as ../targets.hpp does. They depend on
// no type of the user's, so a program that links jagged::compiled need not parse them.
#pragma once

#include <jagged/cpu/simd/targets.hpp>

namespace jagged::detail::cpu_backend {

#define JAGGED_KERNELS "jagged/cpu/simd/embeddings/sum_terms.inl"
#include <jagged/cpu/simd/in_each_target.inl>

}  // namespace jagged::detail::cpu_backend
