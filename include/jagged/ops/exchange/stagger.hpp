// The order in which a rank lays out the batches that it receives.
#pragma once

#include <jagged/core/list.hpp>

namespace jagged {

/// The source rank that is placed `p`-th inside every key: `p / stagger + p % stagger * (world_size
/// / stagger)`. With a stagger of the node count, the ranks of one local rank become neighbours.
///
///     stagger_order(6, 2)  // 0 3 1 4 2 5
///
/// Its inverse is `stagger_order(world_size, world_size / stagger)`.
/// @throws ShapeError unless both are positive and `stagger` divides `world_size`.
inline std::vector<Index> stagger_order(Index world_size, Index stagger = 1) {
  if (world_size < 1 || stagger < 1 || world_size % stagger != 0) {
    detail::fail<ShapeError>("stagger_order: the stagger (", stagger,
                             ") must divide the world size (", world_size,
                             "), and both must be at least 1");
  }
  std::vector<Index> order;
  for (Index p = 0; p < world_size; ++p)
    order.push_back(p / stagger + p % stagger * (world_size / stagger));
  return order;
}

/// The gather that turns segments which arrive rank by rank (`rank * num_keys + key`) into
/// key-major order. It serves equal and variable batches, whose segments move whole.
///
///     recat(2, 6, 2)  // 0 6 2 8 4 10 1 7 3 9 5 11
inline std::vector<Index> recat(Index num_keys, Index world_size, Index stagger = 1) {
  const std::vector<Index> order = stagger_order(world_size, stagger);
  std::vector<Index> segments;
  segments.reserve(detail::to_size(detail::checked_product(
      "recat", detail::require_count("recat: num_keys", num_keys), world_size)));
  for (Index key = 0; key < num_keys; ++key) {
    for (const Index rank : order) segments.push_back(rank * num_keys + key);
  }
  return segments;
}

/// The same gather over single bags, for ranks whose batch sizes differ.
inline std::vector<Index> recat(Index num_keys, Index world_size, Index stagger,
                                const IndexList& stride_per_rank) {
  if (stride_per_rank.size() != world_size) {
    detail::fail<ShapeError>("recat: ", stride_per_rank.size(), " strides for ", world_size,
                             " ranks");
  }
  const std::vector<Index> order = stagger_order(world_size, stagger);
  const std::vector<Index> before = detail::prefix_sums("recat: stride_per_rank", stride_per_rank);
  std::vector<Index> bags;
  bags.reserve(detail::to_size(detail::checked_product(
      "recat", detail::require_count("recat: num_keys", num_keys), before.back())));
  for (Index key = 0; key < num_keys; ++key) {
    for (const Index rank : order) {
      const Index first = before[detail::to_size(rank)] * num_keys + key * stride_per_rank[rank];
      for (Index i = 0; i < stride_per_rank[rank]; ++i) bags.push_back(first + i);
    }
  }
  return bags;
}

}  // namespace jagged
