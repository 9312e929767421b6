// One number, or one row, for each bag.
#pragma once

#include <jagged/core/matrix.hpp>
#include <jagged/ops/detail/arguments.hpp>

namespace jagged {
namespace detail {

template <class T>
struct FindReduceTiles {
  ReduceArgs<T> args;
  Index* out;

  JAGGED_HOST_DEVICE Index operator[](Index bag) const { return args.first_item(bag + 1); }
  JAGGED_HOST_DEVICE void operator()(Index tile) const {
    out[tile] = first_above(*this, Index{0}, args.bags, tile * args.tile_items);
  }
};

/// Tails are also joined this many at a time, so that no thread walks all those of a huge bag.
inline constexpr Index tails_per_group = 64;

template <class T>
struct JoinTails {
  using A = Accumulator<T>;
  ReduceArgs<T> args;
  A* groups;

  JAGGED_HOST_DEVICE void operator()(Index group, Index first, Index end, Faults /*faults*/) const {
    for (Index col = first; col < end; ++col) {
      A total = identity<A>(args.op);
      for (Index t = group * tails_per_group; t < (group + 1) * tails_per_group; ++t) {
        total = combine(args.op, total, args.tails[t * args.width + col]);
      }
      groups[group * args.width + col] = total;
    }
  }
};

/// Finishes the bag that ends in a tile, having begun in an earlier one.
template <class T>
struct JoinTiles {
  using A = Accumulator<T>;
  ReduceArgs<T> args;
  const A* groups;

  JAGGED_HOST_DEVICE void operator()(Index t, Index first, Index last, Faults faults) const {
    const ReduceTile tile = args.tile(t);
    if (!tile.continued || tile.first_bag == tile.last_bag) return;
    const Index first_tile = greater<Index>(args.first_item(tile.first_bag), 0) / args.tile_items;
    for (Index col = first; col < last; ++col) {
      A total = identity<A>(args.op);
      for (Index i = first_tile; i < t;) {
        const bool whole = i % tails_per_group == 0 && t - i >= tails_per_group;
        total = combine(args.op, total,
                        whole ? groups[i / tails_per_group * args.width + col]
                              : args.tails[i * args.width + col]);
        i += whole ? tails_per_group : 1;
      }
      args.finish(tile.first_bag, col, combine(args.op, total, args.heads[t * args.width + col]),
                  faults);
    }
  }
};

template <class Exec, class T, class Offset>
void reduce_bags(const Exec& exec, Label label, Reduction op, const T* values,
                 Bounds<Offset> bounds, MatrixView<T, SpaceFor<Exec>> out) {
  const Index width = out.cols();
  ReduceArgs<T> args{.values = values,
                     .capacity = bounds.capacity,
                     .width = width,
                     .offsets = bounds.offsets,
                     .bags = bounds.bags,
                     .op = op,
                     .out = out.data(),
                     .out_stride = out.row_stride(),
                     .label = label};
  if constexpr (HasReduceScalars<Exec>) {
    if (width == 1 && !out.empty()) return run_reduce_scalars(exec, args);
  }
  check_offsets(exec, label, bounds);
  if (out.empty()) return;

  if constexpr (HasReduceTiles<Exec>) {
    args.tile_items = reduce_tile_items(exec, width, sizeof(Accumulator<T>));
  }
  Index rows = bounds.capacity;
  if constexpr (on_host<SpaceFor<Exec>>) rows = bounds.safe(0, bounds.bags).size();
  const Index tiles = ceil_div(rows + bounds.bags, args.tile_items),
              groups = tiles / tails_per_group;
  auto tile_bags = scratch<Index>(exec, tiles + 1);
  auto partials = scratch<Accumulator<T>>(exec, (2 * tiles + groups) * width);
  args.tiles = tiles, args.tile_bags = tile_bags.data();
  args.heads = partials.data(), args.tails = partials.data() + tiles * width;
  for_each_index(exec, tiles + 1, FindReduceTiles<T>{args, tile_bags.data()}, 256);
  if constexpr (HasReduceTiles<Exec>) {
    run_reduce_tiles(exec, args);
  } else {
    reduce_tiles_serially(exec, args);
  }
  Accumulator<T>* const joined = args.tails + tiles * width;
  for_rows(exec, groups, width, 256, JoinTails<T>{args, joined});
  for_rows(exec, tiles, width, 16, JoinTiles<T>{args, joined});
}

struct ScaleOffsets {
  IndexArray offsets;
  Index scale;
  Index limit;  // of an offset whose product is a place in the values
  Index* out;
  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    if (!in_range(offsets[i], limit + 1)) {
      faults.report(FaultKind::offsets, i, "segment_sum_csr",
                    "offset # is #, which times # is outside the values", i, offsets[i], scale);
    }
    out[i] = clamped<Index>(offsets[i], 0, limit) * scale;
  }
};

template <class T>
struct MarkExtremes {
  const T* values;
  const T* extremes;
  Index width;
  Index* ranks;
  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    const Accumulator<T> value = values[e.at];
    ranks[e.at] = value == extremes[e.bag * width + e.col] || is_nan(value) ? e.rank : INT64_MAX;
  }
};

