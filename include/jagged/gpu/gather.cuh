// Joins a few runs of bags in one launch: permute and concat, whose runs are keys.
//
// Mapping: the runs come in the kernel's parameters, and every block measures and scans them for
//          itself. Then it moves a share of the offsets, the values or the weights.
// Bound:   memory.
#pragma once

#include <jagged/gpu/segmented_copy.cuh>

namespace jagged::detail::gpu_backend {

/// The first blocks take offsets, the next values, and the others weights.
struct GatherGrid {
  int share_bytes;
  int share_bags;
  unsigned offset_blocks;
  unsigned value_blocks;
};

/// `Gather` is a FewRuns (ops/detail/gather_runs.hpp).
template <class Gather>
__global__ __launch_bounds__(block_threads, tuning::gathering_blocks) void gather_kernel(
    const __grid_constant__ Gather gather, GatherGrid grid, Faults faults) {
  constexpr int most = Gather::most_runs;
  static_assert(most <= block_threads);
  __shared__ CopyStorage storage;
  __shared__ Index bag_starts[most + 1], value_starts[most + 1];
  alignas(typename Gather::Run) __shared__ std::byte run_bytes[sizeof gather.runs];
  auto* const runs = reinterpret_cast<typename Gather::Run*>(run_bytes);

  if (thread() < gather.count) {
    runs[thread()] = gather.runs[thread()];
    bag_starts[thread() + 1] = runs[thread()].bags;
    value_starts[thread() + 1] = runs[thread()].checked_size(gather.label, faults);
  }
  __syncthreads();
  if (block_warp() < 2) {
    Index* const starts = block_warp() == 0 ? bag_starts : value_starts;
    if (warp_lane() == 0) starts[0] = 0;
    Index before = 0;
    for (int r = warp_lane(); r - warp_lane() < gather.count; r += warp_threads) {
      const Index sum = before + warp_inclusive_sum(r < gather.count ? starts[r + 1] : 0);
      if (r < gather.count) starts[r + 1] = sum;
      before = __shfl_sync(whole_warp, sum, warp_threads - 1);
    }
  }
  __syncthreads();

  if (blockIdx.x < grid.offset_blocks) {
    if (blockIdx.x == 0 && thread() == 0) gather.check_total(value_starts + gather.count, faults);
    const auto shift = gather.shift_offsets(runs, bag_starts, value_starts);
    const Index threads = grid.share_bags / shift.items_per_thread;
    for (Index i = thread(); i < threads; i += block_threads)
      shift(blockIdx.x * threads + i, faults);
    return;
  }
  const unsigned block = blockIdx.x - grid.offset_blocks;
  const bool weights = block >= grid.value_blocks;
  copy_share(gather.segments(runs, value_starts, weights), gather.styles[weights], 0, gather.count,
             Index{block - (weights ? grid.value_blocks : 0)} * grid.share_bytes, grid.share_bytes,
             faults, storage);
}

template <class Gather>
void run_gather(const gpu::Executor& exec, const Gather& gather) {
  const LaunchContext context = launch_context(exec);
  const int share = copy_share_bytes(context, gather.bytes(false)),
            bags = share / int{sizeof(Index)};
  const Index offset_blocks = greater<Index>(ceil_div<Index>(gather.bags, bags), 1);
  const auto value_blocks = ceil_div<Index>(gather.bytes(false), share);
  launch("gather", gather_kernel<Gather>,
         offset_blocks + value_blocks + ceil_div<Index>(gather.bytes(true), share), block_threads,
         context.stream, gather,
         GatherGrid{share, bags, static_cast<unsigned>(offset_blocks),
                    static_cast<unsigned>(value_blocks)},
         context.faults);
}

static_assert(HasGather<gpu::Executor>);

}  // namespace jagged::detail::gpu_backend
