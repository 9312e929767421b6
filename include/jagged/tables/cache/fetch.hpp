// Brings the rows that a call needs into their caches.
//
// Mapping: the call's own pass pins the rows that are there, and lists each other one once. Then a
//          thread for each of those takes a slot, and the rows are exchanged.
// Order:   threads race for slots, which changes where a row lies and nothing else.
#pragma once

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/backend/gate.hpp>
#include <jagged/tables/cache/exchange_rows.hpp>

namespace jagged::detail {

/// Asks for rows of one table.
class RowWanter {
 public:
  JAGGED_HOST_DEVICE RowWanter(const RowExchanges& misses, Index table, bool writes)
      : misses_(misses),
        slot_of_(misses.caches[table].slot_of),
        stamps_(misses.caches[table].stamps),
        stamp_(misses.caches[table].now() | (writes ? BoundCache::dirty : 0)),
        table_(static_cast<std::int32_t>(table)) {}

  /// Returns its slot, or a negative number if it has none yet.
  JAGGED_HOST_DEVICE std::int32_t operator()(Index row) const {
    const std::int32_t slot = load_shared(slot_of_[row]);
    if (slot >= 0) {
      store_shared(stamps_[slot], stamp_ | (load_shared(stamps_[slot]) & BoundCache::dirty));
    } else if (slot == BoundCache::absent && replace(slot_of_[row], slot, BoundCache::wanted)) {
      misses_.list[fetch_add(*misses_.count, 1)] = {row, -1, table_, -1};
    }
    return slot;
  }

  /// A CPU has two misses to hide for each row, the second at an address that the first gives.
  static constexpr Index ahead = 32;
  JAGGED_HOST_DEVICE void expect([[maybe_unused]] Index soon, [[maybe_unused]] Index later) const {
#ifndef JAGGED_DEVICE_CODE
    prefetch<Cache::l2>(slot_of_ + later, 0);
    prefetch<Cache::l2>(stamps_, load_shared(slot_of_[soon]) * size_of<std::uint64_t>);
#endif
  }

 private:
  RowExchanges misses_;
  std::int32_t* slot_of_;
  std::uint64_t* stamps_;
  std::uint64_t stamp_;
  std::int32_t table_;
};

/// Gives each miss a slot: an empty one; or the least recently used of a group, the groups taking
/// turns; or, if that group is all pinned, any that is not.
struct ClaimSlots {
  static constexpr Index group = 32;

  RowExchanges misses;
  bool writes;

  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Faults /*faults*/) const {
    for (Index i = first; i < last; ++i) place(misses.list[i]);
  }

  JAGGED_HOST_DEVICE void place(RowExchange& miss) const {
    const BoundCache& cache = misses.caches[miss.table];
    CacheState& state = *cache.state;
    const std::uint64_t now = cache.now();
    std::uint64_t was = 0;
    const auto claims = [&](Index slot) {
      was = load_shared(cache.stamps[slot]);
      return was < now && replace(cache.stamps[slot], was, now | (writes ? BoundCache::dirty : 0));
    };
    const Index ticket = fetch_add(state.hand, 1);
    Index slot = ticket;
    while (slot >= cache.slots || !claims(slot)) {
      slot = oldest(cache, ticket % ceil_div(cache.slots, group) * group, now);
      if (slot < 0) slot = fetch_add(state.sweep, 1);
      if (slot < cache.slots) continue;
      fetch_add(state.homeless, 1);
      return store_shared(cache.slot_of[miss.in], BoundCache::absent);
    }
    if (was != 0) store_shared(cache.slot_of[cache.row_of[slot]], BoundCache::absent);
    if ((was & BoundCache::dirty) != 0) {
      miss.out = cache.row_of[slot];
      fetch_add(state.rows_written, 1);
    }
    cache.row_of[slot] = miss.in;
    store_shared(cache.slot_of[miss.in], miss.slot = static_cast<std::int32_t>(slot));
    fetch_add(state.rows_read, 1);
  }

  /// Or -1.
  JAGGED_HOST_DEVICE static Index oldest(const BoundCache& cache, Index first, std::uint64_t now) {
    Index found = -1;
    for (Index slot = first; slot < lesser(first + group, cache.slots); ++slot) {
      const std::uint64_t stamp = load_shared(cache.stamps[slot]);
      found = stamp < now ? slot : found;
      now = lesser(stamp, now);
    }
    return found;
  }
};

struct EndFetch {
  const BoundCache* caches;
  Gate* gate;  // or null

  JAGGED_HOST_DEVICE void operator()(Index t, Faults faults) const {
    const BoundCache& cache = caches[t];
    if (cache.state == nullptr) return;
    CacheState& state = *cache.state;
    const Index homeless = state.homeless;
    state.end_fetch();
    if (homeless == 0) return;
    if (gate != nullptr) gate->close();
    faults.report(FaultKind::capacity, t, cache.label,
                  "its cache has # rows, but this batch needs #; raise cache_rows", cache.slots,
                  cache.slots + homeless);
  }
};

/// Make one in a CacheTurn, give `misses()` to a pass that wants at `most` so many rows and reports
/// no fault, and `finish`.
template <class Space>
class Fetch {
 public:
  Fetch(const Executor auto& exec, const CacheSet<Space>& set, Index most)
      : set_(set), list_(scratch<RowExchange>(exec, most)), count_(scratch<Index>(exec, 1)) {
    jagged::fill(exec, count_, 0);
    guard_.armed = on_host<Space>;
  }

  RowExchanges misses() { return {set_.bound.data(), list_.data(), count_.data()}; }

  /// @throws FileError or CapacityError, with no row lost. A GPU closes any `gate`.
  template <class Exec>
  JAGGED_NOINLINE void finish(const Exec& exec, bool writes, Gate* gate) {
    for_counted(exec, count_.data(), list_.size(), 1, ClaimSlots{misses(), writes}, 512);
    const DiskFailure failure = exchange_rows(exec, misses(), list_.size(), set_.widest_row);
    for_each_index(exec, set_.bound.size(), EndFetch{set_.bound.data(), gate});
    guard_.armed = false;
    failure.raise_if_any(set_.of(failure.table));
  }

 private:
  const CacheSet<Space>& set_;
  Buffer<RowExchange, Space> list_;
  Buffer<Index, Space> count_;
  SettleOnUnwinding guard_{misses(), set_.bound.size(), false};
};

}  // namespace jagged::detail
