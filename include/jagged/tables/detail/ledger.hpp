// What a table keeps beside its weights: an id map, and the version in which each row last changed.
#pragma once

#include <array>

#include <jagged/backend/feature.hpp>
#include <jagged/backend/id_slots.hpp>
#include <jagged/core/buffer.hpp>
#include <jagged/tables/id_map/id_map_config.hpp>

namespace jagged::detail {

/// The part that lies in the table's space and changes, so that a captured step needs no host.
struct LedgerState {
  /// Counts steps, whichever optimizers took them. `steps` is the last one's own count.
  Index clock = 0;
  Index steps = 0;
  Index halvings = 0;  // that the clock's last move has made due
  Index sightings = 0;
  IdMapStats stats = {};  // but for those that follow from the rest
  std::uint32_t saved_version = 0;
};

/// As kernels see it. Each array has an entry for each slot, or is null.
struct BoundLedger {
  IdSlots slots;
  std::uint32_t* stamps;    // the clock at its last sighting; rows at or past the clock are pinned
  std::uint32_t* counts;    // of sightings, for Eviction::lfu
  std::uint8_t* sketch;     // four counters: a bucket's count the ids that have no row yet
  std::uint32_t* versions;  // the first that was saved, or will be, with its last change
  LedgerState* state;
  bool has_map;
  bool fails_when_full;
  Eviction eviction;
  Index min_sightings;
  Index half_life;
  // For the weights of a row that is taken.
  std::uint64_t stream;
  float bound;
  PaddingId padding = {};  // which is never admitted

  JAGGED_HOST_DEVICE void mark_changed(Index row) const {
    if (versions != nullptr) versions[row] = state->saved_version + 1;
  }

  /// The row with the lowest is evicted first.
  JAGGED_HOST_DEVICE std::uint64_t score(Index slot) const {
    return std::uint64_t{counts != nullptr ? counts[slot] : 0} << 32 | stamps[slot];
  }
};

/// A server's has only the slots.
template <class Space>
struct Ledger : BoundLedger {
  Buffer<std::uint8_t, Space> memory = {};
  std::shared_ptr<const void> owner = {};  // of slots that lie elsewhere
};

template <class Space>
using SharedLedger = Shared<const Ledger<Space>>;

inline void require_id_map(std::string_view table, bool has_one) {
  if (!has_one) fail<ShapeError>("table '", table, "' has no id map");
}

/// The rows that a map finds have the type of the ids.
JAGGED_DEFERRED void require_mappable(std::string_view table, Index rows) {
  if (rows <= INT32_MAX) return;
  fail<ShapeError>("table '", table, "' has an id map, so it needs fewer than 2^31 rows on a rank");
}

/// For each slot, the bytes of the arrays of a BoundLedger, in their order; or 0.
inline std::array<Index, 6> ledger_bytes(const std::optional<IdMapConfig>& map, bool versions) {
  return {map ? 8 : 0,
          map ? 1 : 0,
          map ? 4 : 0,
          map && map->eviction == Eviction::lfu ? 4 : 0,
          map && map->min_sightings > 1 ? 4 : 0,
          versions ? 4 : 0};
}

inline Index padded_slots(Index rows) { return round_up(rows, IdSlots::bucket); }

}  // namespace jagged::detail
