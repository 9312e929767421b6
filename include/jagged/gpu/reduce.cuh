// The tiles of a segment reduction on the GPU.
//
// Mapping: a block takes one tile and up to 32 columns, and stages them in shared memory. A group
//          has one thread for each column, so scalars make 256 groups of one. Each group walks an
//          equal share of the tile's values and bag ends. A scan carries open sums between groups.
// Bound:   memory; all of a thread's loads are issued before any is used.
// Order:   fixed by the offsets and the width.
#pragma once

#include <jagged/gpu/executor.cuh>
#include <jagged/gpu/tuning.cuh>
#include <jagged/kernel/reduce_args.hpp>

#include <cub/block/block_scan.cuh>

namespace jagged::detail::gpu_backend {

__host__ __device__ inline int reduce_lanes(Index width) {
  return static_cast<int>(lesser<Index>(width, tuning::max_lanes_per_row));
}

inline Index reduce_tile_items(const gpu::Executor& /*exec*/, Index width) {
  return tuning::block_threads / reduce_lanes(width) * tuning::reduce_items_per_thread;
}

/// What some groups leave for the next: the total since the last bag's end among them.
template <class A>
struct Carry {
  A total;
  int ends_bag;
};

template <class A>
struct JoinCarries {
  Reduction op;
  __device__ Carry<A> operator()(const Carry<A>& before, const Carry<A>& after) const {
    return after.ends_bag ? after
                          : Carry<A>{combine(op, before.total, after.total), before.ends_bag};
  }
};

/// The item that follows each bag's end mark.
struct ItemsThrough {
  const int* ends;
  __host__ __device__ int operator[](int bag) const { return ends[bag] + bag + 1; }
};

template <class T>
__global__ __launch_bounds__(tuning::block_threads) void reduce_kernel(const ReduceArgs<T> args,
                                                                       Faults faults) {
  using A = Accumulator<T>;
  using Scan = cub::BlockScan<Carry<A>, tuning::block_threads, cub::BLOCK_SCAN_WARP_SCANS>;
  constexpr int per_thread = tuning::reduce_items_per_thread;
  __shared__ T values[tuning::block_threads * per_thread];
  __shared__ int ends[tuning::block_threads * per_thread];
  __shared__ Carry<A> carries[tuning::block_threads];
  __shared__ typename Scan::TempStorage scan_storage;

  const int thread = static_cast<int>(threadIdx.x);
  const int lanes = reduce_lanes(args.width), groups = tuning::block_threads / lanes;
  const int lane = thread % lanes, group = thread / lanes;
  const auto column_tiles = static_cast<unsigned>(ceil_div<Index>(args.width, lanes));
  const Index t = blockIdx.x / column_tiles;
  const Index col = Index{blockIdx.x % column_tiles} * lanes + lane;
  const bool active = group < groups && col < args.width;

  const ReduceTile tile = args.tile(t);
  const auto num_values = static_cast<int>(tile.last_value - tile.first_value);
  const auto num_ends = static_cast<int>(tile.last_bag - tile.first_bag);
  T loaded[per_thread];
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    const int row = group + k * groups;
    loaded[k] =
        active && row < num_values ? args.values[(tile.first_value + row) * args.width + col] : T{};
  }
  for (int i = thread; i < num_ends; i += tuning::block_threads) {
    const Index end = args.offset(tile.first_bag + i + 1) - tile.first_value;
    ends[i] = static_cast<int>(clamped<Index>(end, 0, num_values));
  }
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    if (active) values[(group + k * groups) * lanes + lane] = loaded[k];
  }
  __syncthreads();

  // The first bag to end in a group's share may have begun before it, so it waits for the scan.
  A total = identity<A>(args.op), head = total;
  int head_bag = -1;
  if (active) {
    const int item = group * per_thread;
    int bag = first_above(ItemsThrough{ends}, 0, lesser(item, num_ends), item);
    for (int k = 0, row = item - bag; k < per_thread; ++k) {
      if (bag < num_ends && ends[bag] <= row) {
        if (head_bag < 0) {
          head = total, head_bag = bag;
        } else {
          args.finish(tile.first_bag + bag, col, total, faults);
        }
        total = identity<A>(args.op), ++bag;
      } else if (row < num_values) {
        total = combine<A>(args.op, total, values[row++ * lanes + lane]);
      }
    }
  }

  // Transposed, so that one scan of the block serves every column.
  const int slot = group < groups ? lane * groups + group : thread;
  carries[slot] = {total, head_bag >= 0 || group == 0};
  __syncthreads();
  Carry<A> carry = carries[thread];
  Scan(scan_storage).InclusiveScan(carry, carry, JoinCarries<A>{args.op});
  carries[thread] = carry;
  __syncthreads();
  if (!active) return;

  if (group == groups - 1) args.tails[t * args.width + col] = carries[slot].total;
  if (head_bag < 0) return;
  if (group > 0) head = combine(args.op, carries[slot - 1].total, head);
  if (head_bag == 0 && tile.continued) {
    args.heads[t * args.width + col] = head;
  } else {
    args.finish(tile.first_bag + head_bag, col, head, faults);
  }
}

template <class T>
void run_reduce_tiles(const gpu::Executor& exec, const ReduceArgs<T>& args) {
  launch("segment_reduce", reduce_kernel<T>,
         args.tiles * ceil_div<Index>(args.width, reduce_lanes(args.width)), tuning::block_threads,
         exec.stream(), args, launch_context(exec).faults);
}

}  // namespace jagged::detail::gpu_backend
