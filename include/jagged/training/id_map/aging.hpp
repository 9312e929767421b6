// Time in an id map: its clock, the stamps of the ids that are seen, and what fades or expires.
#pragma once

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/lookup/detail/mapped_ids.hpp>

namespace jagged::detail {

/// The maps of some tables under an optimizer, and whether they may change.
struct OpenMaps {
  const BoundLedger* ledgers;
  const TableState* states;
  Gate* gate;
  Index steps_ahead;

  JAGGED_HOST_DEVICE bool covers(Index t) const {
    return ledgers[t].has_map && !states[t].frozen && load_shared(gate->closed) == 0;
  }

  /// Of an id that is seen now.
  JAGGED_HOST_DEVICE std::uint32_t stamp(Index t) const {
    return static_cast<std::uint32_t>(ledgers[t].state->clock + steps_ahead);
  }
};

/// Moves each map's clock on by the steps since its last call. A skipped step counts.
struct MoveClock {
  OpenMaps maps;
  const Progress* progress;

  JAGGED_HOST_DEVICE void operator()(Index t, Faults faults) const {
    if (!maps.covers(t)) return;
    LedgerState& state = *maps.ledgers[t].state;
    const Index steps = progress->steps + progress->skipped_steps;
    // Fewer steps are those of another optimizer.
    const Index passed = steps >= state.steps ? steps - state.steps : 1;
    if (passed > UINT32_MAX - state.clock - maps.steps_ahead) {
      maps.gate->close();
      return faults.report(FaultKind::overflow, t, "admit",
                           "an id map counts at most 2^32 steps; load_state_dict starts it anew");
    }
    const Index half_life = maps.ledgers[t].half_life;
    state.halvings =
        lesser<Index>((state.clock + passed) / half_life - state.clock / half_life, 32);
    state.clock += passed;
    state.steps = steps;
  }
};

/// Few threads, since it seldom has anything to do.
struct HalveCounts {
  OpenMaps maps;
  Index threads;  // for each table

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index t = i / threads;
    const BoundLedger& map = maps.ledgers[t];
    if (!maps.covers(t) || map.state->halvings == 0) return;
    const Index shift = map.state->halvings, slots = round_up(map.slots.rows, IdSlots::bucket);
    const Index share = ceil_div(slots, threads);
    const Index first = i % threads * share, last = lesser(first + share, slots);
    for (Index slot = first; map.counts != nullptr && slot < last; ++slot)
      map.counts[slot] = static_cast<std::uint32_t>(Index{map.counts[slot]} >> shift);
    for (Index at = 4 * first; map.sketch != nullptr && at < 4 * last; ++at)
      map.sketch[at] = static_cast<std::uint8_t>(Index{map.sketch[at]} >> shift);
  }
};

template <class Exec, class Space>
void move_clocks(const Exec& exec, const TableSet<Space>& tables, const OpenMaps& maps,
                 const Progress* progress) {
  for_each_index(exec, tables.size(), MoveClock{maps, progress});
  bool counts = false;
  for (const TableView<Space>& table : tables.views) {
    const BoundLedger* const map = Access::ledger(table).get();
    counts |= map != nullptr && (map->counts != nullptr || map->sketch != nullptr);
  }
  const Index threads = on_host<Space> ? 16 : 4096;
  if (counts) for_each_index(exec, tables.size() * threads, HalveCounts{maps, threads}, 64);
}

/// Of an LFU count. The additions under way cannot carry it past 2^32.
inline constexpr std::uint32_t most_sightings = 1U << 30;

/// Equal stores and integer additions commute, so the order of the ids does not matter.
struct StampHits {
  OpenMaps maps;
  IndexArray ids;
  IndexArray all_rows;

  JAGGED_HOST_DEVICE void operator()(const MappedRun& run, Faults /*faults*/) const {
    if (!maps.covers(run.table)) return;
    const BoundLedger& map = maps.ledgers[run.table];
    Index sightings = run.first == run.feature.first ? run.feature.size() : 0;
    for (Index i = run.first; map.padding.any && i < run.last; ++i)
      sightings -= map.padding.is(ids[i]) ? 1 : 0;
    if (sightings != 0) fetch_add(map.state->sightings, sightings);
    const PaddingId padding = map.padding;
    const IndexArray rows = all_rows + run.plane_start;
    const std::uint32_t now = maps.stamp(run.table);
    std::uint32_t *const stamps = map.stamps, *const counts = map.counts;
    for (Index i = run.first; i < run.last; ++i) {
#ifndef JAGGED_DEVICE_CODE
      prefetch<Cache::l2>(stamps, rows[lesser(i + 64, run.last - 1)] * size_of<std::uint32_t>);
#endif
      const Index row = rows[i];
      if (row < 0 || (padding.any && padding.is(ids[i]))) continue;
      store_shared(stamps[row], greater(load_shared(stamps[row]), now));
      if (counts != nullptr && fetch_add(counts[row], 1) >= most_sightings)
        store_shared(counts[row], most_sightings);
    }
  }
};

struct ExpireBucket {
  OpenMaps maps;
  Index table;
  Index max_age;

  JAGGED_HOST_DEVICE void operator()(Index bucket) const {
    if (!maps.covers(table)) return;
    const BoundLedger& map = maps.ledgers[table];
    Index expired = 0;
    for (Index slot = bucket * IdSlots::bucket; slot < (bucket + 1) * IdSlots::bucket; ++slot) {
      if (map.slots.tags[slot] == 0 || map.state->clock - map.stamps[slot] <= max_age) continue;
      map.slots.ids[slot] = map.slots.tags[slot] = 0;
      map.stamps[slot] = 0;
      if (map.counts != nullptr) map.counts[slot] = 0;
      map.mark_changed(slot);
      ++expired;
    }
    if (expired > 0) fetch_add(map.state->stats.expirations, expired);
  }
};

}  // namespace jagged::detail
