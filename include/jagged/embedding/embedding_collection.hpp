// Tables that own their weights, and give each id its row.
#pragma once

#include <utility>
#include <vector>

#include <jagged/embedding/collection.hpp>
#include <jagged/embedding/sequence_lookup.hpp>

namespace jagged {

/// As EmbeddingBagCollection, with no pooling. All tables have one width.
template <class T = float, class Space = Host>
class EmbeddingCollection : public detail::Collection<T, Space> {
 public:
  /// @throws ShapeError or KeyError for a bad or repeated configuration; OutOfMemory.
  template <ExecutorFor<Space> Exec>
  EmbeddingCollection(const Exec& exec, std::vector<TableConfig> configs,
                      CollectionOptions options = {})
    requires Floating<T>
      : detail::Collection<T, Space>(exec, detail::with_pooling(std::move(configs), false),
                                     options) {}

  /// Shares existing tables, one for each configuration.
  /// @throws ShapeError also if one has another shape, or a format outside `T`.
  template <ExecutorFor<Space> Exec>
  EmbeddingCollection(const Exec& exec, std::vector<TableConfig> configs,
                      std::vector<Table<Space>> tables, CollectionOptions options = {})
    requires(!Floating<T>)
      : detail::Collection<T, Space>(exec, detail::with_pooling(std::move(configs), false),
                                     std::move(tables), options) {}

  /// `sequence_lookup` into a new KeyedJaggedTensor, with a key for each feature. The batch's keys
  /// may come in any order, and may include others; unless they are `keys()`, each call binds a
  /// plan.
  template <Floating Out = float, ExecutorFor<Space> Exec, IndexType Id, class Offset>
  KeyedJaggedTensor<Out, Space, Offset> forward(const Exec& exec,
                                                const KeyedJaggedView<Id, Space, Offset>& batch,
                                                Capacity capacity = {}) const {
    return jagged::sequence_lookup<Out>(exec, this->plan_for(exec, batch.keys()), batch, capacity);
  }

  /// The same into the caller's buffers.
  template <ExecutorFor<Space> Exec, IndexType Id, class Offset, Floating Out>
  KeyedJaggedView<Out, Space, Offset> forward(const Exec& exec,
                                              const KeyedJaggedView<Id, Space, Offset>& batch,
                                              const JaggedOut<Out, Space, Offset>& out) const {
    return jagged::sequence_lookup(exec, this->plan_for(exec, batch.keys()), batch, out);
  }

  JAGGED_REFUSE_OTHER_SPACES_AND_IDS(forward, const);
};

}  // namespace jagged
