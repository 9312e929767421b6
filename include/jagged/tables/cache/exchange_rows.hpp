// Moves rows between caches and their backings.
#pragma once

#include <jagged/ops/detail/traverse.hpp>
#include <jagged/tables/cache/row_cache.hpp>

namespace jagged::detail {

/// What happens to one slot. No row is in two of a list.
struct RowExchange {
  Index in;   // or -1
  Index out;  // the dirty row that the slot had, or -1
  std::int32_t table;
  std::int32_t slot;  // or -1, and nothing happens
};

struct RowExchanges {
  const BoundCache* caches;
  RowExchange* list;
  Index* count;
};

/// On a device, each thread moves 16 bytes, so that a warp's accesses to the bus are whole lines.
struct ExchangePieces {
  struct alignas(16) Piece {
    std::uint64_t low, high;
  };

  RowExchanges all;
  Index pieces;  // of the widest row

  JAGGED_HOST_DEVICE void operator()(Index i, Index /*next*/, Faults /*faults*/) const {
    const Index number = quotient(i, pieces), at = (i - number * pieces) * size_of<Piece>;
    const RowExchange one = all.list[number];
    const BoundCache& cache = all.caches[one.table];
    const Index stride = cache.row_bytes;
    if (one.slot < 0 || at >= stride) return;
    const auto move = [&](std::uint8_t* to, const std::uint8_t* from) {
      if (stride % size_of<Piece> == 0) {
        *reinterpret_cast<Piece*>(to) = *reinterpret_cast<const Piece*>(from);
      } else {
        for (Index k = 0; k < lesser(size_of<Piece>, stride - at); ++k) to[k] = from[k];
      }
    };
    std::uint8_t* const own = cache.cached + one.slot * stride + at;
    if (one.out >= 0) move(cache.backing + one.out * stride + at, own);
    if (one.in >= 0) move(own, cache.backing + one.in * stride + at);
  }
};

/// The first transfer that failed.
struct DiskFailure {
  std::int32_t error = 0;  // as `ScratchFile::transfer` gives it
  std::int32_t table = 0;
  bool wrote = false;

  template <class Space>
  void raise_if_any(const RowCache<Space>* cache) const {
    if (error == 0) return;
    const std::string action = message(wrote ? "write" : "read", " a row of ", cache->name);
    if (error > 0) fail_on_file(cache->folder, action, error);
    fail<FileError>(cache->folder, ": cannot ", action, ": its file has been cut short");
  }
};

/// On the host, whole rows. One that cannot be written stays in its slot, and one that cannot be
/// read leaves that empty.
JAGGED_SET_UP void exchange_on_host(const RowExchanges& all, Index first, Index last,
                                    DiskFailure& failure) {
  for (RowExchange& pending : Span(all.list + first, last - first)) {
    if (pending.slot < 0) continue;
    const RowExchange one = std::exchange(pending, {-1, -1, 0, -1});
    const BoundCache& cache = all.caches[one.table];
    std::uint8_t* const own = cache.cached + one.slot * cache.row_bytes;
    const auto moves = [&](Index row, bool out) {
      if (row < 0) return true;
      std::uint8_t* const backing = cache.backing + row * cache.row_bytes;
      if (cache.file == nullptr)
        return std::memcpy(out ? backing : own, out ? own : backing, to_size(cache.row_bytes)),
               true;
      const int error = cache.file->transfer(out, backing, own, cache.row_bytes);
      if (error != 0 && replace(failure.error, 0, error))
        failure.table = one.table, failure.wrote = out;
      return error == 0;
    };
    const bool written = moves(one.out, true);
    if (written && moves(one.in, false)) continue;
    if (one.in >= 0) {
      store_shared(cache.slot_of[one.in], BoundCache::absent);
      fetch_add(cache.state->rows_read, -1);
    }
    cache.stamps[one.slot] = written ? 0 : (cache.now() - 2) | BoundCache::dirty;  // not pinned
    if (written) continue;
    cache.row_of[one.slot] = one.out;
    store_shared(cache.slot_of[one.out], one.slot);
    fetch_add(cache.state->rows_written, -1);
  }
}

/// A pool of threads may throw between two passes. This then puts the caches in order on its own.
struct SettleOnUnwinding {
  RowExchanges all;
  Index num_caches;
  bool armed;

