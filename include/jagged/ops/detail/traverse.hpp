// The loops that operations are written over: rows of a matrix, and bags of a jagged tensor.
//
// Both cut the elements evenly, whatever the shape, and hand a functor runs of them. A CPU's runs
// are long, so that the functor's loop is tight; a GPU's are one element, so a warp's are adjacent.
#pragma once

#include <jagged/backend/bag_offsets.hpp>
#include <jagged/backend/optional_calls.hpp>
#include <jagged/tensor/jagged_view.hpp>

namespace jagged::detail {

template <class Op>
struct OneAtATime {
  static constexpr bool is_long = IsLong<Op>;

  Op op;
  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const { op(i, i + 1, faults); }
};

/// Calls `op(first, last, faults)` on ranges that together make `[0, count)`.
template <class Exec, class Op>
void for_ranges(const Exec& exec, Index count, Index item_bytes, const Op& op) {
  if constexpr (HasRanges<Exec>) {
    for_each_range(exec, count, op, item_bytes);
  } else {
    for_each_index(exec, count, OneAtATime<Op>{op}, item_bytes);
  }
}

template <class Op>
struct VisitCounted {
  static constexpr bool is_long = IsLong<Op>;

  const Index* count;
  Index factor;
  Index threads;
  Op op;

  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    for (const Index end = *count * factor; i < end; i += threads) op(i, i + 1, faults);
  }
};

/// `for_ranges` over `*count * factor` items, of which a device's host knows only the `most`.
template <class Exec, class Op>
void for_counted(const Exec& exec, const Index* count, [[maybe_unused]] Index most, Index factor,
                 const Op& op, Index item_bytes) {
  if constexpr (on_host<SpaceFor<Exec>>) {
    for_ranges(exec, *count * factor, item_bytes, op);
  } else {
    constexpr Index enough_to_fill_a_gpu = 1 << 18;
    const Index threads = lesser(most * factor, enough_to_fill_a_gpu);
    for_each_index(exec, threads, VisitCounted<Op>{count, factor, threads, op});
  }
}

/// The distance between one thread's items. It does well to take them a `block` at a time: a CPU's
/// compiler vectorizes a fixed count, and a GPU loads them all before it waits for any.
template <int Step>
struct Stride {
  static constexpr int block = Step == 1 ? 64 : 8;
};

template <class Op>
struct VisitStrides {
  static constexpr int lanes = 32, items_per_thread = Stride<lanes>::block,
                       chunk = lanes * items_per_thread;
  Index count;
  Op op;

  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Faults faults) const {
    op(first, last, Stride<1>{}, faults);
  }

  static Index threads_for(Index items) { return ceil_div<Index>(items, chunk) * lanes; }

  JAGGED_HOST_DEVICE auto operator()(Index i, Faults faults) const {
    const Index first = i / lanes * chunk;
    return op(first + i % lanes, lesser(first + chunk, count), Stride<lanes>{}, faults);
  }
};

/// Calls `op(first, last, Stride<Step>, faults)`, which takes every Step-th of `[first, last)`, so
/// that all of `[0, count)` are taken. For items too small to keep a GPU's memory busy singly.
template <class Exec, class Op>
void for_strides(const Exec& exec, Index count, Index item_bytes, const Op& op) {
  using Visit = VisitStrides<Op>;
  if constexpr (HasRanges<Exec>) {
    for_each_range(exec, count, Visit{count, op}, item_bytes);
  } else {
    for_each_index(exec, Visit::threads_for(count), Visit{count, op});
  }
}

template <class Op>
struct VisitRows {
  static constexpr bool is_long = IsLong<Op>;

  Index cols;
  Op op;

  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Faults faults) const {
    Index row = quotient(first, cols);
    for (Index start = row * cols; start < last; start += cols, ++row) {
      op(row, greater<Index>(first - start, 0), lesser(last - start, cols), faults);
    }
  }
};

/// Calls `op(row, first_col, last_col, faults)` on runs that together make a matrix.
template <class Exec, class Op>
void for_rows(const Exec& exec, Index rows, Index cols, Index item_bytes, const Op& op) {
  for_ranges(exec, rows * cols, item_bytes, VisitRows<Op>{cols, op});
}

/// Offsets as a kernel sees them. They may lie: a GPU cannot stop the kernels that follow a check.
template <class Offset>
struct Bounds {
  const Offset* offsets;
  Index bags;
  Index capacity;

  JAGGED_HOST_DEVICE bool is_range(Extent extent) const {
    return detail::is_range(extent.first, extent.last, capacity);
  }

  /// Whether a Stride's block of bags all are.
  template <int Step>
  JAGGED_HOST_DEVICE bool are_ranges(Index first_bag) const {
    const Offset* const at = offsets + first_bag;
    RangeCheck<Offset> check(capacity);
    for (int i = 0; i < Stride<Step>::block; ++i) check.add(at[i * Step], at[i * Step + 1]);
    return check.passed();
  }

  /// The values of `count` bags, or none if their offsets lie.
  JAGGED_HOST_DEVICE Extent safe(Index bag, Index count = 1) const {
    const Extent extent{offsets[bag], offsets[bag + count]};
    return is_range(extent) ? extent : Extent{};
  }

