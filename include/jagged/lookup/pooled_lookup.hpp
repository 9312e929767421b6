// Pooled lookup over many tables in one call.
#pragma once

#include <jagged/backend/args/pooled.hpp>
#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/lookup/detail/cached_ids.hpp>
#include <jagged/lookup/detail/log_forward.hpp>
#include <jagged/lookup/detail/special_features.hpp>
#include <jagged/lookup/variable_batch.hpp>

namespace jagged {
namespace detail {

/// A back end's `run_pooled_lookup` for some LookupTypes.
template <class Exec>
using PooledKernel = void (*)(const Exec&, const PooledArgs&, const Winners&);

template <class Exec, class Types>
void pooled_kernel_of(const Exec& exec, const PooledArgs& args, const Winners& winners) {
  run_pooled_lookup<Types>(exec, args);
  if (args.num_special > 0) pool_special_features(exec, args, Types::out_format, winners);
}

template <class Space>
void check_pooled(const BoundPlan<Space>& plan, const Keys& batch_keys) {
  require_pooling("pooled_lookup", plan, /*pooled=*/true);
  require_keys("pooled_lookup", plan, batch_keys);
}

/// The arguments for a uniform batch.
template <class Space>
PooledArgs pooled_args(const BoundPlan<Space>& plan, const IdBatch& batch, void* out,
                       Index out_stride) {
  const BoundFeature& last = plan.tiles[plan.tiles.size() - 1];
  const Index most_bytes = plan.most_uses * greater(plan.widest * size_of<float>, cache_line);
  return {.features = plan.uploaded_tiles.data(),
          .num_features = plan.uploaded_tiles.size(),
          .total_work = last.work_before + last.work,
          .ids = batch.ids,
          .num_ids = batch.capacity,
          .expected_ids = batch.expected_ids,
          .num_bags = batch.strides.num_bags(),
          .offsets = batch.offsets,
          .weights = batch.weights,
          .runs = nullptr,
          .shared_bags = nullptr,
          .batch_size = batch.strides.stride(),
          .out = out,
          .out_stride = out_stride,
          .skip_bad_ids = plan.bad_ids == BadIds::skip,
          .most_bytes = static_cast<std::int32_t>(lesser<Index>(most_bytes, INT32_MAX)),
          .special = plan.special.data(),
          .num_special = plan.num_special,
          .widest_special = plan.widest_special};
}

/// Finds the rows of any raw ids, fetches those of any caches, and pools. The winners of maxima go
/// to any memory that is `given`, or else to any logs.
template <class Exec>
JAGGED_NOINLINE void map_and_pool(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan,
                                  const IdBatch& batch, PooledArgs& args, PooledKernel<Exec> kernel,
                                  Winner* given = nullptr) {
  [[maybe_unused]] const Use use(exec, plan.order);
  const auto& caches = plan.tables->caches;
  const bool logs = given == nullptr && has_winner_logs(plan);
  Winners winners = winners_at(given, plan, batch.strides);
  if (plan.mapped_tables.empty() && caches.empty() && !logs) return kernel(exec, args, winners);
  MappedIds<SpaceFor<Exec>> mapped;
  map_batch(exec, plan, batch, mapped);
  const CacheTurn<SpaceFor<Exec>> turn(exec, caches);
  Buffer<Index, SpaceFor<Exec>> slots;
  args.rows = caches.empty() ? mapped.list.rows : fetch_for_lookup(exec, plan, mapped.list, slots);
  if (!logs) return kernel(exec, args, winners);
  auto found = scratch<Winner>(exec, count_winners(plan, batch.strides));
  winners.data = found.data();
  kernel(exec, args, winners);
  log_forward(exec, plan, batch, mapped.list, winners);
}

/// Each rank's part of a feature becomes a feature of its own.
template <class Exec>
void pool_flat(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan, const IdBatch& batch,
               const FlatLayout& layout, void* out, PooledKernel<Exec> kernel,
               Winner* winners = nullptr) {
  if (layout.size() == 0) return;
  const Strides& strides = batch.strides;
  PooledArgs args = pooled_args(plan, batch, out, 0);
  args.num_features = args.num_special = args.total_work = args.batch_size = 0;
  auto features = host_table<BoundFeature>(plan.tiles.size() * strides.num_ranks());
  auto runs = host_table<BagRun>(features.size());
  for (Index t = 0; t < plan.tiles.size(); ++t) {
    BoundFeature tile = plan.tiles[t];
    const Index f = tile.number;
    for (Index rank = 0; rank < strides.num_ranks(); ++rank) {
      const Index first = strides.first_bag(tile.key, rank), bags = strides.stride(tile.key, rank);
      if (bags == 0) continue;
      const Index at = args.num_features++;
      args.num_special += t >= plan.tiles.size() - plan.num_special ? 1 : 0;
      tile.work_before = args.total_work;
      features[at] = tile;
      runs[at] = {first, bags, first - strides.first_bag(tile.key),
                  layout.start(rank, f) + tile.column - plan.columns.first(f),
                  plan.columns.width(f)};
      args.total_work += tile.work;
      args.batch_size = greater(args.batch_size, bags);
    }
  }
  const auto feature_table = upload(exec, Span(features.data(), args.num_features));
  const auto run_table = upload(exec, Span(runs.data(), args.num_features));
  args.features = feature_table.data();
  args.runs = run_table.data();
  map_and_pool(exec, plan, batch, args, kernel, winners);
}

/// Returns whether the back end could give each sample its row at once.
template <class Exec>
bool pool_shared_bags(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan, const IdBatch& batch,
                      PooledArgs args, PooledKernel<Exec> kernel) {
  const Strides& strides = batch.strides;
  if (!pools_shared_bags(exec, batch.inverse->samples) || !plan.special.empty() ||
      strides.num_keys() > SharedBags::max_keys || strides.num_bags() > INT32_MAX)
    return false;
  for (const Index key : plan.key_positions) {
    if (strides.stride(key) == 0)
      return false;  // an error, which no block would be there to report
  }
  SharedBags shared{*batch.inverse, {}};
  for (Index key = 0; key < strides.num_keys(); ++key) {
    shared.first_bags[key + 1] = static_cast<std::int32_t>(strides.first_bag(key + 1));
  }
  args.shared_bags = &shared;
  map_and_pool(exec, plan, batch, args, kernel);
  return true;
}

template <class Exec, class T>
void pool_samples(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan, const IdBatch& batch,
                  MatrixView<T, SpaceFor<Exec>> out, PooledKernel<Exec> kernel) {
  check_pooled(plan, batch.keys);
  const bool variable = batch.strides.is_variable();
  require_shape(
      "pooled_lookup: the output", out,
      variable ? require_inverse("pooled_lookup", batch.inverse).samples : batch.strides.stride(),
      plan.columns.size());
  if (out.empty()) return;
  PooledArgs args = pooled_args(plan, batch, out.data(), out.row_stride());
  if (!variable) return map_and_pool(exec, plan, batch, args, kernel);
  if constexpr (HasSharedBags<Exec>) {
    if (pool_shared_bags(exec, plan, batch, args, kernel)) return;
  }
  const FlatLayout layout(plan, batch.strides);
  auto flat = scratch<T>(exec, layout.size());
  pool_flat(exec, plan, batch, layout, flat.data(), kernel);
  expand_to_samples(exec, plan, batch.strides, *batch.inverse, flat.data(), out);
}

template <class FormatList, class Exec, class Space, class Id, class Offset, class Out>
void pool_into(const Exec& exec, const BoundPlan<Space>& plan,
               const KeyedJaggedView<Id, Space, Offset>& batch, MatrixView<Out, Space> out) {
  pool_samples(exec, plan, {"pooled_lookup", batch}, out,
               pooled_kernel_of<Exec, LookupTypes<FormatList, Id, Out>>);
}

template <class FormatList, class Out, class Exec, class Space, class Id, class Offset>
KeyedTensor<Out, Space> pool_into_new(const Exec& exec, const BoundPlan<Space>& plan,
                                      const KeyedJaggedView<Id, Space, Offset>& batch) {
  Matrix<Out, Space> out(exec, batch.stride(), plan.columns.size(), uninitialized);
  pool_into<FormatList>(exec, plan, batch, out.view());
  return {plan.columns, std::move(out)};
}

}  // namespace detail

/// `pooled_lookup` with a row for each bag, not for each sample: `out` is a list laid out as
/// `FlatLayout(plan, batch.strides())` says. It uploads that layout, so it uses scratch and a few
/// more launches, but does not wait.
template <class Space, ExecutorFor<Space> Exec, class FormatList, IndexType Id, class Offset,
          detail::SpanLike Out>
  requires detail::ArrayOut<Out, Exec> && Floating<detail::ValueOf<Out>>
void pooled_lookup_flat(const Exec& exec, const LookupPlan<FormatList, Space>& plan,
                        const KeyedJaggedView<Id, Space, Offset>& batch, Out&& out) {
  using Types = detail::LookupTypes<FormatList, Id, detail::ValueOf<Out>>;
  const auto& bound = *detail::Access::plan(plan);
  detail::check_pooled(bound, batch.keys());
  const FlatLayout layout(plan, batch.strides());
  detail::pool_flat(
      exec, bound, {"pooled_lookup", batch}, layout,
      detail::require_shape("pooled_lookup_flat", "the output", out, layout.size(), 1).data(),
      detail::pooled_kernel_of<Exec, Types>);
}

/// The same into a new Buffer.
template <Floating Out = float, class Space, ExecutorFor<Space> Exec, class FormatList,
          IndexType Id, class Offset>
Buffer<Out, Space> pooled_lookup_flat(const Exec& exec, const LookupPlan<FormatList, Space>& plan,
                                      const KeyedJaggedView<Id, Space, Offset>& batch) {
  detail::check_pooled(*detail::Access::plan(plan), batch.keys());
  Buffer<Out, Space> out(exec, FlatLayout(plan, batch.strides()).size(), uninitialized);
  jagged::pooled_lookup_flat(exec, plan, batch, out);
  return out;
}

/// Pools each bag's rows: for feature `f` and sample `b`, row `b` of `out` gets, in the columns of
/// `f`, the sum, mean or maximum of `weight[i] * table[id[i]]` over the bag. Sums are in fp32.
///
/// `out` is a Matrix or MatrixView of float, Half or BFloat16, `batch.stride()` x
/// `plan.columns().size()`. The call allocates nothing. On a GPU it is one launch, does not wait,
/// and can be captured in a graph; keep the plan and buffers alive until it has run. The same call
/// gives the same bits on the same instruction set or GPU, whatever the thread count.
///
/// A variable batch needs inverse indices, and gives what `pooled_lookup_flat` and `expand_pooled`
/// would. It is one launch too, up to 127 keys and 16,384 samples; beyond, it uses scratch. Tables
/// with id maps add one launch, and scratch for the ids' rows; those with caches add about ten.
/// Maxima and padding ids add one. A maximum over a table that can be trained also keeps its
/// winners for the step, which takes a few more, and memory until it is warm.
///
/// @throws ShapeError if `out` has another shape, or KeyError if the keys are not the plan's.
/// @throws IndexError for an id outside its table, or OffsetError for offsets that fall or leave
///         the ids. A GPU records these two for `synchronize()`. `out` is then unspecified.
template <class Space, ExecutorFor<Space> Exec, class FormatList, IndexType Id, class Offset,
          detail::MatrixLike Out>
  requires detail::ArrayOut<Out, Exec> && Floating<detail::ValueOf<Out>>
void pooled_lookup(const Exec& exec, const LookupPlan<FormatList, Space>& plan,
                   const KeyedJaggedView<Id, Space, Offset>& batch, Out&& out) {
  detail::pool_into<FormatList>(exec, *detail::Access::plan(plan), batch, detail::as_matrix(out));
}

/// The same into a new KeyedTensor.
template <Floating Out = float, class Space, ExecutorFor<Space> Exec, class FormatList,
          IndexType Id, class Offset>
KeyedTensor<Out, Space> pooled_lookup(const Exec& exec, const LookupPlan<FormatList, Space>& plan,
                                      const KeyedJaggedView<Id, Space, Offset>& batch) {
  return detail::pool_into_new<FormatList, Out>(exec, *detail::Access::plan(plan), batch);
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(pooled_lookup);
JAGGED_REFUSE_OTHER_SPACES_AND_IDS(pooled_lookup_flat);

}  // namespace jagged
