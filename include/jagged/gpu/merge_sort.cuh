// A sort of short segments, or of a list whose length only the device knows. A radix sort would
// take all the room that there is through every digit; here a launch costs only what is in use.
//
// Mapping: each launch merges runs, several at a time. A thread has one pair, and finds its place
//          by a search of each of those runs.
// Bound:   latency for a few pairs, so the searches go in step; instructions for millions.
#pragma once

#include <jagged/gpu/primitives.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

static_assert(std::has_single_bit(unsigned{tuning::merged_runs}));

inline int merge_passes(Index segment) {
  int passes = 0;
  for (Index run = 1; run < segment; run *= tuning::merged_runs) ++passes;
  return passes;
}

/// @pre Each `run` pairs from the start of a segment are in order.
JAGGED_DEVICE_INLINE void merge_pair(const MergeArgs& args, Index count, Index run, Index i) {
  constexpr int ways = tuning::merged_runs;
  const Index segment_start = quotient(i, args.segment) * args.segment;
  const Index start = segment_start + ((i - segment_start) & -(run * ways));
  const Index size = lesser(segment_start + args.segment, count) - start, own_place = i - start;
  const WordPairs merged = args.pairs + start;
  const WordPair own = merged[own_place];

  Index before[ways] = {};
  for (Index step = run; step > 0; step /= 2) {
    if (step > size) continue;
#pragma unroll
    for (int way = 0; way < ways; ++way) {
      const Index probe = way * run + before[way] + step - 1;
      const bool exists = before[way] < run && probe < size;
      const WordPair other = merged[exists ? probe : own_place];
      const bool precedes = other.major != own.major   ? other.major < own.major
                            : other.minor != own.minor ? other.minor < own.minor
                                                       : probe < own_place;
      before[way] += exists && precedes ? step : 0;
    }
  }
  Index place = start;
#pragma unroll
  for (const Index each : before) place += each;
  args.spare.set(place, own);
}

JAGGED_DEFERRED JAGGED_KERNEL(tuning::merging_blocks)
void merge_kernel(const MergeArgs args, Index run) {
  const Index count = args.count != nullptr ? *args.count : args.most;
  const Index step = Index{grid_blocks()} * block_threads;
  for (Index i = Index{block_index()} * block_threads + thread(); i < count; i += step) {
    if (run < count) {
      merge_pair(args, count, run, i);
    } else {
      args.spare.set(i, args.pairs[i]);
    }
  }
}

JAGGED_DEFERRED void run_merge_sort(const gpu::Executor& exec, MergeArgs& args) {
  const LaunchContext context = launch_context(exec);
  const Index blocks = lesser(ceil_div<Index>(args.most, block_threads),
                              Index{context.multiprocessors} * tuning::merging_blocks);
  for (Index run = 1; run < args.segment; run *= tuning::merged_runs) {
    launch<merge_kernel<>>("sort", blocks, context.stream, args, run);
    std::swap(args.pairs, args.spare);
  }
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
