// Makes each bag of a result from one range of the source's values: the mechanism under the
// selections and slices. A `Pick` gives that range: `Extent pick(bag, faults)`, inside the source.
#pragma once

#include <jagged/ops/arrays/index_select.hpp>
#include <jagged/ops/arrays/scan.hpp>
#include <jagged/ops/result.hpp>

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

template <class Offset>
struct CopyPicks : BagSegments<Offset> {
  const std::byte* from;
  Index source_values;
  const Index* starts;

  Addresses addresses(Index bag) const {
    return {address_of(this->out + (*this)[bag]),
            address_of(from + starts[bag] * this->value_bytes)};
  }

  JAGGED_HOST_DEVICE Segment operator()(Index bag, Faults /*faults*/) const {
    return this->filled_from(bag, from + starts[bag] * this->value_bytes,
                             (source_values - starts[bag]) * this->value_bytes);
  }
};

template <class Exec, class Value, class Space, class Offset, class Pick, class Dest>
Result<Exec, Value, Offset, Dest> gather_extents(const Exec& exec, Label label,
                                                 const JaggedView<Value, Space, Offset>& source,
                                                 Index bags, const Pick& pick, const Dest& dest) {
  Result<Exec, Value, Offset, Dest> result(exec, label, dest, bags, source.width(),
                                           source.is_weighted());
  const auto starts = measure_picks(exec, label, pick, bags, result.offsets());
  result.allocate(result.offsets() + bags);
  const auto copy_picks = [&]<class T>(MatrixView<const T, Space> from, T* to) {
    SegmentedCopy copy;
    copy.read_from(from);
    copy.fill_bags(exec,
                   CopyPicks<Offset>{{result.bounds(), from.cols() * size_of<T>, bytes_of(to)},
                                     bytes_of(from.data()),
                                     from.rows(),
                                     starts.data()});
  };
  copy_picks(source.value_rows(), result.values());
  const Span<const float, Space> weights = source.weights();
  if (source.is_weighted()) copy_picks(as_matrix(weights), result.weights());
  return result;
}

/// Numbers the values of each bag, from its entry in `starts`, or from 0 if that is null.
template <class Offset, class T>
struct CountUp {
  Bounds<Offset> bounds;
  const Index* starts;
  T* out;

  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    out[e.at] = static_cast<T>((starts != nullptr ? starts[e.bag] : 0) + e.rank);
  }

  /// A CPU's range of values. A bag writes whole vectors, and later ones mend what it overshoots.
  /// @pre The offsets have been checked.
  void operator()(Index first, Index last, Faults /*faults*/) const {
    using Word = std::make_unsigned_t<T>;
    constexpr unsigned block = 32 / sizeof(T);
    first += bounds.offsets[0], last += bounds.offsets[0];
    for (Index bag = first_above(bounds.offsets + 1, Index{0}, bounds.bags, first);
         first < last && bag < bounds.bags; ++bag) {
      const Index end = lesser<Index>(bounds.offsets[bag + 1], last);
      auto number = static_cast<Word>((starts != nullptr ? starts[bag] : 0) + first) -
                    static_cast<Word>(bounds.offsets[bag]);
      T* to = out + first;
      if (end + Index{block} <= last) [[likely]] {
        do {
          for (Word k = 0; k < block; ++k) to[k] = static_cast<T>(number + k);
          number += block;
        } while ((to += block) < out + end);
      } else {
        while (to < out + end) *to++ = static_cast<T>(number++);
      }
      first = end;
    }
  }
};

template <class Exec, class Offset, class T>
void count_up(const Exec& exec, Bounds<Offset> bounds, const Index* starts, T* out) {
  const CountUp<Offset, T> count{bounds, starts, out};
  if constexpr (HasRanges<Exec>) {
    for_each_range(exec, bounds.safe(0, bounds.bags).size(), count, size_of<T>);
  } else {
    for_elements(exec, bounds, 1, count);
  }
}

template <class T>
struct CopyElements {
  const T* from;
  T* to;
  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    to[e.at] = from[e.at];
  }
};

/// Adds each row of `grad`, laid out like the result's values, to its source's row of `out`.
template <class Exec, class Value, class Space, class Offset, class Pick, class Grad, class Out>
void gather_extents_backward(const Exec& exec, Label label,
                             const JaggedView<Value, Space, Offset>& source, Index bags,
                             const Pick& pick, const Grad& grad, Out& out) {
  const Index width = source.width();
  Value* const to = require_like_values(label, "the output", out, source);
  check_offsets(exec, label, bounds_of(source));
  if (width == 0) return;
  const Index rows = MatrixLike<Grad> ? as_matrix(grad).rows() : as_matrix(grad).rows() / width;
  MatrixView<const Value, Space> from = require_shape(label, "the gradient", grad, rows, width);

  auto offsets = scratch<Index>(exec, bags + 1);
  const auto starts = measure_picks(exec, label, pick, bags, offsets.data());
  for_each_index(exec, 1, CheckTotal{offsets.data() + bags, rows, INT64_MAX, label});
  SortedPairs pairs(exec, rows, source.capacity());
  count_up(exec, Bounds<Index>{offsets.data(), bags, rows}, starts.data(), pairs.keys());
  // Through scratch, as the spare rows of `out` may be another key's.
  Matrix<Value, Space> sums(exec.scratch(), source.capacity(), width, uninitialized);
  sum_by_key(exec, label, pairs, from, sums.view());
  for_elements(exec, bounds_of(source), width, CopyElements<Value>{sums.data(), to});
}

}  // namespace jagged::detail
