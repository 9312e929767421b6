// Compiles the SIMD kernels once for each instruction set, with no compiler flag.
#pragma once

#include <jagged/backend/detail/rounding.hpp>
#include <jagged/cpu/simd/embeddings/chunk.hpp>
#include <jagged/cpu/simd/embeddings/listed_bags.hpp>
#include <jagged/cpu/simd/embeddings/tiles.hpp>
#include <jagged/cpu/simd/lanes/intrinsics.hpp>

// Wherever JAGGED_TARGET is nothing or one of these.
#define JAGGED_AVX2 __attribute__((target("avx2,fma,f16c")))
#define JAGGED_AVX512 __attribute__((target("avx2,fma,f16c,avx512f,avx512bw,avx512vl,avx512dq")))
#define JAGGED_TARGET_INLINE JAGGED_TARGET __attribute__((always_inline)) inline

namespace jagged::detail::cpu_backend {

#define JAGGED_TARGET
namespace portable {
inline constexpr int max_lanes = 4;
using NarrowTarget = struct Target;
#ifdef JAGGED_X86
inline constexpr bool is_last_resort = true;  // for processors without AVX2, so kept small
#else
inline constexpr bool is_last_resort = false;
#endif
#include <jagged/cpu/simd/lanes/portable.inl>

#include <jagged/cpu/simd/kernels.inl>
#ifndef JAGGED_X86  // the last resort does without these
#include <jagged/cpu/simd/embeddings/gather.inl>
#include <jagged/cpu/simd/embeddings/pool_listed.inl>
#endif
}  // namespace portable
#undef JAGGED_TARGET

#ifdef JAGGED_X86
#define JAGGED_TARGET_HAS_F16C

#define JAGGED_TARGET JAGGED_AVX2
namespace avx2 {
inline constexpr int max_lanes = 8;
using NarrowTarget = struct Target;
inline constexpr bool is_last_resort = false;
#include <jagged/cpu/simd/lanes/portable.inl>

#include <jagged/cpu/simd/lanes/avx2.inl>

#include <jagged/cpu/simd/kernels.inl>

#include <jagged/cpu/simd/embeddings/gather.inl>
#include <jagged/cpu/simd/embeddings/pool_listed.inl>
#include <jagged/cpu/simd/embeddings/pool_long.inl>
#include <jagged/cpu/simd/embeddings/pool_rows.inl>
}  // namespace avx2
#undef JAGGED_TARGET

#define JAGGED_TARGET JAGGED_AVX512
namespace avx512 {
inline constexpr int max_lanes = 16;
using NarrowTarget = avx2::Target;
inline constexpr bool is_last_resort = false;
#include <jagged/cpu/simd/lanes/avx512.inl>

#include <jagged/cpu/simd/kernels.inl>

#include <jagged/cpu/simd/embeddings/gather.inl>
#include <jagged/cpu/simd/embeddings/pool_long.inl>
#include <jagged/cpu/simd/embeddings/pool_rows.inl>
}  // namespace avx512
#undef JAGGED_TARGET

#undef JAGGED_TARGET_HAS_F16C
#endif

#if defined(__CUDA_ARCH__) && __CUDACC_VER_MAJOR__ == 12
// nvcc 12.4's device pass crashes on these kernels. It emits no host code, so it need not see them.
struct NeverRuns {
  template <class T>
  operator T() const {
    __builtin_unreachable();
  }
};

NeverRuns with_target(cpu::Simd /*simd*/, const auto& /*function*/) { return {}; }
#else
/// Calls `function(target)` with the tag of one instruction set's kernels.
auto with_target([[maybe_unused]] cpu::Simd simd, const auto& function) {
#ifdef JAGGED_X86
  if (simd == cpu::Simd::avx512) return function(avx512::Target{});
  if (simd == cpu::Simd::avx2) return function(avx2::Target{});
#endif
  return function(portable::Target{});
}
#endif

/// Orders streaming stores before whatever tells another thread that they are done.
inline void finish_streaming() {
#ifdef JAGGED_X86
  _mm_sfence();
#endif
}

}  // namespace jagged::detail::cpu_backend
