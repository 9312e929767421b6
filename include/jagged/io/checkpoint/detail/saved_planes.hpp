// The files of a checkpoint, and the copies out of them.
#pragma once

#include <map>

#include <jagged/io/arrays/safetensors.hpp>
#include <jagged/io/checkpoint/detail/manifest.hpp>
#include <jagged/training/detail/training_state.hpp>

namespace jagged::detail {

inline std::string folder_of(const std::string& path) {
  return path.substr(0, path.rfind('/') + 1);
}

/// A checkpoint's files, all checked against its manifest.
struct SavedPlanes {
  ArrayFile main;
  Manifest manifest = {};
  std::map<std::string, ArrayFile> others = {};
  Keys names = {};

  const SavedTable& table(const std::string& name) const {
    if (!names.contains(name)) {
      fail<KeyError>(main.path(), ": no table '", name, "' among ", names.summary());
    }
    return manifest.tables[to_size(names.position(name))];
  }

  const StoredArray& array(const SavedBlock& block) const {
    return (block.file.empty() ? main : others.at(block.file))[block.tensor];
  }
};

JAGGED_DEFERRED void open_block(SavedPlanes& saved, const SavedBlock& block, DType type) try {
  if (!block.file.empty() && !saved.others.contains(block.file)) {
    // Beside the manifest's name, or, if that is a link, beside the manifest.
    std::string folder = folder_of(saved.main.path());
    if (!file_exists(folder + block.file)) folder = folder_of(resolved_path(saved.main.path()));
    saved.others.emplace(block.file, open_safetensors(folder + block.file));
  }
  const StoredArray& stored = saved.array(block);
  const Shape shape{block.rows, block.cols};
  if (stored.dtype() == type && stored.shape() == shape) return;
  fail<ParseError>(stored.where(), ": it is ", stored.description(), ", but the manifest says ",
                   to_string(type), " ", shape_text(shape));
} catch (const KeyError& error) {
  throw ParseError(error.what());
}

JAGGED_DEFERRED std::shared_ptr<const SavedPlanes> open_planes(const std::string& path) {
  auto saved = std::make_shared<SavedPlanes>(SavedPlanes{open_safetensors(path)});
  saved->manifest = read_manifest(saved->main);
  std::vector<std::string> names;
  for (const SavedTable& table : saved->manifest.tables) {
    names.push_back(table.config.name);
    for (std::size_t plane = 0; plane < table.planes.size(); ++plane) {
      for (const SavedBlock& block : table.planes[plane]) {
        open_block(*saved, block, plane == 0 ? dtype_of_format(table.format) : DType::fp32);
      }
    }
  }
  saved->names = std::move(names);
  if (first_repeat(saved->names) >= 0) fail<ParseError>(path, ": two of its tables have one name");
  return saved;
}

JAGGED_DEFERRED void require_saved_rule(const SavedPlanes& planes, const RuleFacts& rule) {
  const auto& saved = planes.manifest.optimizer;
  if (!saved) fail<ShapeError>(planes.main.path(), ": it was saved without an optimizer");
  if (saved->rule == rule.name && saved->element_states == rule.element_states &&
      saved->row_states == rule.row_states) {
    return;
  }
  fail<ShapeError>(planes.main.path(), ": it has the state of ", excerpt(saved->rule), " (",
                   saved->element_states, " for each weight, ", saved->row_states,
                   " for each row), not that of '", rule.name, "' (", rule.element_states, ", ",
                   rule.row_states, "); load only the tables to change the rule");
}

template <class Space, class... Optimizer>
TrainingState<Space>* state_if_any(const Optimizer&... optimizer) {
  static_assert(sizeof...(optimizer) <= 1, "a checkpoint has one optimizer");
  TrainingState<Space>* state = nullptr;
  ((state = Access::parts(optimizer).get()), ...);
  return state;
}

/// That it has these tables, and the state of any `optimizer`'s rule.
template <class Space>
void require_saved(const SavedPlanes& planes, const std::vector<TableConfig>& configs,
                   Format format, const TrainingState<Space>* optimizer) {
  if (optimizer != nullptr) require_saved_rule(planes, optimizer->groups.front().rule);
  for (const TableConfig& config : configs) {
    const SavedTable& saved = planes.table(config.name);
    const TableConfig& was = saved.config;
    if (was.rows == config.rows && was.dim == config.dim && saved.format == format) continue;
    fail<ShapeError>(planes.main.path(), ": table '", config.name, "' was saved as ",
                     to_string(saved.format), " ", was.rows, " x ", was.dim, ", but is ",
                     to_string(format), " ", config.rows, " x ", config.dim, " here");
  }
}

/// Queues the copy of that block of a plane which starts at `origin` and has the shape of `to`.
template <class Exec, class Space>
void read_block(const Exec& exec, const SavedPlanes& saved, const std::string& name, Index plane,
                Origin origin, const TableView<Space>& to) {
  const Index size = element_bytes(to.format());
  const MatrixView<std::uint8_t, Space> bytes(const_cast<std::uint8_t*>(to.bytes().data()),
                                              to.rows(), to.dim() * size, to.row_bytes());
  for (const SavedBlock& block : saved.table(name).planes[to_size(plane)]) {
    const Index row = greater(block.first_row, origin.row),
                col = greater(block.first_col, origin.col);
    const Index rows = lesser(block.first_row + block.rows, origin.row + to.rows()) - row;
    const Index cols = lesser(block.first_col + block.cols, origin.col + to.dim()) - col;
    if (rows <= 0 || cols <= 0) continue;
    jagged::copy(exec,
                 saved.array(block).bytes().block(
                     row - block.first_row, (col - block.first_col) * size, rows, cols * size),
                 bytes.block(row - origin.row, (col - origin.col) * size, rows, cols * size));
  }
}

/// Loads whole tables or shards, and any `optimizer`. Waits.
template <class Exec>
void load_planes(const Exec& exec, const SavedPlanes& saved, const TableSet<SpaceFor<Exec>>& tables,
                 TrainingState<SpaceFor<Exec>>* optimizer) {
  if (optimizer != nullptr) {  // only this part allocates, so it goes first
    const SavedOptimizer& was = *saved.manifest.optimizer;
    write_seed(exec, *optimizer, was.options.seed);
    write_learning_rate(exec, *optimizer, bit_cast<float>(was.learning_rate_bits));
    jagged::fill(exec, optimizer->loss_scale(), bit_cast<float>(was.loss_scale_bits));
    jagged::fill(exec, optimizer->progress(), was.progress);
  }
  const Index planes = optimizer != nullptr ? saved.manifest.planes() : 1;
  for (Index t = 0; t < tables.size(); ++t) {
    const auto& table = tables[t];
    read_block(exec, saved, table.name(), 0, table.origin(), table);
    for (Index plane = 1; plane < planes; ++plane) {
      read_block(exec, saved, table.name(), plane, table.origin(),
                 TableView(state_of(*optimizer, table.name(), plane - 1)));
    }
  }
  exec.synchronize();
}

}  // namespace jagged::detail
