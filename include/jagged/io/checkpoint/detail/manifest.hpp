// What a checkpoint says about itself.
#pragma once

#include <jagged/io/checkpoint/detail/stored_maps.hpp>
#include <jagged/lookup/collection.hpp>
#include <jagged/tables/detail/table_block.hpp>
#include <jagged/training/options.hpp>

namespace jagged::detail {

inline constexpr const char* manifest_key = "jagged.checkpoint";
/// The metadata with which a shard file gives the end of its name.
inline constexpr const char* shard_key = "jagged.shard";
inline constexpr Index checkpoint_version = 3;

/// A table's planes are numbered: its weights 0, its states from 1, and its MapPlanes from here.
inline constexpr Index first_map_plane = 1 << 12;
constexpr bool is_of_map(Index plane) { return plane >= first_map_plane; }

/// A block of a whole table, or of one of its states, and the tensor that holds it.
struct SavedBlock : TableBlock {
  std::string tensor;
  std::string file;  // beside the manifest's; or nothing, for that one
};

/// The ranks from one to another, up or down.
struct RankRun {
  Index first;
  Index last;

  Index size() const { return (last < first ? first - last : last - first) + 1; }
};

struct SavedRule {
  std::string name = {};
  Index element_states = 0;
  Index row_states = 0;
  std::uint32_t learning_rate_bits = 0;  // JSON has no NaN, which a kernel could have put here
};

/// As in LedgerState.
struct SavedClock {
  Index clock = 0;
  Index steps = 0;
};

struct SavedTable {
  TableConfig config;
  Format format;
  SavedRule rule = {};
  SavedClock clock = {};
  std::vector<RankRun> ranks = {};  // whose files hold its blocks; or none, if the manifest's does
  bool by_columns = false;
  /// Version 1 lists the blocks: of the weights, and then of each of the optimizer's states.
  std::vector<std::vector<SavedBlock>> listed = {};

  std::vector<Index> planes() const {
    std::vector<Index> all;
    for (Index plane = 0; plane <= rule.element_states + rule.row_states; ++plane)
      all.push_back(plane);
    for (Index which = 0; config.id_map && which < map_planes; ++which) {
      if (which == map_counts && config.id_map->eviction != Eviction::lfu) continue;
      if (which == map_sketch && config.id_map->min_sightings == 1) continue;
      all.push_back(first_map_plane + which);
    }
    return all;
  }

  /// What a plane has of a block of the weights.
  TableBlock part_of(Index plane, const TableBlock& block) const {
    if (plane <= rule.element_states) return block;
    if (!is_of_map(plane)) return {{block.origin.row, 0}, block.rows, 1};
    return {
        {block.origin.row, 0}, padded_slots(block.rows), map_tensors[plane - first_map_plane].cols};
  }

  TableBlock whole(Index plane) const { return part_of(plane, {{}, config.rows, config.dim}); }

  DType dtype(Index plane) const {
    if (is_of_map(plane)) return map_tensors[plane - first_map_plane].dtype;
    return plane == 0 ? dtype_of_format(format) : DType::fp32;
  }

  void add_rank(Index rank) {
    const RankRun longer{ranks.empty() ? rank : ranks.back().first, rank};
    const bool joins = !ranks.empty() && RankRun{ranks.back().last, rank}.size() == 2 &&
                       longer.size() > ranks.back().size();
    joins ? ranks.back() = longer : ranks.emplace_back(RankRun{rank, rank});
  }
};

struct SavedOptimizer {
  OptimizerOptions options;
  Progress progress;
  std::uint32_t loss_scale_bits;
};

struct Manifest {
  CollectionOptions options;
  std::vector<SavedTable> tables;
  std::optional<SavedOptimizer> optimizer;
  std::string shards = {};  // the name of each shard file, but for its rank
  Lineage lineage = {};     // if it tracks changes
  Index version = checkpoint_version;
};

inline std::string weight_name(const std::string& table, bool pooled) {
  return message(pooled ? "embedding_bags." : "embeddings.", table, ".weight");
}

/// TorchRec's names, so that a checkpoint is also a state_dict.
inline std::string plane_name(const TableConfig& config, Index plane) {
  const std::string weights = weight_name(config.name, config.pooling != Pooling::none);
  if (is_of_map(plane)) return map_tensor_name(weights, plane - first_map_plane);
  return plane == 0 ? weights : message(config.name, ".momentum", plane);
}

JAGGED_DEFERRED std::vector<SavedBlock> blocks_of(const Manifest& manifest, const SavedTable& table,
                                                  Index plane) {
  if (manifest.version == 1) return table.listed[to_size(plane)];
  const TableConfig& config = table.config;
  const std::string tensor = plane_name(config, plane);
  if (table.ranks.empty()) return {{table.whole(plane), tensor, ""}};
  Index count = 0;
  for (const RankRun run : table.ranks) count += run.size();
  std::vector<SavedBlock> blocks;
  for (const RankRun run : table.ranks) {
    for (Index i = 0; i < run.size(); ++i) {
      const Index number = std::ssize(blocks);
      const TableBlock band =
          table.by_columns
              ? band_of_columns(config.rows, config.dim, count, number)
              : band_of_rows(config.rows, config.dim, count, number, config.id_map.has_value());
      blocks.push_back(
          {table.part_of(plane, band), tensor,
           message(manifest.shards, run.last < run.first ? run.first - i : run.first + i)});
      // Shards of columns have copies of one map.
      if (table.by_columns && plane > table.rule.element_states) return blocks;
    }
  }
  return blocks;
}

// Defined in manifest_json.hpp.
JAGGED_DEFERRED std::string manifest_text(const std::string& path, const Manifest& manifest);
JAGGED_DEFERRED Manifest read_manifest(const ArrayFile& file);

}  // namespace jagged::detail
