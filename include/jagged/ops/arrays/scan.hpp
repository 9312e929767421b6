// Prefix sums of integers, and the conversions between lengths and offsets.
//
// Sums are exact. One that the output's type cannot hold is an OverflowError, which a GPU records.
#pragma once

#include <jagged/backend/args/scan.hpp>
#include <jagged/core/matrix.hpp>
#include <jagged/ops/detail/arguments.hpp>

namespace jagged {
namespace detail {

/// Writes `in.size() + extra` sums, the first of which is zero if `lead`.
template <class Exec, class Out>
void cumsum(const Exec& exec, Label label, const IndicesFor<Exec>& in, Out& out, Index lead,
            Index extra, bool lengths = false) {
  const auto sums = require_shape(label, "the output", out, in.size() + extra, 1);
  if (sums.empty()) return;
  run_scan(exec, ScanArgs{in.on(exec), sums.data(), sums.rows(), lead, lengths, label});
}

/// Turns the `count` lengths at `offsets + 1` into `count + 1` offsets.
template <class Exec, class Offset>
void scan_in_place(const Exec& exec, Label label, Offset* offsets, Index count) {
  run_scan(exec, ScanArgs{offsets + 1, offsets, count + 1, 1, true, label});
}

struct RestartEachRow {
  const Index* sums;
  Index cols;
  IndexOutput out;
  Index out_stride;

  JAGGED_HOST_DEVICE void operator()(Index row, Index first, Index last, Faults faults) const {
    for (Index col = first; col < last; ++col) {
      const auto sum = static_cast<Index>(static_cast<std::uint64_t>(sums[row * cols + col]) -
                                          static_cast<std::uint64_t>(sums[row * cols]));
      if (!out.holds(sum)) {
        faults.report(FaultKind::overflow, row, "complete_cumsum",
                      "row # sums to #, too large for 32 bits", row, sum);
      }
      out.set(row * out_stride + col, out.holds(sum) ? sum : out.max());
    }
  }
};

template <class Offset>
struct WriteLengths {
  Bounds<Offset> bounds;
  IndexOutput out;

  JAGGED_HOST_DEVICE void operator()(Index bag, Faults faults) const {
    const Index length = bounds.checked(bag, "lengths", faults).size();
    if (!out.holds(length)) {
      faults.report(FaultKind::overflow, bag, "lengths", "length # is #, too large for 32 bits",
                    bag, length);
    }
    out.set(bag, length);
  }
};

}  // namespace detail

/// `[0, x0, x0 + x1, ...]`, one longer than the input. The two may differ in width.
template <Executor Exec, detail::IndexListOut<Exec> Out>
void complete_cumsum(const Exec& exec, const detail::IndicesFor<Exec>& in, Out&& out) {
  detail::cumsum(exec, "complete_cumsum", in, out, 1, 1);
}

/// The same without its last entry. `out` must not overlap `in`.
template <Executor Exec, detail::IndexListOut<Exec> Out>
void exclusive_cumsum(const Exec& exec, const detail::IndicesFor<Exec>& in, Out&& out) {
  detail::cumsum(exec, "exclusive_cumsum", in, out, 1, 0);
}

/// The same without its first entry. `out` may be `in`.
template <Executor Exec, detail::IndexListOut<Exec> Out>
void inclusive_cumsum(const Exec& exec, const detail::IndicesFor<Exec>& in, Out&& out) {
  detail::cumsum(exec, "inclusive_cumsum", in, out, 0, 0);
}

/// `complete_cumsum` of each row: `out` has one more column.
template <Executor Exec, detail::MatrixLike In, detail::MatrixLike Out>
  requires detail::ArrayIn<In, Exec> && detail::ArrayOut<Out, Exec> &&
           IndexType<detail::ValueOf<In>> && IndexType<detail::ValueOf<Out>>
void complete_cumsum(const Exec& exec, const In& in, Out&& out) {
  const auto target =
      detail::require_shape("complete_cumsum", "the output", out, in.rows(), in.cols() + 1);
  const auto terms = detail::clone(exec, exec.scratch(), in);
  auto sums = detail::scratch<Index>(exec, terms.flat().size() + 1);
  jagged::complete_cumsum(exec, terms.flat(), sums);
  detail::for_rows(
      exec, target.rows(), target.cols(), 16,
      detail::RestartEachRow{sums.data(), in.cols(), target.data(), target.row_stride()});
}

/// `complete_cumsum` for which a negative length is an OffsetError.
template <Executor Exec, detail::IndexListOut<Exec> Out>
void lengths_to_offsets(const Exec& exec, const detail::IndicesFor<Exec>& lengths, Out&& out) {
  detail::cumsum(exec, "lengths_to_offsets", lengths, out, 1, 1, true);
}

/// The same into a new Buffer.
template <IndexType Offset = std::int64_t, Executor Exec>
Buffer<Offset, detail::SpaceFor<Exec>> lengths_to_offsets(const Exec& exec,
                                                          const detail::IndicesFor<Exec>& lengths) {
  Buffer<Offset, detail::SpaceFor<Exec>> out(exec, lengths.size() + 1, uninitialized);
  jagged::lengths_to_offsets(exec, lengths, out);
  return out;
}

/// The length of each bag.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::IndexListOut<Exec> Out>
void lengths(const Exec& exec, const JaggedView<Value, Space, Offset>& bags, Out&& out) {
  const auto target = detail::require_shape("lengths", "the output", out, bags.size(), 1);
  for_each_index(exec, bags.size(),
                 detail::WriteLengths<Offset>{detail::bounds_of(bags), target.data()});
}

template <class Value, class Space, class Offset, ExecutorFor<Space> Exec>
Buffer<Offset, Space> lengths(const Exec& exec, const JaggedView<Value, Space, Offset>& bags) {
  Buffer<Offset, Space> out(exec, bags.size(), uninitialized);
  jagged::lengths(exec, bags, out);
  return out;
}

JAGGED_REFUSE_OTHER_SPACES(lengths);

}  // namespace jagged
