// Tiles of up to 64 rows by 64 columns in shared memory, and a block's products of them, for
// attention and search.
//
// A thread has a *patch* of a product: a few consecutive *own* rows, by four *others*. The 16
// threads that share its own rows are its *team*, and lie in one warp.
#pragma once

#include <jagged/backend/detail/stored_rows.hpp>
#include <jagged/gpu/detail/quad.cuh>
#include <jagged/gpu/detail/warp.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

inline constexpr int patch = 4, team_threads = 16, tile_side = patch * team_threads;
inline constexpr int teams = block_threads / team_threads;

/// The spare quad spreads a column over the banks.
struct TileRow {
  Quad quads[team_threads + 1];

  JAGGED_DEVICE_INLINE float& operator[](int col) { return quads[col / 4].values[col % 4]; }
};

using Patch = float[patch][patch];

/// A warp's teams alternate lane by lane. Then each pair of neighbours reads one other row, and
/// each pair of next neighbours one own row; so that shared memory may serve a pair at once.
inline constexpr int warp_teams = warp_threads / team_threads;

JAGGED_DEVICE_INLINE int team() { return block_warp() * warp_teams + warp_lane() % warp_teams; }
JAGGED_DEVICE_INLINE int team_member() { return warp_lane() / warp_teams; }

/// Each half of a team has half of the other rows. Neighbours take consecutive ones, which begin in
/// different banks.
inline constexpr int half_team = team_threads / 2, half_tile = tile_side / 2;

JAGGED_DEVICE_INLINE int team_half() { return team_member() / half_team; }
JAGGED_DEVICE_INLINE int row_in_half(int j) { return j * half_team + team_member() % half_team; }
JAGGED_DEVICE_INLINE int other_row(int j) { return team_half() * half_tile + row_in_half(j); }

/// Combines the values of a team, or of each half, and gives all those members the same result.
template <int Members = team_threads, class T>
JAGGED_DEVICE_INLINE T over_team(T value, const auto& combine) {
#pragma unroll
  for (int distance = 1; distance < Members; distance *= 2)
    value = combine(value, from_partner(value, distance * warp_teams));
  return value;
}

/// Whether rows of so many columns are floats that can be loaded a quad at a time.
JAGGED_DEVICE_INLINE bool has_whole_quads(const StoredRows& rows, Index cols) {
  return !is_quantized(rows.format) && cols % 4 == 0 && holds_quads(rows.data, rows.format) &&
         (rows.stride & (4 * element_bytes(rows.format) - 1)) == 0;
}

/// Columns `[first_col, first_col + cols)` of some rows.
struct TileSource {
  StoredRows stored;
  Index first_row;
  Index first_col;
  int rows;
  int cols;
};

/// A thread's part of a tile, on its way to shared memory. Making it starts the loads, so that they
/// overlap whatever comes before `put`. Unless it may be `Any` table, the source is an array of
/// floats.
template <int Rows = tile_side, bool Any = false>
class TileLoad {
  static constexpr int steps = Rows / teams;

 public:
  JAGGED_DEVICE_INLINE explicit TileLoad(const TileSource& from) : from_(from) {
    if (!has_whole_quads(from.stored, from.cols)) return;
    const std::byte* const first =
        row_at(0) + (from.first_col + col()) * element_bytes(from.stored.format);
    from.stored.format == Format::fp32 ? start<float>(first) : start<std::uint16_t>(first);
  }

  /// What the source lacks of the tile becomes zeros. Returns whether this part is all finite.
  JAGGED_DEVICE_INLINE bool put(TileRow* tile) const {
    float zero = 0;  // a value times zero is NaN unless it is finite
    const auto store = [&](int step, const Quad& quad) {
      tile[row(step)].quads[col() / 4] = quad;
#pragma unroll
      for (const float value : quad.values) zero = fmaf(value, 0, zero);
    };
    if (has_whole_quads(from_.stored, from_.cols)) {
      with_floating(from_.stored.format, [&]<class T>(T /*element*/) {
#pragma unroll
        for (int step = 0; step < steps; ++step) store(step, widen<T>(quads_[step]));
      });
    } else {
#pragma unroll 1
      for (int step = 0; step < steps; ++step) store(step, decode(step));
    }
    return is_finite(zero);
  }

 private:
  JAGGED_DEVICE_INLINE static int row(int step) { return step * teams + thread() / team_threads; }
  JAGGED_DEVICE_INLINE static int col() { return thread() % team_threads * 4; }

  JAGGED_DEVICE_INLINE const std::byte* row_at(int step) const {
    return from_.stored.data + (from_.first_row + row(step)) * from_.stored.stride;
  }

  template <class Stored>
  JAGGED_DEVICE_INLINE void start(const std::byte* at) {
    const int rows = col() < from_.cols ? from_.rows - row(0) : 0;
#pragma unroll
    for (int step = 0; step < steps; ++step, at += teams * from_.stored.stride) {
      if (step * teams < rows)
        quads_[step] = load_quad<true>(reinterpret_cast<const Stored*>(at), 4);
    }
  }

  JAGGED_DEVICE_INLINE Quad decode(int step) const {
    Quad quad{};
    if (row(step) >= from_.rows) return quad;
    const auto read = [&](const auto& stored) {
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        if (k < from_.cols - col()) quad.values[k] = stored[from_.first_col + col() + k];
      }
    };
    if constexpr (Any) {
      from_.stored.visit(from_.first_row + row(step), read);
    } else {
      with_floating(from_.stored.format, [&]<class T>(T /*element*/) {
        read(reinterpret_cast<const T*>(row_at(step)));
      });
    }
    return quad;
  }

  TileSource from_;
  Quad quads_[steps] = {};
};

/// Adds to `sums[i][j]` the products of own row `i` with `other_row(j)`, column by column.
template <int Unrolled = tuning::unrolled_quads, int Own>
JAGGED_DEVICE_INLINE void add_dots(const TileRow* own, const TileRow* others, int cols,
                                   float (&sums)[Own][patch]) {
#pragma unroll Unrolled
  for (int q = 0; q < ceil_div(cols, 4); ++q) {
    Quad left[Own];
#pragma unroll
    for (int i = 0; i < Own; ++i) left[i] = own[team() * Own + i].quads[q];
#pragma unroll
    for (int j = 0; j < patch; ++j) {
      const Quad right = others[other_row(j)].quads[q];
#pragma unroll
      for (int e = 0; e < 4 * Own; ++e)
        sums[e % Own][j] =
            fmaf(left[e % Own].values[e / Own], right.values[e / Own], sums[e % Own][j]);
    }
  }
}

/// Adds to `sums[i]` this member's quad of each of `count` rows, times that column of own row `i`
/// of the `weights`; but only where `counts(weight)`.
JAGGED_DEVICE_INLINE void add_weighted_rows(const TileRow* weights, const TileRow* rows, int count,
                                            const auto& counts, Patch& sums) {
#pragma unroll 2
  for (int q = 0; q < ceil_div(count, 4); ++q) {
    Quad left[patch];
#pragma unroll
    for (int i = 0; i < patch; ++i) left[i] = weights[team() * patch + i].quads[q];
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const Quad right = rows[4 * q + r].quads[team_member()];
#pragma unroll
      for (int e = 0; e < 4 * patch; ++e) {
        const float weight = left[e / 4].values[r];
        float& sum = sums[e / 4][e % 4];
        if (counts(weight)) sum = fmaf(weight, right.values[e % 4], sum);
      }
    }
  }
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
