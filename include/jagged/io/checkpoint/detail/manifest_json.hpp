// A checkpoint's manifest as JSON. docs/formats.md gives the format.
#pragma once

#include <algorithm>
#include <tuple>

#include <jagged/io/arrays/detail/json.hpp>
#include <jagged/io/checkpoint/detail/manifest.hpp>

namespace jagged::detail {

inline constexpr Index checkpoint_version = 1;
inline constexpr const char* pooling_names[] = {"sum", "mean", "none"};
inline constexpr const char* placement_names[] = {"device", "managed"};
inline constexpr const char* bad_ids_names[] = {"error", "skip"};
inline constexpr const char* float_format_names[] = {"fp32", "fp16", "bf16"};

JAGGED_DEFERRED Json to_json(const std::optional<float>& value) {
  return value ? Json(*value) : Json();
}

JAGGED_DEFERRED Json to_json(const SavedTable& table) {
  Json planes = Json::array();
  for (const auto& plane : table.planes) {
    Json& blocks = planes.emplace_back(Json::array());
    for (const SavedBlock& b : plane) {
      blocks.push_back({{"rows", {b.first_row, b.first_row + b.rows}},
                        {"cols", {b.first_col, b.first_col + b.cols}},
                        {"tensor", b.tensor}});
      if (!b.file.empty()) blocks.back()["file"] = b.file;
    }
  }
  const TableConfig& config = table.config;
  return {{"name", config.name},
          {"rows", config.rows},
          {"dim", config.dim},
          {"features", config.features},
          {"pooling", pooling_names[static_cast<int>(config.pooling)]},
          {"init_bound", to_json(config.init_bound)},
          {"placement", placement_names[static_cast<int>(config.placement)]},
          {"format", to_string(table.format)},
          {"planes", planes}};
}

JAGGED_DEFERRED Json to_json(const SavedOptimizer& saved) {
  return {{"rule", saved.rule},
          {"element_states", saved.element_states},
          {"row_states", saved.row_states},
          {"max_gradient", to_json(saved.options.max_gradient)},
          {"max_norm", to_json(saved.options.max_norm)},
          {"first_loss_scale", saved.options.loss_scale},
          {"check_finite", saved.options.check_finite},
          {"stochastic_rounding", saved.options.stochastic_rounding},
          {"seed", saved.options.seed},
          {"steps", saved.progress.steps},
          {"skipped_steps", saved.progress.skipped_steps},
          {"last_skipped", saved.progress.last_skipped},
          {"learning_rate_bits", saved.learning_rate_bits},
          {"loss_scale_bits", saved.loss_scale_bits}};
}

template <class>
std::string manifest_text(const std::string& path, const Manifest& manifest) {
  Json tables = Json::array();
  for (const SavedTable& table : manifest.tables) tables.push_back(to_json(table));
  return json_text(path,
                   {{"version", checkpoint_version},
                    {"seed", manifest.options.seed},
                    {"bad_ids", bad_ids_names[static_cast<int>(manifest.options.bad_ids)]},
                    {"tables", tables},
                    {"optimizer", manifest.optimizer ? to_json(*manifest.optimizer) : Json()}});
}

JAGGED_DEFERRED std::optional<float> optional_real(const JsonField<>& from, const char* key) {
  return from.has(key) ? std::optional(from[key].real()) : std::nullopt;
}

JAGGED_DEFERRED SavedOptimizer read_optimizer(const JsonField<>& from) {
  constexpr Index most_states = 1 << 10, most_steps = Index{1} << 62;
  return {from["rule"].text(),
          from["element_states"].size(most_states),
          from["row_states"].size(most_states),
          {optional_real(from, "max_gradient"), optional_real(from, "max_norm"),
           from["first_loss_scale"].real(), from["check_finite"].flag(),
           from["stochastic_rounding"].flag(), from["seed"].bits()},
          {from["steps"].size(most_steps), from["skipped_steps"].size(most_steps),
           from["last_skipped"].flag()},
          static_cast<std::uint32_t>(from["learning_rate_bits"].size(UINT32_MAX)),
          static_cast<std::uint32_t>(from["loss_scale_bits"].size(UINT32_MAX))};
}

/// The blocks must lie in bands of rows, and cover the plane once.
JAGGED_DEFERRED auto read_plane(const JsonField<>& from, Index rows, Index cols) {
  std::vector<SavedBlock> blocks;
  for (const JsonField<>& item : from.items()) {
    const auto r = item["rows"].sizes(2, 2), c = item["cols"].sizes(2, 2);
    const std::string file = item.has("file") ? item["file"].text() : "";
    if (file.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      fail<ParseError>(item.where(), ": its file ", excerpt(file), " is not in the same folder");
    }
    blocks.push_back({r[0], c[0], r[1] - r[0], c[1] - c[0], item["tensor"].text(), file});
  }
  std::sort(blocks.begin(), blocks.end(), [](const SavedBlock& a, const SavedBlock& b) {
    return std::tie(a.first_row, a.rows, a.first_col) < std::tie(b.first_row, b.rows, b.first_col);
  });
  Index row = 0, col = 0, band = 0;
  bool fits = true;
  for (const SavedBlock& block : blocks) {
    if (col == 0) band = block.rows;
    fits = block.first_row == row && block.first_col == col && block.rows == band && band >= 0 &&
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

JAGGED_DEFERRED SavedTable read_table(const JsonField<>& from, const Manifest& manifest) {
  SavedTable table{{.name = from["name"].text(),
                    .rows = from["rows"].size(),
                    .dim = from["dim"].size(INT32_MAX),
                    .pooling = from["pooling"].choice<Pooling>(pooling_names),
                    .init_bound = optional_real(from, "init_bound"),
                    .placement = from["placement"].choice<Placement>(placement_names)},
                   from["format"].choice<Format>(float_format_names),
                   {}};
  for (const JsonField<>& key : from["features"].items())
    table.config.features.push_back(key.text());
  const auto planes = from["planes"].items();
  if (std::ssize(planes) != manifest.planes()) {
    fail<ParseError>(from.where(), ": it has ", planes.size(),
                     " planes, but its weights and states make ", manifest.planes());
  }
  for (const JsonField<>& plane : planes) {
    table.planes.push_back(
        read_plane(plane, table.config.rows, manifest.plane_cols(table, std::ssize(table.planes))));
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
  const Json json = parse_json(where, text->second);
  const JsonField<> from(json, where);
  if (const Index version = from["version"].size(); version != checkpoint_version) {
    fail<ParseError>(file.path(), ": it has format version ", version, ", but this release reads ",
                     checkpoint_version);
  }
  Manifest manifest{{from["seed"].bits(), from["bad_ids"].choice<BadIds>(bad_ids_names)}, {}, {}};
  if (from.has("optimizer")) manifest.optimizer = read_optimizer(from["optimizer"]);
  for (const JsonField<>& table : from["tables"].items()) {
    manifest.tables.push_back(read_table(table, manifest));
  }
  return manifest;
}

}  // namespace jagged::detail
