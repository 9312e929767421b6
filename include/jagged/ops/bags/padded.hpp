// Jagged to and from padded dense. Each is the other's gradient.
//
// A dense [bags, max_length, width] tensor is a matrix of `max_length * width` columns. With
// `outer` levels, outermost first, it is [items, max_length of each level..., max_length, width].
#pragma once

#include <jagged/ops/arrays/scan.hpp>
#include <jagged/ops/bags/padded_layout.hpp>
#include <jagged/ops/bags/segment_reduce.hpp>
#include <jagged/ops/detail/segmented_copy.hpp>
#include <jagged/tensor/jagged_tensor.hpp>

namespace jagged {
namespace detail {

/// A segment for each slot. Strides are in bytes.
template <class Offset, class Layout>
struct Pad {
  Layout layout;
  Bounds<Offset> bounds;
  const std::byte* values;
  Index value_bytes;
  std::byte* dense;
  Index row_stride;
  Index slot_bytes;

  JAGGED_HOST_DEVICE Index operator[](Index slot) const { return slot * slot_bytes; }

  JAGGED_HOST_DEVICE Segment operator()(Index slot, Faults faults) const {
    const Index bag = layout.bag_in(slot);
    const Extent extent = layout.is_none(bag) ? Extent{} : bounds.checked(bag, "to_padded", faults);
    return {slot * slot_bytes, slot_bytes, dense + layout.start(slot, row_stride, slot_bytes),
            values + extent.first * value_bytes, extent.size() * value_bytes};
  }
};

template <class Offset, class Layout>
struct Unpad : BagSegments<Offset> {
  Layout layout;
  const std::byte* dense;
  Index row_stride;
  Index slot_bytes;

