// What a back end's segment reduction is given.
//
// The work is a list of items: each bag's values, then a mark for its end. Tiles take equal shares
// of that list, so empty and huge bags cost the same per item. A tile finishes the bags that lie
// wholly in it. It leaves its part of a bag that began earlier in `heads`, and of one that goes on
// in `tails`; the caller puts those together.
#pragma once

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/backend/detail/int128.hpp>
#include <jagged/backend/format.hpp>
#include <jagged/core/half.hpp>
#include <jagged/core/status.hpp>

namespace jagged {

/// What a segment reduction makes of a bag.
enum class Reduction : std::uint8_t { sum, mean, max, min };

/// The element types of operations that do arithmetic.
template <class T>
concept Number = Floating<T> || std::same_as<T, double> || std::same_as<T, std::int32_t> ||
                 std::same_as<T, std::int64_t>;

/// Those of them that a model can differentiate.
template <class T>
concept Real = Number<T> && !std::integral<T>;

namespace detail {

/// What sums of `T` are kept in.
template <class T>
using Accumulator = std::conditional_t<
    std::same_as<T, std::int64_t>, Int128,
    std::conditional_t<std::integral<T>, Index, std::conditional_t<Floating<T>, float, double>>>;

/// A result as a `T`. Reports one that `T` cannot hold.
template <class T>
JAGGED_HOST_DEVICE T narrowed(Accumulator<T> result, Index place, const Label& label,
                              Faults faults) {
  if constexpr (std::integral<T>) {
    if (result != static_cast<T>(result)) {
      faults.report(FaultKind::overflow, place, label, "result # is too large for # bits", place,
                    8 * size_of<T>);
    }
  } else if (overflows<T>(result)) {
    faults.report(FaultKind::overflow, place, label, "result # is too large for its 16-bit type",
                  place);
  }
  return static_cast<T>(result);
}

template <class A>
JAGGED_HOST_DEVICE A identity(Reduction op) {
  if (op != Reduction::max && op != Reduction::min) return 0;
  if constexpr (!std::floating_point<A>) {
    return op == Reduction::max ? INT64_MIN : INT64_MAX;
  } else {
    const A infinity = bit_cast<float>(0x7f800000);
    return op == Reduction::max ? -infinity : infinity;
  }
}

template <class A>
JAGGED_HOST_DEVICE bool is_nan(A x) {
  return x != x;  // NOLINT(misc-redundant-expression): device code has no std::isnan
}

/// A NaN wins a maximum or a minimum.
template <class A>
JAGGED_HOST_DEVICE A combine(Reduction op, A a, A b) {
  if (op == Reduction::max) return b > a || is_nan(b) ? b : a;
  if (op == Reduction::min) return b < a || is_nan(b) ? b : a;
  return a + b;
}

struct ReduceTile {
  Index first_bag;  // the bags that end in this tile
  Index last_bag;
  Index first_value;
  Index last_value;
  bool continued;  // the first bag began in an earlier tile
};

template <class T>
struct ReduceArgs {
  using A = Accumulator<T>;

  const T* values;
  Index capacity;
  Index width;
  IndexArray offsets;
  Index bags;
  Reduction op;
  T* out;
  Index out_stride;
  Label label;
  // Not for `run_reduce_scalars`, which checks the offsets and shares the work by itself.
  Index tile_items = 256;
  Index tiles = 0;
  const Index* tile_bags = nullptr;  // the bags that end before each tile, and after the last
  A* heads = nullptr;                // tiles x width
  A* tails = nullptr;

  /// Whoever checks the offsets reports those that lie; here they only must do no harm.
  JAGGED_HOST_DEVICE Index offset(Index bag) const {
    return clamped<Index>(offsets[bag], 0, capacity);
  }

  JAGGED_HOST_DEVICE Index first_item(Index bag) const { return offset(bag) - offset(0) + bag; }

