// A thread's place in its warp and block, and what a whole warp does together.
#pragma once

#include <jagged/gpu/tuning.cuh>

namespace jagged::detail::gpu_backend {

using tuning::block_threads;
inline constexpr int warp_threads = 32;
inline constexpr unsigned whole_warp = 0xffffffff;
inline constexpr int block_warps = block_threads / warp_threads;

__device__ __forceinline__ int thread() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int warp_lane() { return static_cast<int>(threadIdx.x % warp_threads); }
__device__ __forceinline__ int block_warp() { return static_cast<int>(threadIdx.x / warp_threads); }

/// Asks for a line ahead of its use, and holds no register for it.
__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

/// `__shfl_up_sync` for a type of any number of words.
template <class T>
__device__ __forceinline__ T from_lane_below(T x, int distance) {
  unsigned words[sizeof(T) / 4];
  __builtin_memcpy(words, &x, sizeof x);
#pragma unroll
  for (unsigned& word : words) word = __shfl_up_sync(whole_warp, word, distance);
  __builtin_memcpy(&x, words, sizeof x);
  return x;
}

/// The sum over this lane and those below it.
template <class T>
__device__ T warp_inclusive_sum(T x) {
#pragma unroll
  for (int distance = 1; distance < warp_threads; distance *= 2) {
    const T below = from_lane_below(x, distance);
    if (warp_lane() >= distance) x += below;
  }
  return x;
}

/// `first_above` in a fraction of the trips to memory. Each `Lanes` neighbours must call it alike.
template <int Lanes = warp_threads>
__device__ Index warp_first_above(const auto& sorted, Index first, Index last, Index value) {
  const int lane = warp_lane() % Lanes, first_lane = warp_lane() - lane;
  const unsigned members = whole_warp >> (warp_threads - Lanes) << first_lane;
  while (first < last) {
    const auto step = static_cast<Index>(to_size(last - first + Lanes - 1) / Lanes);
    const Index probe = first + (lane + 1) * step - 1;
    const unsigned above =
        (__ballot_sync(members, probe >= last || sorted[probe] > value) & members) >> first_lane;
    if (above == 0) return last;
    first += (__ffs(static_cast<int>(above)) - 1) * step;
    last = lesser(first + step - 1, last);
  }
  return first;
}

}  // namespace jagged::detail::gpu_backend
