// Gives newcomers their rows, and makes those rows new.
//
// Mapping: one thread for each bucket that has newcomers. It alone touches that bucket, and takes
//          them in the order of their hashes.
#pragma once

#include <jagged/tables/detail/table_storage.hpp>
#include <jagged/training/id_map/aging.hpp>
#include <jagged/training/id_map/newcomers.hpp>

namespace jagged::detail {

/// How many newcomers ahead a CPU prefetches.
inline constexpr Index newcomers_ahead = 12;

/// Adds to an id's counters in its bucket's count-min sketch, and returns the least, which is never
/// too low. Only those that would be lower still are raised.
JAGGED_HOST_DEVICE inline Index count_sightings(std::uint8_t* counters, std::uint64_t hash,
                                                Index more) {
  constexpr int tries = 3, bits = 9;  // of the hash, between those of the tag and of the home
  const auto counter = [&](int k) {
    return counters + (hash >> (8 + bits * k) & ((1 << bits) - 1));
  };
  Index least = UINT8_MAX;
  for (int k = 0; k < tries; ++k) least = lesser<Index>(least, *counter(k));
  const auto seen = static_cast<std::uint8_t>(lesser<Index>(least + more, UINT8_MAX));
  for (int k = 0; k < tries; ++k) *counter(k) = greater(*counter(k), seen);
  return seen;
}

/// Whether so many of a bucket's counters, judged by the first few, are one sighting from admitting
/// that ids would begin to pass on those of others.
JAGGED_HOST_DEVICE inline bool is_crowded(const std::uint8_t* counters, Index min_sightings) {
  constexpr int sample = 64, most = 24;
  const auto high = static_cast<std::uint8_t>(min_sightings - 1);
  int count = 0;
  for (int i = 0; i < sample; ++i) count += counters[i] >= high ? 1 : 0;
  return count > most;
}

/// The first slot of lowest score in a full bucket that is not pinned, or -1.
JAGGED_HOST_DEVICE inline Index choose_victim(const BoundLedger& map, Index first) {
  const Index clock = map.state->clock, last = lesser(first + IdSlots::bucket, map.slots.rows);
  if (map.counts == nullptr && last - first == IdSlots::bucket) {  // the same, in vectors
    const std::uint32_t* const stamps = map.stamps + first;
    std::uint32_t oldest = UINT32_MAX;
    constexpr int part = IdSlots::bucket / 4;  // which shortens the chain of comparisons
    for (int i = 0; i < part; ++i) {
      oldest = lesser(oldest, lesser(lesser(stamps[i], stamps[i + part]),
                                     lesser(stamps[i + 2 * part], stamps[i + 3 * part])));
    }
    if (oldest >= clock) return -1;
    while (map.stamps[first] != oldest) ++first;
    return first;
  }
  constexpr std::uint64_t pinned = ~std::uint64_t{0};
  std::uint64_t lowest = pinned;
  Index slot = -1;
  for (Index at = first; at < last; ++at) {
    const std::uint64_t score = map.stamps[at] < clock ? map.score(at) : pinned;
    slot = score < lowest ? at : slot;
    lowest = lesser(score, lowest);
  }
  return slot;
}

/// An empty slot in the home's line, or else in its bucket; or else a victim's; or -1.
JAGGED_HOST_DEVICE inline Index choose_slot(const BoundLedger& map, Index home) {
  const Index first = home & -IdSlots::bucket;
  Index slot = map.slots.first_empty(home & -IdSlots::line, IdSlots::line);
  if (slot < 0) slot = map.slots.first_empty(first, IdSlots::bucket);
  return slot >= 0 || map.eviction == Eviction::never ? slot : choose_victim(map, first);
}

struct PlaceNewcomers {
  static constexpr bool is_long = true;

  OpenMaps maps;
  Newcomers all;
  const char* labels;   // of the tables, each ending in a NUL
  std::int32_t* taken;  // for each newcomer, the row that it gets; -1 so far

