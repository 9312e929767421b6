// Tables that own their weights, and give each id its row.
#pragma once

#include <jagged/lookup/collection.hpp>
#include <jagged/lookup/sequence_lookup.hpp>

namespace jagged {

/// As EmbeddingBagCollection, with no pooling. All tables have one width.
template <class T = float, class Space = Host>
class EmbeddingCollection : public detail::CollectionOf<T, Space, /*Pooled=*/false> {
  using FormatList = detail::FormatsFor<T>;

 public:
  using detail::CollectionOf<T, Space, false>::CollectionOf;

  /// `sequence_lookup` into a new KeyedJaggedTensor, with a key for each feature. The batch's keys
  /// may come in any order, and may include others; unless they are `keys()`, it binds a plan.
  template <Floating Out = float, ExecutorFor<Space> Exec, IndexType Id, class Offset>
  KeyedJaggedTensor<Out, Space, Offset> forward(const Exec& exec,
                                                const KeyedJaggedView<Id, Space, Offset>& batch,
                                                Capacity capacity = {}) const {
    return detail::look_up_sequences<FormatList, Out>(exec, *this->bound_for(exec, batch.keys()),
                                                      batch, capacity);
  }

  /// The same into the caller's buffers.
  template <ExecutorFor<Space> Exec, IndexType Id, class Offset, Floating Out>
  KeyedJaggedView<Out, Space, Offset> forward(const Exec& exec,
                                              const KeyedJaggedView<Id, Space, Offset>& batch,
                                              const JaggedOut<Out, Space, Offset>& out) const {
    return detail::look_up_sequences<FormatList, Out>(exec, *this->bound_for(exec, batch.keys()),
                                                      batch, out);
  }

  JAGGED_REFUSE_OTHER_SPACES_AND_IDS(forward, const);
};

}  // namespace jagged
