// Joins a few runs of bags in one launch: permute and concat, whose runs are keys.
//
// Mapping: the runs come in the kernel's parameters, and every block measures and scans them for
//          itself. Then it moves a share of the offsets, the values or the weights.
// Bound:   memory.
#pragma once

#include <jagged/gpu/segmented_copy.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// The first blocks take offsets, the next values, and the others weights.
struct GatherGrid {
  int share_bytes;
  int share_bags;
  unsigned offset_blocks;
  unsigned value_blocks;
};

/// `Gather` is a FewRuns (ops/detail/gather_runs.hpp).
template <class Gather>
JAGGED_KERNEL(tuning::gathering_blocks)
void gather_kernel(JAGGED_IN_PLACE(Gather) gather, GatherGrid grid, Faults faults) {
  constexpr int most = Gather::most_runs;
  static_assert(most <= block_threads);
  JAGGED_SHARED(CopyStorage, storage);
  JAGGED_SHARED(Index[most + 1], bag_starts);
  JAGGED_SHARED(Index[most + 1], value_starts);
  JAGGED_SHARED(RawStorage<typename Gather::Run[most]>, run_storage);
  auto* const runs = run_storage.get();

  if (thread() < gather.count) {
    runs[thread()] = gather.runs[thread()];
    bag_starts[thread() + 1] = runs[thread()].bags;
    value_starts[thread() + 1] = runs[thread()].checked_size(gather.label, faults);
  }
  sync_block();
  if (block_warp() < 2) {
    Index* const starts = block_warp() == 0 ? bag_starts : value_starts;
    if (warp_lane() == 0) starts[0] = 0;
    Index before = 0;
    for (int r = warp_lane(); r - warp_lane() < gather.count; r += warp_threads) {
      const Index sum = before + warp_inclusive_sum(r < gather.count ? starts[r + 1] : 0);
      if (r < gather.count) starts[r + 1] = sum;
      before = from_lane(sum, warp_threads - 1);
    }
  }
  sync_block();

  if (block_index() < grid.offset_blocks) {
    if (block_index() == 0 && thread() == 0)
      gather.check_total(value_starts + gather.count, faults);
    const auto shift = gather.shift_offsets(runs, bag_starts, value_starts);
    const Index threads = grid.share_bags / shift.items_per_thread;
    for (Index i = thread(); i < threads; i += block_threads)
      shift(block_index() * threads + i, faults);
    return;
  }
  const unsigned block = block_index() - grid.offset_blocks;
  const bool weights = block >= grid.value_blocks;
  copy_share(gather.segments(runs, value_starts, weights), gather.styles[weights], 0, gather.count,
             Index{block - (weights ? grid.value_blocks : 0)} * grid.share_bytes, grid.share_bytes,
             faults, storage);
}

/// They fill most of a kernel's parameters.
inline auto most_gathered_runs(const gpu::Executor& /*exec*/) {
  return std::integral_constant<int, most_parameter_bytes / 64>();
}

template <class Gather>
void run_gather(const gpu::Executor& exec, const Gather& gather) {
  const LaunchContext context = launch_context(exec);
  const int share = copy_share_bytes(context, gather.bytes(false)),
            bags = share / int{sizeof(Index)};
  const Index offset_blocks = greater<Index>(ceil_div<Index>(gather.bags, bags), 1);
  const auto value_blocks = ceil_div<Index>(gather.bytes(false), share);
  launch<gather_kernel<Gather>>(
      "gather", offset_blocks + value_blocks + ceil_div<Index>(gather.bytes(true), share),
      context.stream, gather,
      GatherGrid{share, bags, static_cast<unsigned>(offset_blocks),
                 static_cast<unsigned>(value_blocks)},
      context.faults);
}

static_assert(HasGather<gpu::Executor>);

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