  JAGGED_HOST_DEVICE ReduceTile tile(Index t) const {
    const Index item = t * tile_items;
    const Index first_bag = tile_bags[t];
    const Index last_bag = clamped(tile_bags[t + 1], first_bag, first_bag + tile_items);
    const Index first = clamped<Index>(offset(0) + item - first_bag, 0, offset(bags));
    const Index last = lesser(first + tile_items - (last_bag - first_bag), offset(bags));
    return {first_bag, last_bag, first, last, first_item(first_bag) < item};
  }

  JAGGED_HOST_DEVICE void finish(Index bag, Index col, A total, Faults faults) const {
    if (op != Reduction::sum) {
      const Index length = offset(bag + 1) - offset(bag);
      if (length <= 0) {
        total = 0;
      } else if (op == Reduction::mean) {
        total /= static_cast<A>(length);
      }
    }
    if constexpr (std::same_as<T, std::int32_t>) {
      if (total != static_cast<T>(total)) {
        faults.report(FaultKind::overflow, bag, label, "bag # sums to #, too large for 32 bits",
                      bag, total);
      }
    }
    out[bag * out_stride + col] = narrowed<T>(total, bag, label, faults);
  }
};

/// One tile on one thread: the CPU's way, and that of any back end without a kernel of its own.
template <class T, Reduction Op>
struct ReduceTileSerially {
  using A = Accumulator<T>;
  ReduceArgs<T> args;

  JAGGED_HOST_DEVICE void operator()(Index t, Faults faults) const {
    const ReduceTile tile = args.tile(t);
    Index first = tile.first_value;
    for (Index bag = tile.first_bag; bag <= tile.last_bag; ++bag) {
      const bool tail = bag == tile.last_bag;
      const Index last =
          tail ? tile.last_value : clamped(args.offset(bag + 1), first, tile.last_value);
      A* const partial = tail                                      ? args.tails + t * args.width
                         : bag == tile.first_bag && tile.continued ? args.heads + t * args.width
                                                                   : nullptr;
      Index col = 0;
      for (; col + 16 <= args.width; col += 16) columns<16>(bag, first, last, col, partial, faults);
      for (; col + 4 <= args.width; col += 4) columns<4>(bag, first, last, col, partial, faults);
      for (; col < args.width; ++col) columns<1>(bag, first, last, col, partial, faults);
      first = last;
    }
  }

  /// A fixed count, so that compilers keep the totals in vector registers.
  template <int Count>
  JAGGED_HOST_DEVICE void columns(Index bag, Index first, Index last, Index col, A* partial,
                                  Faults faults) const {
    A totals[Count];
    for (A& total : totals) total = identity<A>(Op);
    if constexpr (Count == 1 && Op == Reduction::sum && std::same_as<T, std::int32_t>) {
      // Integers add up in any order, so a block of them can be vectorized.
      for (constexpr int block = 64; args.width == 1 && first + block <= last; first += block) {
        for (int i = 0; i < block; ++i) totals[0] += args.values[first + i];
      }
    }
    for (Index i = first; i < last; ++i) {
      const T* const row = args.values + i * args.width + col;
      for (int c = 0; c < Count; ++c) totals[c] = combine<A>(Op, totals[c], row[c]);
    }
    for (int c = 0; c < Count; ++c) {
      if (partial != nullptr) {
        partial[col + c] = totals[c];
      } else {
        args.finish(bag, col + c, totals[c], faults);
      }
    }
  }
};

template <class Exec, class T>
void reduce_tiles_serially(const Exec& exec, const ReduceArgs<T>& args) {
  const Index bytes = args.tile_items * args.width * size_of<T>;
  if (args.op == Reduction::max) {
    for_each_index(exec, args.tiles, ReduceTileSerially<T, Reduction::max>{args}, bytes);
  } else if (args.op == Reduction::min) {
    for_each_index(exec, args.tiles, ReduceTileSerially<T, Reduction::min>{args}, bytes);
  } else {
    for_each_index(exec, args.tiles, ReduceTileSerially<T, Reduction::sum>{args}, bytes);
  }
}

}  // namespace detail
}  // namespace jagged
