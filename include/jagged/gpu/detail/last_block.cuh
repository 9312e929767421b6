// Lets a kernel end with work that needs all its blocks' results, in place of another launch.
#pragma once

#include <jagged/gpu/detail/warp.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// Whether this block is the last of its grid to get here. That one sees all that the others wrote
/// before. All threads must call it. `count` must be zero, and is so again afterwards.
JAGGED_DEVICE inline bool is_last_block(unsigned* count) {
  sync_block();
  bool last = false;
  if (thread() == 0) {
    fence_device();
    last = count_around(count, grid_blocks() - 1) == grid_blocks() - 1;
    fence_device();
  }
  return sync_block_or(last);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