  /// 1 from the first newcomer that is not another sighting of one.
  struct Differs {
    const Newcomers& all;
    Index one;
    JAGGED_HOST_DEVICE Index operator[](Index i) const {
      return all.table(i) != all.table(one) || all.hash(i) != all.hash(one) ? 1 : 0;
    }
  };

  /// Takes the buckets that begin in this range.
  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Faults faults) const {
    Index full_table = -1;
    while (first < last) {
      const Index t = all.table(first);
      IdMapStats done;
      while (first < last && all.table(first) == t) {
        const bool begins = first == 0 || bucket_of(first - 1, t) != bucket_of(first, t);
        first = begins && maps.covers(t) ? place_bucket(first, t, done) : first + 1;
      }
      add_stats(maps.ledgers[t], done);
      if (done.refusals > 0 && maps.ledgers[t].fails_when_full && full_table < 0) full_table = t;
    }
    if (full_table < 0) return;
    faults.report(FaultKind::capacity, full_table, nth_label(labels, full_table),
                  "its id map of # rows had no room for some ids, which give zeros; the others "
                  "were admitted. Grow it, expire old ids, or turn off fail_when_full",
                  maps.ledgers[full_table].slots.whole_rows);
  }

  JAGGED_HOST_DEVICE Index bucket_of(Index i, Index t) const {
    if (all.table(i) != t) return -1;
    return maps.ledgers[t].slots.home(all.hash(i)) / IdSlots::bucket;
  }

  JAGGED_HOST_DEVICE static void add_stats(const BoundLedger& map, const IdMapStats& done) {
    IdMapStats& stats = map.state->stats;
    if (done.misses > 0) fetch_add(stats.misses, done.misses);
    if (done.admissions > 0) fetch_add(stats.admissions, done.admissions);
    if (done.deferrals > 0) fetch_add(stats.deferrals, done.deferrals);
    if (done.evictions > 0) fetch_add(stats.evictions, done.evictions);
    if (done.refusals > 0) fetch_add(stats.refusals, done.refusals);
  }

  /// Returns where the bucket's newcomers end.
  JAGGED_HOST_DEVICE Index place_bucket(Index i, Index t, IdMapStats& done) const {
    const BoundLedger& map = maps.ledgers[t];
    const Index bucket = bucket_of(i, t), count = *all.count, refusals = done.refusals;
    constexpr Index counters = 4 * IdSlots::bucket;
    // It fades only after this call, so that an id which is in every call is admitted.
    const bool fades = map.sketch != nullptr &&
                       in_range(bucket * IdSlots::bucket, map.slots.rows) &&
                       is_crowded(map.sketch + bucket * counters, map.min_sightings);
    do {
#ifndef JAGGED_DEVICE_CODE
      const Index soon = bucket_of(lesser(i + newcomers_ahead, count - 1), t) * IdSlots::bucket;
      prefetch<Cache::l2>(map.slots.tags, soon, IdSlots::bucket);
      if (done.evictions > 0) prefetch<Cache::l2>(map.stamps, 4 * soon, 4 * IdSlots::bucket);
#endif
      const Index sightings = gallop_above(Differs{all, i}, i + 1, count, 0) - i;
      // Each row that is taken is pinned, so after one refusal there is no need to look again.
      taken[i] = static_cast<std::int32_t>(
          place(t, all.hash(i), sightings, /*is_full=*/done.refusals > refusals, done));
      i += sightings;
    } while (i < count && bucket_of(i, t) == bucket);
    for (Index k = 0; fades && k < counters; ++k) map.sketch[bucket * counters + k] /= 2;
    return i;
  }

