// Opens a checkpoint, and loads it.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include <jagged/io/manifest.hpp>
#include <jagged/io/safetensors.hpp>

namespace jagged {
namespace detail {

inline std::string folder_of(const std::string& path) {
  return path.substr(0, path.rfind('/') + 1);
}

/// A checkpoint's files, all checked against its manifest.
class SavedPlanes {
 public:
  explicit SavedPlanes(const std::string& path)
      : main_(open_safetensors(path)), manifest_(read_manifest(main_)) {
    std::vector<std::string> names;
    for (const SavedTable& table : manifest_.tables) {
      names.push_back(table.config.name);
      for (std::size_t plane = 0; plane < table.planes.size(); ++plane) {
        for (const SavedBlock& block : table.planes[plane]) {
          open_block(block, plane == 0 ? dtype_of_format(table.format) : DType::fp32);
        }
      }
    }
    if (std::unordered_set(names.begin(), names.end()).size() != names.size()) {
      fail<ParseError>(path, ": two of its tables have one name");
    }
    names_ = std::move(names);
  }

  const ArrayFile& main_file() const { return main_; }
  const Manifest& manifest() const { return manifest_; }

  const SavedTable& table(const std::string& name) const {
    if (!names_.contains(name)) {
      fail<KeyError>(main_.path(), ": no table '", name, "' among ", names_.summary());
    }
    return manifest_.tables[to_size(names_.position(name))];
  }

  const StoredArray& array(const SavedBlock& block) const {
    return (block.file.empty() ? main_ : others_.at(block.file))[block.tensor];
  }

  void require_tables(const std::vector<TableConfig>& configs, Format format) const {
    for (const TableConfig& config : configs) {
      const SavedTable& saved = table(config.name);
      if (saved.config.rows == config.rows && saved.config.dim == config.dim &&
          saved.format == format) {
        continue;
      }
      fail<ShapeError>(main_.path(), ": table '", config.name, "' was saved as ",
                       to_string(saved.format), " ", saved.config.rows, " x ", saved.config.dim,
                       ", but is ", to_string(format), " ", config.rows, " x ", config.dim,
                       " here");
    }
  }

  template <class Rule>
  void require_rule() const {
    const auto& saved = manifest_.optimizer;
    if (!saved) fail<ShapeError>(main_.path(), ": it was saved without an optimizer");
    if (saved->rule == rule_name<Rule>() && saved->element_states == element_states<Rule> &&
        saved->row_states == row_states<Rule>) {
      return;
    }
    fail<ShapeError>(main_.path(), ": it has the state of ", excerpt(saved->rule), " (",
                     saved->element_states, " for each weight, ", saved->row_states,
                     " for each row), not that of '", rule_name<Rule>(), "' (",
                     element_states<Rule>, ", ", row_states<Rule>,
                     "); load only the tables to change the rule");
  }

  /// Queues the copy of that block of a plane which starts at `origin` and has the shape of `to`.
  template <class Exec, class T, class Space>
  void read(const Exec& exec, const std::string& name, Index plane, Origin origin,
            MatrixView<T, Space> to) const {
    for (const SavedBlock& block : table(name).planes[to_size(plane)]) {
      const Index row = greater(block.first_row, origin.row),
                  col = greater(block.first_col, origin.col);
      const Index rows = lesser(block.first_row + block.rows, origin.row + to.rows()) - row;
      const Index cols = lesser(block.first_col + block.cols, origin.col + to.cols()) - col;
      if (rows <= 0 || cols <= 0) continue;
      const auto part = to.block(row - origin.row, col - origin.col, rows, cols);
      jagged::copy(
          exec,
          array(block).bytes().block(row - block.first_row, (col - block.first_col) * size_of<T>,
                                     rows, cols * size_of<T>),
          bytes_view(part));
    }
  }

  /// All but the states. Only this part of a load allocates, so it goes first.
  template <class Exec, class Rule, class Space>
  void restore(const Exec& exec, Optimizer<Rule, Space>& optimizer) const {
    const SavedOptimizer& saved = *manifest_.optimizer;
    optimizer.set_seed(exec, saved.options.seed);
    jagged::fill(exec, optimizer.progress(), saved.progress);
    jagged::fill(exec, optimizer.learning_rate(), bit_cast<float>(saved.learning_rate_bits));
    jagged::fill(exec, optimizer.loss_scale(), bit_cast<float>(saved.loss_scale_bits));
  }

 private:
  void open_block(const SavedBlock& block, DType type) try {
    if (!block.file.empty() && !others_.contains(block.file)) {
      // Beside the manifest's name, or, if that is a link, beside the manifest.
      std::string folder = folder_of(main_.path());
      if (!file_exists(folder + block.file)) folder = folder_of(resolved_path(main_.path()));
      others_.emplace(block.file, open_safetensors(folder + block.file));
    }
    const StoredArray& stored = array(block);
    const Shape shape{block.rows, block.cols};
    if (stored.dtype() == type && stored.shape() == shape) return;
    fail<ParseError>(stored.where(), ": it is ", stored.description(), ", but the manifest says ",
                     to_string(type), " ", shape_text(shape));
  } catch (const KeyError& error) {
    throw ParseError(error.what());
  }