  JAGGED_HOST_DEVICE Segment operator()(Index bag, Faults /*faults*/) const {
    const Index slot = layout.slot_of(bag);
    if (layout.is_none(slot)) return this->filled_from(bag, dense, 0);
    return this->filled_from(bag, dense + layout.start(slot, row_stride, slot_bytes), slot_bytes);
  }
};

/// The arguments of a back end's padding of words, if the shape suits that. Sizes are in bytes.
JAGGED_DEFERRED std::optional<PaddingArgs> as_words(const BagOffsets& bags,
                                                    const PaddedLayout& layout,
                                                    const CopyStyle& style, const void* from,
                                                    void* to, Index value_bytes, Index slot_bytes,
                                                    Index row_stride) {
  using Word = PaddingArgs::Word;
  const auto words = [](Index bytes) { return static_cast<int>(bytes / size_of<Word>); };
  const bool in_words = style.unit == size_of<Word> || style.unit == 2 * size_of<Word>;
  if (!in_words || layout.is_nested() || bags.bags == 0 || slot_bytes == 0 ||
      value_bytes > PaddingArgs::most_value_words * size_of<Word> ||
      greater(slot_bytes, row_stride) > PaddingArgs::most_row_words * size_of<Word>)
    return std::nullopt;
  return PaddingArgs{bags,
                     static_cast<const Word*>(from),
                     static_cast<Word*>(to),
                     words(value_bytes),
                     static_cast<int>(slot_bytes / value_bytes),
                     words(row_stride),
                     style.padding};
}

}  // namespace detail

/// The length of the longest bag, or 0 if there is none. Waits.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec>
Index longest_bag(const Exec& exec, const JaggedView<Value, Space, Offset>& bags) {
  auto all = detail::scratch<Index>(exec, bags.size() + 1);
  jagged::lengths(exec, bags, all.view().subspan(1, bags.size()));
  const auto whole = detail::upload(exec, List<Index>{1, all.size()});
  jagged::segment_reduce(exec, JaggedView(all, whole), Reduction::max, all.view().subspan(0, 1));
  return detail::read_and_wait(exec, all.data());
}

/// Keeps the first `max_length` values of each bag, and pads it to that on the right.
///
///     // bags = [1, 2, 3], [], [4]
///     to_padded(exec, bags, 2, out, -1);  // [1, 2], [-1, -1], [4, -1]
///
/// @throws OffsetError, which a GPU records.
template <class T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::OutputOf<Exec, T> Out>
void to_padded(const Exec& exec, const JaggedView<T, Space, Offset>& bags, Index max_length,
               Out&& out, std::type_identity_t<T> padding = {},
               detail::LevelsFor<Exec> outer = {}) {
  constexpr detail::Label label = "to_padded";
  const detail::PaddedLayout layout(exec, label, outer, bags.size());
  const auto dense = detail::require_shape(label, "the output", out, layout.rows(),
                                           layout.cols(label, max_length, bags.width()));
  if (dense.empty()) return;
  const Index value_bytes = bags.width() * detail::size_of<T>,
              slot_bytes = max_length * value_bytes;
  detail::SegmentedCopy copy;
  copy.read_from(bags.value_rows());
  copy.write_to(dense);
  copy.pad_with(padding);
  if constexpr (detail::HasWordPadding<Exec>) {
    const auto args =
        detail::as_words({bags.offsets().data(), bags.size(), bags.capacity(), label}, layout,
                         copy.style(), bags.values().data(), dense.data(), value_bytes, slot_bytes,
                         dense.row_stride() * detail::size_of<T>);
    if (args) return run_pad_words(exec, *args);
  }
  layout.visit([&]<class Layout>(const Layout& slots) {
    copy.run(exec,
             detail::Pad<Offset, Layout>{slots, detail::bounds_of(bags),
                                         detail::bytes_of(bags.values().data()), value_bytes,
                                         detail::bytes_of(dense.data()),
                                         dense.row_stride() * detail::size_of<T>, slot_bytes},
             layout.total_slots(), layout.total_slots() * slot_bytes);
  });
}

template <class T, class Space, class Offset, ExecutorFor<Space> Exec>
Matrix<T, Space> to_padded(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                           Index max_length, std::type_identity_t<T> padding = {},
                           detail::LevelsFor<Exec> outer = {}) {
  const detail::PaddedLayout layout(exec, "to_padded", outer, bags.size());
  Matrix<T, Space> out(exec, layout.rows(), layout.cols("to_padded", max_length, bags.width()),
                       uninitialized);
  jagged::to_padded(exec, bags, max_length, out, padding, outer);
  return out;
}

/// Pads with zeros to the `longest_bag`, for which it waits.
template <class T, class Space, class Offset, ExecutorFor<Space> Exec>
Matrix<T, Space> to_padded(const Exec& exec, const JaggedView<T, Space, Offset>& bags) {
  return jagged::to_padded(exec, bags, jagged::longest_bag(exec, bags));
}

/// Fills each bag of `out` from the start of its row of `dense`, and with zeros where it is longer.
/// `out` is indexed by `offsets`, and is a matrix if values are rows; spare rows are left alone.
///
/// @throws OffsetError, which a GPU records.
template <Executor Exec, detail::MatrixLike Dense, detail::IndexListIn<Exec> Offsets,
          detail::OutputOf<Exec, detail::ValueOf<Dense>> Out>
  requires detail::ArrayIn<Dense, Exec>
void from_padded(const Exec& exec, const Dense& dense, const Offsets& offsets, Out&& out,
                 detail::LevelsFor<Exec> outer = {}) {
  using T = detail::ValueOf<Dense>;
  constexpr detail::Label label = "from_padded";
  const auto from = detail::as_matrix(dense);
  const auto to = detail::as_matrix(out);
  const auto bounds = detail::bounds_of(JaggedView(to, offsets));
  const detail::PaddedLayout layout(exec, label, outer, bounds.bags);
  const Index max_length = layout.max_length_of(label, from, to.cols());
  const Index value_bytes = to.cols() * detail::size_of<T>;
  const Index row_stride = from.empty() ? 0 : from.row_stride() * detail::size_of<T>;
  detail::SegmentedCopy copy;
  copy.read_from(from);
  copy.align_to(to);
  if constexpr (detail::HasWordPadding<Exec>) {
    const auto args = detail::as_words({bounds.offsets, bounds.bags, bounds.capacity, label},
                                       layout, copy.style(), from.data(), to.data(), value_bytes,
                                       max_length * value_bytes, row_stride);
    if (args) return run_unpad_words(exec, *args);
  }
  detail::check_offsets(exec, label, bounds);
  layout.visit([&]<class Layout>(const Layout& slots) {
    copy.fill_bags(exec, detail::Unpad<detail::ValueOf<Offsets>, Layout>{
                             {bounds, value_bytes, detail::bytes_of(to.data())},
                             slots,
                             detail::bytes_of(from.data()),
                             row_stride,
                             max_length * value_bytes});
  });
}

/// The same into a new tensor of values of `width`. Waits, to read the last offset.
template <Executor Exec, detail::MatrixLike Dense, detail::IndexListIn<Exec> Offsets>
  requires detail::ArrayIn<Dense, Exec>
JaggedTensor<detail::ValueOf<Dense>, detail::SpaceFor<Exec>, detail::ValueOf<Offsets>> from_padded(
    const Exec& exec, const Dense& dense, const Offsets& offsets, Index width = 1,
    detail::LevelsFor<Exec> outer = {}) {
  using Space = detail::SpaceFor<Exec>;
  const JaggedView shape(MatrixView<const char, Space>(nullptr, INT64_MAX, 0), offsets);
  const auto read = [&](Index i) {
    return detail::read_and_wait(exec, shape.offsets().data() + i);
  };
  const Extent extent = *shape.with_extent({read(0), read(shape.size())}).known_extent();
  Matrix<detail::ValueOf<Dense>, Space> values(exec, extent.last, width, uninitialized);
  jagged::fill(exec, values.view().block(0, 0, extent.first, width), {});
  jagged::from_padded(exec, dense, offsets, values, outer);
  return {std::move(values), detail::clone(exec, exec.allocator(), offsets), std::nullopt, extent};
}

JAGGED_REFUSE_OTHER_SPACES(to_padded);
JAGGED_REFUSE_OTHER_SPACES(from_padded);

}  // namespace jagged
