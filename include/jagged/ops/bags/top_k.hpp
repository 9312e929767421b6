// The largest values of each bag.
//
// A CPU keeps a heap for each bag. A device sorts all the values at once, which is as balanced
// whatever the lengths.
#pragma once

#include <algorithm>

#include <jagged/backend/args/search.hpp>
#include <jagged/ops/bags/select.hpp>

namespace jagged {

/// What `top_k` finds.
template <class Bags, class Positions>
struct TopK {
  /// The largest values of each bag, largest first.
  Bags values;
  /// Laid out like those values: where in its bag each one was.
  Positions positions;
};

namespace detail {

/// As `rank_of`, for any Number.
template <class T>
JAGGED_HOST_DEVICE auto rank_of_number(T value) {
  if constexpr (std::integral<T>) {
    return value;
  } else if constexpr (std::same_as<T, double>) {
    return rank_of_real<Index>(value, 0x7ff0000000000000);
  } else {
    return rank_of(value);
  }
}

template <class T, class Offset>
struct Contest {
  const T* values;
  Bounds<Offset> bags;
  Bounds<Offset> winners;  // no bag of which is longer than its own
  Index* places;
};

/// Fills `places` with those of the best of `count` values, in order.
template <class T>
void keep_best(const T* values, Index count, Span<Index> places) {
  if (places.empty()) return;
  const auto is_better = [values](Index a, Index b) {
    const auto x = rank_of_number(values[a]), y = rank_of_number(values[b]);
    return x != y ? x > y : a < b;
  };
  Index *const heap = places.data(), *const end = heap + places.size();
  for (Index i = 0; i < places.size(); ++i) heap[i] = i;
  std::make_heap(heap, end, is_better);
  auto worst = rank_of_number(values[*heap]);
  for (Index i = places.size(); i < count; ++i) {
    if (rank_of_number(values[i]) <= worst) [[likely]]
      continue;
    std::pop_heap(heap, end, is_better);
    end[-1] = i;
    std::push_heap(heap, end, is_better);
    worst = rank_of_number(values[*heap]);
  }
  std::sort_heap(heap, end, is_better);
}

template <class T, class Offset>
struct KeepInHeap : Contest<T, Offset> {
  void operator()(Index bag) const {
    const Extent all = this->bags.safe(bag), kept = this->winners.safe(bag);
    keep_best(this->values + all.first, all.size(), {this->places + kept.first, kept.size()});
  }
};

/// A rank of 32 bits shares its key with its bag. A wider one breaks ties.
template <class T>
struct KeyByRank {
  static constexpr int bag_shift = sizeof(T) == 8 ? 0 : 32;

  const T* values;
  Index* keys;
  Index* ties;

  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    const Index rank = rank_of_number(values[e.at]);
    keys[e.at] = e.bag << bag_shift | (bag_shift > 0 ? INT32_MAX - rank : 0);
    if constexpr (bag_shift == 0) ties[e.at] = ~rank;
  }
};

template <class Offset>
struct TakeSortedPlaces {
  Bounds<Offset> bags;
  const Index* positions;
  Index* places;

  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    const Extent own = bags.safe(e.bag);
    const Index at = own.first - clamped<Index>(bags.offsets[0], 0, own.first) + e.rank;
    places[e.at] = e.rank < own.size() ? positions[at] - own.first : 0;
  }
};

/// Fills each bag of the winners with the places of the best, in order. If offsets lie, those may
/// be any numbers.
template <class Exec, class T, class Offset>
void find_best(const Exec& exec, Label label, const Contest<T, Offset>& contest) {
  const Bounds<Offset> bags = contest.bags;
  if constexpr (on_host<SpaceFor<Exec>>) {
    for_each_index(exec, bags.bags, KeepInHeap<T, Offset>{contest},
                   size_of<T> * (bags.capacity / greater<Index>(bags.bags, 1) + 8));
  } else {
    if (bags.bags > INT32_MAX) fail<OverflowError>(label, ": ", bags.bags, " bags exceed 2^31");
    constexpr int shift = KeyByRank<T>::bag_shift;
    SortedPairs pairs(exec, bags.capacity, bags.bags << shift);
    auto ties = scratch<Index>(exec, shift == 0 ? bags.capacity : 0);
    jagged::fill(exec, ties, 0);
    for_elements(exec, bags, 1, KeyByRank<T>{contest.values, pairs.keys(), ties.data()});
    shift == 0 ? pairs.sort_breaking_ties(ties.data()) : pairs.sort();
    for_elements(exec, contest.winners, 1,
                 TakeSortedPlaces<Offset>{bags, pairs.positions(), contest.places});
  }
}

