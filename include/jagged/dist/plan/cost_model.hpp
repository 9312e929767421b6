// What a shard costs its rank, in time and memory: bytes over bandwidths, and nothing finer.
#pragma once

#include <cmath>

#include <jagged/dist/plan/sharding_plan.hpp>

#include <jagged/backend/rule.hpp>

namespace jagged {

/// The machines, in bytes and bytes a second. The defaults are those of one H100. For CPU ranks the
/// "device" is a rank's share of its node, and `host_memory` is 0.
struct Topology {
  /// The number of ranks, of which a node has `ranks_per_node`.
  Index world_size = 1;
  Index ranks_per_node = 1;
  /// For each rank.
  double device_memory = 80e9;
  /// For each node: what managed tables may take.
  double host_memory = 0;
  /// A rank's, to its own memory.
  double device_bandwidth = 3e12;
  /// A rank's, to managed memory.
  double host_bandwidth = 25e9;
  /// A rank's, to the other ranks of its node.
  double intra_node_bandwidth = 450e9;
  /// A rank's, to other nodes.
  double inter_node_bandwidth = 50e9;
};

/// What an optimizer keeps, in floats, and whether it can do without whole rows.
struct OptimizerNeeds {
  /// For each weight, and `row_states` for each row. An `elementwise` rule needs no whole rows.
  Index element_states = 0;
  Index row_states = 0;
  bool elementwise = true;
};

/// Those of a rule, for `TrainingJob::optimizer`.
template <UpdateRule Rule>
inline constexpr OptimizerNeeds needs_of{detail::element_states<Rule>, detail::row_states<Rule>,
                                         detail::is_elementwise<Rule>};

/// What the planner is told of the work.
struct TrainingJob {
  /// On each rank.
  Index batch_size = 2048;
  /// The mean length of each table's bags: one for all, or one each.
  std::vector<double> pooling_factors = {1};
  /// `needs_of<Rule>`. By default, those of SGD.
  OptimizerNeeds optimizer = {};
  /// Of the weights.
  Format format = Format::fp32;
  /// The share of device memory that is left for dense layers and buffers.
  double reserved = 0.15;
  /// Lets the planner split tables by columns, if the optimizer is `elementwise`. Such a plan
  /// cannot be trained with `max_norm`.
  bool split_columns = false;
  /// For RuleGroups, in place of `optimizer`: one for each table.
  std::vector<OptimizerNeeds> optimizer_per_table = {};
  /// As in ShardedOptions.
  bool track_changes = false;
  /// The share of a batch's rows that you expect a cache to have. Unless it is 0, the planner
  /// spends spare device memory on caches for managed tables, each with room for at least four
  /// batches.
  double cache_hit_rate = 0;
};

/// What a plan costs one rank.
struct RankLoad {
  /// For one training step.
  double seconds = 0;
  /// Its tables and states, in its own memory; and in `host_bytes`, those in managed memory.
  double device_bytes = 0;
  double host_bytes = 0;