  ArrayFile main_;
  Manifest manifest_;
  std::map<std::string, ArrayFile> others_;
  Keys names_;
};

}  // namespace detail

/// What `save_checkpoint` wrote, mapped. Opening it checks everything but the numbers themselves.
/// Copies are cheap.
///
///     const Checkpoint saved("model.safetensors");
///     EmbeddingBagCollection<float> tables(exec, saved.configs(), saved.collection_options());
///     Optimizer optimizer(exec, tables, Adam{}, *saved.optimizer_options());
///     load_checkpoint(exec, saved, tables, optimizer);
class Checkpoint {
 public:
  /// @throws FileError, or ParseError with the file, the tensor and the cause.
  explicit Checkpoint(const std::string& path)
      : saved_(std::make_shared<const detail::SavedPlanes>(path)) {}

  std::vector<TableConfig> configs() const {
    std::vector<TableConfig> all;
    for (const detail::SavedTable& table : saved_->manifest().tables) all.push_back(table.config);
    return all;
  }

  const CollectionOptions& collection_options() const { return saved_->manifest().options; }

  /// Nothing if it was saved without an optimizer.
  std::optional<OptimizerOptions> optimizer_options() const {
    const auto& optimizer = saved_->manifest().optimizer;
    return optimizer ? std::optional(optimizer->options) : std::nullopt;
  }

  /// The arrays and metadata that were saved with it, among its own.
  const ArrayFile& file() const { return saved_->main_file(); }

  /// The weights, for a collection to serve: in place, except for tables that were saved in shards.
  template <ExecutorFor<Host> Exec>
  std::vector<Table<>> tables(const Exec& exec) const {
    std::vector<Table<>> all;
    for (const detail::SavedTable& table : saved_->manifest().tables) {
      const TableConfig& config = table.config;
      if (table.planes[0].size() == 1) {
        all.push_back(saved_->array(table.planes[0][0]).table(config.name));
        continue;
      }
      detail::with_element(table.format, [&]<class T>(T /*element*/) {
        if constexpr (Floating<T>) {
          const auto whole =
              std::make_shared<Matrix<T>>(exec, config.rows, config.dim, uninitialized);
          saved_->read(exec, config.name, 0, {}, whole->view());
          all.emplace_back(TableView(*whole, config.name), whole);
        }
      });
    }
    return all;
  }

 private:
  friend const detail::SavedPlanes& saved_planes(const Checkpoint& self) { return *self.saved_; }

  std::shared_ptr<const detail::SavedPlanes> saved_;
};

/// Copies the weights of each of the collection's tables, found by name. Waits.
/// @throws KeyError or ShapeError if one is missing, or has another shape or type. Nothing has then
///         changed.
template <Floating T, class Space, ExecutorFor<Space> Exec>
void load_checkpoint(const Exec& exec, const Checkpoint& checkpoint,
                     detail::Collection<T, Space>& tables) {
  const detail::SavedPlanes& saved = saved_planes(checkpoint);
  saved.require_tables(tables.configs(), format_of<T>);
  for (const TableConfig& config : tables.configs()) {
    saved.read(exec, config.name, 0, {}, tables.weights(config.name));
  }
  exec.synchronize();
}

/// The same, and the optimizer's states, step counts, learning rate, loss scale and seed. The
/// rule's other settings and the other options stay as the program gave them.
template <Floating T, class Space, ExecutorFor<Space> Exec, class Rule>
void load_checkpoint(const Exec& exec, const Checkpoint& checkpoint,
                     detail::Collection<T, Space>& tables, Optimizer<Rule, Space>& optimizer) {
  const detail::SavedPlanes& saved = saved_planes(checkpoint);
  saved.require_rule<Rule>();
  saved.require_tables(tables.configs(), format_of<T>);
  detail::require_same_tables("load_checkpoint", shapes_of(optimizer), *bound_features(tables));
  saved.restore(exec, optimizer);
  for (const TableConfig& config : tables.configs()) {
    for (Index which = 0; which < optimizer.num_states; ++which) {
      saved.read(exec, config.name, 1 + which, {}, optimizer.state(config.name, which));
    }
  }
  jagged::load_checkpoint(exec, checkpoint, tables);
}

/// Either, from a path. Returns the checkpoint, for its extras.
template <Floating T, class Space, ExecutorFor<Space> Exec, class... Rule>
Checkpoint load_checkpoint(const Exec& exec, const std::string& path,
                           detail::Collection<T, Space>& tables,
                           Optimizer<Rule, Space>&... optimizer) {
  Checkpoint checkpoint(path);
  jagged::load_checkpoint(exec, checkpoint, tables, optimizer...);
  return checkpoint;
}

}  // namespace jagged
