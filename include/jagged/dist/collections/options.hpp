// What sharded collections and their steps are told.
#pragma once

#include <jagged/lookup/feature.hpp>

namespace jagged {

/// What a sharded collection may be told.
struct ShardedOptions {
  /// As in CollectionOptions. The initial weights do not depend on the plan.
  std::uint64_t seed = 0;
  /// Likewise.
  BadIds bad_ids = BadIds::error;
  /// The type in which results and gradients travel: fp32, fp16 or bf16.
  Format traffic = Format::fp32;
  /// As in CollectionOptions.
  bool track_changes = false;
  /// Likewise. Each rank may have its own.
  std::string folder = {};
  /// For sequences: each rank sends a table's distinct ids once, at the cost of sorting its own.
  bool deduplicate = false;
};

/// What a sharded step may be told.
struct ShardedStepOptions {
  /// What the gradient is multiplied by. The reciprocal of the world size averages over the ranks.
  float gradient_scale = 1;
};

}  // namespace jagged
