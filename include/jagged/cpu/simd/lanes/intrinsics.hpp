// The processor's intrinsics.
#pragma once

#include <jagged/cpu/simd.hpp>

#if defined(__aarch64__) && !defined(JAGGED_DEVICE_CODE)
#include <arm_neon.h>
#elif !defined(JAGGED_X86)
#elif defined(__clang__) || __GNUC__ > 16 || defined(_IMMINTRIN_H_INCLUDED)
#include <immintrin.h>
#else
// g++ takes as long over <immintrin.h> as over the rest of jagged. These are the parts in use,
// which ask only for its guard. A later #include of the whole still works.
// clang-format off
#include <smmintrin.h>
#define _IMMINTRIN_H_INCLUDED  // NOLINT(bugprone-reserved-identifier)
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <avx512fintrin.h>
#undef _IMMINTRIN_H_INCLUDED
// clang-format on
#endif
