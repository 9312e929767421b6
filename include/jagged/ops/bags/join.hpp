// Joins of several tensors, bag by bag.
//
// All keep weights, and take a Capacity or a JaggedOut as `dest`. With neither, a GPU call waits to
// learn the result's size. Errors in offsets, lengths and capacity are recorded by a GPU.
#pragma once

#include <jagged/ops/detail/gather_extents.hpp>

namespace jagged {
namespace detail {

template <class Offset>
struct JoinedPart {
  Bounds<Offset> bounds;
  const std::byte* values;
  const std::byte* weights;
};

/// Checks that the parts fit together, and describes them to the kernels.
template <class Exec, class Value, class Space, class Offset>
Buffer<JoinedPart<Offset>, Space> upload_parts(const Exec& exec, Label label,
                                               Span<const JaggedView<Value, Space, Offset>> parts) {
  if (parts.empty()) fail<ShapeError>(label, ": there are no parts, so no number of bags");
  Buffer<JoinedPart<Offset>> table;
  if constexpr (on_host<Space>) {
    table = scratch<JoinedPart<Offset>>(exec, parts.size());
  } else {
    table = host_table<JoinedPart<Offset>>(parts.size());
  }
  for (Index p = 0; p < parts.size(); ++p) {
    const auto &part = parts[p], &first = parts[0];
    if (part.size() != first.size())
      fail<ShapeError>(label, ": part ", p, " has ", part.size(), " bags, but part 0 has ",
                       first.size());
    if (part.width() != first.width())
      fail<ShapeError>(label, ": part ", p, " has width ", part.width(), ", but part 0 has ",
                       first.width());
    if (part.is_weighted() != first.is_weighted())
      fail<ShapeError>(label, ": only one of parts 0 and ", p, " has weights");
    table[p] = {bounds_of(part), bytes_of(part.values().data()), bytes_of(part.weights().data())};
  }
  return upload(exec, table);
}

/// Calls `copy(weights, value_bytes, to, style)` for a result's values, and for any weights.
template <class View>
void copy_parts(Span<const View> parts, const auto& result, const auto& copy) {
  for (const bool weights : {false, true}) {
    if (weights && !parts[0].is_weighted()) return;
    const Index value_bytes =
        weights ? size_of<float> : parts[0].width() * size_of<typename View::value_type>;
    SegmentedCopy style;
    for (const View& part : parts)
      style.align_to(weights ? bytes_of(part.weights().data()) : bytes_of(part.values().data()));
    copy(weights, value_bytes, weights ? bytes_of(result.weights()) : bytes_of(result.values()),
         style);
  }
}

/// A *piece* is one part's share of one bag. Pieces are numbered as they lie in the result.
template <class Offset>
struct MeasurePieces {
  const JoinedPart<Offset>* parts;
  Index count;
  Index* lengths;

  JAGGED_HOST_DEVICE void operator()(Index piece, Faults faults) const {
    const Index bag = quotient(piece, count);
    lengths[piece] = parts[piece - bag * count].bounds.checked(bag, "concat_bags", faults).size();
  }
};

template <class Offset>
struct CopyPieces : BagSegments<Index> {
  const JoinedPart<Offset>* parts;
  Index count;
  bool weights;

  JAGGED_HOST_DEVICE Segment operator()(Index piece, Faults /*faults*/) const {
    const Index bag = quotient(piece, count);
    const JoinedPart<Offset>& part = parts[piece - bag * count];
    const Extent source = part.bounds.safe(bag);
    return filled_from(piece, (weights ? part.weights : part.values) + source.first * value_bytes,
                       source.size() * value_bytes);
  }
};

/// `out[i] = i * factor`, or with `from`, its entry of that number.
template <class Offset>
struct StepOffsets {
  const Index* from;
  Index factor;
  Offset* out;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    out[i] = static_cast<Offset>(from != nullptr ? from[i * factor] : i * factor);
  }
};

template <class Exec, class Value, class Space, class Offset, class Dest>
auto concat_pieces(const Exec& exec, Span<const JaggedView<Value, Space, Offset>> parts,
                   const Dest& dest) {
  constexpr Label label = "concat_bags";
  const auto table = upload_parts(exec, label, parts);
  const Index bags = parts[0].size(), pieces = checked_product(label, bags, parts.size());
  Result<Exec, Value, Offset, Dest> result(exec, label, dest, bags, parts[0].width(),
                                           parts[0].is_weighted());
  auto starts = scratch<Index>(exec, pieces + 1);
  for_each_index(exec, pieces, MeasurePieces<Offset>{table.data(), parts.size(), starts.data() + 1},
                 32);
  scan_in_place(exec, label, starts.data(), pieces);
  for_each_index(exec, bags + 1,
                 StepOffsets<Offset>{starts.data(), parts.size(), result.offsets()});
  result.allocate(starts.data() + pieces);
  const Bounds<Index> bounds{starts.data(), pieces, result.bounds().capacity};
  copy_parts(parts, result, [&](bool weights, Index bytes, std::byte* to, SegmentedCopy& copy) {
    copy.fill_bags(exec,
                   CopyPieces<Offset>{{bounds, bytes, to}, table.data(), parts.size(), weights});
  });
  return result.finish();
}

template <class Offset>
struct MeasureInterleaved {
  const JoinedPart<Offset>* parts;
  Index count;
  Index* lengths;

