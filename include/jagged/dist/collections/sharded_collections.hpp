// Collections whose tables are spread over ranks.
#pragma once

#include <jagged/dist/collections/sharded_tables.hpp>

namespace jagged {

/// An EmbeddingBagCollection of which each rank holds only its shards, and gives it only its own
/// samples. The results are those of the unsharded one, to rounding, under every plan.
///
///     ShardedEmbeddingBagCollection<float> tables(exec, comm, configs, plan);
///     auto input = tables.start(exec, batch);
///     const auto pooled = tables.forward(exec, input);
///
/// Making it, `start` and `forward` are collective: every rank makes them in the same order, and an
/// error on one is the same error on all. They wait for the executor. `comm` must outlive it.
template <Floating T = float, class Space = Host>
class ShardedEmbeddingBagCollection : public detail::ShardedTables<T, Space> {
 public:
  /// @throws ShapeError or KeyError if the plan does not fit, or the ranks' differ; OutOfMemory.
  ShardedEmbeddingBagCollection(const ExecutorFor<Space> auto& exec, const Communicator& comm,
                                std::vector<TableConfig> configs, const ShardingPlan& plan,
                                const ShardedOptions& options = {})
      : detail::ShardedTables<T, Space>(exec, comm, std::move(configs), plan, options, true) {}

  /// The columns of the output, in the declared order.
  const KeyedColumns& columns() const { return this->whole_columns(); }

  /// Writes a row for each of this rank's samples.
  template <ExecutorFor<Space> Exec, class Offset>
  void forward(const Exec& exec, ShardedBatch<Space, Offset>& input,
               detail::FloatsOut<Exec> out) const {
    this->look_up(exec, input, [&] { return out; });
  }

  template <ExecutorFor<Space> Exec, class Offset>
  KeyedTensor<float, Space> forward(const Exec& exec, ShardedBatch<Space, Offset>& input) const {
    Matrix<float, Space> out;
    this->look_up(exec, input, [&] {
      return (out = {exec, input.stride(), columns().size(), uninitialized}).view();
    });
    return {columns(), std::move(out)};
  }

  /// `start` and `forward` in one, for when no step follows.
  template <ExecutorFor<Space> Exec, IndexType Id, class Offset>
  KeyedTensor<float, Space> forward(const Exec& exec,
                                    const KeyedJaggedView<Id, Space, Offset>& batch) const {
    auto input = this->start(exec, batch);
    return forward(exec, input);
  }

  JAGGED_REFUSE_OTHER_SPACES_AND_IDS(forward, const);
};

/// The same for an EmbeddingCollection.
template <Floating T = float, class Space = Host>
class ShardedEmbeddingCollection : public detail::ShardedTables<T, Space> {
 public:
  template <ExecutorFor<Space> Exec>
  ShardedEmbeddingCollection(const Exec& exec, const Communicator& comm,
                             std::vector<TableConfig> configs, const ShardingPlan& plan,
                             const ShardedOptions& options = {})
      : detail::ShardedTables<T, Space>(exec, comm, std::move(configs), plan, options, false) {}

  /// A row for each of this rank's ids, as `sequence_lookup` gives them.
  template <ExecutorFor<Space> Exec, class Offset>
  KeyedJaggedTensor<float, Space, Offset> forward(const Exec& exec,
                                                  ShardedBatch<Space, Offset>& input) const {
    const auto& kept = detail::Access::parts(input);
    std::optional<KeyedJaggedTensor<float, Space, Offset>> result;
    this->look_up(exec, input, [&] {
      const std::vector<Index>& totals = kept.flight->first_entries();
      const Index dim = this->configs().empty() ? 0 : this->configs().front().dim;
      Matrix<float, Space> rows(exec, totals.back(), dim, uninitialized);
      const MatrixView<float, Space> out = rows;
      std::optional<Matrix<Offset, Space>> inverse;
      if (kept.inverse) inverse = kept.inverse->to(exec);
      result.emplace(kept.flight->whole->columns.keys(), kept.flight->strides,
                     JaggedTensor<float, Space, Offset>(std::move(rows), kept.offsets.to(exec)),
                     std::move(inverse));
      result->set_totals(totals);
      return out;
    });
    return std::move(*result);
  }

  template <ExecutorFor<Space> Exec, IndexType Id, class Offset>
  KeyedJaggedTensor<float, Space, Offset> forward(
      const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch) const {
    auto input = this->start(exec, batch);
    return forward(exec, input);
  }

  JAGGED_REFUSE_OTHER_SPACES_AND_IDS(forward, const);
};

}  // namespace jagged
