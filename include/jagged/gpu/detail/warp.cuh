// A thread's place in its warp and block, and what a whole warp does together.
#pragma once

#include <jagged/gpu/detail/vendor.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

using tuning::block_threads;
using tuning::warp_threads;
inline constexpr int block_warps = block_threads / warp_threads;

JAGGED_DEVICE_INLINE int thread() { return static_cast<int>(thread_index()); }
JAGGED_DEVICE_INLINE int warp_lane() { return static_cast<int>(thread_index() % warp_threads); }
JAGGED_DEVICE_INLINE int block_warp() { return static_cast<int>(thread_index() / warp_threads); }

JAGGED_DEVICE_INLINE LaneMask lanes_below() { return (LaneMask{1} << warp_lane()) - 1; }

/// Lets a type with a constructor be JAGGED_SHARED.
template <class T>
struct RawStorage {
  alignas(T) std::byte bytes[sizeof(T)];

  JAGGED_DEVICE_INLINE T& get() { return *reinterpret_cast<T*>(bytes); }
};

/// For a type of any number of words.
template <class T>
JAGGED_DEVICE_INLINE T from_lane_below(T x, int distance) {
  unsigned words[sizeof(T) / 4];
  __builtin_memcpy(words, &x, sizeof x);
#pragma unroll
  for (unsigned& word : words) word = word_from_lane_below(word, distance);
  __builtin_memcpy(&x, words, sizeof x);
  return x;
}

/// The sum over this lane and those below it.
template <class T>
JAGGED_DEVICE T warp_inclusive_sum(T x) {
#pragma unroll
  for (int distance = 1; distance < warp_threads; distance *= 2) {
    const T below = from_lane_below(x, distance);
    if (warp_lane() >= distance) x += below;
  }
  return x;
}

/// `first_above` in a fraction of the trips to memory. Each `Lanes` neighbours must call it alike.
template <int Lanes = warp_threads>
JAGGED_DEVICE Index warp_first_above(const auto& sorted, Index first, Index last, Index value) {
  const int lane = warp_lane() % Lanes, first_lane = warp_lane() - lane;
  const LaneMask members = whole_warp >> (warp_threads - Lanes) << first_lane;
  while (first < last) {
    const auto step = static_cast<Index>(to_size(last - first + Lanes - 1) / Lanes);
    const Index probe = first + (lane + 1) * step - 1;
    const LaneMask above =
        (ballot(probe >= last || sorted[probe] > value, members) & members) >> first_lane;
    if (above == 0) return last;
    first += lowest_lane(above) * step;
    last = lesser(first + step - 1, last);
  }
  return first;
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
