// The pooled rows of a variable batch: their flat layout, and their expansion to samples.
#pragma once

#include <jagged/lookup/detail/id_batch.hpp>
#include <jagged/lookup/lookup_plan.hpp>
#include <jagged/ops/bags/select.hpp>

namespace jagged {

/// Where the blocks of a flat pooled output lie: rank after rank, and within a rank feature after
/// feature, each block being [stride of its key for that rank, width].
class FlatLayout {
 public:
  /// @throws ShapeError unless `strides` has the plan's number of keys.
  template <class Space, class FormatList>
  FlatLayout(const LookupPlan<FormatList, Space>& plan, const Strides& strides)
      : FlatLayout(*detail::Access::plan(plan), strides) {}

  template <class Space>
  JAGGED_NOINLINE FlatLayout(const detail::BoundPlan<Space>& plan, const Strides& strides)
      : features_(plan.features.size()),
        starts_(detail::to_size(strides.num_ranks() * features_ + 1)) {
    if (strides.num_keys() != plan.batch_keys.size()) {
      detail::fail<ShapeError>("FlatLayout: the strides have ", strides.num_keys(),
                               " keys, but the plan ", plan.batch_keys.size());
    }
    for (Index rank = 0; rank < strides.num_ranks(); ++rank) {
      for (Index f = 0; f < features_; ++f) {
        starts_[detail::to_size(rank * features_ + f + 1)] =
            start(rank, f) + strides.stride(plan.key_of(f), rank) * plan.columns.width(f);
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
  std::vector<Index> starts_;
};

namespace detail {

template <class T>
struct ExpandPooled {
  const T* flat;
  Inverse inverse;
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
      const Index bag = inverse.bag_of(keys[f], sample);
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

template <class Exec, class T>
void expand_to_samples(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan,
                       const Strides& strides, const Inverse& inverse, const T* flat,
                       MatrixView<T, SpaceFor<Exec>> out) {
  if (out.empty()) return;
  const FlatLayout layout(plan, strides);
  // The functor's four tables go up as one.
  const Index features = plan.features.size(), ranks = strides.num_ranks();
  const Index keys = features + 1, first_bags = keys + features,
              blocks = first_bags + features * (ranks + 1);
  auto all = host_table<Index>(blocks + features * ranks);
  all[0] = 0;
  for (Index f = 0; f < features; ++f) {
    const Index key = plan.key_of(f);
    all[f + 1] = plan.columns.first(f + 1);
    all[keys + f] = key;
    all[first_bags + f * (ranks + 1)] = 0;
    for (Index rank = 0; rank < ranks; ++rank) {
      all[first_bags + f * (ranks + 1) + rank + 1] =
          strides.first_bag(key, rank + 1) - strides.first_bag(key);
      all[blocks + f * ranks + rank] = layout.start(rank, f);
    }
  }
  const auto uploaded = upload(exec, all);
  const Index* const up = uploaded.data();
  for_rows(exec, out.rows(), out.cols(), 8,
           ExpandPooled<T>{flat, inverse, features, ranks, up, up + keys, up + first_bags,
                           up + blocks, out.data(), out.row_stride()});
}

template <class Exec, class T>
void sum_over_samples(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan,
                      const Strides& strides, const Inverse& inverse,
                      MatrixView<const T, SpaceFor<Exec>> grad, T* flat) {
  const FlatLayout layout(plan, strides);
  for (Index f = 0; f < plan.features.size(); ++f) {
    const Index key = plan.key_of(f), width = plan.columns.width(f);
    Matrix<T, SpaceFor<Exec>> sums(exec.scratch(), strides.stride(key), width, uninitialized);
    sum_by_index(exec, inverse.bags + key * inverse.row_stride,
                 grad.block(0, plan.columns.first(f), grad.rows(), width), sums.view());
    for (Index rank = 0; rank < strides.num_ranks(); ++rank) {
      const Index first = strides.first_bag(key, rank) - strides.first_bag(key),
                  bags = strides.stride(key, rank);
      jagged::copy(exec, sums.view().block(first, 0, bags, width),
                   MatrixView<T, SpaceFor<Exec>>(flat + layout.start(rank, f), bags, width));
    }
  }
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
  const auto& bound = *detail::Access::plan(plan);
  detail::require_keys(label, bound, batch.keys());
  const detail::Inverse inverse = detail::require_inverse(label, detail::inverse_of(batch));
  const Index size = FlatLayout(plan, batch.strides()).size();
  const auto* const from = detail::require_like_values(label, "the flat input", flat, size, 1);
  detail::expand_to_samples(
      exec, bound, batch.strides(), inverse, from,
      detail::require_shape(label, "the output", out, batch.stride(), plan.columns().size()));
}

/// Its gradient: each bag's row in `grad_flat` becomes the sum over the samples that used it.
template <class Space, ExecutorFor<Space> Exec, class FormatList, class Value, class Offset,
          detail::ArrayIn<Exec> Grad, detail::OutputOf<Exec, detail::ValueOf<Grad>> Out>
void expand_pooled_backward(const Exec& exec, const LookupPlan<FormatList, Space>& plan,
                            const KeyedJaggedView<Value, Space, Offset>& batch, const Grad& grad,
                            Out&& grad_flat) {
  constexpr detail::Label label = "expand_pooled_backward";
  const auto& bound = *detail::Access::plan(plan);
  detail::require_keys(label, bound, batch.keys());
  const detail::Inverse inverse = detail::require_inverse(label, detail::inverse_of(batch));
  const Index size = FlatLayout(plan, batch.strides()).size();
  const auto from =
      detail::require_shape(label, "the gradient", grad, batch.stride(), plan.columns().size());
  detail::sum_over_samples<Exec, detail::ValueOf<Grad>>(
      exec, bound, batch.strides(), inverse, from,
      detail::require_like_values(label, "the output", grad_flat, size, 1));
}

}  // namespace jagged
