// A pooled lookup's output for a variable batch. A block sums each of its bags once, into the row
// of the first sample that uses it, and copies that to the others' rows.
#pragma once

#include <jagged/gpu/detail/pooled_tile.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// The output row of a bag that no sample uses.
inline constexpr int no_row = INT32_MAX;

/// Lowers each of `rows` to the first sample that uses its bag.
JAGGED_DEFERRED JAGGED_DEVICE_CALL void find_first_users(const Inverse& inverse,
                                                         const PooledTile& tile, int bags,
                                                         int* rows, Faults faults) {
  JAGGED_ASSUME_SHARED(rows);
  int bad = -1;
#pragma unroll 4
  for (int sample = tile.first_user + thread(); sample < tile.last_user; sample += block_threads) {
    const Index bag = inverse.bag_of(tile.feature.key, sample);
    if (!in_range(bag, tile.key_bags)) {
      bad = sample;
    } else if (in_range(bag - tile.run.first_sample, bags)) {
      atomic_min(rows + (bag - tile.run.first_sample), sample);
    }
  }
  if (bad < 0) return;
  check_inverse_index(tile.feature.key, bad, inverse.bag_of(tile.feature.key, bad), tile.key_bags,
                      "pooled_lookup", faults);
}

template <class Unit>
JAGGED_DEVICE void copy_row_by_warp(const std::byte* from, std::byte* to, int bytes) {
  for (int at = warp_lane() * int{sizeof(Unit)}; at < bytes; at += warp_threads * sizeof(Unit)) {
    *reinterpret_cast<Unit*>(to + at) = *reinterpret_cast<const Unit*>(from + at);
  }
}

/// `out` is the tile's first column in row 0. Sizes are in bytes.
JAGGED_DEFERRED JAGGED_DEVICE_CALL void copy_to_other_users(const Inverse& inverse,
                                                            const PooledTile& tile, int bags,
                                                            const int* rows, std::byte* out,
                                                            Index stride, int bytes) {
  const bool vectors = is_aligned(out, sizeof(Words4)) && (stride | bytes) % sizeof(Words4) == 0;
  for (int first = tile.first_user + block_warp() * warp_threads; first < tile.last_user;
       first += block_threads) {
    const int sample = first + warp_lane();
    const Index bag = sample < tile.last_user ? inverse.bag_of(tile.feature.key, sample) : -1;
    const bool ours = bag >= 0 && in_range(bag - tile.run.first_sample, bags);
    const int source = ours ? rows[bag - tile.run.first_sample] : sample;
    for (LaneMask left = ballot(source != sample); left != 0; left &= left - 1) {
      const int lane = lowest_lane(left);
      const std::byte* const from = out + from_lane(source, lane) * stride;
      std::byte* const to = out + (first + lane) * stride;
      vectors ? copy_row_by_warp<Words4>(from, to, bytes)
              : copy_row_by_warp<std::uint16_t>(from, to, bytes);
    }
  }
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
