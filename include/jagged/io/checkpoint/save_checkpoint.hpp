// Saves tables and their optimizer.
#pragma once

#include <jagged/io/checkpoint/checkpoint.hpp>
#include <jagged/io/checkpoint/detail/old_shards.hpp>
#include <jagged/io/checkpoint/state_dict.hpp>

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

/// With no tables yet. Waits.
template <class Exec, class Space>
Manifest begin_manifest(const Exec& exec, const CollectionOptions& options,
                        TrainingState<Space>* optimizer) {
  if (optimizer == nullptr) return {options, {}, {}};
  const RuleFacts& rule = optimizer->groups.front().rule;
  return {options,
          {},
          SavedOptimizer{
              rule.name, rule.element_states, rule.row_states, optimizer->options,
              read_and_wait(exec, optimizer->progress().data()),
              bit_cast<std::uint32_t>(read_and_wait(exec, optimizer->learning_rate().data())),
              bit_cast<std::uint32_t>(read_and_wait(exec, optimizer->loss_scale().data()))}};
}

/// Adds the planes of a table, or of a shard of it.
template <class Space>
void add_planes(std::vector<NamedArray<Space>>& arrays, const Manifest& manifest,
                const TableConfig& config, const TableView<Space>& weights,
                TrainingState<Space>* optimizer) {
  arrays.emplace_back(plane_name(config, 0), weights);
  for (Index plane = 1; plane < manifest.planes(); ++plane) {
    arrays.emplace_back(plane_name(config, plane), state_of(*optimizer, config.name, plane - 1));
  }
}

template <class Exec>
void write_checkpoint(const Exec& exec, const std::string& path, const Manifest& manifest,
                      CheckpointExtras<SpaceFor<Exec>>& contents) {
  if (!contents.metadata.emplace(manifest_key, manifest_text(path, manifest)).second) {
    fail<KeyError>(path, ": the metadata '", manifest_key, "' is the checkpoint's own");
  }
  write_safetensors(exec, path, contents.arrays, contents.metadata, /*with_checksums=*/true);
}

template <class Exec>
void save_whole_tables(const Exec& exec, const std::string& path,
                       const CollectionParts<SpaceFor<Exec>>& collection,
                       TrainingState<SpaceFor<Exec>>* optimizer,
                       CheckpointExtras<SpaceFor<Exec>>& contents) {
  const auto& tables = *collection.plan->tables;
  if (optimizer != nullptr) require_same_tables("save_checkpoint", *optimizer->tables, tables);
  Manifest manifest = begin_manifest(exec, collection.options, optimizer);
  for (Index t = 0; t < tables.size(); ++t) {
    const TableConfig& config = collection.configs[to_size(t)];
    manifest.tables.push_back({config, tables[t].format()});
    add_planes(contents.arrays, manifest, config, tables[t], optimizer);
  }
  write_checkpoint(exec, path, manifest, contents);
  remove_unused_shards(resolved_path(path));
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
  detail::save_whole_tables(exec, path, *detail::Access::parts(tables),
                            detail::Access::parts(optimizer).get(), extras);
}

/// The same without an optimizer.
template <Floating T, class Space, ExecutorFor<Space> Exec>
void save_checkpoint(const Exec& exec, const std::string& path,
                     const detail::Collection<T, Space>& tables,
                     detail::ExtrasFor<Space> extras = {}) {
  detail::save_whole_tables(exec, path, *detail::Access::parts(tables), nullptr, extras);
}

}  // namespace jagged
