// What a back end's segmented copy is given: the mechanism under permute, padding, the selections
// and regroup. It moves bytes, so it is compiled once for all element types.
//
// The segments' outputs are numbered end to end, and a back end cuts those positions evenly. So the
// work is balanced whatever the segments' sizes.
#pragma once

#include <jagged/backend/bag_offsets.hpp>
#include <jagged/backend/detail/index_array.hpp>
#include <jagged/core/status.hpp>

namespace jagged::detail {

/// `size` bytes at `to`, of which the first `available` come from `from` and the rest are padding.
struct Segment {
  Index start;  // among all positions
  Index size;
  std::byte* to;
  const std::byte* from;
  Index available;
};

/// Of a segment. They may be any numbers, if its index is bad.
struct Addresses {
  std::uintptr_t to, from;
};

/// The widest that is moved at once.
struct alignas(16) CopyUnit {
  std::uint64_t low, high;
};

struct CopyStyle {
  /// Divides every size and address.
  Index unit = sizeof(CopyUnit);
  CopyUnit padding{};
  /// Whether each `to` is one address plus `start`. Only then may the starts lie.
  bool packed = false;
  /// Unless null, all from any `from` up to here may be read.
  const std::byte* readable_end = nullptr;
};

/// `segments(s, faults)` is Segment `s`, and `segments[s]` its start, or the last one's end. Where
/// they are scattered, `segments.addresses(s)` tells a CPU what to prefetch. `are_rows` says that
/// all have one size.
template <class Segments>
struct CopyArgs {
  Segments segments;
  Index count;
  Index bytes;  // no segment ends beyond
  CopyStyle style;

  /// The first segment that ends after `position`, or `count`.
  JAGGED_HOST_DEVICE Index segment_at(Index position) const {
    return first_above(segments, Index{1}, count + 1, position) - 1;
  }
};

/// Padding with a row for each bag, and values of a few 32-bit words. A segment for each bag would
/// cost a GPU more than the bag's bytes do.
struct PaddingArgs {
  using Word = std::uint32_t;
  static constexpr Index most_value_words = 64, most_row_words = 1 << 22;

  BagOffsets bags;
  const Word* from;
  Word* to;
  int value_words;
  int max_length;
  int row_stride;  // in words
  CopyUnit padding;

  JAGGED_HOST_DEVICE int slot_words() const { return max_length * value_words; }
};

}  // namespace jagged::detail
