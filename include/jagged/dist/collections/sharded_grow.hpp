// Gives a sharded table more rows while it is being trained.
#pragma once

#include <jagged/dist/collections/sharded_optimizer.hpp>
#include <jagged/training/detail/growth.hpp>

namespace jagged {
namespace detail {

struct Moves {
  Messages in_space;
  Messages apart;
};

/// The bands of a table that is split by rows move as it grows. Lists the messages that bring each
/// new one the old rows which it needs, and makes room for this rank's.
/// The first `apart` planes are not on the device, so theirs go as messages of the host.
template <class Exec, class Space>
Moves plan_moves(const Exec& exec, const ShardLayout& before, const ShardLayout& after, Index t,
                 Index self, const TableView<Space>& own, std::size_t apart, OldBand<Space>& band) {
  const std::vector<Shard>&from = before.shards[to_size(t)], &to = after.shards[to_size(t)];
  const TableConfig& config = after.configs[to_size(t)];
  const auto needs = [&](const Shard& shard) {
    return old_rows_under({shard.origin, shard.rows, shard.cols}, config.id_map.has_value(),
                          band.whole_rows, config.rows);
  };
  const std::vector<Plane<Space>> held = std::exchange(band.planes, {});
  for (const Shard& shard : to) {
    if (shard.rank != self) continue;
    band.first_row = needs(shard).first;
    for (std::size_t p = 0; p < held.size(); ++p) {
      const bool exists = held[p].cols() > 0;
      band.add_plane(exec, p < apart ? own : own.placed(Placement::device),
                     exists ? needs(shard).size() : 0, held[p]);
    }
  }

  Moves moves;
  for (const Shard& source : from) {
    for (const Shard& target : to) {
      if (source.rank != self && target.rank != self) continue;
      const Index first = greater(source.origin.row, needs(target).first);
      const Index rows = lesser(source.origin.row + source.rows, needs(target).last) - first;
      for (std::size_t p = 0; rows > 0 && p < held.size(); ++p) {
        const Index bytes = (rows - 1) * held[p].row_stride() + held[p].cols();
        Messages& messages = p < apart ? moves.apart : moves.in_space;
        if (source.rank == self)
          messages.send(target.rank, held[p].row(first - source.origin.row).data(), bytes);
        if (target.rank == self)
          messages.receive(source.rank, band.planes[p].row(first - band.first_row).data(), bytes);
      }
    }
  }
  return moves;
}

template <class Exec, class Space>
void grow_shards(const Exec& exec, ShardedParts<Space>& tables, TrainingState<Space>& state,
                 Shared<ReplicaGradient<Space>>& replicas, std::string_view name, Index rows,
                 MakeBlock<Exec> make) {
  const Communicator& comm = *tables.comm;
  const Index own = tables.local.position(name);
  std::optional<ShardedParts<Space>> bigger;
  std::optional<GrownStates<Space>> states;
  Shared<ReplicaGradient<Space>> new_replicas;
  OldBand<Space> band;
  std::optional<Transfers<Space>> in_space, apart;
  agree(exec, comm, "grow", "their collection, table or rows", [&](Proposal& proposal) {
    require_own(tables, &state);
    proposal.shared.add(tables.identity, name, rows);
    const Index t = find_table(tables.whole->tables->names, name);
    std::vector<TableConfig> configs = tables.layout->configs;
    if (!require_growth(configs[to_size(t)], rows)) return;
    band.whole_rows = std::exchange(configs[to_size(t)].rows, rows);

    bigger = lay_out_tables(exec, comm, std::move(configs), tables.layout->plan, tables.options,
                            tables.pooled, tables.format);
    bigger->local = make_local_shards(exec, *bigger->layout, comm.rank(), tables.block_options(),
                                      make, &tables.local, t);
    bigger->started = tables.started;
    bigger->lineage.version = tables.lineage.version;
    bigger->settled = settle(exec);
    const auto& set = bigger->local.plan->tables;
    states.emplace(exec, state, set, own);
    new_replicas = share<ReplicaGradient<Space>>(exec, *set, bigger->local.replicas);
    if (own < 0) return;
    const TableView<Space>& before = (*tables.local.plan->tables)[own];
    flush_table(exec, *tables.local.plan->tables, &state, own, /*written=*/false);
    band.planes = planes_of(before, state.places[to_size(own)]);
    if (!splits_rows(tables.layout->plan.tables[to_size(t)].sharding)) return;
    const Index planes_apart =
        before.placement() == Placement::device ? 0 : 1 + states->place().element_states;
    Moves moves = plan_moves(exec, *tables.layout, *bigger->layout, t, comm.rank(), before,
                             to_size(planes_apart), band);
    in_space.emplace(exec, comm, std::move(moves.in_space), Space{});
    apart.emplace(exec, comm, std::move(moves.apart), Host{});
  });
  if (!bigger) return;
  if (in_space) in_space->start(exec).wait(exec);
  if (apart) apart->start(exec).wait(exec);
  agree_on_success(exec, comm, "grow", [&] {
    if (own < 0) return;
    move_into(exec, band, (*tables.local.plan->tables)[own], (*bigger->local.plan->tables)[own],
              states->place());
  });
  states->commit(state);
  std::swap(replicas, new_replicas);
  std::swap(tables, *bigger);
}

}  // namespace detail

/// As for an unsharded collection, under the same plan. Rows move between ranks as their bands do.
/// A batch that has been started must be started again. Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec, class Rule>
void grow(const Exec& exec, detail::ShardedTables<T, Space>& tables,
          ShardedOptimizer<Rule, Space>& optimizer, std::string_view table, Index rows) {
  using detail::Access;
  detail::collectively([&] {
    detail::grow_shards(exec, *Access::parts(tables), *Access::parts(optimizer),
                        Access::replicas(optimizer), table, rows, detail::make_block<Exec, T>);
  });
}

}  // namespace jagged
