// The calls that change or count an id map, for whole tables and for shards.
#pragma once

#include <jagged/training/detail/cached_terms.hpp>
#include <jagged/training/id_map/placing.hpp>

namespace jagged {

/// What `admit` may be told.
struct AdmitOptions {
  /// How many steps will be taken before the one on this batch. Its rows stay pinned until then.
  Index steps_ahead = 0;
};

namespace detail {

/// All that `admit` finds and allocates, before any map changes.
template <class Space>
struct Admission {
  SharedPlan<Space> plan;  // null if there is nothing to do
  OpenMaps maps{};
  Buffer<Gate, Space> gate;
  ListedIds<Space> listed;
  NewcomerList<Space> newcomers;
  Buffer<std::int32_t, Space> taken;
};

template <class Exec>
void prepare_admission(const Exec& exec, const SharedPlan<SpaceFor<Exec>>& plan,
                       TrainingState<SpaceFor<Exec>>& state, const IdBatch& batch,
                       AdmitOptions options, Admission<SpaceFor<Exec>>& out) {
  if (!in_range(options.steps_ahead, INT32_MAX))
    fail<ShapeError>("admit: steps_ahead is ", options.steps_ahead, ", but must be from 0 to 2^31");
  require_trainable("admit", state, plan->tables);
  if (plan->mapped_tables.empty()) return require_keys("admit", *plan, batch.keys);
  [[maybe_unused]] const Use use(exec, plan->order);
  out.gate = scratch<Gate>(exec, 1);
  out.maps = {plan->tables->ledgers.data(), state.states.data(), out.gate.data(),
              options.steps_ahead};
  out.listed = list_ids(exec, "admit", *plan, batch, out.gate.data());
  list_newcomers(exec, *plan, out.listed.list, state.states.data(), out.newcomers);
  out.taken = scratch<std::int32_t>(exec, out.newcomers.most);
  jagged::fill(exec, out.taken, -1);
  out.plan = plan;
}

template <class Exec>
void commit_admission(const Exec& exec, TrainingState<SpaceFor<Exec>>& state,
                      Admission<SpaceFor<Exec>>& all) {
  if (!all.plan) return;
  [[maybe_unused]] const Use use(exec, all.plan->order);
  const auto& tables = *all.plan->tables;
  const IdList& list = all.listed.list;
  const Newcomers& newcomers = all.newcomers.sorted;
  move_clocks(exec, tables, all.maps, state.progress().data());
  for_mapped_runs(exec, *all.plan, list, StampHits{all.maps, list.ids, list.rows});

  const auto reset_rows = [&] {
    const Index calls = ceil_div(tables.widest, ResetRows::columns_per_call);
    const ResetRows reset{all.maps,
                          tables.uploaded.data(),
                          newcomers,
                          all.taken.data(),
                          calls,
                          tables.caches.bound.data(),
                          state.caches.bound.data()};
    const StepTurn turn(exec, tables, state);
    if constexpr (on_host<SpaceFor<Exec>>) reset.request_pages();
    for_counted(exec, newcomers.count, all.newcomers.most, calls, reset, 256);
  };
  try {
    for_counted(exec, newcomers.count, all.newcomers.most, 1,
                PlaceNewcomers{all.maps, newcomers, state.labels.data(), all.taken.data()}, 512);
  } catch (const CapacityError&) {  // a CPU throws at once, but the others have their rows
    reset_rows();
    throw;
  }
  reset_rows();
}

/// `t` is the table's place in the set, or -1 on a rank that has no shard of it.
template <class Exec>
void expire_ids(const Exec& exec, const SharedTables<SpaceFor<Exec>>& tables,
                TrainingState<SpaceFor<Exec>>& state, Index t, Index max_age) {
  require_count("expire: max_age", max_age);
  require_trainable("expire", state, tables);
  if (t < 0) return;
  [[maybe_unused]] const Use use(exec, tables->order);
  auto gate = scratch<Gate>(exec, 1);
  jagged::fill(exec, gate, Gate{});
  const OpenMaps maps{tables->ledgers.data(), state.states.data(), gate.data(), 0};
  move_clocks(exec, *tables, maps, state.progress().data());
  for_each_index(exec, ceil_div((*tables)[t].rows(), IdSlots::bucket),
                 ExpireBucket{maps, t, max_age}, 5 * IdSlots::bucket);
}

struct CountOccupied {
  IdSlots slots;
  Index* count;

  JAGGED_HOST_DEVICE void operator()(Index bucket) const {
    Index occupied = 0;
    for (Index i = 0; i < IdSlots::bucket; ++i)
      occupied += slots.tags[bucket * IdSlots::bucket + i] != 0 ? 1 : 0;
    fetch_add(*count, occupied);
  }
};

template <class Exec>
IdMapStats read_map_stats(const Exec& exec, const BoundLedger& map) {
  const LedgerState state = map.state != nullptr ? read_and_wait(exec, map.state) : LedgerState{};
  auto count = scratch<Index>(exec, 1);
  jagged::fill(exec, count, 0);
  for_each_index(exec, ceil_div(map.slots.rows, IdSlots::bucket),
                 CountOccupied{map.slots, count.data()}, IdSlots::bucket);
  IdMapStats stats = state.stats;
  stats.hits = state.sightings - stats.misses;
  stats.occupied = read_and_wait(exec, count.data());
  return stats;
}

}  // namespace detail
}  // namespace jagged
