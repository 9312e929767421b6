// Lets a kernel end with work that needs all its blocks' results, in place of another launch.
#pragma once

#include <jagged/gpu/cuda/detail/warp.cuh>

namespace jagged::detail::gpu_backend {

/// Whether this block is the last of its grid to get here. That one sees all that the others wrote
/// before. All threads must call it. `count` must be zero, and is so again afterwards.
__device__ inline bool is_last_block(unsigned* count) {
  __syncthreads();
  bool last = false;
  if (thread() == 0) {
    __threadfence();
    last = atomicInc(count, gridDim.x - 1) == gridDim.x - 1;
    __threadfence();
  }
  return __syncthreads_or(last) != 0;
}

}  // namespace jagged::detail::gpu_backend
