// Saves tables and their optimizer.
#pragma once

#include <jagged/io/checkpoint/checkpoint.hpp>
#include <jagged/io/checkpoint/detail/lineage.hpp>
#include <jagged/io/checkpoint/detail/old_shards.hpp>
#include <jagged/io/checkpoint/state_dict.hpp>

namespace jagged {

/// What else is saved in the same atomic step: dense layers, say, and the place in the data.
template <class Space = Host>
struct CheckpointExtras {
  /// These and the `metadata` come back in `Checkpoint::file()`.
  std::vector<NamedArray<Space>> arrays = {};
  Metadata metadata = {};
};

namespace detail {

template <class Space>
using ExtrasFor = std::type_identity_t<CheckpointExtras<Space>>;

/// With its tables, but for their ranks and clocks. Waits.
template <class Exec, class Space>
Manifest begin_manifest(const Exec& exec, const CollectionOptions& options,
                        const std::vector<TableConfig>& configs, Format format,
                        TrainingState<Space>* optimizer) {
  Manifest manifest{options, {}, {}};
  for (const TableConfig& config : configs) manifest.tables.push_back({config, format});
  if (optimizer == nullptr) return manifest;
  manifest.optimizer =
      SavedOptimizer{optimizer->options, read_and_wait(exec, optimizer->progress().data()),
                     bit_cast<std::uint32_t>(read_and_wait(exec, optimizer->loss_scale().data()))};
  const Buffer<Step> steps = optimizer->steps.to_host(exec);
  for (SavedTable& table : manifest.tables) {
    const Index group = optimizer->rules.group_of(table.config.name);
    const RuleFacts& rule = optimizer->rules.rules[group];
    table.rule = {rule.name, rule.element_states, rule.row_states,
                  bit_cast<std::uint32_t>(steps[group].learning_rate)};
  }
  return manifest;
}

/// Waits.
template <class Exec>
SavedClock read_clock(const Exec& exec, const TableView<SpaceFor<Exec>>& table) {
  if (!table.has_id_map()) return {};
  const LedgerState state = read_and_wait(exec, Access::ledger(table)->state);
  return {state.clock, state.steps};
}

/// Adds the planes of a table, or of a shard of it.
template <class Exec, class Space>
void add_planes(const Exec& exec, std::vector<NamedArray<Space>>& arrays, const SavedTable& saved,
                const TableSet<Space>& tables, Index t, TrainingState<Space>* optimizer) {
  const TableView<Space> table = tables[t].read_only().flushed(exec);
  if (optimizer != nullptr) flush_cache(exec, optimizer->caches.of(t), /*written=*/false);
  const std::string weights = plane_name(saved.config, 0);
  for (const Index plane : saved.planes()) {
    if (plane == 0) {
      arrays.emplace_back(weights, table);
    } else if (!is_of_map(plane)) {
      arrays.emplace_back(plane_name(saved.config, plane),
                          state_of(*optimizer, saved.config.name, plane - 1));
    } else if (table.origin().col == 0) {
      arrays.push_back(named_map_plane(weights, table, plane - first_map_plane));
    }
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
                       const CollectionParts<SpaceFor<Exec>>& collection, Format format,
                       TrainingState<SpaceFor<Exec>>* optimizer,
                       CheckpointExtras<SpaceFor<Exec>>& contents) {
  const auto& tables = *collection.plan->tables;
  if (optimizer != nullptr) require_same_tables("save_checkpoint", *optimizer->tables, tables);
  Manifest manifest =
      begin_manifest(exec, collection.options, collection.configs, format, optimizer);
  if (collection.options.track_changes)
    manifest.lineage = end_version(exec, tables, collection.lineage, new_run());
  for (Index t = 0; t < tables.size(); ++t) {
    SavedTable& saved = manifest.tables[to_size(t)];
    saved.clock = read_clock(exec, tables[t]);
    add_planes(exec, contents.arrays, saved, tables, t, optimizer);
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
  detail::save_whole_tables(exec, path, *detail::Access::parts(tables), format_of<T>,
                            detail::Access::parts(optimizer).get(), extras);
}

/// The same without an optimizer.
template <Floating T, class Space, ExecutorFor<Space> Exec>
void save_checkpoint(const Exec& exec, const std::string& path,
                     const detail::Collection<T, Space>& tables,
                     detail::ExtrasFor<Space> extras = {}) {
  detail::save_whole_tables(exec, path, *detail::Access::parts(tables), format_of<T>, nullptr,
                            extras);
}

}  // namespace jagged
