// Tables that own their weights, and pool a batch.
#pragma once

#include <jagged/lookup/collection.hpp>
#include <jagged/lookup/pooled_lookup.hpp>

namespace jagged {

/// Embedding tables of `T` in `Space`, and the features that are pooled in each. Outputs come in
/// the order of the tables, then of their features; a feature of several tables is named
/// `feature@table`. Move-only. Threads may share it for `forward`.
///
/// `T` is float, Half or BFloat16 for tables to train. For read-only tables, quantized or mapped
/// from a file, it is the list of their Formats, such as `AllFormats`.
template <class T = float, class Space = Host>
class EmbeddingBagCollection : public detail::CollectionOf<T, Space, /*Pooled=*/true> {
  using FormatList = detail::FormatsFor<T>;

 public:
  using detail::CollectionOf<T, Space, true>::CollectionOf;

  /// The columns of the output.
  const KeyedColumns& columns() const { return this->bound()->columns; }

  /// `pooled_lookup` into a new KeyedTensor. The batch's keys may come in any order, and may
  /// include others; unless they are `keys()`, each call binds a plan.
  template <Floating Out = float, ExecutorFor<Space> Exec, IndexType Id, class Offset>
  KeyedTensor<Out, Space> forward(const Exec& exec,
                                  const KeyedJaggedView<Id, Space, Offset>& batch) const {
    return detail::pool_into_new<FormatList, Out>(exec, *this->bound_for(exec, batch.keys()),
                                                  batch);
  }

  /// The same into the caller's matrix.
  template <ExecutorFor<Space> Exec, IndexType Id, class Offset, detail::ArrayOut<Exec> Out>
    requires detail::MatrixLike<Out> && Floating<detail::ValueOf<Out>>
  void forward(const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch, Out&& out) const {
    detail::pool_into<FormatList>(exec, *this->bound_for(exec, batch.keys()), batch,
                                  detail::as_matrix(out));
  }

  JAGGED_REFUSE_OTHER_SPACES_AND_IDS(forward, const);
};

}  // namespace jagged
