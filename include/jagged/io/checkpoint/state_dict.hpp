// Tables under the names that TorchRec's `state_dict()` gives them.
#pragma once

#include <unordered_map>

#include <jagged/io/arrays/safetensors.hpp>
#include <jagged/lookup/collection.hpp>
#include <jagged/tables/quantize.hpp>

namespace jagged {

struct StateDictOptions {
  /// What precedes `embedding_bags.` or `embeddings.`, such as `model.sparse.`. By default anything
  /// may, as long as only one tensor fits.
  std::optional<std::string> prefix = std::nullopt;
  /// The formats of the tables that are stored as bytes: one for all, or one each. The file does
  /// not say. `torchrec_rows(format)` is the layout of TorchRec's quantized modules.
  std::vector<Quantization> quantization = {};
};

inline Quantization torchrec_rows(Format format) { return {format, ScaleLayout::fp16_first, 16}; }

namespace detail {

inline std::string weight_name(const std::string& table, bool pooled) {
  return message(pooled ? "embedding_bags." : "embeddings.", table, ".weight");
}

/// The tensors that could be each table's weights, under any prefix.
using WeightNames = std::unordered_map<std::string_view, std::vector<std::string>>;

JAGGED_DEFERRED WeightNames weight_names(const ArrayFile& file,
                                         const std::optional<std::string>& prefix) {
  constexpr std::string_view ending = ".weight";
  WeightNames all;
  for (const std::string& name : file.names()) {
    if (!name.ends_with(ending)) continue;
    const std::string_view path(name.data(), name.size() - ending.size());
    for (const std::string_view module : {"embedding_bags.", "embeddings."}) {
      for (auto at = path.find(module); at != path.npos; at = path.find(module, at + 1)) {
        const bool fits = prefix ? path.substr(0, at) == *prefix : at == 0 || path[at - 1] == '.';
        if (fits) all[path.substr(at + module.size())].push_back(name);
      }
    }
  }
  return all;
}

JAGGED_DEFERRED std::string only_weight(const ArrayFile& file, const std::string& table,
                                        const std::optional<std::string>& prefix,
                                        const std::vector<std::string>& found) {
  if (found.empty()) {
    fail<KeyError>(file.path(), ": no tensor '", prefix.value_or(""), weight_name(table, true),
                   "' among ", file.names().summary());
  }
  if (found.size() > 1) {
    fail<KeyError>(file.path(), ": table '", table, "' could be any of ", Keys(found).summary(),
                   "; choose with StateDictOptions::prefix");
  }
  return found.front();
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

/// Copies blocks of host tables of any format into matrices, converting a few rows at a time. It
/// allocates only when it is made, so that a failure cannot leave a collection half loaded.
template <class T>
class TableCopier {
 public:
  explicit TableCopier(const std::vector<Table<>>& tables) {
    Index size = 0;
    for (const Table<>& table : tables) {
      if (table.format() == format_of<T>) continue;
      size = greater(size, lesser(step(table), table.rows()) * table.dim());
    }
    staging_ = {host_allocator(), size, uninitialized};
  }

  template <class Exec, class Space>
  void copy(const Exec& exec, const TableView<>& from, MatrixView<T, Space> to,
            Origin origin = {}) {
    if (from.format() == format_of<T>) {
      const auto bytes = from.bytes().block(origin.row, origin.col * size_of<T>, to.rows(),
                                            to.cols() * size_of<T>);
      return jagged::copy(exec, bytes, bytes_view(to));
    }
    for (Index first = 0; first < to.rows(); first += step(from)) {
      const MatrixView<T> rows(staging_.data(), lesser(step(from), to.rows() - first), from.dim());
      for (Index r = 0; r < rows.rows(); ++r) {
        const DequantizeRows<T> convert{Access::parts(from), &rows(r, 0), 0};
        convert(origin.row + first + r, origin.col, origin.col + to.cols(), Faults(nullptr));
      }
      jagged::copy(exec, rows.block(0, origin.col, rows.rows(), to.cols()),
                   to.block(first, 0, rows.rows(), to.cols()));
      exec.synchronize();
    }
  }

 private:
  static Index step(const TableView<>& table) {
    return greater<Index>(staging_bytes / size_of<T> / table.dim(), 1);
  }

  Buffer<T> staging_;
};

}  // namespace detail

/// A table for each configuration, in place in the file, for a collection to share.
///
///     EmbeddingBagCollection<AllFormats> served(exec, configs, state_dict_tables(file, configs));
///
/// @throws KeyError if one is missing; ShapeError if it has another shape or type.
JAGGED_DEFERRED std::vector<Table<>> state_dict_tables(const ArrayFile& file,
                                                       List<TableConfig> configs,
                                                       const StateDictOptions& options = {}) {
  const auto& formats = options.quantization;
  if (!formats.empty()) {
    detail::require_one_or_each("state_dict_tables", std::ssize(formats), configs.size());
  }
  detail::WeightNames names = detail::weight_names(file, options.prefix);
  std::vector<Table<>> tables;
  for (const TableConfig& config : configs) {
    const auto name = detail::only_weight(file, config.name, options.prefix, names[config.name]);
    const Table<>& table = tables.emplace_back(detail::stored_table(
        file, name, config,
        formats.empty() ? nullptr : &formats[formats.size() == 1 ? 0 : tables.size()]));
    if (table.rows() != config.rows || table.dim() != config.dim) {
      file[name].refuse(detail::message("a table of ", config.rows, " x ", config.dim));
    }
  }
  return tables;
}

/// Copies those tables into a collection of float, Half or BFloat16, converting them. If one does
/// not fit, none changes. Waits.
template <Floating T, class Space, ExecutorFor<Space> Exec>
void load_state_dict(const Exec& exec, const ArrayFile& file, detail::Collection<T, Space>& tables,
                     const StateDictOptions& options = {}) {
  const std::vector<Table<>> stored = state_dict_tables(file, tables.configs(), options);
  detail::TableCopier<T> copier(stored);
  for (const Table<>& table : stored) copier.copy(exec, table, tables.weights(table.name()));
  exec.synchronize();
}

/// Saves a collection for `state_dict_tables`, or one of floats for `load_state_dict` in Python.
/// Quantized rows lose their padding. Waits.
template <class T, class Space, ExecutorFor<Space> Exec>
void save_state_dict(const Exec& exec, const std::string& path,
                     const detail::Collection<T, Space>& tables, const std::string& prefix = {}) {
  std::vector<NamedArray<Space>> arrays;
  for (const TableView<Space>& table : tables.tables()) {
    arrays.emplace_back(
        prefix + detail::weight_name(table.name(), detail::Access::plan(tables)->pooled), table);
  }
  jagged::save_safetensors(exec, path, arrays, {{"format", "pt"}});
}

}  // namespace jagged
