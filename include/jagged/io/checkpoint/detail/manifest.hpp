// What a checkpoint says about itself.
#pragma once

#include <jagged/io/arrays/array_file.hpp>
#include <jagged/lookup/collection.hpp>
#include <jagged/training/options.hpp>

namespace jagged::detail {

inline constexpr const char* manifest_key = "jagged.checkpoint";

/// A block of a whole table, or of one of its states, and the tensor that holds it.
struct SavedBlock {
  Index first_row;
  Index first_col;
  Index rows;
  Index cols;
  std::string tensor = {};
  std::string file = {};  // beside the manifest's; or nothing, for that one
};

struct SavedTable {
  TableConfig config;
  Format format;
  /// The weights, then each of the optimizer's states.
  std::vector<std::vector<SavedBlock>> planes;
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

  Index planes() const {
    return 1 + (optimizer ? optimizer->element_states + optimizer->row_states : 0);
  }

  Index plane_cols(const SavedTable& table, Index plane) const {
    return plane == 0 || plane <= optimizer->element_states ? table.config.dim : 1;
  }
};

// Defined in manifest_json.hpp.
JAGGED_DEFERRED std::string manifest_text(const std::string& path, const Manifest& manifest);
JAGGED_DEFERRED Manifest read_manifest(const ArrayFile& file);

}  // namespace jagged::detail
