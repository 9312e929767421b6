// Copies blocks of columns between matrices that have the same rows.
#pragma once

#include <jagged/ops/detail/segmented_copy.hpp>

namespace jagged::detail {

/// All in bytes.
struct BlockCopy {
  Index start;  // in a row of all blocks side by side
  Index size;
  const std::byte* from;
  Index from_stride;
  std::byte* to;
  Index to_stride;
};

/// A segment for each block of each row.
struct CopyBlocks {
  const BlockCopy* blocks;
  Index count;
  Index row_bytes;

  JAGGED_HOST_DEVICE Index operator[](Index s) const {
    const Index row = quotient(s, count);
    return row * row_bytes + blocks[s - row * count].start;
  }

  JAGGED_HOST_DEVICE Segment operator()(Index s, Faults /*faults*/) const {
    const Index row = quotient(s, count);
    const BlockCopy& block = blocks[s - row * count];
    return {row * row_bytes + block.start, block.size, block.to + row * block.to_stride,
            block.from + row * block.from_stride, block.size};
  }
};

/// On the host a division and a Segment would cost more than a short block's bytes. So this takes
/// each block for a few rows at a time, whose lines stay in L1 for the next block.
struct CopyShortBlocks {
  static constexpr Index tile_bytes = 8 << 10;
  /// Longer blocks, on average, repay the segmented copy's prefetches.
  static constexpr Index most_block_bytes = 1024;
  /// An output this large would not stay in cache. The segmented copy can bypass that, with all but
  /// the shortest blocks.
  static constexpr Index large_output_bytes = 8 << 20, most_block_bytes_if_large = 256;

  Span<const BlockCopy> blocks;
  Index row_bytes;

  bool suits(Index rows) const {
    const bool large = rows * row_bytes >= large_output_bytes;
    return row_bytes <= blocks.size() * (large ? most_block_bytes_if_large : most_block_bytes);
  }

  void operator()(Index first, Index last, Faults /*faults*/) const {
    const Index tile = greater<Index>(tile_bytes / row_bytes, 1);
    for (; first < last; first += tile) {
      for (const BlockCopy& block : blocks) copy(block, first, lesser(first + tile, last));
    }
  }

  /// In steps, of which the last may overlap the one before. No store can alias `block`.
  template <Index Step = 64>
  static void copy(BlockCopy block, Index row, Index last_row) {
    if constexpr (Step > 1) {
      if (block.size < Step) return copy<Step / 2>(block, row, last_row);
    }
    for (const Index last = block.size - Step; row < last_row; ++row) {
      const std::byte* const from = block.from + row * block.from_stride;
      std::byte* const to = block.to + row * block.to_stride;
      for (Index at = 0; at < last; at += Step) std::memcpy(to + at, from + at, Step);
      std::memcpy(to + last, from + last, Step);
    }
  }
};

/// `copy` has been shown the blocks, none of which is empty. Together they have `row_bytes`.
template <class Exec>
void copy_blocks(const Exec& exec, const SegmentedCopy& copy, const std::vector<BlockCopy>& blocks,
                 Index rows, Index row_bytes) {
  if (blocks.empty()) return;
  if constexpr (on_host<SpaceFor<Exec>>) {
    const CopyShortBlocks by_tiles{blocks, row_bytes};
    if (by_tiles.suits(rows)) return for_ranges(exec, rows, 2 * row_bytes, by_tiles);
  }
  const auto table = upload(exec, blocks);
  copy.run(exec, CopyBlocks{table.data(), table.size(), row_bytes}, rows * table.size(),
           rows * row_bytes);
}

}  // namespace jagged::detail
