// What a back end's scan and sort are given.
#pragma once

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/core/status.hpp>

namespace jagged::detail {

/// For each `i` in `[0, count)`, a back end calls `put(i, term(0) + ... + term(i), faults)`. Sums
/// are unsigned, so that they wrap, and `put` sees that they did. Term `i` may lie at `out[i]`.
struct ScanArgs {
  IndexArray in;
  IndexOutput out;
  Index count;
  Index lead;    // 1 to begin with a zero
  bool lengths;  // whether a negative term is an error
  Label label;

  JAGGED_HOST_DEVICE std::uint64_t term(Index i) const {
    return i < lead ? 0 : static_cast<std::uint64_t>(in[i - lead]);
  }

  JAGGED_HOST_DEVICE void put(Index i, std::uint64_t sum, Faults faults) const {
    const std::uint64_t last = term(i);
    auto value = static_cast<Index>(sum);
    if (lengths && static_cast<Index>(last) < 0) {
      faults.report(FaultKind::offsets, i, label, "length # is negative (#)", i - lead,
                    static_cast<Index>(last));
    } else if ((((sum - last) ^ sum) & (last ^ sum)) >> 63 != 0) {
      faults.report(FaultKind::overflow, i, label, "the sum up to entry # does not fit in 64 bits",
                    i - lead);
      value = out.max();
    } else if (!out.holds(value)) {
      faults.report(FaultKind::overflow, i, label,
                    "the sum up to entry # is #, too large for 32 bits; use 64-bit offsets",
                    i - lead, value);
      value = out.max();
    }
    out.set(i, value);
  }
};

/// The pairs `[first, last)`, whose keys are from `base` to `base + range`.
struct SortSegment {
  Index first;
  Index last;
  Index base;
  Index range;
};

/// A stable sort of `count` (never 0) pairs by the low `bits` bits of their keys, the rest being
/// zero. The back end swaps the pointers as it likes; the result is at `keys` and `values`.
///
/// Segments are a hint: they cover all pairs, and no pair has to leave its own.
template <class Key, class Value = Index>
struct SortArgs {
  Key* keys;
  Value* values;
  Key* spare_keys;
  Value* spare_values;
  Index count;
  int bits;
  const SortSegment* segments = nullptr;
  Index num_segments = 0;
};

struct WordPair {
  std::uint64_t major;
  std::uint64_t minor;
};

struct WordPairs {
  std::uint64_t* major;
  std::uint64_t* minor;

  JAGGED_HOST_DEVICE WordPairs operator+(Index i) const { return {major + i, minor + i}; }
  JAGGED_HOST_DEVICE WordPair operator[](Index i) const { return {major[i], minor[i]}; }
  JAGGED_HOST_DEVICE void set(Index i, WordPair to) const {
    major[i] = to.major, minor[i] = to.minor;
  }
};

/// A device's sort of each `segment` of some pairs, by both words. It leaves them at `pairs`, which
/// it swaps with `spare` as it likes.
struct MergeArgs {
  WordPairs pairs;
  WordPairs spare;
  const Index* count;  // on the device; or null for `most`
  Index most;
  Index segment;
};

/// The bits that keys up to `limit` have.
inline int bits_for(Index limit) { return static_cast<int>(std::bit_width(to_size(limit) | 1)); }

}  // namespace jagged::detail
