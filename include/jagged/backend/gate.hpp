// Whether a backward pass runs.
//
// A GPU cannot stop the kernels that are queued behind one that meets bad input. So whatever such
// kernels make (grouped ids, a sparse gradient) carries a gate in its memory space, which they
// close. A pass has a gate of its own, which one thread opens if that of its input is open, and
// which each of its kernels reads first.
#pragma once

#include <jagged/backend/detail/atomics.hpp>
#include <jagged/core/status.hpp>

namespace jagged::detail {

struct Gate {
  std::int32_t closed = 0;
  float loss_scale = 1;  // that the gradient carries
  Index rows = 0;        // that a gradient with one for each entry must have

  /// Any number of threads may call this at once.
  JAGGED_HOST_DEVICE void close() { store_shared(closed, 1); }

  /// Whether a gradient of so many rows may pass. Reports why not.
  JAGGED_HOST_DEVICE bool admits(Index gradient_rows, Faults faults) const {
    if (closed) {
      faults.report(FaultKind::index, 0, "backward",
                    "nothing was changed, as this comes from a batch with bad ids or offsets");
    } else if (rows > gradient_rows) {
      faults.report(FaultKind::capacity, 0, "backward",
                    "the gradient has # rows, but the features have # ids", gradient_rows, rows);
    }
    return !closed && rows <= gradient_rows;
  }
};

}  // namespace jagged::detail
