// A warp's walk through bags of small values, for kernels that must spend little on each.
//
// The work is a list of items: each bag's values, then a mark for its end. Warps take equal shares
// of it, so empty and huge bags cost the same per item. A warp checks its bags a batch at a time,
// and stages their bounds as 32-bit positions in its share. It waits for no other warp.
#pragma once

#include <jagged/backend/bag_offsets.hpp>
#include <jagged/gpu/detail/warp.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

struct BagWalk : BagOffsets {
  int share_items;
  Index shares;

  /// For so many resident blocks, and values of so many words.
  BagWalk(const BagOffsets& given, Index resident_blocks, int value_words) : BagOffsets(given) {
    const Index items = capacity + bags, warps = resident_blocks * block_warps;
    // Whole waves, as each warp works for long.
    const Index waves = ceil_div<Index>(items, warps * (tuning::most_walked_words / value_words));
    share_items = static_cast<int>(
        greater<Index>(ceil_div(items, waves * warps), tuning::least_walked_words / value_words));
    shares = ceil_div<Index>(items, share_items);
  }

  Index blocks() const { return ceil_div<Index>(shares, block_warps); }

  /// The item after the one that marks a bag's end, if items start at the first offset.
  JAGGED_DEVICE Index operator[](Index bag) const { return clamped_at(bag + 1) + bag + 1; }
};

/// A warp's share. Its last bag goes on in a later one, if it is a bag at all.
struct BagShare {
  Index first_bag;
  Index last_bag;
  Index origin;  // the value at position 0, which is aligned
  int first;     // positions
  int last;
};

JAGGED_DEVICE inline Index share_index() {
  return Index{block_index()} * block_warps + block_warp();
}

/// One warp's part of shared memory, where it keeps what would otherwise hold registers.
template <int BatchBags>
struct BagWalker {
  BagShare share;
  /// Bag `b` of a batch lies from `bounds[b]` to `bounds[b + 1]`, as far as it is in the share.
  /// After the last come enough of `beyond` for a warp to read.
  int bounds[BatchBags + 1 + warp_threads];
  static constexpr int beyond = INT32_MAX;

  /// All threads must call it. Returns whether there is a share for this warp.
  JAGGED_DEVICE bool find_share(const BagWalk& walk) {
    // Neighbours agree on their boundary even if the offsets lie, so each bag is checked.
    JAGGED_SHARED(Index[block_warps + 1], first_bags);
    constexpr int lanes = warp_threads / 2;
    const Index base = walk.clamped_at(0), end = walk.clamped_at(walk.bags);
    if (thread() / lanes <= block_warps) {
      const Index index = Index{block_index()} * block_warps + thread() / lanes;
      Index bag = index == 0 ? 0 : walk.bags;
      if (index > 0 && index < walk.shares)
        bag = warp_first_above<lanes>(walk, 0, walk.bags, base + index * walk.share_items);
      if (thread() % lanes == 0) first_bags[thread() / lanes] = bag;
    }
    sync_block();

    const Index item = base + share_index() * walk.share_items;
    const Index first_bag = first_bags[block_warp()];
    const Index last_bag = greater(first_bags[block_warp() + 1], first_bag);
    const Index first = clamped<Index>(item - first_bag, 0, end);
    const Index last = clamped(item + walk.share_items - last_bag, first, end);
    const Index origin = first & -Index{warp_threads};
    if (warp_lane() == 0)
      share = {first_bag, last_bag, origin, static_cast<int>(first - origin),
               static_cast<int>(last - origin)};
    bounds[BatchBags + 1 + warp_lane()] = beyond;
    sync_warp();
    return share_index() < walk.shares;
  }

  /// Calls `visit(first_bag, count)` with each batch of the share's bags staged, the last bag
  /// included, and their positions times `scale`. Reports offsets that lie, and stops there.
  JAGGED_DEVICE_INLINE void walk_bags(const BagWalk& walk, int scale, Faults faults,
                                      const auto& visit) {
#pragma unroll 1
    for (Index bag = share.first_bag;; bag += BatchBags) {
      const auto count =
          static_cast<int>(lesser<Index>(lesser(share.last_bag + 1, walk.bags) - bag, BatchBags));
      if (count <= 0) return;
      const bool good = walk.offsets.is_wide() ? stage<std::int64_t>(walk, bag, count, scale)
                                               : stage<std::int32_t>(walk, bag, count, scale);
      if (!good) return report_lies(walk, bag, count, faults);
      sync_warp();
      visit(bag, count);
      sync_warp();
    }
  }

 private:
  template <class Offset>
  JAGGED_DEVICE_INLINE bool stage(const BagWalk& walk, Index first_bag, int count, int scale) {
    constexpr int per_lane = BatchBags / warp_threads;
    using Word = std::make_unsigned_t<Offset>;
    const Offset* const offsets = walk.offsets.as<Offset>() + first_bag;
    const auto most = static_cast<Word>(lesser<Index>(walk.capacity, ~Word{0} >> 1));
    const int left = count - warp_lane();
    Word before = offsets[0], ends[per_lane];
#pragma unroll
    for (int k = 0; k < per_lane; ++k)
      ends[k] = k * warp_threads < left ? (offsets + warp_lane())[k * warp_threads + 1] : most;
    const int ahead = BatchBags + warp_lane() * per_lane;
    if (ahead < share.last_bag - first_bag) prefetch_to_l2(offsets + ahead);

    const auto origin = static_cast<Word>(share.origin), low = origin + share.first,
               high = origin + share.last;
    const auto position = [&](Word offset) {
      return static_cast<int>(clamped(offset, low, high) - origin) * scale;
    };
    if (warp_lane() == 0) bounds[0] = position(before);
    bool lies = false;
#pragma unroll
    for (int k = 0; k < per_lane; ++k) {
      // The first lane takes what the last had in the round before.
      const Word begin =
          from_lane(warp_lane() == warp_threads - 1 ? before : ends[k], thread() - 1);
      before = ends[k];
      lies |= begin > ends[k] || ends[k] > most;
      bounds[k * warp_threads + warp_lane() + 1] =
          k * warp_threads < left ? position(ends[k]) : beyond;
    }
    return !any_lane(lies);
  }

  JAGGED_DEVICE_CALL static void report_lies(const BagWalk& walk, Index first_bag, int count,
                                             Faults faults) {
    for (int i = warp_lane(); i < count; i += warp_threads) walk.check(first_bag + i, faults);
  }
};

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
