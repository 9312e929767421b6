// Stochastic rounding to the 16-bit formats, with the same bits on every back end.
//
// One text serves a float and a vector of them. So it only selects, and passes vectors only by
// reference: by value, their calling convention would depend on the instruction set.
#pragma once

#include <jagged/core/half.hpp>

namespace jagged::detail {

template <class To, class From>
JAGGED_HOST_DEVICE __attribute__((always_inline)) inline void copy_bits(To& to, const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  __builtin_memcpy(&to, &from, sizeof to);
}

/// A column's noise is a hash of its counter, and each column's counter is this much after the
/// last.
inline constexpr std::uint32_t noise_step = 0x9e3779b1U;

/// `seed` is that of the row.
JAGGED_HOST_DEVICE inline std::uint32_t noise_counter(std::uint64_t seed, Index column) {
  return static_cast<std::uint32_t>(seed + to_size(column)) * noise_step;
}

/// Moves `x` to one of its two neighbours in `T`, the nearer with the greater chance, so that on
/// average it stays where it is. What lies beyond the largest finite `T` is left for the usual
/// rounding.
template <class T, class Floats, class Words>
JAGGED_HOST_DEVICE __attribute__((always_inline)) inline void round_stochastically(
    Floats& x, std::uint64_t seed, const Words& counter) {
  Words noise = (counter ^ (counter >> 15) ^ static_cast<std::uint32_t>(seed >> 32)) * 0x85ebca6bU;
  noise = (noise ^ (noise >> 13)) * 0xc2b2ae35U;

  constexpr bool half = std::same_as<T, Half>;
  constexpr std::uint32_t dropped_bits = half ? 13 : 16;
  constexpr std::uint32_t largest = half ? 0x477fe000 : 0x7f7f0000;
  constexpr float least_normal = 0x1p-14f;
  Words given, bits;
  copy_bits(given, x);
  const Words magnitude_bits = given & 0x7fffffffU;
  Floats magnitude;
  copy_bits(magnitude, magnitude_bits);
  x = magnitude;
  // Below 2^-14 the steps stop shrinking. Lifted by that much, a value lies among equal steps.
  if constexpr (half) x = magnitude < least_normal ? x + least_normal : x;
  copy_bits(bits, x);
  const Words rounded = (bits + (noise >> (32 - dropped_bits))) & ~0U << dropped_bits;
  bits = magnitude_bits < largest ? rounded : bits;  // by bits, so a NaN stays under -ffast-math
  copy_bits(x, bits);
  if constexpr (half) x = magnitude < least_normal ? x - least_normal : x;
  copy_bits(bits, x);
  copy_bits(x, bits | (given & 0x80000000U));
}

}  // namespace jagged::detail
