// A thread's place in its warp and block, and a search by a whole warp.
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

/// `first_above` in a fifth of the trips to memory. All lanes must call it alike.
__device__ Index warp_first_above(const auto& sorted, Index first, Index last, Index value) {
  while (first < last) {
    const Index step = (last - first + warp_threads - 1) >> 5;
    const Index probe = first + (warp_lane() + 1) * step - 1;
    const unsigned above = __ballot_sync(whole_warp, probe >= last || sorted[probe] > value);
    if (above == 0) return last;
    first += (__ffs(static_cast<int>(above)) - 1) * step;
    last = lesser(first + step - 1, last);
  }
  return first;
}

}  // namespace jagged::detail::gpu_backend
