// Stochastic rounding to the 16-bit formats, with the same bits on every back end.
//
// One text serves a float and a vector of them. So it has no branch, and passes vectors only by
// reference: by value, their calling convention would depend on the instruction set.
#pragma once

#include <jagged/core/half.hpp>

namespace jagged::detail {

template <class To, class From>
JAGGED_HOST_DEVICE __attribute__((always_inline)) inline void copy_bits(To& to, const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  __builtin_memcpy(&to, &from, sizeof to);
}

/// Moves `x` to one of its two neighbours in `T`, the nearer with the greater chance, so that on
/// average it stays where it is. What lies beyond the largest finite `T` is left for the usual
/// rounding. `seed` is that of the row.
template <class T, class Floats, class Words>
JAGGED_HOST_DEVICE __attribute__((always_inline)) inline void round_stochastically(
    Floats& x, std::uint64_t seed, const Words& column) {
  Words noise = (column + static_cast<std::uint32_t>(seed)) * 0x9e3779b1U;
  noise = (noise ^ (noise >> 15) ^ static_cast<std::uint32_t>(seed >> 32)) * 0x85ebca6bU;
  noise = (noise ^ (noise >> 13)) * 0xc2b2ae35U;

  constexpr bool half = std::same_as<T, Half>;
  constexpr std::uint32_t dropped_bits = half ? 13 : 16;
  constexpr std::uint32_t largest = half ? 0x477fe000 : 0x7f7f0000;
  Words bits;
  copy_bits(bits, x);
  Words magnitude = bits & 0x7fffffffU;
  const Words dropped = (0U - ((magnitude - largest) >> 31)) >> (32 - dropped_bits);
  noise = (noise >> (32 - dropped_bits)) & dropped;
  if constexpr (half) {
    // Below 2^-14 the steps stop shrinking. Lifted by that much, a value lies among equal steps.
    constexpr std::uint32_t least_normal = 0x38800000;
    const Words lift_bits = (0U - ((magnitude - least_normal) >> 31)) & least_normal;
    Floats lift;
    copy_bits(lift, lift_bits);
    copy_bits(x, magnitude);
    x += lift;
    copy_bits(magnitude, x);
    magnitude = (magnitude + noise) & ~dropped;
    copy_bits(x, magnitude);
    x -= lift;
    copy_bits(magnitude, x);
    bits = magnitude | (bits & 0x80000000U);
  } else {
    bits = (bits + noise) & ~dropped;
  }
  copy_bits(x, bits);
}

}  // namespace jagged::detail
