// What every rank works out alike from the tables and the plan.
//
// A *channel* is one feature in one shard of its table. Every sharding is then the same thing: each
// id goes down the channels whose rows hold it, and each channel's sums come back to its columns.
#pragma once

#include <algorithm>

#include <jagged/dist/comm/agreement.hpp>
#include <jagged/dist/plan/sharding_plan.hpp>
#include <jagged/lookup/collection.hpp>

namespace jagged::detail {

struct Channel {
  Index feature;
  Index table;
  Index number;  // of the shard, among its table's
  Shard shard;
  Sharding sharding;
};

struct ShardLayout {
  std::vector<TableConfig> configs;
  std::vector<Feature> features;
  ShardingPlan plan;                       // with its tables in the order of the configurations
  std::vector<std::vector<Shard>> shards;  // of each table
  std::vector<Channel> channels;           // by rank; within one, those of replicated tables first
  std::vector<Index> channels_per_rank;
  Keys channel_keys;
  bool relays = false;      // whether a node adds up its parts of any table
  bool drops_bags = false;  // whether any channel does (kept_bags.hpp)
  bool has_padding = false;
  bool has_sender_maxima = false;
  bool has_maps = false;  // then all ids travel in 64 bits, as pairs of words

  /// See sender_maxima.hpp.
  bool compares_at_sender(Index feature) const {
    const auto t = to_size(features[to_size(feature)].table);
    return configs[t].pooling == Pooling::max && splits_rows(plan.tables[t].sharding) &&
           shards[t].size() > 1 && configs[t].rows > 0;
  }

  Index stagger() const { return relays ? plan.world_size / plan.ranks_per_node : 1; }
};

JAGGED_DEFERRED ShardLayout lay_out_shards(std::vector<TableConfig> configs, bool pooled,
                                           const ShardingPlan& plan, Index world_size) {
  ShardLayout layout;
  layout.features = settle_features(configs, pooled);
  if (plan.world_size != world_size) {
    fail<ShapeError>("ShardingPlan: it is for ", plan.world_size, " ranks, not ", world_size);
  }
  check_nodes("ShardingPlan", plan.world_size, plan.ranks_per_node);
  layout.plan = {plan.world_size, plan.ranks_per_node, entries_for(plan, configs)};
  for (const TablePlan& entry : layout.plan.tables) {
    layout.has_maps |= configs[layout.shards.size()].id_map.has_value();
    layout.shards.push_back(shards_of(plan, entry, configs[layout.shards.size()]));
    layout.relays |= entry.sharding == Sharding::table_row_wise;
    layout.drops_bags |= entry.sharding == Sharding::row_wise && world_size > 1;
  }
  layout.configs = std::move(configs);

  for (Index f = 0; f < std::ssize(layout.features); ++f) {
    const Index t = layout.features[to_size(f)].table;
    layout.has_padding |= layout.configs[to_size(t)].padding_id.has_value();
    layout.has_sender_maxima |= layout.compares_at_sender(f);
    Index number = 0;
    for (const Shard& shard : layout.shards[to_size(t)]) {
      layout.channels.push_back({f, t, number++, shard, layout.plan.tables[to_size(t)].sharding});
    }
  }
  std::stable_sort(layout.channels.begin(), layout.channels.end(),
                   [](const Channel& a, const Channel& b) {
                     return std::pair(a.shard.rank, a.sharding != Sharding::replicated) <
                            std::pair(b.shard.rank, b.sharding != Sharding::replicated);
                   });
  layout.channels_per_rank.resize(to_size(world_size));
  std::vector<std::string> names;
  for (const Channel& channel : layout.channels) {
    ++layout.channels_per_rank[to_size(channel.shard.rank)];
    names.push_back(message(channel.feature));
  }
  layout.channel_keys = std::move(names);
  return layout;
}

/// The ranks take turns to save the replicated tables.
JAGGED_DEFERRED std::vector<Shard> shards_to_save(const ShardLayout& layout, std::size_t t) {
  const std::vector<Shard>& shards = layout.shards[t];
  if (layout.plan.tables[t].sharding != Sharding::replicated) return shards;
  return {shards[t % shards.size()]};
}

JAGGED_DEFERRED void describe(const ShardLayout& layout, Fingerprint& shared) {
  shared.add(layout.plan.ranks_per_node);
  for (std::size_t t = 0; t < layout.configs.size(); ++t) {
    const TableConfig& config = layout.configs[t];
    shared.add(config.name, config.rows, config.dim, config.features, config.pooling,
               config.init_bound.value_or(-1.0f), layout.plan.tables[t].sharding,
               layout.plan.tables[t].placement, layout.plan.tables[t].cache_rows);
    shared.add(config.padding_id.has_value(), config.padding_id.value_or(0));
    for (const Shard& shard : layout.shards[t]) shared.add(shard.rank);
    if (const auto& map = config.id_map) {
      shared.add(map->eviction, map->min_sightings, map->half_life,
                 map->fail_when_full.value_or(map->eviction == Eviction::never));
    }
  }
}

}  // namespace jagged::detail
