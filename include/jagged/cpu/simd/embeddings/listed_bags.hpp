// What the kernels for small features are given.
#pragma once

#include <jagged/backend/feature.hpp>

namespace jagged::detail::cpu_backend {

/// The bags of consecutive features, whose ids and offsets have been checked.
struct ListedBags {
  const BoundFeature* first;
  const BoundFeature* end;
  const std::uint16_t* borders;  // where each bag starts among the places, and the last ends
  const Index* places;           // of the rows in their tables, in bytes
  Index bags;                    // of each feature, at least one
  void* out;
  Index out_stride;  // in elements
};

/// Narrower features are not listed.
inline constexpr int least_listed_width = 4;

}  // namespace jagged::detail::cpu_backend
