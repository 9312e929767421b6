// What the two sharded collections share.
#pragma once

#include <jagged/dist/collections/detail/sharded_lookup.hpp>

namespace jagged::detail {

template <class T, class Space>
class ShardedTables {
 public:
  /// These, the `plan()`, the `options()` and the `communicator()` are those that it was made with.
  const std::vector<TableConfig>& configs() const { return parts_->layout->configs; }
  const ShardingPlan& plan() const { return parts_->layout->plan; }
  const ShardedOptions& options() const { return parts_->options; }
  const Communicator& communicator() const { return *parts_->comm; }

  /// The keys that a batch needs, in the order of their first use.
  const Keys& keys() const { return parts_->whole->batch_keys; }

  /// This rank's part of a table, if it has one.
  /// @throws KeyError if there is no such table.
  std::optional<Shard> shard(std::string_view table) const {
    const TableView<Space>* const held = find(table);
    if (held == nullptr) return std::nullopt;
    return Shard{communicator().rank(), held->origin(), held->rows(), held->dim()};
  }

  /// That part's weights, or no rows.
  MatrixView<T, Space> weights(std::string_view table) {
    const TableView<Space>* const held = find(table);
    return held != nullptr ? weights_of<T>(*held) : MatrixView<T, Space>();
  }
  MatrixView<const T, Space> weights(std::string_view table) const {
    return const_cast<ShardedTables&>(*this).weights(table);
  }

  /// The same for a table that may have a cache, as `TableView::flushed` gives them.
  MatrixView<T, Space> weights(const ExecutorFor<Space> auto& exec, std::string_view table) {
    const TableView<Space>* const held = find(table);
    return held != nullptr ? weights_of<T>(held->flushed(exec)) : MatrixView<T, Space>();
  }
  MatrixView<const T, Space> weights(const ExecutorFor<Space> auto& exec,
                                     std::string_view table) const {
    const TableView<Space>* const held = find(table);
    return held != nullptr ? weights_of<T>(held->read_only().flushed(exec))
                           : MatrixView<T, Space>();
  }

  /// Those of that part's cache, or zeros. Waits.
  CacheStats read_cache_stats(const ExecutorFor<Space> auto& exec, std::string_view table) const {
    const TableView<Space>* const held = find(table);
    return detail::read_cache_stats(exec, held != nullptr ? Access::cache(*held).get() : nullptr);
  }

  /// That part's id map, whose rows are counted from the part's first.
  /// @throws ShapeError if that part has none.
  std::optional<IdMap<Space>> id_map(std::string_view table) const {
    const TableView<Space>* const held = find(table);
    return held != nullptr ? std::optional(held->id_map()) : std::nullopt;
  }

  /// With `track_changes`, the version of its last checkpoint or delta; before any, 0.
  Index saved_version() const { return parts_->lineage.version; }

  /// Checks this rank's batch, and starts sending its ids. They travel until the `forward`, so
  /// start the next batch before training on this one. Ranks may have any number of samples, and
  /// keys in any order. Collective; waits for the executor.
  ///
  /// @throws On every rank alike, whatever a lookup would on any.
  template <ExecutorFor<Space> Exec, IndexType Id, class Offset>
  ShardedBatch<Space, Offset> start(const Exec& exec,
                                    const KeyedJaggedView<Id, Space, Offset>& batch) const {
    ShardedBatch<Space, Offset> input;
    collectively([&] { start_batch(exec, *parts_, batch, input.parts_); });
    return input;
  }

  JAGGED_REFUSE_OTHER_SPACES_AND_IDS(start, const);

 protected:
  template <class Exec>
  ShardedTables(const Exec& exec, const Communicator& comm, std::vector<TableConfig>&& configs,
                const ShardingPlan& plan, const ShardedOptions& options, bool pooled) {
    collectively([&] {
      parts_ = make_sharded_tables(exec, comm, std::move(configs), plan, options, pooled,
                                   format_of<T>, make_block<Exec, T>);
    });
  }

  ShardedTables(ShardedTables&&) noexcept = default;
  ShardedTables& operator=(ShardedTables&&) noexcept = default;
  ~ShardedTables() = default;

  const KeyedColumns& whole_columns() const { return parts_->whole->columns; }

  template <class Exec, class Offset>
  void look_up(const Exec& exec, ShardedBatch<Space, Offset>& input,
               FunctionRef<MatrixView<float, Space>()> make_out) const {
    collectively([&] {
      sharded_forward(exec, *parts_, input.parts_.flight.get(), make_out,
                      parts_->layout->has_maps
                          ? pooled_kernel_of<Exec, LookupTypes<Formats<T>, Index, float>>
                          : pooled_kernel_of<Exec, LookupTypes<Formats<T>, LocalId, float>>);
    });
  }

 private:
  friend struct Access;

  const TableView<Space>* find(std::string_view name) const {
    find_table(parts_->whole->tables->names, name);
    const Index t = parts_->local.position(name);
    return t >= 0 ? &(*parts_->local.plan->tables)[t] : nullptr;
  }

  Shared<ShardedParts<Space>> parts_;
};

}  // namespace jagged::detail
