// Spends the device memory that a plan leaves on caches.
#pragma once

#include <jagged/dist/plan/cost_model.hpp>

namespace jagged::detail {

/// Each managed table that has none first gets the least, if that fits, the busiest first. Then
/// they grow in turns, by a tenth each time, until the tables or their ranks are full.
JAGGED_DEFERRED void add_caches(const CostModel<>& model, ShardingPlan& plan) {
  constexpr double least_batches = 4;
  std::vector<RankLoad> loads = estimate_loads(plan, model.tables(), model.topology(), model.job());
  const auto resize = [&](std::size_t t, double wanted) {
    TablePlan& entry = plan.tables[t];
    const std::vector<Shard> shards = shards_of(plan, entry, model.tables()[t]);
    const auto rows = static_cast<Index>(
        lesser(wanted + 1, static_cast<double>(lesser<Index>(shards.front().rows, INT32_MAX - 1))));
    const auto more = [&](const Shard& shard) {
      return model.load(t, entry.sharding, entry.placement, shard, rows).device_bytes -
             model.load(t, entry.sharding, entry.placement, shard, entry.cache_rows).device_bytes;
    };
    if (rows == entry.cache_rows) return false;
    for (const Shard& shard : shards) {
      if (loads[to_size(shard.rank)].device_bytes + more(shard) > model.device_room()) return false;
    }
    for (const Shard& shard : shards) loads[to_size(shard.rank)].device_bytes += more(shard);
    entry.cache_rows = rows;
    return true;
  };

  std::vector<std::pair<double, std::size_t>> growing;  // by their ids in a step
  for (std::size_t t = 0; t < plan.tables.size(); ++t) {
    const TablePlan& entry = plan.tables[t];
    if (entry.placement != Placement::managed || entry.cache_rows > 0) continue;
    const Shard largest = shards_of(plan, entry, model.tables()[t]).front();
    growing.emplace_back(model.ids_of(t, entry.sharding, largest), t);
  }
  std::sort(growing.rbegin(), growing.rend());
  while (!growing.empty()) {
    std::vector<std::pair<double, std::size_t>> still;
    for (const auto& [ids, t] : growing) {
      const auto rows = static_cast<double>(plan.tables[t].cache_rows);
      if (resize(t, rows == 0 ? least_batches * ids : 1.1 * rows)) still.emplace_back(ids, t);
    }
    growing.swap(still);
  }
}

}  // namespace jagged::detail
