// The offsets of some bags, as a back end's own kernels take them.
#pragma once

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/core/status.hpp>

namespace jagged::detail {

JAGGED_HOST_DEVICE inline bool is_range(Index first, Index last, Index capacity) {
  return 0 <= first && first <= last && last <= capacity;
}

/// `is_range` with no branch, so that a block of bags is checked in vectors.
template <class Offset>
struct RangeCheck {
  using Word = std::make_unsigned_t<Offset>;

  JAGGED_HOST_DEVICE explicit RangeCheck(Index capacity)
      : most(static_cast<Word>(lesser<Index>(capacity, ~Word{0} >> 1))) {}

  JAGGED_HOST_DEVICE void add(Offset first, Offset last) {
    const auto begin = static_cast<Word>(first), end = static_cast<Word>(last);
    signs |= begin | end | (end - begin) | (most - end);
  }

  JAGGED_HOST_DEVICE bool passed() const { return static_cast<Offset>(signs) >= 0; }

  Word most;
  Word signs = 0;  // the top bit shows any fault
};

/// `label` is a Label or a literal.
JAGGED_HOST_DEVICE void report_no_range(Faults faults, const auto& label, Index bag, Index count,
                                        Index first, Index last) {
  faults.report(FaultKind::offsets, bag, label,
                "offsets # to # run from # to #, which is no range of the values", bag, bag + count,
                first, last);
}

/// They may lie, which a kernel that is given these must report.
struct BagOffsets {
  IndexArray offsets;
  Index bags;
  Index capacity;
  Label label;

  JAGGED_HOST_DEVICE Index clamped_at(Index bag) const {
    return clamped<Index>(offsets[bag], 0, capacity);
  }

  JAGGED_HOST_DEVICE bool is_range(Index first, Index last) const {
    return detail::is_range(first, last, capacity);
  }

  JAGGED_HOST_DEVICE void check(Index bag, Faults faults) const {
    if (!is_range(offsets[bag], offsets[bag + 1]))
      report_no_range(faults, label, bag, 1, offsets[bag], offsets[bag + 1]);
  }
};

}  // namespace jagged::detail