  JAGGED_NOINLINE ~SettleOnUnwinding() {
    if (!armed) return;
    for (const RowExchange& one : Span(all.list, *all.count)) {
      if (one.slot < 0 && one.in >= 0) all.caches[one.table].slot_of[one.in] = BoundCache::absent;
    }
    DiskFailure ignored;  // which loses no row
    exchange_on_host(all, 0, *all.count, ignored);
    for (const BoundCache& cache : Span(all.caches, num_caches)) {
      if (cache.state != nullptr) cache.state->end_fetch();
    }
  }
};

/// A write too needs the rest of its page.
JAGGED_SET_UP void request_pages(const RowExchanges& all) {
  PageRequests<> requests;
  for (const RowExchange& one : Span(all.list, *all.count)) {
    const BoundCache& cache = all.caches[one.table];
    for (const Index row : {one.in, one.out}) {
      if (cache.file != nullptr && one.slot >= 0 && row >= 0)
        requests.add(cache.backing + row * cache.row_bytes, cache.row_bytes);
    }
  }
}

/// There are at `most` so many.
template <class Exec>
DiskFailure exchange_rows(const Exec& exec, const RowExchanges& all, [[maybe_unused]] Index most,
                          Index widest_row) {
  DiskFailure failure;
  if constexpr (on_host<SpaceFor<Exec>>) {
    if (*all.count > 0) request_pages(all);
    for_ranges(exec, *all.count, 4 * widest_row, [&](Index first, Index last, Faults /*faults*/) {
      exchange_on_host(all, first, last, failure);
    });
  } else {
    const Index pieces = ceil_div(widest_row, size_of<ExchangePieces::Piece>);
    for_counted(exec, all.count, most, pieces, ExchangePieces{all, pieces}, 32);
  }
  return failure;
}

struct ListDirtySlots {
  RowExchanges all;

  JAGGED_HOST_DEVICE void operator()(Index slot) const {
    const BoundCache& cache = *all.caches;
    if ((cache.stamps[slot] & BoundCache::dirty) == 0) return;
    cache.stamps[slot] ^= BoundCache::dirty;
    fetch_add(cache.state->rows_written, 1);
    all.list[fetch_add(*all.count, 1)] = {-1, cache.row_of[slot], 0,
                                          static_cast<std::int32_t>(slot)};
  }
};

struct EmptySlot {
  BoundCache cache;

  JAGGED_HOST_DEVICE void operator()(Index slot) const {
    if (slot == 0) cache.state->hand = 0;
    if (cache.stamps[slot] != 0)
      store_shared(cache.slot_of[cache.row_of[slot]], BoundCache::absent);
    cache.stamps[slot] = 0;
  }
};

/// Makes the backing of any cache whole. If that is to be `written` directly, it also empties the
/// cache. Does not wait.
template <class Exec>
void flush_cache(const Exec& exec, RowCache<SpaceFor<Exec>>* cache, bool written) {
  if (cache == nullptr) return;
  const CacheTurn<SpaceFor<Exec>> turn(exec, {&cache, 1});
  const auto bound = upload(exec, Span<const BoundCache>(cache, 1));
  auto list = scratch<RowExchange>(exec, cache->slots);
  auto count = scratch<Index>(exec, 1);
  jagged::fill(exec, count, 0);
  const RowExchanges all{bound.data(), list.data(), count.data()};
  SettleOnUnwinding guard{all, 1, on_host<SpaceFor<Exec>>};
  for_each_index(exec, cache->slots, ListDirtySlots{all});
  exchange_rows(exec, all, cache->slots, cache->row_bytes).raise_if_any(cache);
  guard.armed = false;
  if (written) for_each_index(exec, cache->slots, EmptySlot{*cache}, 64);
}

template <class Exec>
void flush_caches(const Exec& exec, const CacheSet<SpaceFor<Exec>>& set, bool written) {
  for (const auto& cache : set.each) flush_cache(exec, cache.get(), written);
}

}  // namespace jagged::detail
