// Begins to bring the rows of a batch near, ahead of its lookup.
#pragma once

#include <jagged/lookup/detail/cached_ids.hpp>
#include <jagged/training/optimizer.hpp>

namespace jagged {
namespace detail {

/// Asks for the pages of a run's rows that lie in files, and in no cache.
struct RequestRows {
  IdList list;
  const TableSet<Host>* tables;  // or null for states
  const CacheSet<Host>& caches;

  void operator()(const MappedRun& run, Faults /*faults*/) const {
    const BoundFeature& feature = list.features[run.table];
    const BoundCache* const cache = caches.of(feature.table_number);
    const TableView<>* const table = tables != nullptr ? &(*tables)[feature.table_number] : nullptr;
    if (cache == nullptr && (table == nullptr || table->placement() != Placement::disk)) return;
    const auto bytes = cache == nullptr ? table->bytes() : TableView<>::Bytes();
    const bool scales_apart =
        cache == nullptr && is_quantized(feature.format) && !table->scale_layout();
    const IndexArray rows = list.ids_of(feature);
    PageRequests<> requests;
    for (Index i = run.first; i < run.last; ++i) {
      const Index row = rows[i];
      if (!in_range(row, feature.rows)) continue;
      cache != nullptr ? cache->expect(row, requests) : requests.add(&bytes(row, 0), bytes.cols());
      if (!scales_apart) continue;
      for (const std::byte* const column : {feature.scales.scales, feature.scales.biases})
        requests.add(column + row * feature.scales.stride, feature.scales.wide ? 4 : 2);
    }
  }
};

template <class Exec>
void prefetch_rows(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan,
                   const TrainingState<SpaceFor<Exec>>* state, const IdBatch& batch) {
  using Space = SpaceFor<Exec>;
  require_keys("prefetch", plan, batch.keys);
  if (state != nullptr) require_same_tables("prefetch", *state->tables, *plan.tables);
  if (plan.indirect_features.empty()) return;
  [[maybe_unused]] const Use use(exec, plan.order);
  MappedIds<Space> mapped;
  map_batch(exec, plan, batch, mapped);
  const auto bring = [&](const CacheSet<Space>& caches,
                         [[maybe_unused]] const TableSet<Space>* tables) {
    if constexpr (on_host<Space>) {
      for_indirect_runs(exec, plan, mapped.list, RequestRows{mapped.list, tables, caches});
    } else if (!caches.empty()) {
      const CacheTurn<Space> turn(exec, caches);
      Buffer<Index, Space> slots;
      fetch_listed_rows(exec, plan, caches, mapped.list, nullptr, slots);
    }
  };
  bring(plan.tables->caches, plan.tables.get());
  if (state != nullptr && !state->caches.empty()) bring(state->caches, nullptr);
}

}  // namespace detail

/// Begins to bring near the rows that a batch will need of tables with `Placement::disk` or a
/// cache. It changes no result, and leaves bad ids to the lookup. Does not wait.
///
/// A CPU asks the system for their pages, all at once, which then arrive while the thread goes on.
/// A GPU fills the caches, after their last use on any stream and before their next; so on a stream
/// of its own, this overlaps the dense layers.
///
/// @throws KeyError if the keys are not the plan's. A GPU records a CapacityError, as the lookup
///         would.
template <class Space, ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id,
          class Offset>
void prefetch(const Exec& exec, const Tables& tables,
              const KeyedJaggedView<Id, Space, Offset>& batch) {
  detail::prefetch_rows(exec, *detail::Access::plan_for(exec, tables, batch.keys()), nullptr,
                        {"prefetch", batch});
}

/// The same, and the optimizer's states for those rows.
template <class Space, ExecutorFor<Space> Exec, detail::Tables<Space> Tables, class Rule,
          IndexType Id, class Offset>
void prefetch(const Exec& exec, const Tables& tables, const Optimizer<Rule, Space>& optimizer,
              const KeyedJaggedView<Id, Space, Offset>& batch) {
  detail::prefetch_rows(exec, *detail::Access::plan_for(exec, tables, batch.keys()),
                        detail::Access::parts(optimizer).get(), {"prefetch", batch});
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(prefetch);

}  // namespace jagged
