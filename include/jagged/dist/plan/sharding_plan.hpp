// Which ranks hold which parts of each table.
#pragma once

#include <algorithm>
#include <unordered_map>

#include <jagged/tables/detail/table_block.hpp>
#include <jagged/tables/table_config.hpp>

namespace jagged {

/// How a table is spread over ranks.
enum class Sharding : std::uint8_t {
  /// Whole, on one rank.
  table_wise,
  /// In equal runs of `ceil(rows / ranks)` rows, so the last may be short or empty. With an id map
  /// the runs are rounded up to multiples of 128.
  row_wise,
  /// In nearly equal runs of columns, which are multiples of 4 if the width allows.
  column_wise,
  /// Row-wise over all ranks of one node, which add up their parts before any leaves it.
  table_row_wise,
  /// Whole, on every rank. Its gradient travels as a dense matrix, so it is for small tables.
  replicated
};

/// Where the table of one `name` lies, and under which `sharding`.
struct TablePlan {
  std::string name;
  Sharding sharding = Sharding::table_wise;
  /// The ranks that hold its shards, in their order; none stands for all.
  std::vector<Index> ranks = {};
  /// Of each shard, as in TableConfig.
  Placement placement = Placement::device;
  /// Of each shard, as in TableConfig.
  Index cache_rows = 0;

  friend bool operator==(const TablePlan&, const TablePlan&) = default;
};

/// Plain data: write it, or edit what `plan_sharding` gives.
struct ShardingPlan {
  /// The number of ranks.
  Index world_size = 1;
  /// Node `n` has the ranks from `n * ranks_per_node`.
  Index ranks_per_node = 1;
  /// One for each table, in any order.
  std::vector<TablePlan> tables = {};

  friend bool operator==(const ShardingPlan&, const ShardingPlan&) = default;
};

/// A block of a table, and the rank that holds it.
struct Shard {
  /// It holds `rows` x `cols` weights, which begin at `origin` in the whole table.
  Index rank;
  Origin origin;
  Index rows;
  Index cols;
};

namespace detail {

inline constexpr const char* sharding_names[] = {"table_wise", "row_wise", "column_wise",
                                                 "table_row_wise", "replicated"};

constexpr bool splits_rows(Sharding sharding) {
  return sharding == Sharding::row_wise || sharding == Sharding::table_row_wise;
}

/// Shard `i` of `count`, but for its rank.
inline Shard shard_of(const TableConfig& table, Sharding sharding, Index count, Index i) {
  TableBlock block{{}, table.rows, table.dim};
  if (splits_rows(sharding))
    block = band_of_rows(table.rows, table.dim, count, i, table.id_map.has_value());
  if (sharding == Sharding::column_wise) block = band_of_columns(table.rows, table.dim, count, i);
  return {0, block.origin, block.rows, block.cols};
}

inline void check_nodes(std::string_view what, Index world_size, Index ranks_per_node) {
  if (world_size >= 1 && world_size <= INT32_MAX && ranks_per_node >= 1 &&
      world_size % ranks_per_node == 0)
    return;
  fail<ShapeError>(what, ": ", world_size, " ranks cannot make nodes of ", ranks_per_node);
}

/// Runs of ranks, as "0-3,8".
JAGGED_DEFERRED std::string ranks_text(const std::vector<Index>& ranks) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < ranks.size(); first = ++last) {
    while (last + 1 < ranks.size() && ranks[last + 1] - 1 == ranks[last]) ++last;
    text += message(first ? "," : "", ranks[first], last > first ? message("-", ranks[last]) : "");
  }
  return ranks.empty() ? "all" : text;
}

