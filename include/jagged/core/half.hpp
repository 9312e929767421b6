// The 16-bit floating-point storage types. Arithmetic on them happens in float.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged {
namespace detail {

template <class To, class From>
JAGGED_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  __builtin_memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

/// By the bits, which no compiler flag can assume away.
JAGGED_HOST_DEVICE inline bool is_finite(float x) {
  return (bit_cast<std::uint32_t>(x) & 0x7f800000) != 0x7f800000;
}

/// `bits >> shift`, rounded to nearest with ties to even.
JAGGED_HOST_DEVICE constexpr std::uint32_t shift_rounded(std::uint32_t bits, std::uint32_t shift) {
  return (bits + (1U << (shift - 1)) - 1 + ((bits >> shift) & 1)) >> shift;
}

}  // namespace detail

/// IEEE 754 binary16, laid out like `__half` and `torch.float16`. Rounds to nearest even.
struct Half {
  /// The encoding. Through `operator float`, it converts exactly.
  std::uint16_t bits;

  Half() = default;

  JAGGED_HOST_DEVICE Half(float value) {
#ifdef __CUDA_ARCH__
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
#elif defined(JAGGED_DEVICE_CODE)
    bits = detail::bit_cast<std::uint16_t>(static_cast<_Float16>(value));
#else
    const auto word = detail::bit_cast<std::uint32_t>(value);
    const std::uint32_t magnitude = word & 0x7fffffff;
    const std::uint32_t exponent = magnitude >> 23;
    std::uint32_t result = 0;  // below 2^-25
    if (magnitude > 0x7f800000) {
      result = 0x7e00;
    } else if (exponent >= 127 + 16) {
      result = 0x7c00;
    } else if (exponent >= 127 - 14) {  // a carry out of the mantissa rightly reaches infinity
      result = detail::shift_rounded(magnitude - ((127 - 15) << 23), 13);
    } else if (exponent >= 127 - 25) {
      result = detail::shift_rounded((magnitude & 0x7fffff) | 0x800000, 126 - exponent);
    }
    bits = static_cast<std::uint16_t>(result | ((word >> 16) & 0x8000));
#endif
  }

  JAGGED_HOST_DEVICE operator float() const {
#ifdef __CUDA_ARCH__
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
#elif defined(JAGGED_DEVICE_CODE)
    return detail::bit_cast<_Float16>(bits);
#else
    const std::uint32_t magnitude = bits & 0x7fffU;
    const std::uint32_t rebias = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
    const std::uint32_t word =
        magnitude < 0x400
            ? detail::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24f)
            : (magnitude << 13) + (rebias << 23);
    return detail::bit_cast<float>(word | ((bits & 0x8000U) << 16));
#endif
  }
};

/// A float's upper half, as `__nv_bfloat16` and `torch.bfloat16` are. Rounds to nearest even.
struct BFloat16 {
  /// The encoding. Through `operator float`, it converts exactly.
  std::uint16_t bits;

  BFloat16() = default;

  JAGGED_HOST_DEVICE BFloat16(float value) {
    const auto word = detail::bit_cast<std::uint32_t>(value);
    const bool nan = (word & 0x7fffffff) > 0x7f800000;  // rounding could make it infinite
    bits = static_cast<std::uint16_t>(nan ? (word >> 16) | 0x40 : detail::shift_rounded(word, 16));
  }

  JAGGED_HOST_DEVICE operator float() const {
    return detail::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16);
  }
};

/// The types that tables and pooled outputs hold.
template <class T>
concept Floating = std::same_as<T, float> || std::same_as<T, Half> || std::same_as<T, BFloat16>;

}  // namespace jagged
