// The shards that one rank holds.
#pragma once

#include <jagged/dist/collections/detail/shard_layout.hpp>

namespace jagged::detail {

template <class Space>
struct LocalShards {
  std::vector<Channel> channels;
  std::vector<Share> owners;  // of each table's memory
  Index replicas = 0;         // the first so many tables are replicated
  /// A key for each channel. The sample's rank, which knows the bag, drops padding and takes a
  /// mean.
  SharedPlan<Space> plan;

  /// A table's place in the plan's set, or -1 if this rank has no shard of it.
  Index position(std::string_view table) const {
    const Keys& names = plan->tables->names;
    return names.contains(table) ? names.position(table) : -1;
  }
};

/// Given an `earlier` one, it shares all of those tables but the one that has `grown`.
template <class Exec>
LocalShards<SpaceFor<Exec>> make_local_shards(const Exec& exec, const ShardLayout& layout,
                                              Index self, BlockOptions options,
                                              MakeBlock<Exec> make,
                                              const LocalShards<SpaceFor<Exec>>* earlier = nullptr,
                                              Index grown = -1) {
  LocalShards<SpaceFor<Exec>> local;
  std::vector<TableView<SpaceFor<Exec>>> views;
  std::vector<Feature> features;
  Index first = 0;
  for (Index r = 0; r < self; ++r) first += layout.channels_per_rank[to_size(r)];
  const Keys keys = layout.channel_keys.slice(first, layout.channels_per_rank[to_size(self)]);
  for (Index c = 0; c < keys.size(); ++c) {
    const Channel& channel = layout.channels[to_size(first + c)];
    if (c == 0 || local.channels.back().table != channel.table) {
      TableConfig config = layout.configs[to_size(channel.table)];
      const TablePlan& entry = layout.plan.tables[to_size(channel.table)];
      config.placement = entry.placement, config.cache_rows = entry.cache_rows;
      const Shard& shard = channel.shard;
      if (earlier != nullptr && channel.table != grown) {
        local.owners.push_back(earlier->owners[views.size()]);
        views.push_back(earlier->plan->tables->views[views.size()]);
      } else {
        views.push_back(make(exec, config, options, {shard.origin, shard.rows, shard.cols},
                             local.owners.emplace_back()));
      }
      local.replicas += channel.sharding == Sharding::replicated ? 1 : 0;
    }
    local.channels.push_back(channel);
    const bool takes_max = layout.features[to_size(channel.feature)].pooling == Pooling::max &&
                           !layout.compares_at_sender(channel.feature);
    features.push_back({keys[c], std::ssize(views) - 1, takes_max ? Pooling::max : Pooling::sum});
  }
  local.plan = bind_plan(exec, make_table_set(exec, std::move(views)), features, keys,
                         BadIds::error, FloatFormats::contains);
  return local;
}

}  // namespace jagged::detail
