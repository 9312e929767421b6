// The instruction sets that kernels are compiled for, and which of them this processor has.
#pragma once

#include <jagged/core/config.hpp>

// A GPU compiler's device pass never runs these kernels, and is much faster without their
// intrinsics.
#if defined(__x86_64__) && !defined(JAGGED_DEVICE_CODE)
#define JAGGED_X86
#include <cpuid.h>
#endif

namespace jagged::cpu {

/// `portable` is 128-bit vectors: SSE2 on x86-64, NEON on AArch64.
enum class Simd : std::uint8_t { portable, avx2, avx512 };

/// The enumerator's name.
constexpr const char* to_string(Simd simd) {
  if (simd == Simd::portable) return "portable";
  return simd == Simd::avx2 ? "avx2" : "avx512";
}

/// The widest instruction set of this processor. All narrower ones run too.
inline Simd best_simd() {
#ifdef JAGGED_X86
  static const Simd best = [] {
    __builtin_cpu_init();
    unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
    __get_cpuid(1, &eax, &ebx, &ecx, &edx);  // older clang has no name for F16C
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !(ecx & bit_F16C)) {
      return Simd::portable;
    }
    const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
    return avx512 ? Simd::avx512 : Simd::avx2;
  }();
  return best;
#else
  return Simd::portable;
#endif
}

}  // namespace jagged::cpu
