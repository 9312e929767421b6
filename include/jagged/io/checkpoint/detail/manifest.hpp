// What a checkpoint says about itself.
#pragma once

#include <jagged/io/arrays/array_file.hpp>
#include <jagged/lookup/collection.hpp>
#include <jagged/tables/detail/table_block.hpp>
#include <jagged/training/options.hpp>

namespace jagged::detail {

inline constexpr const char* manifest_key = "jagged.checkpoint";
/// The metadata with which a shard file gives the end of its name.
inline constexpr const char* shard_key = "jagged.shard";
inline constexpr Index checkpoint_version = 2;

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

struct SavedTable {
  TableConfig config;
  Format format;
  std::vector<RankRun> ranks = {};  // whose files hold its blocks; or none, if the manifest's does
  bool by_columns = false;
  /// Version 1 lists the blocks: of the weights, and then of each of the optimizer's states.
  std::vector<std::vector<SavedBlock>> listed = {};

  void add_rank(Index rank) {
    const RankRun longer{ranks.empty() ? rank : ranks.back().first, rank};
    const bool joins = !ranks.empty() && RankRun{ranks.back().last, rank}.size() == 2 &&
                       longer.size() > ranks.back().size();
    joins ? ranks.back() = longer : ranks.emplace_back(RankRun{rank, rank});
  }
};

struct SavedOptimizer {
  std::string rule;
  Index element_states;
  Index row_states;
  OptimizerOptions options;
  Progress progress;
  std::uint32_t learning_rate_bits;  // JSON has no NaN, which a kernel could have put here
  std::uint32_t loss_scale_bits;
};

struct Manifest {
  CollectionOptions options;
  std::vector<SavedTable> tables;
  std::optional<SavedOptimizer> optimizer;
  std::string shards = {};  // the name of each shard file, but for its rank
  Index version = checkpoint_version;

  Index planes() const {
    return 1 + (optimizer ? optimizer->element_states + optimizer->row_states : 0);
  }

  Index plane_cols(const SavedTable& table, Index plane) const {
    return plane == 0 || plane <= optimizer->element_states ? table.config.dim : 1;
  }
};

inline std::string weight_name(const std::string& table, bool pooled) {
  return message(pooled ? "embedding_bags." : "embeddings.", table, ".weight");
}

/// TorchRec's names, so that a checkpoint is also a state_dict.
inline std::string plane_name(const TableConfig& config, Index plane) {
  return plane == 0 ? weight_name(config.name, config.pooling != Pooling::none)
                    : message(config.name, ".momentum", plane);
}

JAGGED_DEFERRED std::vector<SavedBlock> blocks_of(const Manifest& manifest, const SavedTable& table,
                                                  Index plane) {
  if (manifest.version == 1) return table.listed[to_size(plane)];
  const Index rows = table.config.rows, cols = manifest.plane_cols(table, plane);
  const std::string tensor = plane_name(table.config, plane);
  if (table.ranks.empty()) return {{{{}, rows, cols}, tensor, ""}};
  Index count = 0;
  for (const RankRun run : table.ranks) count += run.size();
  std::vector<SavedBlock> blocks;
  for (const RankRun run : table.ranks) {
    for (Index i = 0; i < run.size(); ++i) {
      const auto band = table.by_columns ? band_of_columns : band_of_rows;
      blocks.push_back(
          {band(rows, cols, count, std::ssize(blocks)), tensor,
           message(manifest.shards, run.last < run.first ? run.first - i : run.first + i)});
    }
  }
  return blocks;
}

// Defined in manifest_json.hpp.
JAGGED_DEFERRED std::string manifest_text(const std::string& path, const Manifest& manifest);
JAGGED_DEFERRED Manifest read_manifest(const ArrayFile& file);

}  // namespace jagged::detail
