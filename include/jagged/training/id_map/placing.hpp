// Gives newcomers their rows, and makes those rows new.
//
// Mapping: one thread for each bucket that has newcomers. It alone touches that bucket, and takes
//          them in the order of their hashes.
#pragma once

#include <jagged/tables/detail/table_storage.hpp>
#include <jagged/training/id_map/aging.hpp>
#include <jagged/training/id_map/newcomers.hpp>

namespace jagged::detail {

struct TakenRow {
  std::int32_t table;
  std::int32_t row;
};

/// Adds to an id's counters in its bucket's count-min sketch, and returns the least, which is never
/// too low. Only those that would be lower still are raised.
JAGGED_HOST_DEVICE inline Index count_sightings(std::uint8_t* counters, std::uint64_t hash,
                                                Index more) {
  constexpr int tries = 3, bits = 9;  // of the hash, between those of the tag and of the home
  const auto counter = [&](int k) { return counters + (hash >> (8 + bits * k) & ((1 << bits) - 1)); };
  Index least = UINT8_MAX;
  for (int k = 0; k < tries; ++k) least = lesser<Index>(least, *counter(k));
  const auto seen = static_cast<std::uint8_t>(lesser<Index>(least + more, UINT8_MAX));
  for (int k = 0; k < tries; ++k) *counter(k) = greater(*counter(k), seen);
  return seen;
}

/// An empty slot in the home's line, or else in its bucket; or else the first of lowest score that
/// is not pinned; or -1.
JAGGED_HOST_DEVICE inline Index choose_slot(const BoundLedger& map, Index home) {
  const Index first = home & -IdSlots::bucket;
  Index slot = map.slots.first_empty(home & -IdSlots::line, IdSlots::line);
  if (slot < 0) slot = map.slots.first_empty(first, IdSlots::bucket);
  if (slot >= 0 || map.eviction == Eviction::never) return slot;
  constexpr std::uint64_t pinned = ~std::uint64_t{0};
  const Index clock = map.state->clock, last = lesser(first + IdSlots::bucket, map.slots.rows);
  std::uint64_t lowest = pinned;
  for (Index at = first; at < last; ++at) {
    const std::uint64_t score = map.stamps[at] < clock ? map.score(at) : pinned;
    slot = score < lowest ? at : slot;
    lowest = lesser(score, lowest);
  }
  return slot;
}

struct PlaceNewcomers {
  OpenMaps maps;
  Newcomers all;
  const char* labels;  // of the tables, each ending in a NUL
  Index* taken_count;
  TakenRow* taken;

  /// 1 from the first newcomer that is not another sighting of one.
  struct Differs {
    const Newcomers& all;
    Index one;
    JAGGED_HOST_DEVICE Index operator[](Index i) const {
      return all.tables[i] != all.tables[one] || all.id(i) != all.id(one) ? 1 : 0;
    }
  };

  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    const Index t = all.tables[i], count = *all.count;
    if (!maps.covers(t)) return;
    const BoundLedger& map = maps.ledgers[t];
    const auto bucket_of = [&](Index k) {
      return all.tables[k] == t ? map.slots.home(IdSlots::hash(all.id(k))) / IdSlots::bucket : -1;
    };
    const Index bucket = bucket_of(i);
    if (i > 0 && bucket_of(i - 1) == bucket) return;

    IdMapStats done;
    while (i < count && bucket_of(i) == bucket) {
      const Index sightings = gallop_above(Differs{all, i}, i + 1, count, 0) - i;
      place(t, all.id(i), sightings, done);
      i += sightings;
    }
    IdMapStats& stats = map.state->stats;
    fetch_add(stats.misses, done.misses);
    if (done.admissions > 0) fetch_add(stats.admissions, done.admissions);
    if (done.deferrals > 0) fetch_add(stats.deferrals, done.deferrals);
    if (done.evictions > 0) fetch_add(stats.evictions, done.evictions);
    if (done.refusals > 0) fetch_add(stats.refusals, done.refusals);
    if (done.refusals > 0 && map.fails_when_full) {
      faults.report(FaultKind::capacity, t, nth_label(labels, t),
                    "its id map of # rows had no room for some ids, which give zeros; the others "
                    "were admitted. Grow it, expire old ids, or turn off fail_when_full",
                    map.slots.whole_rows);
    }
  }

  JAGGED_HOST_DEVICE void place(Index t, Index id, Index sightings, IdMapStats& done) const {
    const BoundLedger& map = maps.ledgers[t];
    const std::uint64_t hash = IdSlots::hash(id);
    const Index home = map.slots.home(hash);
    const bool has_bucket = in_range(home, map.slots.rows);
    done.misses += sightings;
    if (has_bucket && map.sketch != nullptr &&
        count_sightings(map.sketch + 4 * (home & -IdSlots::bucket), hash, sightings) <
            map.min_sightings) {
      ++done.deferrals;
      return;
    }
    // Each row that is taken is pinned, so after one refusal there is no need to look again.
    const Index slot = has_bucket && done.refusals == 0 ? choose_slot(map, home) : -1;
    if (slot < 0) {
      ++done.refusals;
      return;
    }
    ++done.admissions;
    done.evictions += map.slots.tags[slot] != 0 ? 1 : 0;
    map.slots.ids[slot] = id;
    map.slots.tags[slot] = map.slots.tag_at(hash, slot);
    map.stamps[slot] = maps.stamp(t);
    if (map.counts != nullptr)
      map.counts[slot] = static_cast<std::uint32_t>(lesser<Index>(sightings, most_sightings));
    map.mark_changed(slot);
    taken[fetch_add(*taken_count, 1)] = {static_cast<std::int32_t>(t),
                                         static_cast<std::int32_t>(slot)};
  }
};

/// Draws a row's weights from its raw id, and zeroes its states. Each call takes a few columns.
struct ResetRows {
  static constexpr Index columns_per_call = 16;

  OpenMaps maps;
  const BoundTable* tables;
  const TakenRow* taken;
  Index calls_per_row;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index number = quotient(i, calls_per_row);
    const Index t = taken[number].table, row = taken[number].row;
    const BoundLedger& map = maps.ledgers[t];
    const BoundTable table = tables[t];
    const TableState state = maps.states[t];
    const Index first = (i - number * calls_per_row) * columns_per_call;
    const Index last = lesser<Index>(first + columns_per_call, table.dim);
    const std::uint64_t stream = mix(map.stream, map.slots.ids[row]);
    const auto draw = [&, bound = map.bound]<class T>(T* weights) {
      for (Index col = first; col < last; ++col)
        weights[col] = initial_weight(stream, state.first_col + col, bound);
    };
    std::byte* const weights = table.weights + row * table.row_stride;
    if (table.format == Format::fp32) draw(reinterpret_cast<float*>(weights));
    if (table.format == Format::fp16) draw(reinterpret_cast<Half*>(weights));
    if (table.format == Format::bf16) draw(reinterpret_cast<BFloat16*>(weights));
    for (Index s = 0; s < state.element_states; ++s) {
      float* const elements = state.elements + s * state.plane + row * state.stride;
      for (Index col = first; col < last; ++col) elements[col] = 0;
    }
    for (Index s = 0; first == 0 && s < state.row_states; ++s)
      state.scalars[s * table.rows + row] = 0;
  }
};

}  // namespace jagged::detail
