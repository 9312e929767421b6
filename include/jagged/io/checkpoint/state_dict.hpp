// Tables under the names that TorchRec's `state_dict()` gives them.
#pragma once

#include <unordered_map>

#include <jagged/io/arrays/safetensors.hpp>
#include <jagged/io/checkpoint/detail/manifest.hpp>
#include <jagged/io/checkpoint/detail/table_copier.hpp>
#include <jagged/lookup/collection.hpp>

namespace jagged {

/// How the tables are found in a `state_dict`.
struct StateDictOptions {
  /// What precedes `embedding_bags.` or `embeddings.`, such as `model.sparse.`. By default anything
  /// may, as long as only one tensor fits, or only one prefix fits all the tables.
  std::optional<std::string> prefix = std::nullopt;
  /// The formats of the tables that are stored as bytes: one for all, or one each. Only our
  /// own files say. `torchrec_rows(format)` is the layout of TorchRec's quantized modules.
  std::vector<Quantization> quantization = {};
};

/// The layout of the rows in TorchRec's quantized modules.
inline Quantization torchrec_rows(Format format) { return {format, ScaleLayout::fp16_first, 16}; }

namespace detail {

/// A name that could be that of a table's weights.
struct WeightName {
  std::string_view prefix;
  const std::string* name;
};

/// Those of each table. `safetensors.torch.save_model` stores tied weights once, and keeps their
/// other names as metadata.
JAGGED_DEFERRED auto weight_names(const ArrayFile& file, const std::optional<std::string>& prefix) {
  constexpr std::string_view ending = ".weight";
  std::unordered_map<std::string_view, std::vector<WeightName>> all;
  const auto add = [&](const std::string& name) {
    if (!name.ends_with(ending) || name.starts_with(layout_key)) return;
    const std::string_view path(name.data(), name.size() - ending.size());
    for (const std::string_view module : {"embedding_bags.", "embeddings."}) {
      for (auto at = path.find(module); at != path.npos; at = path.find(module, at + 1)) {
        const bool fits = prefix ? path.substr(0, at) == *prefix : at == 0 || path[at - 1] == '.';
        if (fits) all[path.substr(at + module.size())].push_back({path.substr(0, at), &name});
      }
    }
  };
  for (const std::string& name : file.names()) add(name);
  for (const auto& entry : file.metadata()) {
    if (!file.contains(entry.first)) add(entry.first);
  }
  return all;
}

/// The tensor that holds each table.
JAGGED_DEFERRED std::vector<std::string> find_weights(const ArrayFile& file,
                                                      List<TableConfig> configs,
                                                      const std::optional<std::string>& prefix) {
  auto candidates = weight_names(file, prefix);
  std::unordered_map<std::string_view, Index> tables_under;
  for (const TableConfig& config : configs) {
    for (const WeightName& found : candidates[config.name]) ++tables_under[found.prefix];
  }
  std::vector<std::string> tensors;
  for (const TableConfig& config : configs) {
    std::vector<std::string> all, under_shared_prefix;
    for (const WeightName& found : candidates[config.name]) {
      all.push_back(*found.name);
      if (tables_under[found.prefix] >= configs.size()) under_shared_prefix.push_back(*found.name);
    }
    if (all.empty()) {
      fail<KeyError>(file.path(), ": no tensor '", prefix.value_or(""),
                     weight_name(config.name, true), "' among ", file.names().summary());
    }
    if (all.size() > 1 && under_shared_prefix.size() != 1) {
      fail<KeyError>(file.path(), ": table '", config.name, "' could be any of ",
                     Keys(all).summary(), "; choose with StateDictOptions::prefix");
    }
    const std::string& name = all.size() > 1 ? under_shared_prefix.front() : all.front();
    const std::string& stored =
        tensors.emplace_back(file.contains(name) ? name : file.metadata().at(name));
    if (!file.contains(stored)) {
      fail<KeyError>(file.path(), ": '", name, "' is another name for ", excerpt(stored),
                     ", but there is no such tensor");
    }
  }
  return tensors;
}

JAGGED_DEFERRED Table<> stored_table(const ArrayFile& file, const std::string& name,
                                     const TableConfig& config, const Quantization* how) {
  const StoredArray& weight = file[name];
  if (weight.dtype() != DType::uint8 || how == nullptr) return weight.table(config.name);
  if (!file.contains(name + "_qscale") || !is_quantized(how->format)) {
    return weight.table(config.dim, *how, config.name);
  }
  const auto parts = std::make_shared<const std::vector<StoredArray>>(
      std::vector{weight, file[name + "_qscale"], file[name + "_qbias"]});
  try {
    return {TableView<>(weight.bytes(), config.dim, how->format, (*parts)[1].bytes(),
                        (*parts)[2].bytes(), config.name),
            parts};
  } catch (const ShapeError& error) {
    fail<ShapeError>(weight.where(), ": ", error.what());
  }
}

/// Doubles are copied into `for_doubles`, if there is one.
JAGGED_DEFERRED std::vector<Table<>> stored_tables(const ArrayFile& file, List<TableConfig> configs,
                                                   const StateDictOptions& options,
                                                   std::optional<Format> for_doubles) {
  const auto& formats = options.quantization;
  if (!formats.empty())
    require_one_or_each("state_dict_tables", std::ssize(formats), configs.size());
  std::vector<Table<>> tables;
  for (const std::string& name : find_weights(file, configs, options.prefix)) {
    const TableConfig& config = configs[std::ssize(tables)];
    const Quantization* const how =
        formats.empty() ? nullptr : &formats[formats.size() == 1 ? 0 : tables.size()];
    Table<>& table = tables.emplace_back(for_doubles && file[name].dtype() == DType::fp64
                                             ? file[name].converted(*for_doubles).table(config.name)
                                             : stored_table(file, name, config, how));
    if (table.rows() != config.rows || table.dim() != config.dim)
      file[name].refuse(message("a table of ", config.rows, " x ", config.dim));
    Access::padding_id<TableView<>>(table) = config.padding_id;
    const std::string ids = map_tensor_name(name, map_raw_ids);
    if (config.id_map) {
      table = with_stored_slots(table, file[ids], file[map_tensor_name(name, map_tags)]);
    } else if (file.contains(ids)) {
      fail<ShapeError>(file.path(), ": table '", config.name,
                       "' has an id map, but its configuration has none");
    }
  }
  return tables;
}

/// Reads any id map that a table has from a file.
JAGGED_DEFERRED void check_stored_map(const ArrayFile& file, const Table<>& table) {
  if (table.has_id_map()) {
    check_slots(message(file.path(), ": table '", table.name(), "'"), Access::ledger(table)->slots);
  }
}

}  // namespace detail

/// A table for each configuration, in place in the file, for a collection to share.
///
///     EmbeddingBagCollection<AllFormats> served(exec, configs, state_dict_tables(file, configs));
///
/// @throws KeyError if one is missing; ShapeError if it has another shape or type.
JAGGED_DEFERRED std::vector<Table<>> state_dict_tables(const ArrayFile& file,
                                                       List<TableConfig> configs,
                                                       const StateDictOptions& options = {}) {
  return detail::stored_tables(file, configs, options, std::nullopt);
}

/// Copies those tables into a collection of float, Half or BFloat16, converting them, doubles too.
/// If one has another shape, or a value that the type cannot hold, none changes. Waits.
template <Floating T, class Space, ExecutorFor<Space> Exec>
void load_state_dict(const Exec& exec, const ArrayFile& file, detail::Collection<T, Space>& tables,
                     const StateDictOptions& options = {}) {
  const std::vector<Table<>> stored =
      detail::stored_tables(file, tables.configs(), options, format_of<T>);
  detail::TableCopier<T> copier(stored);
  for (const Table<>& table : stored) {
    copier.check(table, {{}, table.rows(), table.dim()});
    detail::check_stored_map(file, table);
  }
  std::vector<TableView<Space>> views = tables.tables();
  for (TableView<Space>& view : views) view = view.flushed(exec);
  detail::Access::parts(tables)->lineage.run = 0;
  for (std::size_t t = 0; t < stored.size(); ++t) {
    copier.copy(exec, stored[t], detail::weights_of<T>(views[t]));
    detail::load_slots(exec, stored[t], views[t]);
  }
  exec.synchronize();
}

/// Saves a collection for `state_dict_tables`, or one of floats for `load_state_dict` in Python.
/// Quantized rows lose their padding. An id map adds its ids and tags. Waits.
template <class T, class Space, ExecutorFor<Space> Exec>
void save_state_dict(const Exec& exec, const std::string& path,
                     const detail::Collection<T, Space>& tables, const std::string& prefix = {}) {
  std::vector<NamedArray<Space>> arrays;
  for (const TableView<Space>& table : tables.tables()) {
    const std::string name =
        prefix + detail::weight_name(table.name(), detail::Access::plan(tables)->pooled);
    arrays.emplace_back(name, table.flushed(exec));
    for (Index which = 0; table.has_id_map() && which <= detail::map_tags; ++which)
      arrays.push_back(detail::named_map_plane(name, table, which));
  }
  jagged::save_safetensors(exec, path, arrays, {{"format", "pt"}});
}

}  // namespace jagged
