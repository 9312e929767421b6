// Jagged to and from padded dense. Each is the other's gradient.
//
// A dense [bags, max_length, width] tensor is a matrix of `max_length * width` columns. With
// `outer` levels, outermost first, it is [items, max_length of each level..., max_length, width].
#pragma once

#include <type_traits>
#include <utility>

#include <jagged/ops/mover.hpp>
#include <jagged/ops/padded_layout.hpp>
#include <jagged/ops/scan.hpp>
#include <jagged/ops/segment_reduce.hpp>
#include <jagged/tensor/jagged_tensor.hpp>

namespace jagged {
namespace detail {

/// Sizes are in the mover's units, strides in bytes.
template <class Offset>
struct Pad {
  PaddedLayout layout;
  Bounds<Offset> bounds;
  const std::byte* values;
  Index value_units;
  std::byte* dense;
  Index row_stride;
  Index slot_units;
  Mover mover;
  bool prefilled = false;

  JAGGED_HOST_DEVICE void operator()(Index slot, Index first, Index last, Faults faults) const {
    const Index bag = layout.bag_in(slot);
    const Extent extent =
        bag == PaddedLayout::none ? Extent{} : bounds.checked(bag, "to_padded", faults);
    const Index value_bytes = value_units * mover.unit(), slot_bytes = slot_units * mover.unit();
    std::byte* const to = dense + layout.start(slot, row_stride, slot_bytes);
    const std::byte* const from = values + extent.first * value_bytes;
    if (prefilled) return mover.copy(to, from, first, lesser(last, extent.size() * value_units));
    if (last - first == slot_units &&
        mover.pad_short(to, from, extent.size() * value_bytes, slot_bytes,
                        values + bounds.capacity * value_bytes)) {
      return;
    }
    mover.copy_or_fill(to, from, extent.size() * value_units, first, last);
  }
};

/// For a CPU, whose one long fill need not read the lines that it writes, as many short ones must.
/// Fills a block that stays in L2, then copies the bags over it.
template <class Offset>
struct FillThenCopy {
  static constexpr Index min_slot_bytes = 1024, block_bytes = 256 << 10;
  Pad<Offset> pad;

  void operator()(Index first, Index last, Faults faults) const {
    VisitRows<Pad<Offset>> copy{pad.slot_units, pad};
    copy.op.prefilled = true;
    for (const Index block = block_bytes / pad.mover.unit(); first < last; first += block) {
      pad.mover.fill(pad.dense, first, lesser(first + block, last));
      copy(first, lesser(first + block, last), faults);
    }
  }
};

struct Unpad {
  PaddedLayout layout;
  const std::byte* dense;
  const std::byte* dense_end;  // or `dense`, if what lies between its rows is not ours to read
  Index row_stride;
  Index slot_units;
  std::byte* values;
  Index value_units;
  Mover mover;

  JAGGED_HOST_DEVICE void operator()(const Piece& piece, Faults /*faults*/) const {
    const Index slot = slot_units > 0 ? layout.slot_of(piece.bag) : PaddedLayout::none;
    std::byte* const to = values + piece.values.first * value_units * mover.unit();
    if (slot == PaddedLayout::none) return mover.fill(to, piece.first, piece.last);
    const std::byte* const from = dense + layout.start(slot, row_stride, slot_units * mover.unit());
    if (piece.first == 0 && piece.last <= slot_units &&
        Mover::copy_short(to, from, piece.last * mover.unit(), piece.room * mover.unit(),
                          dense_end)) {
      return;
    }
    mover.copy_or_fill(to, from, slot_units, piece.first, piece.last);
  }
};

}  // namespace detail

/// The length of the longest bag, or 0 if there is none. Waits.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec>
Index longest_bag(const Exec& exec, const JaggedView<Value, Space, Offset>& bags) {
  auto all = detail::scratch<Index>(exec, bags.size() + 1);
  jagged::lengths(exec, bags, all.view().subspan(1, bags.size()));
  const auto whole = detail::upload(exec, exec.scratch(), List<Index>{1, all.size()});
  jagged::segment_reduce(exec, JaggedView(all, whole), Reduction::max, all.view().subspan(0, 1));
  return detail::fetch(exec, all.data());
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
  const auto dense = detail::shaped(label, "the output", out, layout.rows(),
                                    layout.cols(label, max_length, bags.width()));
  if (dense.empty()) return;
  detail::Mover mover;
  mover.admit(dense);
  mover.admit(bags.value_rows());
  mover.set_padding(padding);
  const Index value_units = mover.units<T>(bags.width()), slot_units = max_length * value_units;
  const detail::Pad<Offset> pad{layout,
                                detail::bounds_of(bags),
                                detail::bytes_of(bags.values().data()),
                                value_units,
                                detail::bytes_of(dense.data()),
                                dense.row_stride() * detail::size_of<T>,
                                slot_units,
                                mover};
  if constexpr (std::same_as<Space, Host>) {
    using InBlocks = detail::FillThenCopy<Offset>;
    if (dense.contiguous() && slot_units * mover.unit() >= InBlocks::min_slot_bytes) {
      return detail::for_ranges(exec, layout.total_slots() * slot_units, 2 * mover.unit(),
                                InBlocks{pad});
    }
  }
  detail::for_rows(exec, layout.total_slots(), slot_units, 2 * mover.unit(), pad);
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
/// `out` is indexed by `offsets`, and is a matrix if values are rows; its spare rows are left
/// alone.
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
  detail::check_offsets(exec, label, bounds);
  detail::Mover mover;
  mover.admit(from);
  mover.admit(to);
  const Index value_units = mover.units<T>(to.cols());
  detail::for_pieces(
      exec, bounds, value_units, 2 * mover.unit(),
      detail::Unpad{
          layout, detail::bytes_of(from.data()),
          detail::bytes_of(from.data() + (from.contiguous() ? from.rows() * from.cols() : 0)),
          from.row_stride() * detail::size_of<T>, max_length * value_units,
          detail::bytes_of(to.data()), value_units, mover});
}

/// The same into a new tensor of values of `width`. Waits, to read the last offset.
template <Executor Exec, detail::MatrixLike Dense, detail::IndexListIn<Exec> Offsets>
  requires detail::ArrayIn<Dense, Exec>
JaggedTensor<detail::ValueOf<Dense>, detail::SpaceFor<Exec>, detail::ValueOf<Offsets>> from_padded(
    const Exec& exec, const Dense& dense, const Offsets& offsets, Index width = 1,
    detail::LevelsFor<Exec> outer = {}) {
  using Space = detail::SpaceFor<Exec>;
  const JaggedView shape(MatrixView<const char, Space>(nullptr, INT64_MAX, 0), offsets);
  const Extent extent =
      *shape
           .with_extent({detail::fetch(exec, shape.offsets().data()),
                         detail::fetch(exec, shape.offsets().data() + shape.size())})
           .known_extent();
  Matrix<detail::ValueOf<Dense>, Space> values(exec, extent.last, width, uninitialized);
  jagged::fill(exec, values.view().block(0, 0, extent.first, width), {});
  jagged::from_padded(exec, dense, offsets, values, outer);
  return {std::move(values), detail::clone(exec, exec.allocator(), offsets), std::nullopt, extent};
}

}  // namespace jagged
