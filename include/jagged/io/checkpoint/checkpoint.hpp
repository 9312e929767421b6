// Opens a checkpoint, and loads it.
#pragma once

#include <jagged/io/checkpoint/detail/saved_planes.hpp>
#include <jagged/training/optimizer.hpp>

namespace jagged {

/// What `save_checkpoint` wrote, mapped. Opening it checks all but the numbers. Copies are cheap.
///
///     const Checkpoint saved("model.safetensors");
///     EmbeddingBagCollection<float> tables(exec, saved.configs(), saved.collection_options());
///     Optimizer optimizer(exec, tables, Adam{}, *saved.optimizer_options());
///     load_checkpoint(exec, saved, tables, optimizer);
class Checkpoint {
 public:
  /// @throws FileError, or ParseError with the file, the tensor and the cause.
  explicit Checkpoint(const std::string& path) : parts_(detail::open_planes(path)) {}

  std::vector<TableConfig> configs() const {
    std::vector<TableConfig> all;
    for (const detail::SavedTable& table : parts_->manifest.tables) all.push_back(table.config);
    return all;
  }

  const CollectionOptions& collection_options() const { return parts_->manifest.options; }

  /// Nothing if it was saved without an optimizer.
  std::optional<OptimizerOptions> optimizer_options() const {
    const auto& optimizer = parts_->manifest.optimizer;
    return optimizer ? std::optional(optimizer->options) : std::nullopt;
  }

  /// The arrays and metadata that were saved with it, among its own.
  const ArrayFile& file() const { return parts_->main; }

  /// The weights, for a collection to serve: in place, except for tables that were saved in shards.
  std::vector<Table<>> tables(const ExecutorFor<Host> auto& exec) const {
    std::vector<Table<>> all;
    for (const detail::SavedTable& table : parts_->manifest.tables) {
      const TableConfig& config = table.config;
      if (table.planes[0].size() == 1) {
        all.push_back(parts_->array(table.planes[0][0]).table(config.name));
        continue;
      }
      detail::with_floating(table.format, [&]<class T>(T /*element*/) {
        auto whole = std::make_shared<Matrix<T>>(exec, config.rows, config.dim, uninitialized);
        all.emplace_back(TableView(*whole, config.name), whole);
      });
      detail::read_block(exec, *parts_, config.name, 0, {}, all.back());
    }
    return all;
  }

 private:
  friend struct detail::Access;

  std::shared_ptr<const detail::SavedPlanes> parts_;
};

/// Copies the weights of each of the collection's tables, found by name. An optimizer, if one is
/// given, gets its states, step counts, learning rate, loss scale and seed; the rule's other
/// settings and the other options stay as the program gave them. Waits.
/// @throws KeyError or ShapeError, with nothing changed, for a missing table or one that differs.
template <Floating T, class Space, ExecutorFor<Space> Exec, class... Rule>
void load_checkpoint(const Exec& exec, const Checkpoint& checkpoint,
                     detail::Collection<T, Space>& tables, Optimizer<Rule, Space>&... optimizer) {
  const detail::SavedPlanes& saved = *detail::Access::parts(checkpoint);
  const auto& set = *detail::Access::plan(tables)->tables;
  auto* const state = detail::state_if_any<Space>(optimizer...);
  detail::require_saved(saved, tables.configs(), format_of<T>, state);
  if (state != nullptr) detail::require_same_tables("load_checkpoint", *state->tables, set);
  detail::load_planes(exec, saved, set, state);
}

/// The same from a path. Returns the checkpoint, for its extras.
template <Floating T, class Space, ExecutorFor<Space> Exec, class... Rule>
Checkpoint load_checkpoint(const Exec& exec, const std::string& path,
                           detail::Collection<T, Space>& tables,
                           Optimizer<Rule, Space>&... optimizer) {
  Checkpoint checkpoint(path);
  jagged::load_checkpoint(exec, checkpoint, tables, optimizer...);
  return checkpoint;
}

}  // namespace jagged
