// Pooled lookup on the GPU: lays features out in tiles, and sizes the grid.
#pragma once

#include <jagged/gpu/cuda/executor.cuh>
#include <jagged/gpu/pooled_kernel.cuh>

namespace jagged::detail::gpu_backend {

/// A feature's work is its slices, but at least this: with the largest shift, a block then owns no
/// more bags than it has room for.
inline constexpr int min_work = 4;
inline constexpr int max_shift = 12;
static_assert((1 << max_shift) / min_work <= tuning::max_bags_per_block);

/// Cuts wide features into equal tiles of columns, and measures the work of each.
JAGGED_DEFERRED Buffer<BoundFeature> lay_out_features(const gpu::Executor& /*exec*/,
                                                      Buffer<BoundFeature>&& features) {
  std::vector<BoundFeature> tiles;
  Index work = 0;
  for (const BoundFeature& whole : features) {
    const Index per_slice = slice_width_of(whole.format);
    const Index slices = ceil_div<Index>(whole.dim, per_slice);
    const Index width =
        ceil_div(slices, ceil_div<Index>(slices, tuning::max_slices_per_row)) * per_slice;
    for (Index column = 0; column < whole.dim; column += width) {
      BoundFeature& tile = tiles.emplace_back(whole);
      if (whole.rows > 0) tile.table += value_bytes(whole.format, column);
      tile.dim = static_cast<std::int32_t>(lesser(width, whole.dim - column));
      tile.column += column;
      tile.first_tile = column == 0;
      tile.work_before = work;
      tile.work = greater<Index>(ceil_div<Index>(tile.dim, per_slice), min_work);
      work += tile.work;
    }
  }
  return Buffer<BoundFeature>(tiles);
}

/// Blocks large enough to repay their setup, unless the GPU would then stand partly idle.
inline BlockMap choose_blocks(const PooledArgs& args, int multiprocessors) {
  const Index mean_length = greater<Index>(args.expected_ids / args.num_bags, 1);
  const Index full_chip = Index{multiprocessors} * tuning::blocks_per_multiprocessor;
  BlockMap map{args.batch_size, max_shift};
  for (; (1 << map.shift) > tuning::max_slices_per_row; --map.shift) {
    const Index ids_per_group = (mean_length << map.shift) / block_threads;
    const bool fills_chip = map.first_block(args.num_features, args.total_work) >= full_chip;
    if (ids_per_group < (fills_chip ? 2 * tuning::ids_per_group : tuning::rows_in_flight + 1))
      break;
  }
  return map;
}

template <class... Rows, class Id, class Out>
auto pooled_kernel_for(LookupTypes<Formats<Rows...>, Id, Out> /*types*/) {
  return pooled_kernel<Id, Out, Rows...>;
}

template <class Types>
void run_pooled_lookup(const gpu::Executor& exec, const PooledArgs& args) {
  const LaunchContext context = launch_context(exec);
  const BlockMap map = choose_blocks(args, context.multiprocessors);
  launch("pooled_lookup", pooled_kernel_for(Types{}),
         map.first_block(args.num_features, args.total_work), block_threads, context.stream, args,
         map, context.faults, context.skipped_ids);
}

}  // namespace jagged::detail::gpu_backend