  /// Adds each field.
  RankLoad& operator+=(const RankLoad& more) {
    seconds += more.seconds, device_bytes += more.device_bytes, host_bytes += more.host_bytes;
    return *this;
  }
};

namespace detail {

JAGGED_DEFERRED class CostModel {
 public:
  CostModel(Span<const TableConfig> tables, const Topology& topology, const TrainingJob& job)
      : tables_(tables.to_vector()), machines_(topology), job_(job) {
    check_configs(tables);
    check_nodes("Topology", topology.world_size, topology.ranks_per_node);
    const auto require = [](bool good, const char* what) {
      if (!good) fail<ShapeError>("planner: ", what);
    };
    for (const double bandwidth : {topology.device_bandwidth, topology.host_bandwidth,
                                   topology.intra_node_bandwidth, topology.inter_node_bandwidth}) {
      require(bandwidth > 0, "every bandwidth must be positive");
    }
    require(topology.device_memory >= 0 && topology.host_memory >= 0, "memory cannot be negative");
    require(job.batch_size >= 1, "batch_size must be at least 1");
    require(job.reserved >= 0 && job.reserved < 1, "reserved must be at least 0 and less than 1");
    require(job.cache_hit_rate >= 0 && job.cache_hit_rate <= 1,
            "cache_hit_rate must be from 0 to 1");
    auto& factors = job_.pooling_factors;
    require(factors.size() == 1 || factors.size() == tables_.size(),
            "pooling_factors needs one for all tables, or one each");
    for (const double factor : factors)
      require(factor >= 0 && std::isfinite(factor),
              "a pooling factor must be finite and not negative");
    if (factors.size() == 1) factors.resize(tables_.size(), double{factors.front()});
    auto& needs = job_.optimizer_per_table;
    require(needs.empty() || needs.size() == tables_.size(),
            "optimizer_per_table needs one for each table, or none");
    needs.resize(tables_.size(), job.optimizer);
  }

  const std::vector<TableConfig>& tables() const { return tables_; }
  const Topology& topology() const { return machines_; }
  const TrainingJob& job() const { return job_; }
  const OptimizerNeeds& needs(std::size_t t) const { return job_.optimizer_per_table[t]; }
  double device_room() const { return machines_.device_memory * (1 - job_.reserved); }

  /// Those that reach a shard in one step.
  double bags_of(std::size_t t, Sharding sharding) const {
    return real(job_.batch_size * greater<Index>(std::ssize(tables_[t].features), 1)) *
           (sharding == Sharding::replicated ? 1 : real(machines_.world_size));
  }
  double ids_of(std::size_t t, Sharding sharding, const Shard& shard) const {
    return bags_of(t, sharding) * job_.pooling_factors[t] * real(shard.rows) /
           real(greater<Index>(tables_[t].rows, 1));
  }

  RankLoad load(std::size_t t, Sharding sharding, Placement placement, const Shard& shard,
                Index cache_rows = 0) const {
    const TableConfig& table = tables_[t];
    const bool replicated = sharding == Sharding::replicated,
               apart = placement != Placement::device;
    const double ranks = real(machines_.world_size), node = real(machines_.ranks_per_node),
                 cols = real(shard.cols);
    const double bags = bags_of(t, sharding), ids = ids_of(t, sharding, shard);
    const double weight_bytes = cols * bits_per_value(job_.format) / 8;
    const double row_bytes = weight_bytes + 4 * cols * real(needs(t).element_states);
    const double rows = real(shard.rows), dense_bytes = 4 * rows * cols;
    // Under a maximum, each id of the whole table is a bag to a shard of rows.
    const bool by_id = table.pooling == Pooling::max && splits_rows(sharding);
    const double own_bags = by_id ? bags * job_.pooling_factors[t] : bags;
    const double pooled_rows = sharding == Sharding::row_wise ? lesser(own_bags, ids) : own_bags;
    const double output_bytes = 4 * cols * (table.pooling == Pooling::none ? ids : pooled_rows);

    // Each id's row is read once. Each distinct row, with its state, is read and written again.
    const double updated = lesser(replicated ? ids * ranks : ids, rows);
    double seconds =
        (ids * weight_bytes + 2 * updated * row_bytes) /
        (apart && cache_rows == 0 ? machines_.host_bandwidth : machines_.device_bandwidth);
    if (cache_rows > 0)
      seconds += (1 - job_.cache_hit_rate) * 2 * updated * row_bytes / machines_.host_bandwidth;
    seconds += (output_bytes + 4 * ids * cols + (replicated ? 4 * dense_bytes : 0)) /
               machines_.device_bandwidth;

    // An id map is searched to admit, to look up and to step. Its ids travel in 64 bits.
    if (table.id_map) seconds += 3 * ids * real(search_bytes) / machines_.device_bandwidth;
    const double input_bytes = (table.id_map ? 8 : 4) * ids + 4 * own_bags;
    const double within_node = (node - 1) / ranks / machines_.intra_node_bandwidth;
    const double between_nodes = (ranks - node) / ranks / machines_.inter_node_bandwidth;
    if (replicated) {
      seconds += 2 * dense_bytes * (within_node + between_nodes);
    } else if (sharding == Sharding::table_row_wise && table.pooling != Pooling::none) {
      seconds += input_bytes * (within_node + between_nodes) +
                 2 * output_bytes *
                     ((node - 1) / node / machines_.intra_node_bandwidth + between_nodes / node);
    } else {
      seconds += (input_bytes + 2 * output_bytes) * (within_node + between_nodes);
    }
    Index near_bytes = 4 * needs(t).row_states;  // of each row, on the device in any case
    for (const Index bytes : ledger_bytes(table.id_map, job_.track_changes)) near_bytes += bytes;
    double own = rows * real(near_bytes) + (replicated ? dense_bytes : 0);
    if (cache_rows > 0) {
      const double caches = needs(t).element_states > 0 ? 2 : 1;
      own += caches * 4 * rows + lesser(real(cache_rows), rows) * (row_bytes + caches * 16);
    }
    return {seconds, own + (apart ? 0 : rows * row_bytes),
            placement == Placement::managed ? rows * row_bytes : 0};
  }

 private:
  static double real(Index count) { return static_cast<double>(count); }

  std::vector<TableConfig> tables_;
  Topology machines_;
  TrainingJob job_;
};

}  // namespace detail

/// What the planner expects of each rank under a plan, be it edited or your own.
JAGGED_DEFERRED std::vector<RankLoad> estimate_loads(const ShardingPlan& plan,
                                                     List<TableConfig> tables,
                                                     const Topology& topology,
                                                     const TrainingJob& job = {}) {
  const detail::CostModel<> model(tables, topology, job);
  if (plan.world_size != topology.world_size) {
    detail::fail<ShapeError>("estimate_loads: the plan has ", plan.world_size,
                             " ranks, and the topology ", topology.world_size);
  }
  const std::vector<TablePlan> entries = detail::entries_for(plan, tables);
  std::vector<RankLoad> loads(detail::to_size(plan.world_size));
  for (std::size_t t = 0; t < entries.size(); ++t) {
    for (const Shard& shard : shards_of(plan, entries[t], model.tables()[t])) {
      loads[detail::to_size(shard.rank)] +=
          model.load(t, entries[t].sharding, entries[t].placement, shard, entries[t].cache_rows);
    }
  }
  return loads;
}

}  // namespace jagged
