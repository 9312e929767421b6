// The pooled rows of a variable batch: their flat layout, and their expansion to samples.
#pragma once

#include <vector>

#include <jagged/embedding/lookup_plan.hpp>
#include <jagged/ops/select.hpp>

namespace jagged {

/// Where the blocks of a flat pooled output lie: rank after rank, and within a rank feature after
/// feature, each block being [stride of its key for that rank, width].
class FlatLayout {
 public:
  /// @throws ShapeError unless `strides` has the plan's number of keys.
  template <class Space, class FormatList>
  FlatLayout(const LookupPlan<FormatList, Space>& plan, const Strides& strides)
      : FlatLayout(*bound_features(plan), strides) {}

  template <class Space>
  FlatLayout(const detail::BoundFeatures<Space>& bound, const Strides& strides)
      : features_(bound.features.size()) {
    if (strides.num_keys() != bound.batch_keys.size()) {
      detail::fail<ShapeError>("FlatLayout: the strides have ", strides.num_keys(),
                               " keys, but the plan ", bound.batch_keys.size());
    }
    for (Index rank = 0; rank < strides.num_ranks(); ++rank) {
      for (Index f = 0; f < features_; ++f) {
        const Index bags = strides.stride(bound.key_positions[detail::to_size(f)], rank);
        starts_.push_back(starts_.back() + bags * bound.columns.width(f));
      }
    }
  }

  /// The number of elements in all.
  Index size() const { return starts_.back(); }

  /// The first element of a block. `start(r + 1) - start(r)` elements go to rank `r`.
  Index start(Index rank, Index feature = 0) const {
    return starts_[detail::to_size(rank * features_ + feature)];
  }

 private:
  Index features_;
  std::vector<Index> starts_{0};
};

namespace detail {

template <class T, class Offset>
struct ExpandPooled {
  const T* flat;
  const Offset* inverse;
  Index inverse_stride;
  Index features;
  Index ranks;
  const Index* columns;     // where each feature's start, and the last one's end
  const Index* keys;        // of each feature
  const Index* first_bags;  // [feature][rank], and each feature's end
  const Index* blocks;      // [feature][rank]: where in `flat`
  T* out;
  Index out_stride;

  JAGGED_HOST_DEVICE void operator()(Index sample, Index first, Index last, Faults faults) const {
    for (Index f = first_above(columns + 1, Index{0}, features, first);
         f < features && columns[f] < last; ++f) {
      const Index* const bags = first_bags + f * (ranks + 1);
      const Index bag = inverse[keys[f] * inverse_stride + sample];
      if (!check_inverse_index(keys[f], sample, bag, bags[ranks], "expand_pooled", faults))
        continue;
      const Index rank = first_above(bags + 1, Index{0}, ranks, bag);
      const T* const row =
          flat + blocks[f * ranks + rank] + (bag - bags[rank]) * (columns[f + 1] - columns[f]);
      for (Index col = greater(first, columns[f]), end = lesser(last, columns[f + 1]); col < end;
           ++col) {
        out[sample * out_stride + col] = row[col - columns[f]];
      }
    }
  }
};

template <class Value, class Space, class Offset>
MatrixView<const Offset, Space> require_inverse(
    std::string_view call, const Keys& bound, const KeyedJaggedView<Value, Space, Offset>& batch) {
  require_bound_keys(call, bound, batch.keys());
  if (!batch.inverse_indices()) {
    fail<ShapeError>(call,
                     ": a variable batch needs inverse indices to give a row for each sample; ",
                     "pooled_lookup_flat gives one for each bag");
  }
  return *batch.inverse_indices();
}

}  // namespace detail

/// Gives each sample the pooled rows that its inverse indices name. `flat` is as FlatLayout says,
/// and `out` is `batch.stride()` x `plan.columns().size()`.
///
/// @throws IndexError for an inverse index outside its key's bags, which a GPU records.
template <class Space, ExecutorFor<Space> Exec, class FormatList, class Value, class Offset,
          detail::ArrayIn<Exec> Flat, detail::OutputOf<Exec, detail::ValueOf<Flat>> Out>
void expand_pooled(const Exec& exec, const LookupPlan<FormatList, Space>& plan,
                   const KeyedJaggedView<Value, Space, Offset>& batch, const Flat& flat,
                   Out&& out) {
  constexpr detail::Label label = "expand_pooled";
  const auto inverse = detail::require_inverse(label, plan.batch_keys(), batch);
  const Strides& strides = batch.strides();
  const FlatLayout layout(plan, strides);
  const auto* const from =
      detail::parallel_to_values(label, "the flat input", flat, layout.size(), 1);
  const auto to = detail::shaped(label, "the output", out, batch.stride(), plan.columns().size());
  if (to.empty()) return;

  const std::vector<Index>& keys = bound_features(plan)->key_positions;
  std::vector<Index> first_bags, blocks;
  for (Index f = 0; f < std::ssize(keys); ++f) {
    const Index key = keys[detail::to_size(f)];
    for (Index rank = 0; rank <= strides.num_ranks(); ++rank) {
      first_bags.push_back(strides.first_bag(key, rank) - strides.first_bag(key));
      if (rank < strides.num_ranks()) blocks.push_back(layout.start(rank, f));
    }
  }
  const auto up = [&](const std::vector<Index>& table) {
    return detail::upload(exec, exec.scratch(), table);
  };
  detail::for_rows(
      exec, to.rows(), to.cols(), 8,
      detail::ExpandPooled<detail::ValueOf<Flat>, Offset>{
          from, inverse.data(), inverse.row_stride(), std::ssize(keys), strides.num_ranks(),
          up(plan.columns().offset_per_key()).data(), up(keys).data(), up(first_bags).data(),
          up(blocks).data(), to.data(), to.row_stride()});
}

/// Its gradient: each bag's row in `grad_flat` becomes the sum over the samples that used it.
template <class Space, ExecutorFor<Space> Exec, class FormatList, class Value, class Offset,
          detail::ArrayIn<Exec> Grad, detail::OutputOf<Exec, detail::ValueOf<Grad>> Out>
void expand_pooled_backward(const Exec& exec, const LookupPlan<FormatList, Space>& plan,
                            const KeyedJaggedView<Value, Space, Offset>& batch, const Grad& grad,
                            Out&& grad_flat) {
  using T = detail::ValueOf<Grad>;
  constexpr detail::Label label = "expand_pooled_backward";
  const auto inverse = detail::require_inverse(label, plan.batch_keys(), batch);
  const Strides& strides = batch.strides();
  const FlatLayout layout(plan, strides);
  const auto from =
      detail::shaped(label, "the gradient", grad, batch.stride(), plan.columns().size());
  T* const to = detail::parallel_to_values(label, "the output", grad_flat, layout.size(), 1);

  for (Index f = 0; f < plan.columns().keys().size(); ++f) {
    const Index key = bound_features(plan)->key_positions[detail::to_size(f)],
                width = plan.columns().width(f);
    Matrix<T, Space> sums(exec.scratch(), strides.stride(key), width, uninitialized);
    jagged::index_select_backward(exec, inverse.row(key),
                                  from.block(0, plan.columns().first(f), from.rows(), width), sums);
    for (Index rank = 0; rank < strides.num_ranks(); ++rank) {
      const Index first = strides.first_bag(key, rank) - strides.first_bag(key),
                  bags = strides.stride(key, rank);
      jagged::copy(exec, sums.view().block(first, 0, bags, width),
                   MatrixView<T, Space>(to + layout.start(rank, f), bags, width));
    }
  }
}

}  // namespace jagged
