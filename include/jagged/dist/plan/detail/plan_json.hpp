// Sharding plans as JSON. docs/formats.md gives the format.
#pragma once

#include <jagged/dist/plan/plan_file.hpp>
#include <jagged/io/checkpoint/detail/manifest_json.hpp>

namespace jagged::detail {

template <class>
void write_plan(const std::string& path, const ShardingPlan& plan) {
  std::string text = message("{\"version\": 1, \"world_size\": ", plan.world_size,
                             ", \"ranks_per_node\": ", plan.ranks_per_node, ", \"tables\": [");
  for (const TablePlan& table : plan.tables) {
    text += message(
        &table == plan.tables.data() ? "" : ",", "\n  {\"name\": ", json_string(path, table.name),
        ", \"sharding\": \"", to_string(table.sharding), "\", \"placement\": \"",
        placement_names[static_cast<int>(table.placement)],
        "\", \"ranks\": ", json_list(table.ranks),
        table.cache_rows > 0 ? message(", \"cache_rows\": ", table.cache_rows) : "", "}");
  }
  AtomicFile file(path);
  file.append(text + "\n]}\n");
  file.commit();
}

template <class>
ShardingPlan read_plan(const std::string& path) {
  const MappedFile file(path);
  const JsonDocument<> json(path, text_of(file.bytes()));
  const JsonField<> from(json.root(), path);
  if (const Index version = from["version"].size(); version != 1) {
    fail<ParseError>(path, ": it has format version ", version, ", but this release reads 1");
  }
  ShardingPlan plan{from["world_size"].size(INT32_MAX), from["ranks_per_node"].size(INT32_MAX)};
  for (const JsonField<>& item : from["tables"].items()) {
    item.allow_only({"name", "sharding", "placement", "ranks", "cache_rows"});
    TablePlan table{item["name"].text(), item["sharding"].choice<Sharding>(sharding_names)};
    if (item.has("ranks")) table.ranks = item["ranks"].sizes(0, plan.world_size);
    if (item.has("placement"))
      table.placement = item["placement"].choice<Placement>(placement_names);
    if (item.has("cache_rows")) table.cache_rows = item["cache_rows"].size(INT32_MAX);
    plan.tables.push_back(std::move(table));
  }
  return plan;
}

}  // namespace jagged::detail
