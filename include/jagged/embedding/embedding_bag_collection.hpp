// Tables that own their weights, and pool a batch.
#pragma once

#include <utility>
#include <vector>

#include <jagged/embedding/collection.hpp>
#include <jagged/embedding/pooled_lookup.hpp>

namespace jagged {

/// Embedding tables of `T` in `Space`, and the features that are pooled in each. Outputs come in
/// the order of the tables, then of their features; a feature of several tables is named
/// `feature@table`. Move-only. Threads may share it for `forward`.
///
/// `T` is float, Half or BFloat16 for tables to train. For read-only tables, quantized or mapped
/// from a file, it is the list of their Formats, such as `AllFormats`.
template <class T = float, class Space = Host>
class EmbeddingBagCollection : public detail::Collection<T, Space> {
 public:
  /// @throws ShapeError or KeyError for a bad or repeated configuration; OutOfMemory.
  template <ExecutorFor<Space> Exec>
  EmbeddingBagCollection(const Exec& exec, std::vector<TableConfig> configs,
                         CollectionOptions options = {})
    requires Floating<T>
      : detail::Collection<T, Space>(exec, detail::with_pooling(std::move(configs), true),
                                     options) {}

  /// Shares existing tables, one for each configuration.
  /// @throws ShapeError also if one has another shape, or a format outside `T`.
  template <ExecutorFor<Space> Exec>
  EmbeddingBagCollection(const Exec& exec, std::vector<TableConfig> configs,
                         std::vector<Table<Space>> tables, CollectionOptions options = {})
    requires(!Floating<T>)
      : detail::Collection<T, Space>(exec, detail::with_pooling(std::move(configs), true),
                                     std::move(tables), options) {}

  /// The columns of the output.
  const KeyedColumns& columns() const { return bound_features(*this)->columns; }

  /// `pooled_lookup` into a new KeyedTensor. The batch's keys may come in any order, and may
  /// include others; unless they are `keys()`, each call binds a plan.
  template <Floating Out = float, ExecutorFor<Space> Exec, IndexType Id, class Offset>
  KeyedTensor<Out, Space> forward(const Exec& exec,
                                  const KeyedJaggedView<Id, Space, Offset>& batch) const {
    return jagged::pooled_lookup<Out>(exec, this->plan_for(exec, batch.keys()), batch);
  }

  /// The same into the caller's matrix.
  template <ExecutorFor<Space> Exec, IndexType Id, class Offset, detail::ArrayOut<Exec> Out>
  void forward(const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch, Out&& out) const {
    jagged::pooled_lookup(exec, this->plan_for(exec, batch.keys()), batch, out);
  }

  JAGGED_REFUSE_OTHER_SPACES_AND_IDS(forward, const);
};

}  // namespace jagged
