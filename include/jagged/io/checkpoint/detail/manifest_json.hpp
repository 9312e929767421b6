// A checkpoint's manifest as JSON. docs/formats.md gives the format.
#pragma once

#include <algorithm>
#include <tuple>

#include <jagged/io/arrays/detail/json.hpp>
#include <jagged/io/checkpoint/detail/manifest.hpp>

namespace jagged::detail {

inline constexpr const char* pooling_names[] = {"sum", "mean", "none", "max"};
inline constexpr const char* bad_ids_names[] = {"error", "skip"};
inline constexpr const char* float_format_names[] = {"fp32", "fp16", "bf16"};
inline constexpr const char* split_names[] = {"rows", "columns"};
inline constexpr const char* eviction_names[] = {"lru", "lfu", "never"};

JAGGED_DEFERRED std::string rule_text(const std::string& path, const SavedRule& rule) {
  return json_object({{"rule", json_string(path, rule.name)},
                      {"element_states", rule.element_states},
                      {"row_states", rule.row_states},
                      {"learning_rate_bits", rule.learning_rate_bits}});
}

JAGGED_DEFERRED std::string map_text(const IdMapConfig& map, SavedClock clock) {
  return json_object({{"eviction", json_string("", eviction_names[static_cast<int>(map.eviction)])},
                      {"min_sightings", map.min_sightings},
                      {"half_life", map.half_life},
                      {"fail_when_full", json_text(map.fail_when_full)},
                      {"clock", clock.clock},
                      {"steps", clock.steps}});
}

JAGGED_DEFERRED std::string table_text(const std::string& path, const SavedTable& table,
                                       bool trained) {
  const auto text = [&](const std::string& name) { return json_string(path, name); };
  const TableConfig& config = table.config;
  return json_object({{"name", text(config.name)},
                      {"rows", config.rows},
                      {"dim", config.dim},
                      {"features", json_list(config.features, text)},
                      {"pooling", text(pooling_names[static_cast<int>(config.pooling)])},
                      {"padding_id", json_text(config.padding_id)},
                      {"init_bound", json_text(config.init_bound)},
                      {"placement", text(placement_names[static_cast<int>(config.placement)])},
                      {"cache_rows", config.cache_rows},
                      {"format", text(to_string(table.format))},
                      {"id_map", config.id_map ? map_text(*config.id_map, table.clock) : "null"},
                      {"training", trained ? rule_text(path, table.rule) : "null"},
                      {"split", text(split_names[table.by_columns ? 1 : 0])},
                      {"ranks", json_list(table.ranks, [](RankRun run) {
                         return json_list({run.first, run.last});
                       })}});
}

JAGGED_DEFERRED std::string optimizer_text(const SavedOptimizer& saved) {
  return json_object({{"max_gradient", json_text(saved.options.max_gradient)},
                      {"max_norm", json_text(saved.options.max_norm)},
                      {"first_loss_scale", json_text(saved.options.loss_scale)},
                      {"check_finite", json_text(saved.options.check_finite)},
                      {"stochastic_rounding", json_text(saved.options.stochastic_rounding)},
                      {"seed", saved.options.seed},
                      {"steps", saved.progress.steps},
                      {"skipped_steps", saved.progress.skipped_steps},
                      {"last_skipped", json_text(saved.progress.last_skipped)},
                      {"loss_scale_bits", saved.loss_scale_bits}});
}

template <class>
std::string manifest_text(const std::string& path, const Manifest& manifest) {
  const auto text_of_table = [&](const SavedTable& table) {
    return table_text(path, table, manifest.optimizer.has_value());
  };
  return json_object(
      {{"version", checkpoint_version},
       {"shards", json_string(path, manifest.shards)},
       {"seed", manifest.options.seed},
       {"bad_ids", json_string(path, bad_ids_names[static_cast<int>(manifest.options.bad_ids)])},
       {"run", manifest.lineage.run},
       {"run_version", manifest.lineage.version},
       {"tables", json_list(manifest.tables, text_of_table)},
       {"optimizer", manifest.optimizer ? optimizer_text(*manifest.optimizer) : "null"}});
}

JAGGED_DEFERRED std::string read_file_name(const JsonField<>& from) {
  if (from.text().find_first_of(std::string_view("/\0", 2)) == std::string::npos)
    return from.text();
  fail<ParseError>(from.where(), ": the file ", excerpt(from.text()), " is not in the same folder");
}

JAGGED_DEFERRED std::optional<float> optional_real(const JsonField<>& from, const char* key) {
  return from.has(key) ? std::optional(from[key].real()) : std::nullopt;
}

JAGGED_DEFERRED SavedRule read_rule(const JsonField<>& from) {
  constexpr Index most_states = 1 << 10;
  return {from["rule"].text(), from["element_states"].size(most_states),
          from["row_states"].size(most_states),
          static_cast<std::uint32_t>(from["learning_rate_bits"].size(UINT32_MAX))};
}

JAGGED_DEFERRED void read_map(const JsonField<>& from, SavedTable& table) {
  IdMapConfig& map = table.config.id_map.emplace();
  map.eviction = from["eviction"].choice<Eviction>(eviction_names);
  map.min_sightings = from["min_sightings"].size(UINT8_MAX);
  map.half_life = from["half_life"].size();
  if (from.has("fail_when_full")) map.fail_when_full = from["fail_when_full"].flag();
  table.clock = {from["clock"].size(UINT32_MAX), from["steps"].size()};
  if (table.config.rows > INT64_MAX / 16) fail<ParseError>(from.where(), ": it has too many rows");
}

JAGGED_DEFERRED SavedOptimizer read_optimizer(const JsonField<>& from) {
  constexpr Index most_steps = Index{1} << 61;
  return {{optional_real(from, "max_gradient"), optional_real(from, "max_norm"),
           from["first_loss_scale"].real(), from["check_finite"].flag(),
           from["stochastic_rounding"].flag(), from["seed"].bits()},
          {from["steps"].size(most_steps), from["skipped_steps"].size(most_steps),
           from["last_skipped"].flag()},
          static_cast<std::uint32_t>(from["loss_scale_bits"].size(UINT32_MAX))};
}

/// Version 1. The blocks must lie in bands of rows, and cover the plane once.
JAGGED_DEFERRED auto read_plane(const JsonField<>& from, Index rows, Index cols) {
  std::vector<SavedBlock> blocks;
  for (const JsonField<>& item : from.items()) {
    const auto r = item["rows"].sizes(2, 2), c = item["cols"].sizes(2, 2);
    blocks.push_back({{{r[0], c[0]}, r[1] - r[0], c[1] - c[0]},
                      item["tensor"].text(),
                      item.has("file") ? read_file_name(item["file"]) : ""});
  }
  std::sort(blocks.begin(), blocks.end(), [](const SavedBlock& a, const SavedBlock& b) {
    return std::tie(a.origin.row, a.rows, a.origin.col) <
           std::tie(b.origin.row, b.rows, b.origin.col);
  });
  Index row = 0, col = 0, band = 0;
  bool fits = true;
  for (const SavedBlock& block : blocks) {
    if (col == 0) band = block.rows;
    fits = block.origin.row == row && block.origin.col == col && block.rows == band && band >= 0 &&
           block.cols > 0;
    if (!fits) break;
    col += block.cols;
    if (col == cols) row += band, col = 0;
  }
  if (!fits || row != rows || col != 0) {
    fail<ParseError>(from.where(), ": its blocks do not cover ", rows, " x ", cols,
                     " once; the fault is at row ", row, ", column ", col);
  }
  return blocks;
}

/// Before version 3, all tables had the optimizer's `rule`.
JAGGED_DEFERRED SavedTable read_table(const JsonField<>& from, const Manifest& manifest,
                                      const SavedRule& rule) {
  SavedTable table{{.name = from["name"].text(),
                    .rows = from["rows"].size(),
                    .dim = from["dim"].size(INT32_MAX),
                    .pooling = from["pooling"].choice<Pooling>(pooling_names),
                    .init_bound = optional_real(from, "init_bound"),
                    .placement = from["placement"].choice<Placement>(placement_names)},
                   from["format"].choice<Format>(float_format_names)};
  for (const JsonField<>& key : from["features"].items())
    table.config.features.push_back(key.text());
  table.rule = manifest.version > 2 && manifest.optimizer ? read_rule(from["training"]) : rule;
  if (from.has("cache_rows")) table.config.cache_rows = from["cache_rows"].size(INT32_MAX);
  if (from.has("padding_id")) table.config.padding_id = from["padding_id"].integer();
  if (manifest.version > 2 && from.has("id_map")) read_map(from["id_map"], table);
  if (manifest.version > 1) {
    constexpr Index most_ranks = 1 << 20;
    table.by_columns = from["split"].choice<int>(split_names) == 1;
    Index count = 0;
    for (const JsonField<>& run : from["ranks"].items()) {
      const auto ends = run.sizes(2, 2);
      const RankRun ranks{ends[0], ends[1]};
      if (greater(ranks.first, ranks.last) >= most_ranks || count + ranks.size() > most_ranks)
        fail<ParseError>(run.where(), ": there cannot be more than ", most_ranks, " ranks");
      count += ranks.size();
      table.ranks.push_back(ranks);
    }
    return table;
  }
  const auto planes = from["planes"].items();
  if (planes.size() != table.planes().size()) {
    fail<ParseError>(from.where(), ": it has ", planes.size(),
                     " planes, but its weights and states make ", table.planes().size());
  }
  for (const JsonField<>& plane : planes) {
    table.listed.push_back(
        read_plane(plane, table.config.rows, table.whole(std::ssize(table.listed)).cols));
  }
  return table;
}

template <class>
Manifest read_manifest(const ArrayFile& file) {
  const auto text = file.metadata().find(manifest_key);
  if (text == file.metadata().end()) {
    fail<ParseError>(file.path(), ": not a checkpoint, as its metadata lacks '", manifest_key,
                     "'; load_state_dict reads plain tables");
  }
  const std::string where = file.path() + ": manifest";
  const JsonDocument<> json(where, text->second);
  const JsonField<> from(json.root(), where);
  const Index version = from["version"].size();
  if (version < 1 || version > checkpoint_version) {
    fail<ParseError>(file.path(), ": it has format version ", version,
                     ", but this release reads 1 to ", checkpoint_version);
  }
  Manifest manifest{{from["seed"].bits(), from["bad_ids"].choice<BadIds>(bad_ids_names)}, {}, {}};
  manifest.version = version;
  if (version > 1) manifest.shards = read_file_name(from["shards"]);
  if (from.has("optimizer")) manifest.optimizer = read_optimizer(from["optimizer"]);
  if (version > 2) manifest.lineage = {from["run"].size(), from["run_version"].size(UINT32_MAX)};
  manifest.options.track_changes = manifest.lineage.run != 0;
  const SavedRule rule =
      version < 3 && manifest.optimizer ? read_rule(from["optimizer"]) : SavedRule{};
  for (const JsonField<>& table : from["tables"].items()) {
    manifest.tables.push_back(read_table(table, manifest, rule));
  }
  return manifest;
}

}  // namespace jagged::detail
