// What an id map is told, and what it tells.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged {

/// Which row a new id takes when its bucket has no empty one: that of the id which was seen least
/// recently, or least often, or none. Rows that were seen since the last step are never taken.
enum class Eviction : std::uint8_t { lru, lfu, never };

/// Gives each raw 64-bit id a row of its own. The table's `rows` is the capacity.
struct IdMapConfig {
  /// Whose row a new id takes when its bucket is full.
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
  /// Sightings of ids that had a row.
  Index hits = 0;
  /// Sightings of ids that had none.
  Index misses = 0;
  /// Of the ids that had none, each counted once in a call, those that got one.
  Index admissions = 0;
  /// Those that were not yet seen often enough.
  Index deferrals = 0;
  /// Those that found no room.
  Index refusals = 0;
  /// Ids that lost their row to another.
  Index evictions = 0;
  /// Ids that lost their row to their age.
  Index expirations = 0;
  /// The rows that have an id now.
  Index occupied = 0;

  friend bool operator==(const IdMapStats&, const IdMapStats&) = default;
};

}  // namespace jagged
