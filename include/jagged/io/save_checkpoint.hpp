// Saves tables and their optimizer.
#pragma once

#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <jagged/io/checkpoint.hpp>
#include <jagged/io/state_dict.hpp>

namespace jagged {

/// What else is saved in the same atomic step: dense layers, say, and the place in the data.
template <class Space = Host>
struct CheckpointExtras {
  std::vector<NamedArray<Space>> arrays = {};
  Metadata metadata = {};
};

namespace detail {

template <class Space>
using ExtrasFor = std::type_identity_t<CheckpointExtras<Space>>;

/// TorchRec's names, so that a checkpoint is also a state_dict.
inline std::string plane_name(const TableConfig& config, Index plane) {
  return plane == 0 ? weight_name(config.name, config.pooling != Pooling::none)
                    : message(config.name, ".momentum", plane);
}

template <class Exec, class Rule, class Space>
SavedOptimizer describe_optimizer(const Exec& exec, const Optimizer<Rule, Space>& optimizer) {
  return {rule_name<Rule>(),
          element_states<Rule>,
          row_states<Rule>,
          optimizer.options(),
          optimizer.read_progress(exec),
          bit_cast<std::uint32_t>(fetch(exec, optimizer.learning_rate().data())),
          bit_cast<std::uint32_t>(fetch(exec, optimizer.loss_scale().data()))};
}

template <class Exec, class Space>
void write_checkpoint(const Exec& exec, const std::string& path, const Manifest& manifest,
                      CheckpointExtras<Space> contents) {
  if (!contents.metadata.emplace(manifest_key, json_text(path, to_json(manifest))).second) {
    fail<KeyError>(path, ": the metadata '", manifest_key, "' is the checkpoint's own");
  }
  jagged::save_safetensors(exec, path, contents.arrays, contents.metadata);
}

/// `state(table, which)` gives the planes after the first.
template <class Exec, class T, class Space, class State>
void save_whole_tables(const Exec& exec, const std::string& path,
                       const Collection<T, Space>& tables, std::optional<SavedOptimizer> optimizer,
                       const State& state, CheckpointExtras<Space> contents) {
  Manifest manifest{tables.options(), {}, std::move(optimizer)};
  for (const TableConfig& config : tables.configs()) {
    SavedTable table{config, format_of<T>, {}};
    for (Index plane = 0; plane < manifest.planes(); ++plane) {
      const std::string name = plane_name(config, plane);
      table.planes.push_back({{0, 0, config.rows, manifest.plane_cols(table, plane), name}});
      contents.arrays.push_back(plane == 0
                                    ? NamedArray<Space>(name, tables.weights(config.name))
                                    : NamedArray<Space>(name, state(config.name, plane - 1)));
    }
    manifest.tables.push_back(std::move(table));
  }
  write_checkpoint(exec, path, manifest, std::move(contents));
}

}  // namespace detail

/// Saves a collection and its optimizer as one safetensors file. Whenever this stops, by a kill, a
/// full disk or a loss of power, the path holds the old checkpoint or the new one, whole. Waits.
///
/// @throws FileError; ShapeError if the optimizer is for other tables.
template <Floating T, class Space, ExecutorFor<Space> Exec, class Rule>
void save_checkpoint(const Exec& exec, const std::string& path,
                     const detail::Collection<T, Space>& tables,
                     const Optimizer<Rule, Space>& optimizer,
                     detail::ExtrasFor<Space> extras = {}) {
  detail::require_same_tables("save_checkpoint", shapes_of(optimizer), *bound_features(tables));
  const auto state = [&](const std::string& table, Index which) {
    return optimizer.state(table, which);
  };
  detail::save_whole_tables(exec, path, tables, detail::describe_optimizer(exec, optimizer), state,
                            std::move(extras));
}

/// The same without an optimizer.
template <Floating T, class Space, ExecutorFor<Space> Exec>
void save_checkpoint(const Exec& exec, const std::string& path,
                     const detail::Collection<T, Space>& tables,
                     detail::ExtrasFor<Space> extras = {}) {
  const auto no_state = [](const std::string&, Index) { return MatrixView<const float, Space>(); };
  detail::save_whole_tables(exec, path, tables, std::nullopt, no_state, std::move(extras));
}

}  // namespace jagged