  /// The same, but reports them. `label` is a Label or a literal.
  JAGGED_HOST_DEVICE Extent checked(Index bag, const auto& label, Faults faults,
                                    Index count = 1) const {
    const Extent extent{offsets[bag], offsets[bag + count]};
    if (is_range(extent)) return extent;
    report_no_range(faults, label, bag, count, extent.first, extent.last);
    return {};
  }
};

template <class Value, class Space, class Offset>
Bounds<Offset> bounds_of(const JaggedView<Value, Space, Offset>& bags) {
  return {bags.offsets().data(), bags.size(), bags.capacity()};
}

template <class Offset>
struct CheckOffsets {
  Bounds<Offset> bounds;
  Label label;

  template <int Step>
  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Stride<Step> /*stride*/,
                                     Faults faults) const {
    constexpr int block = Stride<Step>::block;
    while (last - first > (block - 1) * Step && bounds.template are_ranges<Step>(first)) {
      first += block * Step;
    }
    for (; first < last; first += Step) bounds.checked(first, label, faults);
  }
};

template <class Exec, class Offset>
void check_offsets(const Exec& exec, Label label, Bounds<Offset> bounds) {
  for_strides(exec, bounds.bags, size_of<Offset>, CheckOffsets<Offset>{bounds, label});
}

/// Elements `[first, last)` of one bag, counted from its start. A bag has `width` for each value.
struct Piece {
  Index bag;
  Extent values;  // the whole bag, which lies inside the buffer
  Index first;
  Index last;
};

/// A GPU searches all the offsets once for each tile of this many elements, then only the tile's.
inline constexpr Index search_tile = 1024;

template <class Offset>
struct FindTileBags {
  Bounds<Offset> bounds;
  Index width;
  Index* out;
  JAGGED_HOST_DEVICE void operator()(Index tile) const {
    out[tile] = first_above(bounds.offsets + 1, Index{0}, bounds.bags, tile * search_tile / width);
  }
};

template <class Offset, class Op>
struct VisitPieces {
  Bounds<Offset> bounds;
  Index width;
  Index base;
  const Index* tile_bags;  // or null
  Op op;

  JAGGED_GENERIC void operator()(Index first, Index last, Faults faults) const {
    first += base, last += base;
    const Index low = tile_bags ? tile_bags[first / search_tile] : 0;
    const Index high = tile_bags ? tile_bags[first / search_tile + 1] : bounds.bags;
    Index bag = first_above(bounds.offsets + 1, low, high, quotient(first, width));
    for (; bag < bounds.bags; ++bag) {
      const Extent values{bounds.offsets[bag], bounds.offsets[bag + 1]};
      if (!bounds.is_range(values)) return;
      const Index start = values.first * width, end = values.last * width;
      const Piece piece{bag, values, greater(first, start) - start, lesser(last, end) - start};
      if (piece.first <= piece.last) op(piece, faults);  // skipping empty ones would mispredict
      if (end >= last) return;
    }
  }
};

/// Calls `op(piece, faults)` on pieces that together make all bags. Safe with offsets that lie, but
/// does not report them. A device goes over the whole capacity, so a graph can replay with others.
template <class Exec, class Offset, class Op>
void for_pieces(const Exec& exec, Bounds<Offset> bounds, Index width, Index item_bytes,
                const Op& op) {
  if (bounds.bags == 0 || bounds.capacity == 0 || width == 0) return;
  if constexpr (on_host<SpaceFor<Exec>>) {
    const Extent all = bounds.safe(0, bounds.bags);
    for_ranges(exec, all.size() * width, item_bytes,
               VisitPieces<Offset, Op>{bounds, width, all.first * width, nullptr, op});
  } else {
    const Index count = bounds.capacity * width;
    auto tile_bags = scratch<Index>(exec, ceil_div(count, search_tile) + 1);
    for_each_index(exec, tile_bags.size(), FindTileBags<Offset>{bounds, width, tile_bags.data()});
    for_ranges(exec, count, item_bytes,
               VisitPieces<Offset, Op>{bounds, width, 0, tile_bags.data(), op});
  }
}

/// An element of a bag. `at` is its place in a buffer of `width` elements for each value.
struct Element {
  Index bag;
  Index rank;  // of its value in the bag
  Index col;
  Index at;
};

template <class Op>
struct VisitElements {
  Index width;
  Op op;

  JAGGED_HOST_DEVICE void operator()(const Piece& piece, Faults faults) const {
    Element element{piece.bag, 0, piece.first, piece.values.first * width + piece.first};
    if (piece.first >= width) {
      element.rank = quotient(piece.first, width);
      element.col -= element.rank * width;
    }
    for (Index i = piece.first; i < piece.last; ++i, ++element.at) {
      op(element, faults);
      if (++element.col == width) element.col = 0, ++element.rank;
    }
  }
};

/// Calls `op(element, faults)` for each element of each bag.
template <class Exec, class Offset, class Op>
void for_elements(const Exec& exec, Bounds<Offset> bounds, Index width, const Op& op) {
  for_pieces(exec, bounds, width, 16, VisitElements<Op>{width, op});
}

}  // namespace jagged::detail