  /// Returns the id's row, or -1.
  JAGGED_HOST_DEVICE Index place(Index t, std::uint64_t hash, Index sightings, bool is_full,
                                 IdMapStats& done) const {
    const BoundLedger& map = maps.ledgers[t];
    const Index home = map.slots.home(hash);
    const bool has_bucket = in_range(home, map.slots.rows);
    done.misses += sightings;
    if (has_bucket && map.sketch != nullptr &&
        count_sightings(map.sketch + 4 * (home & -IdSlots::bucket), hash, sightings) <
            map.min_sightings) {
      ++done.deferrals;
      return -1;
    }
    const Index slot = has_bucket && !is_full ? choose_slot(map, home) : -1;
    if (slot < 0) {
      ++done.refusals;
      return -1;
    }
    ++done.admissions;
    done.evictions += map.slots.tags[slot] != 0 ? 1 : 0;
    map.slots.ids[slot] = IdSlots::id_of(hash);
    map.slots.tags[slot] = map.slots.tag_at(hash, slot);
    map.stamps[slot] = maps.stamp(t);
    if (map.counts != nullptr)
      map.counts[slot] = static_cast<std::uint32_t>(lesser<Index>(sightings, most_sightings));
    map.mark_changed(slot);
    return slot;
  }
};

/// Draws a row's weights from its raw id, and zeroes its states. Each call takes a few columns.
struct ResetRows {
  static constexpr Index columns_per_call = 16;

  OpenMaps maps;
  const BoundTable* tables;
  Newcomers all;
  const std::int32_t* taken;
  Index calls_per_row;
  const BoundCache* caches;  // or null, as is the next
  const BoundCache* state_caches;

  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Faults /*faults*/) const {
    for (Index i = first; i < last; ++i) {
      const Index number = quotient(i, calls_per_row);
#ifndef JAGGED_DEVICE_CODE
      const Index soon = lesser(number + newcomers_ahead, *all.count - 1);
      const BoundTable& next = tables[all.table(soon)];
      prefetch<Cache::l2>(next.weights, taken[soon] * next.row_stride);
#endif
      if (taken[number] >= 0) reset(number, (i - number * calls_per_row) * columns_per_call);
    }
  }

  /// Of the rows that lie in files, and in no cache.
  void request_pages() const {
    PageRequests<> requests;
    for (const BoundCache* const set : {caches, state_caches}) {
      for (Index i = 0; set != nullptr && i < *all.count; ++i) {
        if (taken[i] >= 0) set[all.table(i)].expect(taken[i], requests);
      }
    }
  }

  JAGGED_HOST_DEVICE void reset(Index number, Index first) const {
    const Index t = all.table(number), row = taken[number];
    const BoundLedger& map = maps.ledgers[t];
    const BoundTable table = tables[t];
    const TableState state = maps.states[t];
    const Index last = lesser<Index>(first + columns_per_call, table.dim);
    const std::uint64_t stream = mix(map.stream, IdSlots::id_of(all.hash(number)));
    const auto draw = [&, bound = map.bound]<class T>(T* weights) {
      for (Index col = first; col < last; ++col)
        weights[col] = initial_weight(stream, state.first_col + col, bound);
    };
    void* const weights =
        table.slot_of != nullptr ? static_cast<void*>(caches[t].row_to_write(row)) : table.row(row);
    if (table.format == Format::fp32) draw(static_cast<float*>(weights));
    if (table.format == Format::fp16) draw(static_cast<Half*>(weights));
    if (table.format == Format::bf16) draw(static_cast<BFloat16*>(weights));
    for (Index s = 0; s < state.element_states; ++s) {
      float* const elements = state.slot_of != nullptr
                                  ? reinterpret_cast<float*>(state_caches[t].row_to_write(row))
                                  : state.elements_of(row);
      for (Index col = first; col < last; ++col) elements[s * state.plane + col] = 0;
    }
    for (Index s = 0; first == 0 && s < state.row_states; ++s)
      state.scalars[s * table.rows + row] = 0;
  }
};

}  // namespace jagged::detail
