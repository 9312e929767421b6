// Cuts within bags.
//
// All keep weights, and take a Capacity or a JaggedOut for each result. With neither, a GPU call
// waits to learn its size. Errors in offsets, lengths and capacity are recorded by a GPU.
#pragma once

#include <jagged/ops/detail/gather_extents.hpp>

namespace jagged {

/// The end of a bag from which something is counted.
enum class From : std::uint8_t { start, end };

/// Each bag's values before a cut, and after it.
template <class Bags>
struct SplitBags {
  /// Those before it; `tail` has the rest.
  Bags head;
  Bags tail;
};

namespace detail {

/// A parameter that takes one length for all bags, or a list with one for each.
template <class Space>
struct Lengths : Indices<Space> {
  using Indices<Space>::Indices;
  template <std::integral Count>
  Lengths(Count for_all) : each(static_cast<Index>(for_all)) {}

  std::optional<Index> each;
};

/// The values on one side of a cut.
template <class Offset>
struct PickSide {
  Bounds<Offset> source;
  IndexArray lengths;
  Index length;  // of every bag's cut, or -1
  bool clamps;   // a cut beyond its bag
  From from;
  From side;
  Label label;

  JAGGED_HOST_DEVICE Extent operator()(Index bag, Faults faults) const {
    const Extent whole = source.checked(bag, label, faults);
    Index cut = length >= 0 ? length : lengths[bag];
    if (clamps) cut = lesser(cut, whole.size());
    if (!in_range(cut, whole.size() + 1)) {
      faults.report(FaultKind::index, bag, label, "bag # has # values, so # cannot be cut from it",
                    bag, whole.size(), cut);
      return {};
    }
    const Index at = from == From::start ? whole.first + cut : whole.last - cut;
    return side == From::start ? Extent{whole.first, at} : Extent{at, whole.last};
  }
};

template <class Value, class Space, class Offset>
PickSide<Offset> pick_last(Label label, const JaggedView<Value, Space, Offset>& bags,
                           Index max_length) {
  require_max_length(label, max_length);
  return {bounds_of(bags), {}, max_length, true, From::end, From::end, label};
}

}  // namespace detail

/// Cuts each bag in two, `lengths` values from its start or its end: one number for all bags, or a
/// list. Its gradient is `concat_bags`.
///
///     // bags = [1, 2, 3], [4]
///     const auto [history, last] = split_bags(exec, bags, 1, From::end);  // [1, 2], [];  [3], [4]
///
/// @throws ShapeError for a list of another size, or IndexError for a cut beyond its bag.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto split_bags(const Exec& exec, const JaggedView<Value, Space, Offset>& bags,
                const std::type_identity_t<detail::Lengths<Space>>& lengths,
                From from = From::start, const Dest& head = {}, const Dest& tail = {}) {
  constexpr detail::Label label = "split_bags";
  if (!lengths.each && lengths.size() != bags.size())
    detail::fail<ShapeError>(label, ": ", lengths.size(), " lengths for ", bags.size(), " bags");
  const Index each = lengths.each ? detail::require_count("split_bags: length", *lengths.each) : -1;
  const auto take = [&](From side, const Dest& dest) {
    const detail::PickSide<Offset> pick{
        detail::bounds_of(bags), lengths.on(exec), each, false, from, side, label};
    return detail::gather_extents(exec, label, bags, bags.size(), pick, dest).finish();
  };
  return SplitBags<decltype(take(from, head))>{take(From::start, head), take(From::end, tail)};
}

/// The last `max_length` values of each bag: the newest of a history.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto last_in_bags(const Exec& exec, const JaggedView<Value, Space, Offset>& bags, Index max_length,
                  const Dest& dest = {}) {
  const auto pick = detail::pick_last("last_in_bags", bags, max_length);
  return detail::gather_extents(exec, pick.label, bags, bags.size(), pick, dest).finish();
}

/// Its gradient. `grad` is laid out like the result's values, and `out` like those of `bags`.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Grad,
          detail::OutputOf<Exec, T> Out>
void last_in_bags_backward(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                           Index max_length, const Grad& grad, Out&& out) {
  const auto pick = detail::pick_last("last_in_bags_backward", bags, max_length);
  detail::gather_extents_backward(exec, pick.label, bags, bags.size(), pick, grad, out);
}

JAGGED_REFUSE_OTHER_SPACES(split_bags);
JAGGED_REFUSE_OTHER_SPACES(last_in_bags);

}  // namespace jagged
