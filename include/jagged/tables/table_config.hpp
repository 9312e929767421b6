// The configuration of one table.
#pragma once

#include <jagged/tables/table_view.hpp>
#include <jagged/tensor/keys.hpp>

namespace jagged {

/// `mean` divides by the bag's length, whatever the weights. `max` takes each column's largest
/// value, after any weights. An empty bag gives zeros. `none` is for a sequence lookup, which gives
/// a row for each id.
enum class Pooling : std::uint8_t { sum, mean, none, max };

/// One table of a collection.
struct TableConfig {
  /// No other table may have it.
  std::string name;
  /// The ids run from 0 up to this, and each has `dim` weights.
  Index rows = 0;
  Index dim = 0;
  /// The keys that are looked up in this table. With none, the key is the table's name.
  std::vector<std::string> features = {};
  /// What is made of a bag's rows.
  Pooling pooling = Pooling::sum;
  /// Weights start uniform within this distance of zero. By default, `sqrt(1 / rows)`.
  std::optional<float> init_bound = std::nullopt;
  /// Where the rows lie.
  Placement placement = Placement::device;
  /// With one, the table takes raw ids, and `admit` gives them their rows.
  std::optional<IdMapConfig> id_map = std::nullopt;
  /// Unless 0, so many rows of a `managed` table, or of one on `disk`, are kept in a cache, as are
  /// their optimizer's states. It needs room for the distinct rows of a batch. Each shard has one.
  Index cache_rows = 0;
  /// An id that adds nothing, does not count in a mean, and is never trained or admitted. A
  /// sequence gets zeros for it. It is one of the rows, which starts as zeros, or any raw id.
  std::optional<Index> padding_id = std::nullopt;
};

namespace detail {

inline constexpr const char* placement_names[] = {"device", "managed", "disk"};

JAGGED_DEFERRED void check_cache_rows(const std::string& table, Placement placement, Index rows) {
  if (in_range(rows, INT32_MAX) && (rows == 0 || placement != Placement::device)) return;
  fail<ShapeError>("table '", table, "' has ", rows, " cache_rows, but a cache needs from 1 to ",
                   "2^31 - 2, and Placement::managed or Placement::disk");
}

JAGGED_SET_UP void check_padding_id(std::string_view table, std::optional<Index> id, Index rows) {
  if (!id || in_range(*id, rows)) return;
  fail<ShapeError>("table '", table, "' has padding_id ", *id, ", which is outside its ", rows,
                   " rows");
}

JAGGED_DEFERRED void check_config(const TableConfig& config) {
  if (config.name.empty()) fail<ShapeError>("TableConfig: a table needs a name");
  if (config.rows < 0 || config.dim < 1 || config.dim > INT32_MAX) {
    fail<ShapeError>("table '", config.name, "' is ", config.rows, " x ", config.dim,
                     ", but needs 0 or more rows and a width from 1 to ", INT32_MAX);
  }
  if (config.init_bound && !(is_finite(*config.init_bound) && *config.init_bound >= 0)) {
    fail<ShapeError>("table '", config.name, "': init_bound must be finite and not negative");
  }
  check_cache_rows(config.name, config.placement, config.cache_rows);
  if (!config.id_map) check_padding_id(config.name, config.padding_id, config.rows);
  if (const auto& map = config.id_map;
      map && (map->min_sightings < 1 || map->min_sightings > 255 || map->half_life < 1)) {
    fail<ShapeError>("table '", config.name,
                     "': min_sightings must be from 1 to 255, and half_life at least 1");
  }
}

/// Checks each, and that no two have one name.
JAGGED_SET_UP void check_configs(Span<const TableConfig> configs) {
  NameList<> names(configs.size());
  for (const TableConfig& config : configs) {
    check_config(config);
    names.add({config.name});
  }
  const Index twice = first_repeat(names.finish());
  if (twice >= 0) fail<KeyError>("two tables are named '", configs[twice].name, "'");
}

}  // namespace detail
}  // namespace jagged