template <class T, class Offset>
struct SpreadGradient {
  const T* grad;
  Index grad_stride;
  Bounds<Offset> bounds;
  Index width;
  bool mean;
  const Index* winners;  // the rank of each bag's and column's extreme, or null
  T* out;
  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    Accumulator<T> share = grad[e.bag * grad_stride + e.col];
    if (mean) share /= static_cast<Accumulator<T>>(bounds.safe(e.bag).size());
    out[e.at] = winners == nullptr || winners[e.bag * width + e.col] == e.rank ? share : 0;
  }
};

}  // namespace detail

/// Reduces each bag, column by column: `out` is bags x width. An empty bag gives zeros; a NaN makes
/// a maximum or minimum NaN. Weights are not used.
///
///     // bags = [1, 2], [], [3]
///     segment_reduce(exec, bags, Reduction::sum, out);  // 3, 0, 3
///
/// The work is balanced whatever the lengths. 16-bit types are summed in fp32, and integers
/// exactly, their mean rounding toward zero. The same call gives the same bits on the same back
/// end.
///
/// @throws OffsetError, or OverflowError if a sum does not fit its type; a GPU records both.
template <Number T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::OutputOf<Exec, T> Out>
void segment_reduce(const Exec& exec, const JaggedView<T, Space, Offset>& bags, Reduction op,
                    Out&& out) {
  detail::reduce_bags(
      exec, "segment_reduce", op, bags.values().data(), detail::bounds_of(bags),
      detail::require_shape("segment_reduce", "the output", out, bags.size(), bags.width()));
}

template <Number T, class Space, class Offset, ExecutorFor<Space> Exec>
Matrix<T, Space> segment_reduce(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                                Reduction op) {
  Matrix<T, Space> out(exec, bags.size(), bags.width(), uninitialized);
  jagged::segment_reduce(exec, bags, op, out);
  return out;
}

/// `segment_reduce` with `Reduction::sum`.
template <Number T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::OutputOf<Exec, T> Out>
void segment_sum(const Exec& exec, const JaggedView<T, Space, Offset>& bags, Out&& out) {
  jagged::segment_reduce(exec, bags, Reduction::sum, out);
}

template <Number T, class Space, class Offset, ExecutorFor<Space> Exec>
Matrix<T, Space> segment_sum(const Exec& exec, const JaggedView<T, Space, Offset>& bags) {
  return jagged::segment_reduce(exec, bags, Reduction::sum);
}

/// FBGEMM's form: `out[i]` is the sum of `values[scale * offsets[i] .. scale * offsets[i + 1])`.
template <Executor Exec, detail::SpanLike Values,
          detail::OutputOf<Exec, detail::ValueOf<Values>> Out>
  requires detail::ArrayIn<Values, Exec> && Number<detail::ValueOf<Values>>
void segment_sum_csr(const Exec& exec, Index scale, const detail::IndicesFor<Exec>& offsets,
                     const Values& values, Out&& out) {
  const Span all(values);
  const Index limit = detail::require_count("segment_sum_csr: scale", scale) > 0
                          ? all.size() / scale
                          : INT64_MAX - 1;
  auto scaled = detail::scratch<Index>(exec, offsets.size());
  for_each_index(exec, scaled.size(),
                 detail::ScaleOffsets{offsets.on(exec), scale, limit, scaled.data()});
  jagged::segment_sum(exec, JaggedView(all, scaled), out);
}

/// The gradient of `segment_reduce` with respect to the values. `grad` is bags x width, and `out`
/// is laid out like `bags.values()`. Of equal extremes, the first gets it all.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Grad,
          detail::OutputOf<Exec, T> Out>
void segment_reduce_backward(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                             Reduction op, const Grad& grad, Out&& out) {
  constexpr detail::Label label = "segment_reduce_backward";
  const Index width = bags.width();
  const auto from = detail::require_shape(label, "the gradient", grad, bags.size(), width);
  T* const to = detail::require_like_values(label, "the output", out, bags);
  const auto bounds = detail::bounds_of(bags);
  detail::check_offsets(exec, label, bounds);

  const bool extreme = op == Reduction::max || op == Reduction::min;
  Matrix<Index, Space> winners(exec.scratch(), extreme ? bags.size() : 0, width, uninitialized);
  if (extreme) {
    Matrix<T, Space> extremes(exec.scratch(), bags.size(), width, uninitialized);
    auto ranks = detail::scratch<Index>(exec, bags.values().size());
    jagged::segment_reduce(exec, bags, op, extremes);
    detail::for_elements(
        exec, bounds, width,
        detail::MarkExtremes<T>{bags.values().data(), extremes.data(), width, ranks.data()});
    detail::reduce_bags(exec, label, Reduction::min, ranks.data(), bounds, winners.view());
  }
  detail::for_elements(
      exec, bounds, width,
      detail::SpreadGradient<T, Offset>{from.data(), from.row_stride(), bounds, width,
                                        op == Reduction::mean, winners.data(), to});
}

JAGGED_REFUSE_OTHER_SPACES(segment_reduce);
JAGGED_REFUSE_OTHER_SPACES(segment_sum);

}  // namespace jagged
