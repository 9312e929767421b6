// Gives each value of a bag something to go with it: its position, its age, or its bag's row.
#pragma once

#include <jagged/ops/bags/cut.hpp>

namespace jagged {

/// How `positions_in_bags` counts.
struct PositionOptions {
  /// From the end, the newest value of a history is 1, and all candidates are 0.
  From from = From::start;
  /// Positions stop at `limit - 1`, so this is the number of rows that their table needs.
  Index limit = INT64_MAX;
  /// So many leading values are numbered from 0, and the others after them.
  Index context = 0;
};

namespace detail {

/// Unless there are `none`, how many of each bag's last values are candidates.
struct Candidates {
  IndexArray counts;
  bool none;

  /// How many of a bag's `length` values come before them.
  JAGGED_HOST_DEVICE Index history(Index bag, Index length) const {
    return length - (none ? 0 : clamped<Index>(counts[bag], 0, length));
  }
};

template <class Offset>
struct CheckCandidates {
  Bounds<Offset> bounds;
  IndexArray counts;
  Label label;

  JAGGED_HOST_DEVICE void operator()(Index bag, Faults faults) const {
    const Index length = bounds.safe(bag).size();
    if (in_range(counts[bag], length + 1)) return;
    faults.report(FaultKind::index, bag, label,
                  "bag # has # values, so it cannot have # candidates", bag, length, counts[bag]);
  }
};

/// Also checks the offsets.
template <class Exec, class Offset>
Candidates checked_candidates(const Exec& exec, Label label, Bounds<Offset> bounds,
                              const IndicesFor<Exec>& counts) {
  if (counts.size() != 0 && counts.size() != bounds.bags)
    fail<ShapeError>(label, ": ", counts.size(), " counts of candidates for ", bounds.bags,
                     " bags");
  check_offsets(exec, label, bounds);
  for_each_index(exec, counts.size(), CheckCandidates<Offset>{bounds, counts.on(exec), label});
  return {counts.on(exec), counts.size() == 0};
}

template <class Offset>
struct WritePositions {
  Bounds<Offset> bounds;
  Candidates candidates;
  PositionOptions options;
  IndexOutput out;

  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    const Index history = candidates.history(e.bag, bounds.safe(e.bag).size());
    Index position = lesser(e.rank, history);
    if (options.from == From::end && e.rank >= lesser(options.context, history))
      position = options.context + history - position;
    out.set(e.at, lesser(position, options.limit - 1));
  }
};

struct CheckBoundaries {
  IndexArray boundaries;

  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    if (boundaries[i] <= boundaries[i + 1]) return;
    faults.report(FaultKind::value, i, "time_buckets", "the boundaries fall from # to # at entry #",
                  boundaries[i], boundaries[i + 1], i + 1);
  }
};

struct WriteTimeBuckets {
  IndexArray times;
  IndexArray now;
  IndexArray boundaries;
  Index count;
  IndexOutput out;

  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    const Index time = times[e.at], end = now[e.bag];
    const auto age = static_cast<Index>(lesser(to_size(end) - to_size(time), to_size(INT64_MAX)));
    out.set(e.at, time > end ? 0 : first_above(boundaries, Index{0}, count, age));
  }
};

template <class T>
struct RepeatRows {
  const T* rows;
  Index row_stride;
  Index width;
  T* out;

  JAGGED_HOST_DEVICE void operator()(const Piece& piece, Faults /*faults*/) const {
    const T* const row = rows + piece.bag * row_stride;
    T* const to = out + piece.values.first * width;
    Index col = piece.first - quotient(piece.first, width) * width;
    for (Index at = piece.first; at < piece.last; col = 0) {
      const Index run = lesser(width - col, piece.last - at);
      if (run == 1) {
        to[at] = row[col];
      } else {
        __builtin_memcpy(to + at, row + col, to_size(run) * sizeof(T));
      }
      at += run;
    }
  }
};

/// The bounds of `offsets` among the entries of `out`, whose type must hold any of their places.
template <class Offsets, class T, class Space>
auto bounds_for_positions(const Offsets& offsets, Span<T, Space> out, Index largest) {
  const auto bounds = bounds_of(JaggedView(out, offsets));
  if (!IndexOutput(out.data()).holds(largest))
    fail<OverflowError>("positions_in_bags: ", largest + 1, " positions exceed 32 bits");
  return bounds;
}

}  // namespace detail

/// Each value's position in its bag. `out` is indexed by `offsets`; other entries are left alone.
template <Executor Exec, detail::IndexListIn<Exec> Offsets, detail::IndexListOut<Exec> Out>
void positions_in_bags(const Exec& exec, const Offsets& offsets, Out&& out) {
  const Span target(out);
  const auto bounds = detail::bounds_for_positions(offsets, target, target.size() - 1);
  detail::check_offsets(exec, "positions_in_bags", bounds);
  detail::count_up(exec, bounds, nullptr, target.data());
}