/// Between the entries of `bags` at some places, and a list that is laid out like those places.
template <class T, class Offset, bool Gathering>
struct MoveByPlace {
  Bounds<Offset> bags;
  IndexArray places;
  const T* from;
  T* to;
  Label label;

  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults faults) const {
    const Extent own = bags.safe(e.bag);
    if (!check_index(e.at, places[e.at], own.size(), label, faults)) return;
    const Index there = own.first + places[e.at];
    to[Gathering ? e.at : there] = from[Gathering ? there : e.at];
  }
};

template <class T>
struct ZeroElements {
  T* out;
  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const { out[e.at] = 0; }
};

template <class Value, class Space, class Offset>
void require_scalars(Label label, const JaggedView<Value, Space, Offset>& bags) {
  if (bags.width() != 1)
    fail<ShapeError>(label, ": each value is a row of ", bags.width(), ", but must be one number");
}

/// `make_places(count)` gives room for so many.
template <class Exec, class T, class Space, class Offset, class Dest, class MakePlaces>
auto take_top(const Exec& exec, const JaggedView<T, Space, Offset>& bags, Index k, const Dest& dest,
              const MakePlaces& make_places) {
  constexpr Label label = "top_k";
  require_scalars(label, bags);
  const Bounds<Offset> bounds = bounds_of(bags);
  Result<Exec, T, Offset, Dest> result(exec, label, dest, bags.size(), 1, bags.is_weighted());
  measure_picks(exec, label,
                PickSlice<Offset>{bounds, {}, false, require_count("top_k: k", k), label},
                bags.size(), result.offsets());
  result.allocate(result.offsets() + bags.size());
  Index* const places = make_places(result.bounds().capacity);
  find_best(exec, label, Contest<T, Offset>{bags.values().data(), bounds, result.bounds(), places});
  const auto gather = [&]<class U>(const U* from, U* to) {
    for_elements(exec, result.bounds(), 1,
                 MoveByPlace<U, Offset, true>{bounds, places, from, to, label});
  };
  gather(bags.values().data(), result.values());
  if (bags.is_weighted()) gather(bags.weights().data(), result.weights());
  return result.finish();
}

}  // namespace detail

/// The `k` largest values of each bag, or all of a shorter one, largest first and with any weights.
/// Of equal values the earlier is first, and NaN is last. With no Capacity, a GPU call waits.
///
///     // bags = [1, 5, 3], [2]
///     const auto [values, positions] = top_k(exec, bags, 2);  // [5, 3], [2];  1, 2, 0
template <Number T, class Space, class Offset, ExecutorFor<Space> Exec>
auto top_k(const Exec& exec, const JaggedView<T, Space, Offset>& bags, Index k,
           Capacity capacity = {}) {
  Buffer<Index, Space> positions;
  auto values = detail::take_top(exec, bags, k, capacity, [&](Index count) {
    positions = Buffer<Index, Space>(exec, count);
    return positions.data();
  });
  return TopK<decltype(values), Buffer<Index, Space>>{std::move(values), std::move(positions)};
}

/// The same into the caller's buffers. `positions` is as long as the values of `out`.
template <Number T, class Space, class Offset, ExecutorFor<Space> Exec>
JaggedView<T, Space, Offset> top_k(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                                   Index k, const JaggedOut<T, Space, Offset>& out,
                                   std::type_identity_t<Span<Index, Space>> positions) {
  return detail::take_top(exec, bags, k, out, [&](Index count) {
    return detail::require_like_values("top_k", "the list of positions", positions, count, 1);
  });
}

/// Its gradient, from the `result`'s bags and their `positions`. `grad` is laid out like those, and
/// `out` like the values of `bags`.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Grad,
          detail::OutputOf<Exec, T> Out>
void top_k_backward(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                    const JaggedView<T, Space, Offset>& result,
                    std::type_identity_t<Span<const Index, Space>> positions, const Grad& grad,
                    Out&& out) {
  constexpr detail::Label label = "top_k_backward";
  detail::require_scalars(label, bags);
  if (result.size() != bags.size())
    detail::fail<ShapeError>(label, ": the result has ", result.size(), " bags, not ", bags.size());
  detail::require_like_values(label, "the list of positions", positions, result.capacity(), 1);
  const T* const from =
      detail::require_like_values(label, "the gradient", grad, result.capacity(), 1);
  T* const to = detail::require_like_values(label, "the output", out, bags);
  const auto bounds = detail::bounds_of(bags);
  detail::check_offsets(exec, label, bounds);
  detail::check_offsets(exec, label, detail::bounds_of(result));
  detail::for_elements(exec, bounds, 1, detail::ZeroElements<T>{to});
  detail::for_elements(
      exec, detail::bounds_of(result), 1,
      detail::MoveByPlace<T, Offset, false>{bounds, positions.data(), from, to, label});
}

JAGGED_REFUSE_OTHER_SPACES(top_k);

}  // namespace jagged
