// An id map, slot by slot, as docs/formats.md and docs/online.md describe it.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "support/backend.hpp"

namespace test {

/// The id of each row, if it has one.
using Owners = std::vector<std::optional<Index>>;

inline Owners owners_in(const Exec& exec, const jagged::IdMap<Space>& map) {
  const auto ids = to_vector(exec, map.ids());
  const auto tags = to_vector(exec, map.tags());
  Owners owners(ids.size());
  for (std::size_t row = 0; row < ids.size(); ++row) {
    if (tags[row] != 0) owners[row] = ids[row];
  }
  return owners;
}

class IdMapModel {
 public:
  IdMapModel(Index rows, const jagged::IdMapConfig& config) : config_(config), slots_(rows) {}

  static std::uint64_t hash(Index id) {
    auto x = static_cast<std::uint64_t>(id);
    x = (x ^ (x >> 33)) * 14029467366897019727ULL;
    x = (x ^ (x >> 29)) * 1609587929392839161ULL;
    return x ^ (x >> 32);
  }

  Index home(Index id) const {
    return static_cast<Index>(__uint128_t{hash(id)} * slots_.size() >> 64);
  }

  Index find(Index id) const {
    const auto found =
        std::find_if(slots_.begin(), slots_.end(), [&](const Slot& slot) { return slot.id == id; });
    return found == slots_.end() ? -1 : found - slots_.begin();
  }

  void step() {
    if (++clock_ % config_.half_life != 0) return;
    for (Slot& slot : slots_) slot.count /= 2;
    for (auto& counter : sketch_) counter.second /= 2;
  }

  void admit(const std::vector<Index>& ids) {
    std::map<std::uint64_t, std::pair<Index, Index>> newcomers;
    for (const Index id : ids) {
      if (const Index row = find(id); row >= 0) {
        ++stats.hits, ++slots_[row].count;
        slots_[row].stamp = clock_;
      } else {
        ++stats.misses;
        ++newcomers.try_emplace(hash(id), id, 0).first->second.second;
      }
    }
    std::set<Index> crowded;
    for (const auto& entry : newcomers) {
      const Index bucket = home(entry.second.first) / 128;
      Index high = 0;
      for (std::uint64_t k = 0; k < 64; ++k)
        high += sketch_[{bucket, k}] >= config_.min_sightings - 1;
      if (high > 24) crowded.insert(bucket);
    }
    for (const auto& entry : newcomers) place(entry.second.first, entry.second.second);
    for (auto& [place, counter] : sketch_) counter /= crowded.contains(place.first) ? 2 : 1;
  }

  void expire(Index max_age) {
    for (Slot& slot : slots_) {
      if (!slot.id || clock_ - slot.stamp <= max_age) continue;
      slot = {};
      ++stats.expirations, --stats.occupied;
    }
  }

  Owners owners() const {
    Owners all;
    for (const Slot& slot : slots_) all.push_back(slot.id);
    return all;
  }

  jagged::IdMapStats stats;

 private:
  struct Slot {
    std::optional<Index> id;
    Index stamp = 0;
    Index count = 0;
  };

  bool is_frequent(Index id, Index sightings) {
    if (config_.min_sightings == 1 || slots_.empty()) return true;
    std::vector<Index*> counters;
    for (const int shift : {8, 17, 26})
      counters.push_back(&sketch_[{home(id) / 128, (hash(id) >> shift) % 512}]);
    const Index seen =
        std::min<Index>(std::min({*counters[0], *counters[1], *counters[2]}) + sightings, 255);
    for (Index* counter : counters) *counter = std::max(*counter, seen);
    return seen >= config_.min_sightings;
  }

  void place(Index id, Index sightings) {
    if (!is_frequent(id, sightings)) {
      ++stats.deferrals;
      return;
    }
    const auto cost = [&](const Slot& slot) {
      const bool at_home = (&slot - slots_.data()) / 8 == home(id) / 8;
      const Index count = config_.eviction == jagged::Eviction::lfu ? slot.count : 0;
      return slot.id ? std::tuple(2, count, slot.stamp)
                     : std::tuple(at_home ? 0 : 1, Index{0}, Index{0});
    };
    Slot* best = nullptr;
    for (Slot& slot : slots_) {
      if ((&slot - slots_.data()) / 128 != home(id) / 128) continue;
      if (slot.id && (slot.stamp >= clock_ || config_.eviction == jagged::Eviction::never))
        continue;
      if (best == nullptr || cost(slot) < cost(*best)) best = &slot;
    }
    if (best == nullptr) {
      ++stats.refusals;
      return;
    }
    ++stats.admissions, ++(best->id ? stats.evictions : stats.occupied);
    *best = {id, clock_, sightings};
  }

  jagged::IdMapConfig config_;
  std::vector<Slot> slots_;
  std::map<std::pair<Index, std::uint64_t>, Index> sketch_;
  Index clock_ = 0;
};

}  // namespace test
