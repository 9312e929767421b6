// Opens a checkpoint, and loads it.
#pragma once

#include <jagged/io/checkpoint/detail/load_planes.hpp>
#include <jagged/lookup/collection.hpp>
#include <jagged/training/optimizer.hpp>

namespace jagged {

/// What `load_checkpoint` may be told.
struct LoadOptions {
  /// Lets tables have more rows than were saved, or be new. Those rows keep their weights, and get
  /// a state of zero; `Checkpoint::saved_rows` tells which they are. The ids of a larger id map
  /// move to new rows, as under `grow`.
  bool allow_growth = false;
};

/// What `save_checkpoint` wrote, mapped. Opening it checks all but the numbers. Copies are cheap.
///
///     const Checkpoint saved("model.safetensors");
///     EmbeddingBagCollection<float> tables(exec, saved.configs(), saved.collection_options());
///     Optimizer optimizer(exec, tables, Adam{}, *saved.optimizer_options());
///     load_checkpoint(exec, saved, tables, optimizer);
class Checkpoint {
 public:
  /// @throws FileError, or ParseError with the file, the tensor and the cause.
  explicit Checkpoint(const std::string& path)
      : Checkpoint(detail::open_planes(path, [](const detail::SavedPlanes<>& saved) {
          detail::for_all_pieces(saved, [](const detail::SavedPiece& /*opened*/) {});
        })) {}

  explicit Checkpoint(detail::SharedPlanes opened) : parts_(std::move(opened)) {}

  /// Reads all of it. Loading checks what it reads anyway; serving in place does not.
  /// @throws ParseError if it is damaged.
  void verify() const {
    const detail::Verifier<> verifier(*parts_);
    detail::for_all_pieces(*parts_, verifier);
    verifier.check_extras();
    for (const detail::SavedTable& table : parts_->manifest.tables)
      detail::check_saved_map(*parts_, table, {0, table.config.rows});
  }

  /// The rows that a load restores of a table: 0 if it was not saved.
  Index saved_rows(std::string_view table) const {
    const std::string name(table);
    return parts_->has_table(name) ? parts_->table(name).config.rows : 0;
  }

  /// Those of the saved collection, to make one like it.
  std::vector<TableConfig> configs() const {
    std::vector<TableConfig> all;
    for (const detail::SavedTable& table : parts_->manifest.tables) all.push_back(table.config);
    return all;
  }

  /// Likewise.
  const CollectionOptions& collection_options() const { return parts_->manifest.options; }

  /// Nothing if it was saved without an optimizer.
  std::optional<OptimizerOptions> optimizer_options() const {
    const auto& optimizer = parts_->manifest.optimizer;
    return optimizer ? std::optional(optimizer->options) : std::nullopt;
  }

  /// The arrays and metadata that were saved with it, among its own.
  const ArrayFile& file() const { return parts_->main; }

  /// If it was saved with `track_changes`, the version from which deltas go on.
  std::optional<Index> version() const {
    const detail::Lineage& lineage = parts_->manifest.lineage;
    return lineage.run != 0 ? std::optional(lineage.version) : std::nullopt;
  }

  /// The weights and id maps, for a collection to serve: in place, except for tables that were
  /// saved in shards.
  std::vector<Table<>> tables(const ExecutorFor<Host> auto& /*exec*/) const {
    std::vector<Table<>> all;
    const detail::Verifier<> verifier(*parts_);
    for (const detail::SavedTable& table : parts_->manifest.tables)
      all.push_back(detail::whole_table(*parts_, table, verifier, /*verifies=*/false));
    return all;
  }

 private:
  friend struct detail::Access;

  detail::SharedPlanes parts_;
};

namespace detail {

template <class Exec>
void load_whole_tables(const Exec& exec, const Checkpoint& checkpoint,
                       const CollectionParts<SpaceFor<Exec>>& collection, Format format,
                       TrainingState<SpaceFor<Exec>>* optimizer, LoadOptions options) {
  const SavedPlanes<>& saved = *Access::parts(checkpoint);
  const auto& tables = *collection.plan->tables;
  require_saved(saved, collection.configs, format,
                optimizer != nullptr ? &optimizer->rules : nullptr, options.allow_growth);
  if (optimizer != nullptr) require_same_tables("load_checkpoint", *optimizer->tables, tables);
  const PlaneLoader<SpaceFor<Exec>> loader(exec, saved, tables, optimizer);
  collection.lineage.run = 0;
  loader.run(exec);
}

/// A parameter that takes a Checkpoint, or opens a path.
struct CheckpointOrPath : Checkpoint {
  CheckpointOrPath(const Checkpoint& opened) : Checkpoint(opened) {}
  template <std::convertible_to<std::string> Path>
  CheckpointOrPath(const Path& path) : Checkpoint(std::string(path)) {}
};

}  // namespace detail

/// Copies the weights of each of the collection's tables, found by name, from a Checkpoint or a
/// path. Returns the checkpoint, for its extras. Waits.
///
/// @throws KeyError or ShapeError for a table that is missing or differs; ParseError if the numbers
///         are damaged. Nothing has then changed.
template <Floating T, class Space, ExecutorFor<Space> Exec>
Checkpoint load_checkpoint(const Exec& exec, const detail::CheckpointOrPath& checkpoint,
                           detail::Collection<T, Space>& tables, LoadOptions options = {}) {
  detail::load_whole_tables(exec, checkpoint, *detail::Access::parts(tables), format_of<T>, nullptr,
                            options);
  return static_cast<const Checkpoint&>(checkpoint);
}

/// The same, and the optimizer's states, step counts, learning rate, loss scale and seed. The
/// rule's other settings and the other options stay as the program gave them.
template <Floating T, class Space, ExecutorFor<Space> Exec, class Rule>
Checkpoint load_checkpoint(const Exec& exec, const detail::CheckpointOrPath& checkpoint,
                           detail::Collection<T, Space>& tables, Optimizer<Rule, Space>& optimizer,
                           LoadOptions options = {}) {
  detail::load_whole_tables(exec, checkpoint, *detail::Access::parts(tables), format_of<T>,
                            detail::Access::parts(optimizer).get(), options);
  return static_cast<const Checkpoint&>(checkpoint);
}

}  // namespace jagged
