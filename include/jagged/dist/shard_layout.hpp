// What every rank works out alike from the tables and the plan.
//
// A *lane* is one feature in one shard of its table. Every sharding is then the same thing: each id
// goes down the lanes whose rows hold it, and each lane's sums come back to the columns that it
// has.
#pragma once

#include <string>
#include <utility>
#include <vector>

#include <jagged/dist/agreement.hpp>
#include <jagged/dist/sharding_plan.hpp>
#include <jagged/embedding/collection.hpp>

namespace jagged::detail {

struct Lane {
  Index feature;
  Index table;
  Index number;  // of the shard, among its table's
  Shard shard;
  Sharding sharding;
};

struct ShardLayout {
  ShardLayout(std::vector<TableConfig> tables, const ShardingPlan& given, Index world_size)
      : configs(checked_configs(std::move(tables))), features(features_of(configs)), plan(given) {
    if (plan.world_size != world_size) {
      fail<ShapeError>("ShardingPlan: it is for ", plan.world_size, " ranks, but there are ",
                       world_size);
    }
    check_nodes("ShardingPlan", plan.world_size, plan.ranks_per_node);
    plan.tables = entries_for(given, configs);
    for (std::size_t t = 0; t < configs.size(); ++t)
      shards.push_back(shards_of(plan, plan.tables[t], configs[t]));

    for (Index f = 0; f < std::ssize(features); ++f) {
      const Index t = features[to_size(f)].table;
      Index number = 0;
      for (const Shard& shard : shards[to_size(t)])
        lanes.push_back({f, t, number++, shard, plan.tables[to_size(t)].sharding});
    }
    std::stable_sort(lanes.begin(), lanes.end(), [](const Lane& a, const Lane& b) {
      return std::pair(a.shard.rank, a.sharding == Sharding::replicated) <
             std::pair(b.shard.rank, b.sharding == Sharding::replicated);
    });
    lanes_per_rank.resize(to_size(world_size));
    std::vector<std::string> names;
    for (const Lane& lane : lanes) {
      ++lanes_per_rank[to_size(lane.shard.rank)];
      names.push_back(message(lane.feature));
    }
    lane_keys = std::move(names);
  }

  bool any(Sharding sharding) const {
    return std::any_of(plan.tables.begin(), plan.tables.end(),
                       [&](const TablePlan& table) { return table.sharding == sharding; });
  }

  void describe(Fingerprint& shared) const {
    shared.add(plan.ranks_per_node);
    for (std::size_t t = 0; t < configs.size(); ++t) {
      const TableConfig& config = configs[t];
      shared.add(config.name, config.rows, config.dim, config.features, config.pooling,
                 config.init_bound.value_or(-1.0f), plan.tables[t].sharding,
                 plan.tables[t].placement);
      for (const Shard& shard : shards[t]) shared.add(shard.rank);
    }
  }

  std::vector<TableConfig> configs;
  std::vector<Feature> features;
  ShardingPlan plan;                       // with its tables in the order of the configurations
  std::vector<std::vector<Shard>> shards;  // of each table
  std::vector<Lane> lanes;                 // by rank; within one, those of replicated tables last
  std::vector<Index> lanes_per_rank;
  Keys lane_keys;
};

}  // namespace jagged::detail