/// The plan's entry for each table, with any placement and cache that its configuration asks for.
/// @throws KeyError unless each has exactly one, and the plan has no other.
JAGGED_DEFERRED std::vector<TablePlan> entries_for(const ShardingPlan& plan,
                                                   List<TableConfig> tables) {
  std::unordered_map<std::string_view, const TablePlan*> unused;
  for (const TablePlan& entry : plan.tables) {
    if (!unused.emplace(entry.name, &entry).second) {
      fail<KeyError>("ShardingPlan: table '", entry.name, "' is there twice");
    }
  }
  std::vector<TablePlan> entries;
  for (const TableConfig& table : tables) {
    const auto found = unused.extract(table.name);
    if (!found) fail<KeyError>("ShardingPlan: it lacks table '", table.name, "'");
    entries.push_back(*found.mapped());
    TablePlan& entry = entries.back();
    if (table.placement != Placement::device) entry.placement = table.placement;
    if (table.cache_rows > 0) entry.cache_rows = table.cache_rows;
    check_cache_rows(entry.name, entry.placement, entry.cache_rows);
  }
  for (const TablePlan& entry : plan.tables) {
    if (unused.contains(entry.name))
      fail<KeyError>("ShardingPlan: there is no table '", entry.name, "'");
  }
  return entries;
}

}  // namespace detail

constexpr const char* to_string(Sharding sharding) {
  return detail::sharding_names[static_cast<int>(sharding)];
}

/// The shards of one table under its entry of a plan.
/// @throws ShapeError if its ranks repeat, are not the plan's, or do not suit its sharding.
JAGGED_DEFERRED std::vector<Shard> shards_of(const ShardingPlan& plan, const TablePlan& entry,
                                             const TableConfig& table) {
  detail::check_nodes("ShardingPlan", plan.world_size, plan.ranks_per_node);
  std::vector<Index> ranks = entry.ranks;
  for (Index r = 0; entry.ranks.empty() && r < plan.world_size; ++r) ranks.push_back(r);
  std::vector<Index> sorted = ranks;
  std::sort(sorted.begin(), sorted.end());
  const Index count = std::ssize(ranks), node = plan.ranks_per_node;
  const auto require = [&](bool good, const auto&... need) {
    if (good) return;
    detail::fail<ShapeError>("ShardingPlan: table '", entry.name, "' is ",
                             to_string(entry.sharding), " on ranks ",
                             detail::ranks_text(entry.ranks), ", but needs ", need...);
  };
  require(sorted.front() >= 0 && sorted.back() < plan.world_size &&
              std::adjacent_find(sorted.begin(), sorted.end()) == sorted.end(),
          "distinct ranks below ", plan.world_size);
  require(entry.sharding != Sharding::table_wise || count == 1, "one rank");
  require(entry.sharding != Sharding::replicated || count == plan.world_size, "all ranks");
  require(entry.sharding != Sharding::replicated || !table.id_map,
          "another sharding, as each id of an id map must meet one copy of it");
  require(entry.sharding != Sharding::replicated || entry.cache_rows == 0,
          "another sharding for its cache, as a replica's step reads every row");
  require(entry.sharding != Sharding::column_wise || count <= table.dim,
          "a column for each, and has ", table.dim);
  require(entry.sharding != Sharding::table_row_wise ||
              (count == node && sorted.front() / node == sorted.back() / node),
          "the ", node, " ranks of one node");

  std::vector<Shard> shards;
  for (const Index rank : ranks) {
    shards.push_back(detail::shard_of(table, entry.sharding, count, std::ssize(shards)));
    shards.back().rank = rank;
  }
  require(shards.front().rows <= INT32_MAX, "more ranks by rows, as a shard has fewer than 2^31");
  return shards;
}

/// A line for each table.
JAGGED_DEFERRED std::string to_string(const ShardingPlan& plan) {
  std::size_t width = 5;
  for (const TablePlan& table : plan.tables) {
    width = std::max(width, detail::printable(table.name).size());
  }
  const auto line = [&](std::string name, std::string sharding, std::string memory,
                        const std::string& ranks) {
    name.resize(width + 2, ' '), sharding.resize(16, ' '), memory.resize(9, ' ');
    return name + sharding + memory + ranks + '\n';
  };
  std::string text =
      detail::message("ShardingPlan (ranks: ", plan.world_size, ", per node: ", plan.ranks_per_node,
                      ")\n", line("table", "sharding", "memory", "ranks"));
  for (const TablePlan& table : plan.tables) {
    text += line(
        detail::printable(table.name), to_string(table.sharding),
        detail::placement_names[static_cast<int>(table.placement)],
        detail::ranks_text(table.ranks) +
            (table.cache_rows > 0 ? detail::message("; each caches ", table.cache_rows, " rows")
                                  : ""));
  }
  return text;
}

}  // namespace jagged
