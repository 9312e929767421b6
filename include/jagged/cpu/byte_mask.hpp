// Masks by table, which take one load on any instruction set.
#pragma once

#include <array>
#include <cstddef>

#include <jagged/core/config.hpp>

namespace jagged::detail::cpu_backend {

inline constexpr Index longest_mask = 256;

/// `longest_mask` bytes, of which the first `ones` are all ones and the rest zero.
inline const unsigned char* byte_mask(Index ones) {
  constexpr Index edge =
      longest_mask + 32;  // in mid-line, so that a short mask's load is not split
  alignas(64) static constexpr auto ones_then_zeros = [] {
    std::array<unsigned char, edge + longest_mask> bytes{};
    for (std::size_t i = 0; i < edge; ++i) bytes[i] = 0xff;
    return bytes;
  }();
  return ones_then_zeros.data() + edge - ones;
}

}  // namespace jagged::detail::cpu_backend