/// The same as ids for a table of positions. The last `candidates[b]` values of bag `b`, if that
/// list is given, share one position.
///
///     // One bag of 6, the last 2 being candidates
///     positions_in_bags(exec, offsets, out, {.from = From::end, .limit = 4}, {2});  // 3 3 2 1 0 0
///
/// @throws IndexError for more candidates than values, which a GPU records.
template <Executor Exec, detail::IndexListIn<Exec> Offsets, detail::IndexListOut<Exec> Out>
void positions_in_bags(const Exec& exec, const Offsets& offsets, Out&& out,
                       const PositionOptions& options,
                       const detail::IndicesFor<Exec>& candidates = {}) {
  constexpr detail::Label label = "positions_in_bags";
  if (options.limit < 1 || !detail::in_range(options.context, INT32_MAX)) {
    detail::fail<ShapeError>(label, ": limit is ", options.limit, " and context ", options.context,
                             ", but they must be at least 1, and from 0 to 2^31");
  }
  const Span target(out);
  const auto bounds = detail::bounds_for_positions(
      offsets, target, detail::lesser(target.size() + options.context, options.limit - 1));
  detail::for_elements(exec, bounds, 1,
                       detail::WritePositions<detail::ValueOf<Offsets>>{
                           bounds, detail::checked_candidates(exec, label, bounds, candidates),
                           options, target.data()});
}

/// The bucket of each time's age: how many of the sorted `boundaries` are at most `now[b] - time`,
/// for its bag `b`. A time in the future gets 0. It is all in integers, so every back end agrees.
/// `out` is laid out like `times.values()`.
///
/// @throws ValueError if the boundaries fall, which a GPU records.
template <IndexType Time, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::IndexListOut<Exec> Out>
void time_buckets(const Exec& exec, const JaggedView<Time, Space, Offset>& times,
                  const detail::IndicesFor<Exec>& now, const detail::IndicesFor<Exec>& boundaries,
                  Out&& out) {
  constexpr detail::Label label = "time_buckets";
  detail::require_ids(label, times);
  if (now.size() != times.size())
    detail::fail<ShapeError>(label, ": ", now.size(), " reference times for ", times.size(),
                             " bags");
  auto* const to = detail::require_like_values(label, "the output", out, times);
  detail::check_offsets(exec, label, detail::bounds_of(times));
  for_each_index(exec, detail::greater<Index>(boundaries.size() - 1, 0),
                 detail::CheckBoundaries{boundaries.on(exec)});
  detail::for_elements(exec, detail::bounds_of(times), 1,
                       detail::WriteTimeBuckets{times.values().data(), now.on(exec),
                                                boundaries.on(exec), boundaries.size(), to});
}

template <IndexType Time, class Space, class Offset, ExecutorFor<Space> Exec>
JaggedTensor<Index, Space, Offset> time_buckets(const Exec& exec,
                                                const JaggedView<Time, Space, Offset>& times,
                                                const detail::IndicesFor<Exec>& now,
                                                const detail::IndicesFor<Exec>& boundaries) {
  return detail::like<Index>(exec, times, 1, [&](Matrix<Index, Space>& out) {
    jagged::time_buckets(exec, times, now, boundaries, out.flat());
  });
}

/// Copies row `b` of `rows` to each value of bag `b`. `out` has a row for each of
/// `bags.capacity()`. Its gradient is `segment_sum`.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::ArrayIn<Exec> Rows, detail::OutputOf<Exec, detail::ValueOf<Rows>> Out>
void repeat_in_bags(const Exec& exec, const JaggedView<Value, Space, Offset>& bags,
                    const Rows& rows, Out&& out) {
  constexpr detail::Label label = "repeat_in_bags";
  using T = detail::ValueOf<Rows>;
  const auto from = detail::as_matrix(rows);
  if (from.rows() != bags.size())
    detail::fail<ShapeError>(label, ": ", from.rows(), " rows for ", bags.size(), " bags");
  T* const to = detail::require_like_values(label, "the output", out, bags.capacity(), from.cols());
  detail::check_offsets(exec, label, detail::bounds_of(bags));
  detail::for_pieces(exec, detail::bounds_of(bags), from.cols(), sizeof(T),
                     detail::RepeatRows<T>{from.data(), from.row_stride(), from.cols(), to});
}

template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::ArrayIn<Exec> Rows>
JaggedTensor<detail::ValueOf<Rows>, Space, Offset> repeat_in_bags(
    const Exec& exec, const JaggedView<Value, Space, Offset>& bags, const Rows& rows) {
  return detail::like<detail::ValueOf<Rows>>(
      exec, bags, detail::as_matrix(rows).cols(),
      [&](auto& out) { jagged::repeat_in_bags(exec, bags, rows, out); });
}

JAGGED_REFUSE_OTHER_SPACES(time_buckets);
JAGGED_REFUSE_OTHER_SPACES(repeat_in_bags);

}  // namespace jagged
