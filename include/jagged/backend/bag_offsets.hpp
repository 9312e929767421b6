// The offsets of some bags, as a back end's own kernels take them.
#pragma once

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/core/status.hpp>

namespace jagged::detail {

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
    return 0 <= first && first <= last && last <= capacity;
  }

  JAGGED_HOST_DEVICE void check(Index bag, Faults faults) const {
    if (!is_range(offsets[bag], offsets[bag + 1]))
      report_no_range(faults, label, bag, 1, offsets[bag], offsets[bag + 1]);
  }
};

}  // namespace jagged::detail
