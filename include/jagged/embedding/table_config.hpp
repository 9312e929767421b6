// The configuration of one table.
#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <jagged/embedding/bound_features.hpp>

namespace jagged {

struct TableConfig {
  std::string name;
  Index rows = 0;
  Index dim = 0;
  /// The keys that are looked up in this table. With none, the key is the table's name.
  std::vector<std::string> features = {};
  Pooling pooling = Pooling::sum;
  /// Weights start uniform within this distance of zero. By default, `sqrt(1 / rows)`.
  std::optional<float> init_bound = std::nullopt;
  Placement placement = Placement::device;
};

namespace detail {

inline void check_config(const TableConfig& config) {
  if (config.name.empty()) fail<ShapeError>("TableConfig: a table needs a name");
  if (config.rows < 0 || config.dim < 1 || config.dim > INT32_MAX) {
    fail<ShapeError>("table '", config.name, "' is ", config.rows, " x ", config.dim,
                     ", but needs 0 or more rows and a width from 1 to ", INT32_MAX);
  }
  if (config.init_bound && !(std::isfinite(*config.init_bound) && *config.init_bound >= 0)) {
    fail<ShapeError>("table '", config.name, "': init_bound must be finite and not negative");
  }
}

}  // namespace detail
}  // namespace jagged