  JAGGED_HOST_DEVICE void operator()(Index bag, Faults faults) const {
    const char* const label = "interleave_bags";
    const Index length = parts[0].bounds.checked(bag, label, faults).size();
    lengths[bag] = length * count;
    JAGGED_NO_UNROLL
    for (Index p = 1; p < count; ++p) {
      const Index other = parts[p].bounds.checked(bag, label, faults).size();
      if (other == length) continue;
      faults.report(FaultKind::offsets, bag, label, "bag # has # values in part #, but # in part 0",
                    bag, other, p, length);
    }
  }
};

/// A segment for each value. The parts' bags are equally long, so none need be searched for: value
/// `i` of the result is value `first + i / count * step` of part `i % count`.
template <class Offset>
struct CopyInTurn {
  static constexpr bool are_rows = true;

  const JoinedPart<Offset>* parts;
  Index count;
  Index first;
  Index step;
  bool weights;
  const Offset* total;  // of the result's values
  Index value_bytes;
  std::byte* out;

  JAGGED_HOST_DEVICE Index operator[](Index i) const {
    return clamped<Index>(*total, 0, i) * value_bytes;
  }

  JAGGED_HOST_DEVICE Segment operator()(Index i, Faults /*faults*/) const {
    const Index turn = quotient(i, count), start = (*this)[i];
    const JoinedPart<Offset>& part = parts[i - turn * count];
    const Index room = part.bounds.capacity,
                source = clamped<Index>(part.bounds.offsets[0], 0, room) + first + turn * step;
    return {start, (*this)[i + 1] - start, out + start,
            (weights ? part.weights : part.values) + lesser(source, room) * value_bytes,
            source < room ? value_bytes : 0};
  }
};

/// The rest of a call that has written the lengths of its result at `starts + 1`.
template <class Exec, class Value, class Space, class Offset, class Dest>
auto take_in_turn(const Exec& exec, Label label, Span<const JaggedView<Value, Space, Offset>> parts,
                  const JoinedPart<Offset>* table, Index first, Index step, Index* starts,
                  const Dest& dest) {
  const Index bags = parts[0].size();
  Result<Exec, Value, Offset, Dest> result(exec, label, dest, bags, parts[0].width(),
                                           parts[0].is_weighted());
  scan_in_place(exec, label, starts, bags);
  for_each_index(exec, bags + 1, StepOffsets<Offset>{starts, 1, result.offsets()});
  result.allocate(starts + bags);
  const Index room = result.bounds().capacity;
  copy_parts(parts, result, [&](bool weights, Index bytes, std::byte* to, SegmentedCopy& copy) {
    copy.fill_packed(exec,
                     CopyInTurn<Offset>{table, parts.size(), first, step, weights,
                                        result.offsets() + bags, bytes, to},
                     room, room);
  });
  return result.finish();
}

template <class Exec, class Value, class Space, class Offset, class Dest>
auto interleave_parts(const Exec& exec, Span<const JaggedView<Value, Space, Offset>> parts,
                      const Dest& dest) {
  constexpr Label label = "interleave_bags";
  const auto table = upload_parts(exec, label, parts);
  auto starts = scratch<Index>(exec, parts[0].size() + 1);
  for_each_index(exec, parts[0].size(),
                 MeasureInterleaved<Offset>{table.data(), parts.size(), starts.data() + 1}, 32);
  return take_in_turn(exec, label, parts, table.data(), 0, 1, starts.data(), dest);
}

template <class Offset>
struct MeasureOnePart {
  Bounds<Offset> bounds;
  Index parts;
  Index* lengths;

  JAGGED_HOST_DEVICE void operator()(Index bag, Faults faults) const {
    const Index length = bounds.checked(bag, "deinterleave_bags", faults).size();
    lengths[bag] = quotient(length, parts);
    if (lengths[bag] * parts == length) return;
    faults.report(FaultKind::offsets, bag, "deinterleave_bags",
                  "bag # has # values, which # parts cannot share equally", bag, length, parts);
  }
};

/// A container of tensors or views in an executor's space.
template <class Parts, class Exec, class Part = typename Parts::value_type>
concept ListOfBags = std::derived_from<
    Part, JaggedView<typename Part::value_type, SpaceFor<Exec>, typename Part::offset_type>>;

template <class T>
Span<const T> span_of(std::initializer_list<T> items) {
  return {items.begin(), items.size()};
}

template <class Parts, class Part = typename Parts::value_type>
auto views_of(const Parts& parts) {
  using View =
      JaggedView<typename Part::value_type, typename Part::space_type, typename Part::offset_type>;
  return std::vector<View>(parts.begin(), parts.end());
}

}  // namespace detail

