// Makes each bag of a result from one range of the source's values: the mechanism under the
// selections and slices. A `Pick` gives that range: `Extent pick(bag, faults)`, inside the source.
#pragma once

#include <jagged/ops/index_select.hpp>
#include <jagged/ops/result.hpp>
#include <jagged/ops/scan.hpp>

namespace jagged::detail {

template <class Pick, class Offset>
struct MeasurePicks {
  Pick pick;
  Index* starts;
  Offset* lengths;
  JAGGED_HOST_DEVICE void operator()(Index bag, Faults faults) const {
    const Extent extent = pick(bag, faults);
    starts[bag] = extent.first;
    lengths[bag] = static_cast<Offset>(extent.size());
  }
};

/// Writes the result's offsets, and returns where each of its bags starts in the source.
template <class Exec, class Pick, class Offset>
Buffer<Index, SpaceFor<Exec>> measure_picks(const Exec& exec, Label label, const Pick& pick,
                                            Index bags, Offset* offsets) {
  auto starts = scratch<Index>(exec, bags);
  for_each_index(exec, bags, MeasurePicks<Pick, Offset>{pick, starts.data(), offsets + 1}, 32);
  scan_in_place(exec, label, offsets, bags);
  return starts;
}

struct CopyPicks {
  const std::byte* from;
  const std::byte* end;
  const Index* starts;
  Index value_bytes;
  std::byte* to;
  Mover mover;
  JAGGED_HOST_DEVICE void operator()(const Piece& piece, Faults /*faults*/) const {
    std::byte* const target = to + piece.values.first * value_bytes;
    const std::byte* const source = from + starts[piece.bag] * value_bytes;
    if (piece.first > 0 || !Mover::copy_short(target, source, piece.last * mover.unit(),
                                              piece.room * mover.unit(), end)) {
      mover.copy(target, source, piece.first, piece.last);
    }
  }
};

template <class Exec, class Value, class Space, class Offset, class Pick, class Dest>
Result<Exec, Value, Offset, Dest> gather_extents(const Exec& exec, Label label,
                                                 const JaggedView<Value, Space, Offset>& source,
                                                 Index bags, const Pick& pick, const Dest& dest) {
  Result<Exec, Value, Offset, Dest> result(exec, label, dest, bags, source.width(),
                                           source.weighted());
  const auto starts = measure_picks(exec, label, pick, bags, result.offsets());
  result.allocate(result.offsets() + bags);
  const auto copy_picks = [&](const std::byte* from, std::byte* to, Index value_bytes) {
    Mover mover;
    mover.admit(from);
    mover.admit(to);
    mover.admit(value_bytes);
    for_pieces(exec, result.bounds(), value_bytes / mover.unit(), 2 * mover.unit(),
               CopyPicks{from, from + source.capacity() * value_bytes, starts.data(), value_bytes,
                         to, mover});
  };
  copy_picks(bytes_of(source.values().data()), bytes_of(result.values()),
             source.width() * size_of<Value>);
  if (source.weighted())
    copy_picks(bytes_of(source.weights().data()), bytes_of(result.weights()), size_of<float>);
  return result;
}

/// For each value of the result, its position in the source.
template <class T>
struct WriteSources {
  const Index* starts;
  T* out;
  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    out[e.at] = static_cast<T>(starts[e.bag] + e.rank);
  }
};

template <class T>
struct CopyElements {
  const T* from;
  T* to;
  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    to[e.at] = from[e.at];
  }
};

/// Adds each row of `grad`, laid out like the result's values, to the row of `out` that it came
/// from.
template <class Exec, class Value, class Space, class Offset, class Pick, class Grad, class Out>
void gather_extents_backward(const Exec& exec, Label label,
                             const JaggedView<Value, Space, Offset>& source, Index bags,
                             const Pick& pick, const Grad& grad, Out& out) {
  const Index width = source.width();
  Value* const to = parallel_to_values(label, "the output", out, source.capacity(), width);
  check_offsets(exec, label, bounds_of(source));
  if (width == 0) return;
  const Index rows = MatrixLike<Grad> ? as_matrix(grad).rows() : as_matrix(grad).rows() / width;
  const MatrixView<const Value, Space> from = shaped(label, "the gradient", grad, rows, width);

  auto offsets = scratch<Index>(exec, bags + 1);
  const auto starts = measure_picks(exec, label, pick, bags, offsets.data());
  for_each_index(exec, 1, CheckTotal{offsets.data() + bags, rows, INT64_MAX, label});
  SortedPairs pairs(exec, rows, source.capacity());
  for_elements(exec, Bounds<Index>{offsets.data(), bags, rows}, 1,
               WriteSources<Index>{starts.data(), pairs.keys()});
  // Through scratch, as the spare rows of `out` may be another key's.
  Matrix<Value, Space> sums(exec.scratch(), source.capacity(), width, uninitialized);
  sum_by_key(exec, label, pairs, from, sums.view());
  for_elements(exec, bounds_of(source), width, CopyElements<Value>{sums.data(), to});
}

}  // namespace jagged::detail
