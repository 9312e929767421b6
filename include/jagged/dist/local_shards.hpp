// The shards that one rank holds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <jagged/dist/shard_layout.hpp>

namespace jagged::detail {

/// Either its replicated tables, or its shards of all others: the two are updated differently.
template <Floating T, class Space>
struct LocalShards {
  using Plan = LookupPlan<Formats<T>, Space>;

  struct Held {
    std::size_t table;
    Shard shard;
    Matrix<T, Space> storage;

    MatrixView<T, Space> weights() { return storage.view().block(0, 0, shard.rows, shard.cols); }
  };

  template <class Exec>
  LocalShards(const Exec& exec, const ShardLayout& layout, Index self, bool replicated,
              std::uint64_t seed) {
    std::vector<Feature> features;
    Index first_lane = 0;
    for (std::size_t i = 0; i < layout.lanes.size(); ++i) {
      const Lane& lane = layout.lanes[i];
      if (lane.shard.rank != self || (lane.sharding == Sharding::replicated) != replicated)
        continue;
      if (lanes.empty()) first_lane = static_cast<Index>(i);
      lanes.push_back(lane);
      if (held.empty() || held.back().table != to_size(lane.table)) hold(exec, layout, lane, seed);
      features.push_back({layout.lane_keys[static_cast<Index>(i)], std::ssize(held) - 1});
    }
    plan.emplace(exec, views, features, layout.lane_keys.slice(first_lane, std::ssize(lanes)));
    if (!replicated) return;
    features.clear();
    for (const TableView<Space>& view : views)
      features.push_back({view.name(), std::ssize(features)});
    by_table.emplace(exec, views, features, distinct_keys(features), BadIds::skip);
  }

  Held* find(std::size_t table) { return const_cast<Held*>(std::as_const(*this).find(table)); }

  const Held* find(std::size_t table) const {
    const auto found = std::partition_point(held.begin(), held.end(),
                                            [&](const Held& one) { return one.table < table; });
    return found != held.end() && found->table == table ? &*found : nullptr;
  }

  std::vector<Held> held;
  std::vector<TableView<Space>> views;
  std::vector<Lane> lanes;
  /// A key for each lane. It only sums: a mean is taken at the sample's rank, which knows the bag.
  std::optional<Plan> plan;
  /// For replicated tables: a key for each.
  std::optional<Plan> by_table;

 private:
  template <class Exec>
  void hold(const Exec& exec, const ShardLayout& layout, const Lane& lane, std::uint64_t seed) {
    const std::size_t t = to_size(lane.table);
    TableConfig config = layout.configs[t];
    config.placement = layout.plan.tables[t].placement;
    const Shard& shard = lane.shard;
    held.push_back(
        {t, shard, make_block<T>(exec, config, seed, shard.origin, shard.rows, shard.cols)});
    views.push_back(TableView<Space>(held.back().weights(), config.name)
                        .padded()
                        .placed(config.placement)
                        .with_origin(shard.origin));
  }
};

}  // namespace jagged::detail