/// A view of a matrix as bags of `length` rows each, with offsets of its own: a dense part to join.
template <class Value, class Space = Host, IndexType Offset = std::int64_t>
class DenseBags : public JaggedView<Value, Space, Offset> {
 public:
  /// @throws ShapeError unless the rows are contiguous, and make whole bags of at least one.
  template <detail::ArrayLike Rows>
  DenseBags(const ExecutorFor<Space> auto& exec, const Rows& rows, Index length = 1)
      : DenseBags(detail::as_matrix(rows),
                  make_offsets(exec, detail::as_matrix(rows).rows(), length)) {}

  DenseBags(DenseBags&&) noexcept = default;
  DenseBags& operator=(DenseBags&&) noexcept = default;

 private:
  DenseBags(MatrixView<const Value, Space> rows, Buffer<Offset, Space> offsets)
      : JaggedView<Value, Space, Offset>(rows, offsets), offsets_(std::move(offsets)) {
    this->set_extent(Extent{0, rows.rows()});
  }

  static Buffer<Offset, Space> make_offsets(const Executor auto& exec, Index rows, Index length) {
    if (length < 1 || rows % length != 0)
      detail::fail<ShapeError>("DenseBags: ", rows, " rows do not make bags of ", length);
    detail::narrow_offset<Offset>("DenseBags", rows, rows / length);
    Buffer<Offset, Space> offsets(exec, rows / length + 1, uninitialized);
    for_each_index(exec, offsets.size(),
                   detail::StepOffsets<Offset>{nullptr, length, offsets.data()});
    return offsets;
  }

  Buffer<Offset, Space> offsets_;
};

template <Executor Exec, detail::ArrayLike Rows>
DenseBags(const Exec&, const Rows&, Index = 1)
    -> DenseBags<detail::ValueOf<Rows>, detail::SpaceOf<Rows>>;

/// Bag `b` of the result is bag `b` of each part, end to end. Its gradient is `split_bags`.
///
///     // history = [1, 2], [];  candidates = [3], [4]
///     concat_bags(exec, {history, candidates});  // [1, 2, 3], [4]
///
/// @throws ShapeError unless there are parts, and they agree in bags, width and having weights.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto concat_bags(const Exec& exec, std::initializer_list<JaggedView<Value, Space, Offset>> parts,
                 const Dest& dest = {}) {
  return detail::concat_pieces(exec, detail::span_of(parts), dest);
}

template <Executor Exec, detail::ListOfBags<Exec> Parts, class Dest = Capacity>
auto concat_bags(const Exec& exec, const Parts& parts, const Dest& dest = {}) {
  const auto views = detail::views_of(parts);
  return detail::concat_pieces(exec, Span(views), dest);
}

/// Each bag takes a value from each part in turn. Its gradient is `deinterleave_bags`.
///
///     // items = [1, 2], [];  actions = [7, 8], []
///     interleave_bags(exec, {items, actions});  // [1, 7, 2, 8], []
///
/// @throws As `concat_bags`; or OffsetError for a bag whose parts differ in length.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto interleave_bags(const Exec& exec,
                     std::initializer_list<JaggedView<Value, Space, Offset>> parts,
                     const Dest& dest = {}) {
  return detail::interleave_parts(exec, detail::span_of(parts), dest);
}

template <Executor Exec, detail::ListOfBags<Exec> Parts, class Dest = Capacity>
auto interleave_bags(const Exec& exec, const Parts& parts, const Dest& dest = {}) {
  const auto views = detail::views_of(parts);
  return detail::interleave_parts(exec, Span(views), dest);
}

/// Part number `part` of the `parts` that were interleaved.
///
/// @throws OffsetError for a bag whose length is no multiple of `parts`.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto deinterleave_bags(const Exec& exec, const JaggedView<Value, Space, Offset>& bags, Index part,
                       Index parts, const Dest& dest = {}) {
  constexpr detail::Label label = "deinterleave_bags";
  if (part < 0 || part >= parts || parts > INT32_MAX)
    detail::fail<IndexError>(label, ": there is no part ", part, " of ", parts);
  const Span<const JaggedView<Value, Space, Offset>> whole(&bags, 1);
  const auto table = detail::upload_parts(exec, label, whole);
  auto starts = detail::scratch<Index>(exec, bags.size() + 1);
  for_each_index(exec, bags.size(),
                 detail::MeasureOnePart<Offset>{detail::bounds_of(bags), parts, starts.data() + 1});
  return detail::take_in_turn(exec, label, whole, table.data(), part, parts, starts.data(), dest);
}

JAGGED_REFUSE_OTHER_SPACES(deinterleave_bags);

}  // namespace jagged
