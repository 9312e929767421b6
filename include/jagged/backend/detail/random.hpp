// Random numbers that are a function of their coordinates, so that every back end, thread count
// and sharding draws the same ones.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged::detail {

/// Folds `coordinate` into `state` with one step of SplitMix64.
JAGGED_HOST_DEVICE constexpr std::uint64_t mix(std::uint64_t state, Index coordinate) {
  std::uint64_t x = state + (static_cast<std::uint64_t>(coordinate) + 1) * 0x9e3779b97f4a7c15;
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9;
  x = (x ^ (x >> 27)) * 0x94d049bb133111eb;
  return x ^ (x >> 31);
}

/// A table's stream depends on its name, not on its place among the others.
constexpr std::uint64_t table_stream(std::uint64_t seed, std::string_view name) {
  std::uint64_t state = mix(seed, 0);
  for (const char c : name) state = mix(state, static_cast<unsigned char>(c));
  return state;
}

/// Uniform in (-bound, bound). Only the last product rounds, so no compiler can change the bits.
JAGGED_HOST_DEVICE inline float uniform(std::uint64_t random, float bound) {
  const auto odd = static_cast<std::int32_t>(random >> 39 | 1) - (1 << 24);
  return static_cast<float>(odd) * 0x1p-24f * bound;
}

}  // namespace jagged::detail
