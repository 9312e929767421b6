// Where each bag lies in a padded dense matrix.
#pragma once

#include <jagged/ops/detail/arguments.hpp>

namespace jagged {
namespace detail {
class PaddedLayout;
}

/// A level of nesting above the bags: item `i` holds items `offsets[i]` to `offsets[i + 1]` of the
/// level below, and is padded or cut to `max_length` of them.
template <class Space = Host>
class Level {
 public:
  template <detail::SpanLike Offsets>
    requires IndexType<detail::ValueOf<Offsets>> && std::same_as<detail::SpaceOf<Offsets>, Space>
  Level(const Offsets& offsets, Index max_length)
      : offsets_(Span(offsets).data()), items_(std::ssize(offsets) - 1), max_length_(max_length) {}

 private:
  friend class detail::PaddedLayout;

  detail::IndexArray offsets_;
  Index items_;
  Index max_length_;
};

namespace detail {

template <class Exec>
using LevelsFor = List<Level<SpaceFor<Exec>>>;

struct NestedLevel {
  IndexArray offsets;
  Index items;
  Index children;
  Index max_length;
};

struct CheckLevel {
  NestedLevel level;
  Index depth;
  Label label;
  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    const Index first = level.offsets[i], last = level.offsets[i + 1];
    if (0 <= first && first <= last && last <= level.children) return;
    faults.report(FaultKind::offsets, i, label,
                  "the offsets of level # run from # to #, which is no range of the # items below",
                  depth, first, last, level.children);
  }
};

/// A PaddedLayout with no levels, whose branches would be much of the cost of a short bag.
struct RowPerBag {
  JAGGED_HOST_DEVICE static bool is_none(Index /*place*/) { return false; }
  JAGGED_HOST_DEVICE static Index bag_in(Index slot) { return slot; }
  JAGGED_HOST_DEVICE static Index slot_of(Index bag) { return bag; }
  JAGGED_HOST_DEVICE static Index start(Index slot, Index row_stride, Index /*slot_size*/) {
    return slot * row_stride;
  }
};

/// The matrix has a row for each outermost item, and each row has `slots` places for a bag, each
/// of `max_length` values. With no levels, a row is one bag.
class PaddedLayout {
 public:
  static constexpr int max_depth = 4;
  static constexpr Index none = -1;

  /// Queues a check of the levels' offsets.
  template <class Exec>
  PaddedLayout(const Exec& exec, Label label, LevelsFor<Exec> levels, Index bags)
      : depth_(static_cast<int>(levels.size())), rows_(bags) {
    if (levels.size() > max_depth) {
      fail<ShapeError>(label, ": ", levels.size(), " levels above the bags; the limit is ",
                       max_depth);
    }
    for (int d = depth_ - 1; d >= 0; --d) {
      if (levels[d].items_ < 0 || levels[d].max_length_ < 0) {
        fail<ShapeError>(label, ": level ", d,
                         " needs at least one offset, and a max_length of 0 or more");
      }
      levels_[d] = {levels[d].offsets_, levels[d].items_, rows_, levels[d].max_length_};
      rows_ = levels[d].items_;
      slots_ = checked_product(label, slots_, levels[d].max_length_);
      for_each_index(exec, rows_, CheckLevel{levels_[d], d, label});
    }
  }

  /// Calls `function` with this, or with a RowPerBag if that is the same.
  void visit(const auto& function) const { depth_ == 0 ? function(RowPerBag{}) : function(*this); }

  JAGGED_HOST_DEVICE static bool is_none(Index place) { return place == none; }

  bool is_nested() const { return depth_ > 0; }
  Index rows() const { return rows_; }
  Index total_slots() const { return rows_ * slots_; }

  Index cols(Label label, Index max_length, Index width) const {
    require_max_length(label, max_length);
    return checked_product(label, slots_, checked_product(label, max_length, width));
  }

  /// The `max_length` that gives a matrix its shape.
  template <class T, class Space>
  Index max_length_of(Label label, const MatrixView<T, Space>& dense, Index width) const {
    const Index step = cols(label, 1, width), max_length = step > 0 ? dense.cols() / step : 0;
    if (dense.rows() != rows_ || max_length * step != dense.cols()) {
      fail<ShapeError>(label, ": the dense matrix is ", dense.rows(), " x ", dense.cols(),
                       ", but needs ", rows_, " rows and a multiple of ", step, " columns");
    }
    return max_length;
  }

  /// Where a slot starts, given the distance between rows and between slots.
  JAGGED_HOST_DEVICE Index start(Index slot, Index row_stride, Index slot_size) const {
    if (depth_ == 0) return slot * row_stride;
    const Index row = quotient(slot, slots_);
    return row * row_stride + (slot - row * slots_) * slot_size;
  }

  /// The bag in a slot, or `none` if it is padding.
  JAGGED_HOST_DEVICE Index bag_in(Index slot) const {
    if (depth_ == 0) return slot;
    Index span = slots_, item = slot / span;
    for (int d = 0; d < depth_; ++d) {
      slot %= span;
      span /= levels_[d].max_length;
      const Index first = levels_[d].offsets[item], last = levels_[d].offsets[item + 1];
      if (first < 0 || last > levels_[d].children || last < first || slot / span >= last - first)
        return none;
      item = first + slot / span;
    }
    return item;
  }

  /// The slot of a bag, or `none` if it was cut off.
  JAGGED_HOST_DEVICE Index slot_of(Index item) const {
    Index slot = 0, span = 1;
    for (int d = depth_ - 1; d >= 0; --d) {
      const NestedLevel& level = levels_[d];
      const Index parent = first_above(level.offsets, Index{0}, level.items + 1, item) - 1;
      if (!in_range(parent, level.items) || level.offsets[parent] < 0) return none;
      const Index rank = item - level.offsets[parent];
      if (!in_range(rank, level.max_length)) return none;
      slot += rank * span;
      span *= level.max_length;
      item = parent;
    }
    return slot + item * span;
  }

 private:
  NestedLevel levels_[max_depth] = {};
  int depth_;
  Index rows_;
  Index slots_ = 1;
};

}  // namespace detail
}  // namespace jagged
