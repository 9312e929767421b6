// Bags of bags: outer offsets that count the bags of a tensor, as a user's count their visits.
#pragma once

#include <jagged/ops/bags/select.hpp>

namespace jagged {

/// Outer bag `i` holds the bags of `inner` from `outer[i]` up to `outer[i + 1]`.
template <class Value, class Space = Host, IndexType Offset = std::int64_t>
struct TwoLevels {
  Buffer<Offset, Space> outer;
  JaggedTensor<Value, Space, Offset> inner;
};

namespace detail {

template <class Offset>
struct CheckOuterBag {
  Bounds<Offset> outer;
  Label label;

  JAGGED_HOST_DEVICE void operator()(Index bag, Faults faults) const {
    const Extent extent{outer.offsets[bag], outer.offsets[lesser(bag + 1, outer.bags)]};
    if (outer.is_range(extent)) return;
    faults.report(FaultKind::offsets, bag, label,
                  "outer bag # runs from # to #, which is no range of the # inner bags", bag,
                  extent.first, extent.last, outer.capacity);
  }
};

template <class Exec, class Offset>
Bounds<Offset> checked_outer(const Exec& exec, Label label,
                             Span<const Offset, SpaceFor<Exec>> outer, Index inner_bags) {
  if (outer.empty()) fail<ShapeError>(label, ": even no outer bags have one offset");
  const Bounds<Offset> bounds{outer.data(), outer.size() - 1, inner_bags};
  for_each_index(exec, outer.size(), CheckOuterBag<Offset>{bounds, label});
  return bounds;
}

/// Bags beyond those that were chosen are empty.
template <class Offset>
struct PickInnerBag {
  PickBag<Offset> pick;
  const Offset* chosen;

  JAGGED_HOST_DEVICE Extent operator()(Index i, Faults faults) const {
    return i < *chosen ? pick(i, faults) : Extent{};
  }
};

/// All the values of an outer bag, which lie together.
template <class Offset>
struct PickOuterValues {
  PickBag<Offset> outer;
  Bounds<Offset> inner;

  JAGGED_HOST_DEVICE Extent operator()(Index i, Faults faults) const {
    const Extent bags = outer(i, faults);
    return inner.safe(bags.first, bags.size());
  }
};

}  // namespace detail

/// Checks that the `outer` offsets rise within the bags of `inner`, and that its own do too.
///
/// @throws OffsetError, which a GPU records.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec>
void validate(const Exec& exec, std::type_identity_t<Span<const Offset, Space>> outer,
              const JaggedView<Value, Space, Offset>& inner) {
  detail::checked_outer(exec, "validate", outer, inner.size());
  detail::check_offsets(exec, "validate", detail::bounds_of(inner));
}

/// Outer bag `i` of the result is outer bag `indices[i]`, with its inner bags and any weights.
/// Unless it is given room for both, a GPU call waits. Spare inner bags are empty.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec>
TwoLevels<Value, Space, Offset> select_outer_bags(
    const Exec& exec, std::type_identity_t<Span<const Offset, Space>> outer,
    const JaggedView<Value, Space, Offset>& inner, const detail::IndicesFor<Exec>& indices,
    Capacity inner_bags = {}, Capacity values = {}) {
  constexpr detail::Label label = "select_outer_bags";
  const detail::PickBag<Offset> pick_outer{detail::checked_outer(exec, label, outer, inner.size()),
                                           indices.on(exec), "select_outer_bags: inner_bags"};
  const auto chosen = detail::expand_picks(exec, pick_outer, indices.size(), inner_bags);
  const detail::PickInnerBag<Offset> pick{{detail::bounds_of(inner), chosen.values().data(), label},
                                          chosen.offsets().data() + indices.size()};
  return {detail::clone(exec, exec.allocator(), chosen.offsets()),
          detail::gather_extents(exec, label, inner, chosen.capacity(), pick, values).finish()};
}

/// Its gradient. `grad` is laid out like the result's values, and `out` like those of `inner`.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Grad,
          detail::OutputOf<Exec, T> Out>
void select_outer_bags_backward(const Exec& exec,
                                std::type_identity_t<Span<const Offset, Space>> outer,
                                const JaggedView<T, Space, Offset>& inner,
                                const detail::IndicesFor<Exec>& indices, const Grad& grad,
                                Out&& out) {
  constexpr detail::Label label = "select_outer_bags_backward";
  const detail::PickOuterValues<Offset> pick{
      {detail::checked_outer(exec, label, outer, inner.size()), indices.on(exec), label},
      detail::bounds_of(inner)};
  detail::gather_extents_backward(exec, label, inner, indices.size(), pick, grad, out);
}

JAGGED_REFUSE_OTHER_SPACES(select_outer_bags);

}  // namespace jagged
