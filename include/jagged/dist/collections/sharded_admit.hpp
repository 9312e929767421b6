// Id maps of sharded collections. Each id goes to the rank that holds its home, and is mapped
// there.
#pragma once

#include <jagged/dist/collections/sharded_optimizer.hpp>
#include <jagged/dist/comm/detail/host_gather.hpp>
#include <jagged/ops/bags/annotate.hpp>
#include <jagged/training/admit.hpp>

namespace jagged {
namespace detail {

/// The ids that came, each as often as its sender saw it, and the memory that they need.
template <class Space>
struct Sightings {
  Buffer<Index, Space> offsets;
  Buffer<Index, Space> ids;

  /// Waits.
  IdBatch of(const Executor auto& exec, const BatchInFlight<Space>& flight) {
    IdBatch batch = flight.ids("admit");
    if (!flight.distinct || !flight.layout->has_maps) return batch;
    const auto* const counts =
        reinterpret_cast<const std::int32_t*>(flight.received->batch.weights().data());
    offsets = scratch<Index>(exec, batch.capacity + 1);
    jagged::lengths_to_offsets(exec, Span<const std::int32_t, Space>(counts, batch.capacity),
                               offsets);
    ids = scratch<Index>(exec, read_and_wait(exec, offsets.data() + batch.capacity));
    jagged::repeat_in_bags(exec, JaggedView(ids, offsets),
                           Span<const Index, Space>(batch.ids.as<Index>(), batch.capacity), ids);
    batch.offsets = offsets.data(), batch.ids = ids.data();
    batch.capacity = batch.expected_ids = ids.size(), batch.totals = {};
    return batch;
  }
};

template <class Exec>
void admit_to_shards(const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables,
                     TrainingState<SpaceFor<Exec>>& state, BatchInFlight<SpaceFor<Exec>>* flight,
                     AdmitOptions options) {
  Sightings<SpaceFor<Exec>> sightings;
  Admission<SpaceFor<Exec>> admission;
  agree(exec, *tables.comm, "admit", "their collection, batch or options", [&](Proposal& proposal) {
    require_own(tables, &state);
    accept_batch(exec, tables, flight, proposal);
    proposal.shared.add(options.steps_ahead);
    prepare_admission(exec, tables.local.plan, state, sightings.of(exec, *flight), options,
                      admission);
  });
  agree_on_success(exec, *tables.comm, "admit", [&] { commit_admission(exec, state, admission); });
}

/// This rank's shard of a table that has an id map, as a place in its set; or -1.
template <class Space>
Index find_mapped_shard(const ShardedParts<Space>& tables, std::string_view name) {
  const Index t = find_table(tables.whole->tables->names, name);
  require_id_map(name, tables.layout->configs[to_size(t)].id_map.has_value());
  return tables.local.position(name);
}

}  // namespace detail

/// As for an unsharded collection, on what `start` returned and before its `forward`. The maps are
/// those that one process would have, given the samples of all ranks. Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec, class Rule, class Offset>
void admit(const Exec& exec, detail::ShardedTables<T, Space>& tables,
           ShardedOptimizer<Rule, Space>& optimizer, ShardedBatch<Space, Offset>& input,
           AdmitOptions options = {}) {
  using detail::Access;
  detail::collectively([&] {
    detail::admit_to_shards(exec, *Access::parts(tables), *Access::parts(optimizer),
                            Access::parts(input).flight.get(), options);
  });
}

/// Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec, class Rule>
void expire(const Exec& exec, detail::ShardedTables<T, Space>& tables,
            ShardedOptimizer<Rule, Space>& optimizer, std::string_view table, Index max_age) {
  const auto& parts = *detail::Access::parts(tables);
  auto& state = *detail::Access::parts(optimizer);
  detail::collectively([&] {
    Index t = -1;
    detail::agree(exec, *parts.comm, "expire", "their table or age",
                  [&](detail::Proposal& proposal) {
                    detail::require_own(parts, &state);
                    t = detail::find_mapped_shard(parts, table);
                    proposal.shared.add(parts.identity, table,
                                        detail::require_count("expire: max_age", max_age));
                  });
    detail::agree_on_success(exec, *parts.comm, "expire", [&] {
      detail::expire_ids(exec, parts.local.plan->tables, state, t, max_age);
    });
  });
}

/// Those of a whole table's id map, on every rank. Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec>
IdMapStats read_id_map_stats(const Exec& exec, const detail::ShardedTables<T, Space>& tables,
                             std::string_view table) {
  const auto& parts = *detail::Access::parts(tables);
  const auto read_own = [&](detail::Fingerprint& shared) {
    shared.add(parts.identity, table);
    IdMapStats own;
    const auto& held = *parts.local.plan->tables;
    // Shards of columns have copies of one map.
    if (const Index t = detail::find_mapped_shard(parts, table);
        t >= 0 && held[t].origin().col == 0)
      own = jagged::read_id_map_stats(exec, held[t].id_map());
    std::vector<Index> numbers(sizeof own / sizeof(Index));
    std::memcpy(numbers.data(), &own, sizeof own);
    return numbers;
  };
  return detail::collectively([&] {
    return detail::load_unaligned<IdMapStats>(
        detail::sum_over_ranks(exec, *parts.comm, "read_id_map_stats", read_own).data());
  });
}

}  // namespace jagged
