// Begins to bring the rows of a sharded batch near.
#pragma once

#include <jagged/dist/collections/sharded_optimizer.hpp>
#include <jagged/training/prefetch.hpp>

namespace jagged {
namespace detail {

template <class Exec>
void prefetch_shards(const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables,
                     const TrainingState<SpaceFor<Exec>>* state,
                     BatchInFlight<SpaceFor<Exec>>* flight) {
  collectively([&] {
    agree(exec, *tables.comm, "prefetch", "their collection or batch", [&](Proposal& proposal) {
      require_own(tables, state);
      accept_batch(exec, tables, flight, proposal);
      prefetch_rows(exec, *tables.local.plan, state, flight->ids("prefetch"));
    });
  });
}

}  // namespace detail

/// As for an unsharded collection, on what `start` returned, for whose ids it waits. Collective;
/// waits for the executor, and not for a disk.
template <class T, class Space, ExecutorFor<Space> Exec, class Offset>
void prefetch(const Exec& exec, const detail::ShardedTables<T, Space>& tables,
              ShardedBatch<Space, Offset>& input) {
  using detail::Access;
  detail::prefetch_shards(exec, *Access::parts(tables), nullptr, Access::parts(input).flight.get());
}

template <class T, class Space, ExecutorFor<Space> Exec, class Rule, class Offset>
void prefetch(const Exec& exec, const detail::ShardedTables<T, Space>& tables,
              const ShardedOptimizer<Rule, Space>& optimizer, ShardedBatch<Space, Offset>& input) {
  using detail::Access;
  detail::prefetch_shards(exec, *Access::parts(tables), Access::parts(optimizer).get(),
                          Access::parts(input).flight.get());
}

}  // namespace jagged
