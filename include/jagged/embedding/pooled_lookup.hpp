// Pooled lookup over many tables in one call.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include <jagged/embedding/lookup_plan.hpp>
#include <jagged/embedding/variable_batch.hpp>
#include <jagged/kernel/pooled_args.hpp>
#include <jagged/tensor/keyed_jagged_view.hpp>

namespace jagged {
namespace detail {

/// For tuning only, so it neither waits nor trusts the offsets.
template <class Id, class Space, class Offset>
Index expected_values(const JaggedView<Id, Space, Offset>& bags) {
  if constexpr (std::same_as<Space, Host>) return bags.capacity();
  return bags.known_extent().value_or(Extent{0, bags.capacity()}).size();
}

/// The arguments for a uniform batch, but for the output.
template <class Out, class Space, class FormatList, class Id, class Offset>
PooledArgs<FormatList, Id, Out> pooled_args(const LookupPlan<FormatList, Space>& plan,
                                            const KeyedJaggedView<Id, Space, Offset>& batch) {
  const BoundFeatures<Space>& bound = *bound_features(plan);
  require_pooling("pooled_lookup", bound, /*pooled=*/true);
  require_bound_keys("pooled_lookup", bound.batch_keys, batch.keys());
  require_ids("pooled_lookup", batch.bags());
  return {.features = bound.tiles.data(),
          .num_features = bound.tiles.size(),
          .total_work = bound.total_work,
          .ids = batch.values().data(),
          .num_ids = batch.values().size(),
          .expected_ids = expected_values(batch.bags()),
          .num_bags = batch.bags().size(),
          .offsets = batch.offsets().data(),
          .weights = batch.weights().data(),
          .runs = nullptr,
          .batch_size = batch.strides().stride(),
          .out = nullptr,
          .out_stride = 0,
          .skip_bad_ids = bound.bad_ids == BadIds::skip};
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
  auto args = detail::pooled_args<detail::ValueOf<Out>>(plan, batch);
  const Strides& strides = batch.strides();
  const FlatLayout layout(plan, strides);
  args.out = detail::shaped("pooled_lookup_flat", "the output", out, layout.size(), 1).data();
  if (layout.size() == 0) return;

  // Each rank's part of a feature becomes a feature of its own.
  std::vector<detail::BoundFeature> features;
  std::vector<detail::BagRun> runs;
  args.total_work = args.batch_size = 0;
  Index f = -1;
  for (detail::BoundFeature tile : bound_features(plan)->tiles_on_host) {
    f += tile.first_tile ? 1 : 0;
    for (Index rank = 0; rank < strides.num_ranks(); ++rank) {
      const Index first = strides.first_bag(tile.key, rank), bags = strides.stride(tile.key, rank);
      if (bags == 0) continue;
      tile.work_before = args.total_work;
      features.push_back(tile);
      runs.push_back({first, bags, first - strides.first_bag(tile.key),
                      layout.start(rank, f) + tile.column - plan.columns().first(f),
                      plan.columns().width(f)});
      args.total_work += tile.work;
      args.batch_size = detail::greater(args.batch_size, bags);
    }
  }
  const auto feature_table = detail::upload(exec, exec.scratch(), features);
  const auto run_table = detail::upload(exec, exec.scratch(), runs);
  args.features = feature_table.data();
  args.num_features = feature_table.size();
  args.runs = run_table.data();
  run_pooled_lookup(exec, args);
}

/// The same into a new Buffer.
template <Floating Out = float, class Space, ExecutorFor<Space> Exec, class FormatList,
          IndexType Id, class Offset>
Buffer<Out, Space> pooled_lookup_flat(const Exec& exec, const LookupPlan<FormatList, Space>& plan,
                                      const KeyedJaggedView<Id, Space, Offset>& batch) {
  detail::require_bound_keys("pooled_lookup", plan.batch_keys(), batch.keys());
  Buffer<Out, Space> out(exec, FlatLayout(plan, batch.strides()).size(), uninitialized);
  jagged::pooled_lookup_flat(exec, plan, batch, out);
  return out;
}

/// Pools each bag's rows: for feature `f` and sample `b`, row `b` of `out` gets, in the columns of
/// `f`, the sum or mean of `weight[i] * table[id[i]]` over the bag. Sums are in fp32.
///
/// `out` is a Matrix or MatrixView of float, Half or BFloat16, `batch.stride()` x
/// `plan.columns().size()`. The call allocates nothing. On a GPU it is one launch, does not wait,
/// and can be captured in a graph; keep the plan and buffers alive until it has run. The same call
/// gives the same bits on the same instruction set or GPU, whatever the thread count.
///
/// A variable batch needs inverse indices, and is `pooled_lookup_flat` and then `expand_pooled`.
///
/// @throws ShapeError if `out` has another shape, or KeyError if the keys are not the plan's.
/// @throws IndexError for an id outside its table, or OffsetError for offsets that fall or leave
///         the ids. A GPU records these two for `synchronize()`. `out` is then unspecified.
template <class Space, ExecutorFor<Space> Exec, class FormatList, IndexType Id, class Offset,
          detail::MatrixLike Out>
  requires detail::ArrayOut<Out, Exec> && Floating<detail::ValueOf<Out>>
void pooled_lookup(const Exec& exec, const LookupPlan<FormatList, Space>& plan,
                   const KeyedJaggedView<Id, Space, Offset>& batch, Out&& out) {
  using T = detail::ValueOf<Out>;
  auto args = detail::pooled_args<T>(plan, batch);
  const bool variable = batch.strides().is_variable();
  if (variable) detail::require_inverse("pooled_lookup", plan.batch_keys(), batch);
  const auto target =
      detail::shaped("pooled_lookup", "the output", out, batch.stride(), plan.columns().size());
  if (target.empty()) return;
  if (variable) {
    auto flat = detail::scratch<T>(exec, FlatLayout(plan, batch.strides()).size());
    jagged::pooled_lookup_flat(exec, plan, batch, flat);
    return jagged::expand_pooled(exec, plan, batch, flat, target);
  }
  args.out = target.data();
  args.out_stride = target.row_stride();
  run_pooled_lookup(exec, args);
}

/// The same into a new KeyedTensor.
template <Floating Out = float, class Space, ExecutorFor<Space> Exec, class FormatList,
          IndexType Id, class Offset>
KeyedTensor<Out, Space> pooled_lookup(const Exec& exec, const LookupPlan<FormatList, Space>& plan,
                                      const KeyedJaggedView<Id, Space, Offset>& batch) {
  Matrix<Out, Space> out(exec, batch.stride(), plan.columns().size(), uninitialized);
  jagged::pooled_lookup(exec, plan, batch, out);
  return {plan.columns(), std::move(out)};
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(pooled_lookup);
JAGGED_REFUSE_OTHER_SPACES_AND_IDS(pooled_lookup_flat);

}  // namespace jagged
