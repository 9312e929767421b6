// What an id map is told, and what it tells.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged {

/// Which row a new id takes when its bucket has no empty one: that of the id which was seen least
/// recently, or least often, or none. Rows that were seen since the last step are never taken.
enum class Eviction : std::uint8_t { lru, lfu, never };

/// Gives each raw 64-bit id a row of its own. The table's `rows` is the capacity.
struct IdMapConfig {
  Eviction eviction = Eviction::lru;
  /// An id gets its row once `admit` has seen it so often of late, or a few sooner. Up to 255.
  Index min_sightings = 1;
  /// After each so many steps those sightings are halved, and so are the counts of `lfu`. The
  /// former also are whenever those of other ids crowd them.
  Index half_life = 10'000;
  /// Whether an id that finds no row is a CapacityError, besides being counted. By default only if
  /// the map never evicts, and so will never have room.
  std::optional<bool> fail_when_full = std::nullopt;

  friend bool operator==(const IdMapConfig&, const IdMapConfig&) = default;
};

/// What `admit` and `expire` have done to a map since it was made or loaded.
struct IdMapStats {
  /// Sightings of ids that had a row, and of those that had none.
  Index hits = 0;
  Index misses = 0;
  /// Those that had none, once for each call: they got one, were not yet seen often enough, or
  /// found no room.
  Index admissions = 0;
  Index deferrals = 0;
  Index refusals = 0;
  /// Ids that lost their row to another, or to their age.
  Index evictions = 0;
  Index expirations = 0;
  /// The rows that have an id now.
  Index occupied = 0;

  friend bool operator==(const IdMapStats&, const IdMapStats&) = default;
};

}  // namespace jagged
