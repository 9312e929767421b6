// The inverse indices of a variable batch, by which samples share bags.
#pragma once

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/core/status.hpp>

namespace jagged::detail {

struct Inverse {
  IndexArray bags;
  Index row_stride;
  Index samples;

  JAGGED_HOST_DEVICE Index bag_of(Index key, Index sample) const {
    return bags[key * row_stride + sample];
  }
};

JAGGED_HOST_DEVICE bool check_inverse_index(Index key, Index sample, Index bag, Index stride,
                                            const auto& label, Faults faults) {
  if (in_range(bag, stride)) return true;
  faults.report(FaultKind::index, sample, label,
                "the inverse index of key #, sample # is #, but that key has # bags", key, sample,
                bag, stride);
  return false;
}

}  // namespace jagged::detail
