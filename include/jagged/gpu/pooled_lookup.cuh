// Pooled lookup on the GPU: lays features out in tiles, and sizes the grid.
#pragma once

#include <jagged/backend/optional_calls.hpp>
#include <jagged/gpu/detail/vendor_runtime.cuh>
#include <jagged/gpu/pooled_kernel.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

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
      tile.work = greater<Index>(ceil_div<Index>(tile.dim, per_slice), tuning::min_slices_of_work);
      work += tile.work;
    }
  }
  return Buffer<BoundFeature>(tiles);
}

inline bool pools_shared_bags(const gpu::Executor& /*exec*/, Index samples) {
  return samples <= tuning::max_samples_sharing_bags;
}

static_assert(HasSharedBags<gpu::Executor>);

/// Blocks large enough to repay their setup, unless the GPU would then stand partly idle.
inline PooledLaunch plan_launch(const PooledArgs& args, Index full_chip) {
  PooledLaunch planned{args, {}, args.shared_bags != nullptr ? *args.shared_bags : SharedBags{}};
  const Index rows_out =
      args.shared_bags != nullptr ? planned.shared.inverse.samples : args.batch_size;
  const Index ids = args.expected_ids / ceil_div(args.num_bags, args.batch_size);
  const Index rows_per_thread = (ids + rows_out) * args.total_work / block_threads;

  const Index blocks =
      greater(rows_per_thread / tuning::rows_per_pooling_thread,
              lesser(rows_per_thread / tuning::least_rows_per_pooling_thread, full_chip));
  const Index spare =
      clamped<Index>(blocks - args.num_features, 0, args.num_features * (rows_out - 1));
  const Index cohorts = ceil_div<Index>(args.num_features, warp_threads);
  const Index cohort_features = ceil_div(args.num_features, cohorts);
  planned.map = {(lesser<Index>(spare, INT32_MAX / 2) << BlockMap::fraction_bits) / args.total_work,
                 static_cast<int>(cohort_features),
                 static_cast<int>(ceil_div(args.num_features, cohort_features))};
  return planned;
}

template <class... Rows, class Id, class Out>
void launch_pooled(const LaunchContext& context, const PooledArgs& args,
                   LookupTypes<Formats<Rows...>, Id, Out> /*types*/) {
  const PooledLaunch planned =
      plan_launch(args, Index{context.multiprocessors} * pooling_blocks<Out, Rows...>);
  launch<pooled_kernel<Id, Out, Rows...>>("pooled_lookup", planned.blocks(), context.stream,
                                          planned, context.faults, &context.counters->skipped_ids);
}

template <class Types>
void run_pooled_lookup(const gpu::Executor& exec, const PooledArgs& args) {
  launch_pooled(launch_context(exec), args, Types{});
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
