// The products of up to 64 rows with up to 64 others, by one block, for attention and search.
//
// Each thread has a *patch* of 4 x 4. The 16 threads that share its own rows are neighbours.
#pragma once

#include <jagged/gpu/detail/warp.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

inline constexpr int patch = 4, patches_per_side = 16, tile_side = patch * patches_per_side;
static_assert(patches_per_side * patches_per_side == block_threads);

/// Rows of shared memory are padded, so that a column spreads over the banks.
struct alignas(16) TileRow {
  float at[tile_side + patch];

  JAGGED_DEVICE Floats4 four_from(int first) const {
    return *reinterpret_cast<const Floats4*>(at + first);
  }
};

using Patch = float[patch][patch];

JAGGED_DEVICE_INLINE int first_own() { return thread() / patches_per_side * patch; }
JAGGED_DEVICE_INLINE int first_other() { return thread() % patches_per_side * patch; }

/// Combines the values of `Threads` neighbours, and gives each the same result.
template <int Threads, class T>
JAGGED_DEVICE_INLINE T over_neighbours(T value, const auto& combine) {
#pragma unroll
  for (int distance = 1; distance < Threads; distance *= 2)
    value = combine(value, from_partner(value, distance));
  return value;
}

/// `out[i][j]` becomes the dot product of rows `first_own() + i` and `first_other() + j`, summed by
/// column, or 0 if there are not so many. `own(row, col)` and `other(row, col)` load one value.
/// All threads must call it; it waits for them before it writes `staged`.
JAGGED_DEVICE_INLINE void tile_dots(const auto& own, int own_rows, const auto& other,
                                    int other_rows, Index dim, TileRow (&staged)[tile_side],
                                    Patch& out) {
  constexpr int depth = tile_side / 2;
#pragma unroll
  for (int i = 0; i < patch * patch; ++i) out[i / patch][i % patch] = 0;
  for (Index first = 0; first < dim; first += depth) {
    const auto cols = static_cast<int>(lesser<Index>(dim - first, depth));
    const auto stage = [&](const auto& load, int rows, TileRow* to) {
      const int col = thread() % depth;
      for (int row = thread() / depth; col < cols && row < round_up(rows, patch);
           row += block_threads / depth)
        to[col].at[row] = row < rows ? load(row, first + col) : 0.0f;
    };
    sync_block();
    stage(own, own_rows, staged);
    stage(other, other_rows, staged + depth);
    sync_block();
    if (first_own() >= own_rows || first_other() >= other_rows) continue;
#pragma unroll 4
    for (int col = 0; col < cols; ++col) {
      const Floats4 a = staged[col].four_from(first_own()),
                    b = staged[depth + col].four_from(first_other());
      const float left[] = {a.x, a.y, a.z, a.w}, right[] = {b.x, b.y, b.z, b.w};
#pragma unroll
      for (int i = 0; i < patch * patch; ++i)
        out[i / patch][i % patch] =
            fmaf(left[i / patch], right[i % patch], out[i / patch][i % patch]);
    }
  }
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
