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
    const auto rows = static_cast<Index>(lesser<double>(wanted + 1, INT32_MAX - 1));
    const auto more = [&](const Shard& shard) {
      return model.load(t, entry.sharding, entry.placement, shard, rows).device_bytes -
             model.load(t, entry.sharding, entry.placement, shard, entry.cache_rows).device_bytes;
    };
    if (rows == entry.cache_rows || entry.cache_rows >= shards.front().rows) return false;
    for (const Shard& shard : shards) {
      if (loads[to_size(shard.rank)].device_bytes + more(shard) > model.device_room()) return false;
    }
    for (const Shard& shard : shards) loads[to_size(shard.rank)].device_bytes += more(shard);
    entry.cache_rows = rows;
    return true;
  };

  std::vector<std::pair<double, std::size_t>> growing;  // by the least rows
  for (std::size_t t = 0; t < plan.tables.size(); ++t) {
    const TablePlan& entry = plan.tables[t];
    if (entry.placement != Placement::managed || entry.cache_rows > 0) continue;
    const Shard largest = shards_of(plan, entry, model.tables()[t]).front();
    // All of a step's ids may fall in one band.
    const Shard whole{0, {}, model.tables()[t].rows, largest.cols};
    growing.emplace_back(greater(least_batches * model.ids_of(t, entry.sharding, largest),
                                 model.ids_of(t, entry.sharding, whole)),
                         t);
  }
  std::sort(growing.rbegin(), growing.rend());
  while (!growing.empty()) {
    std::vector<std::pair<double, std::size_t>> still;
    for (const auto& [least, t] : growing) {
      const auto rows = static_cast<double>(plan.tables[t].cache_rows);
      if (resize(t, rows == 0 ? least : 1.1 * rows)) still.emplace_back(least, t);
    }
    growing.swap(still);
  }
}

}  // namespace jagged::detail
