// The tiles of a segment reduction on the GPU.
//
// Mapping: a block takes one tile and up to 32 columns, and stages them in shared memory. A group
//          has one thread for each column, so scalars make 256 groups of one. Each group walks an
//          equal share of the tile's values and bag ends. A scan carries open sums between groups,
//          and the totals leave through shared memory, so that neighbours write neighbours.
// Bound:   memory; all of a thread's loads are issued before any is used.
// Order:   fixed by the offsets and the width.
#pragma once

#include <jagged/gpu/detail/vendor_scan.cuh>
#include <jagged/gpu/primitives.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// What some groups leave for the next: the total since the last bag's end among them.
template <class A>
struct Carry {
  A total;
  int ends_bag;
};

template <class A>
struct JoinCarries {
  Reduction op;
  JAGGED_DEVICE Carry<A> operator()(const Carry<A>& before, const Carry<A>& after) const {
    return after.ends_bag ? after
                          : Carry<A>{combine(op, before.total, after.total), before.ends_bag};
  }
};

/// The item that follows each bag's end mark.
struct ItemsThrough {
  const int* ends;
  JAGGED_HOST_DEVICE int operator[](int bag) const { return ends[bag] + bag + 1; }
};

template <class A>
struct ReduceStorage {
  static constexpr int capacity = block_threads * reduce_items(sizeof(A));

  A items[capacity];  // [row][lane]: the tile's values, and then the totals of its bags
  int ends[capacity];
  int first_bags[block_threads + 1];  // of each group
  Carry<A> carries[block_threads];
  typename BlockScan<Carry<A>>::Storage scan;
};

/// Where in the tile each of its bags ends.
template <class T>
JAGGED_DEVICE void stage_ends(const ReduceArgs<T>& args, const ReduceTile& tile, int* ends) {
  constexpr int in_flight = 4;
  const auto count = static_cast<int>(tile.last_bag - tile.first_bag);
  for (int i = thread(); i < count; i += in_flight * block_threads) {
    Index offsets[in_flight];
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      const int bag = i + k * block_threads;
      offsets[k] = bag < count ? args.offsets[tile.first_bag + bag + 1] : 0;
    }
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      const int bag = i + k * block_threads;
      const Index end = clamped(offsets[k], tile.first_value, tile.last_value);
      if (bag < count) ends[bag] = static_cast<int>(end - tile.first_value);
    }
  }
}

/// Takes one group's items, in one column, with no branch for its neighbours to wait on. Returns
/// the total since the last end.
template <class A>
JAGGED_DEVICE_INLINE A walk_items(Reduction op, A* column, int lanes, const int* ends, int bag,
                                  int last_bag, int row, int num_values) {
  A total = identity<A>(op);
#pragma unroll
  for (int k = 0; k < reduce_items(sizeof(A)); ++k) {
    const bool is_end = bag < last_bag && ends[bag] <= row;
    const bool is_value = !is_end && row < num_values;
    if (is_end) column[(num_values + bag) * lanes] = total;
    const A value = is_value ? column[row * lanes] : identity<A>(op);
    total = is_end ? identity<A>(op) : combine(op, total, value);
    bag += is_end, row += is_value;
  }
  return total;
}

template <class T>
JAGGED_KERNEL(tuning::loop_resident_blocks)
void reduce_kernel(JAGGED_IN_PLACE(ReduceArgs<T>) args, Faults faults) {
  using A = Accumulator<T>;
  constexpr int per_thread = reduce_items(sizeof(A));
  JAGGED_SHARED(ReduceStorage<A>, shared);

  const int lanes = reduce_lanes(args.width), groups = block_threads / lanes;
  const int lane = thread() % lanes, group = thread() / lanes;
  const auto col_tiles = static_cast<unsigned>((args.width - 1) / tuning::max_slices_per_row + 1);
  const Index t = block_index() / col_tiles;
  const Index col = Index{block_index() % col_tiles} * lanes + lane;
  const bool active = group < groups && col < args.width;

  const ReduceTile tile = args.tile(t);
  const auto num_values = static_cast<int>(tile.last_value - tile.first_value);
  const auto num_ends = static_cast<int>(tile.last_bag - tile.first_bag);
  const int own_values = active ? num_values - group : 0;
  const Index first = (tile.first_value + group) * args.width + col, step = groups * args.width;
  T loaded[per_thread];
#pragma unroll
  for (int k = 0; k < per_thread; ++k)
    loaded[k] = k * groups < own_values ? args.values[first + k * step] : T{};
  stage_ends(args, tile, shared.ends);
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    if (k * groups < own_values) shared.items[thread() + k * groups * lanes] = loaded[k];
  }
  sync_block();

  // These rise even if the offsets lie, so no two groups have the same bag.
  const int item = group * per_thread;
  const int first_bag = first_above(ItemsThrough{shared.ends}, 0, num_ends, item);
  if (lane == 0 && group < groups) shared.first_bags[group] = first_bag;
  if (thread() == 0) shared.first_bags[groups] = num_ends;
  sync_block();
  const int last_bag = active ? shared.first_bags[group + 1] : first_bag;
  const int row = active ? greater(item - first_bag, 0) : num_values;
  A* const column = shared.items + lane;
  const bool sums = args.op == Reduction::sum || args.op == Reduction::mean;
  const A open =
      sums ? walk_items(Reduction::sum, column, lanes, shared.ends, first_bag, last_bag, row,
                        num_values)
           : walk_items(args.op, column, lanes, shared.ends, first_bag, last_bag, row, num_values);

  // Transposed, so that one scan of the block serves every column.
  const int slot = group < groups ? lane * groups + group : thread();
  shared.carries[slot] = {open, first_bag < last_bag || group == 0};
  sync_block();
  shared.carries[thread()] = BlockScan<Carry<A>>::inclusive(shared.scan, shared.carries[thread()],
                                                            JoinCarries<A>{args.op});
  sync_block();

  // The first bag to end in a group's share may have begun before it.
  A* const totals = column + num_values * lanes;
  if (first_bag < last_bag && group > 0) {
    totals[first_bag * lanes] =
        combine(args.op, shared.carries[slot - 1].total, totals[first_bag * lanes]);
  }
  sync_block();
  if (!active) return;
  if (group == groups - 1) args.tails[t * args.width + col] = shared.carries[slot].total;
  for (int bag = group; bag < num_ends; bag += groups) {
    if (bag == 0 && tile.continued) {
      args.heads[t * args.width + col] = totals[0];
    } else {
      args.finish(tile.first_bag + bag, col, totals[bag * lanes], faults);
    }
  }
}

template <class T>
void run_reduce_tiles(const gpu::Executor& exec, const ReduceArgs<T>& args) {
  const LaunchContext context = launch_context(exec);
  launch<reduce_kernel<T>>("segment_reduce",
                           args.tiles * ceil_div<Index>(args.width, reduce_lanes(args.width)),
                           context.stream, args, context.faults);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
