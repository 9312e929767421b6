// Sharding plans as JSON, for people to edit.
#pragma once

#include <string>

#include <jagged/core/system/files.hpp>
#include <jagged/dist/sharding_plan.hpp>
#include <jagged/io/manifest.hpp>

namespace jagged {

/// Atomically, with a line for each table.
inline void save_plan(const std::string& path, const ShardingPlan& plan) {
  std::string text =
      detail::message("{\"version\": 1, \"world_size\": ", plan.world_size,
                      ", \"ranks_per_node\": ", plan.ranks_per_node, ", \"tables\": [");
  for (const TablePlan& table : plan.tables) {
    text +=
        detail::message(&table == plan.tables.data() ? "" : ",",
                        "\n  {\"name\": ", detail::json_text(path, table.name),
                        ", \"sharding\": \"", to_string(table.sharding), "\", \"placement\": \"",
                        detail::placement_names[static_cast<int>(table.placement)],
                        "\", \"ranks\": ", detail::json_text(path, table.ranks), "}");
  }
  detail::AtomicFile file(path);
  file.append(text + "\n]}\n");
  file.commit();
}

/// A table's `placement` and `ranks` may be left out. The collection checks that it fits its
/// tables.
/// @throws FileError, or ParseError with the place and the cause.
inline ShardingPlan load_plan(const std::string& path) {
  const detail::MappedFile file(path);
  const detail::Json json = detail::parse_json(path, detail::text_of(file.bytes()));
  const detail::JsonField from(json, path);
  if (const Index version = from["version"].size(); version != 1) {
    detail::fail<ParseError>(path, ": it has format version ", version,
                             ", but this release reads 1");
  }
  ShardingPlan plan{from["world_size"].size(INT32_MAX), from["ranks_per_node"].size(INT32_MAX)};
  for (const detail::JsonField& item : from["tables"].items()) {
    item.allow_only({"name", "sharding", "placement", "ranks"});
    TablePlan table{item["name"].text(), item["sharding"].choice<Sharding>(detail::sharding_names)};
    if (item.has("ranks")) table.ranks = item["ranks"].sizes(0, plan.world_size);
    if (item.has("placement"))
      table.placement = item["placement"].choice<Placement>(detail::placement_names);
    plan.tables.push_back(std::move(table));
  }
  return plan;
}

}  // namespace jagged
