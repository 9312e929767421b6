// Selections of bags, of samples, and of values within bags.
//
// All keep weights, and take a Capacity or a JaggedOut as `dest`. With neither, a GPU call waits to
// learn the result's size. Errors in indices, offsets and capacity are recorded by a GPU.
#pragma once

#include <jagged/backend/inverse.hpp>
#include <jagged/ops/detail/gather_extents.hpp>

namespace jagged {
namespace detail {

template <class Offset>
struct PickBag {
  Bounds<Offset> source;
  IndexArray indices;
  Label label;
  JAGGED_HOST_DEVICE Extent operator()(Index i, Faults faults) const {
    const Index bag = indices[i];
    return check_index(i, bag, source.bags, label, faults) ? source.checked(bag, label, faults)
                                                           : Extent{};
  }
};

/// The positions of the values of `count` picks, as bags.
template <class Exec, class Offset, class Dest>
auto expand_picks(const Exec& exec, const PickBag<Offset>& pick, Index count, const Dest& dest) {
  Result<Exec, Offset, Offset, Dest> result(exec, pick.label, dest, count, 1, false);
  const auto starts = measure_picks(exec, pick.label, pick, count, result.offsets());
  result.allocate(result.offsets() + count);
  count_up(exec, result.bounds(), starts.data(), result.values());
  return result.finish();
}

template <class Offset>
struct PickSample {
  Bounds<Offset> source;
  IndexArray samples;
  Index chosen;
  Index batch_size;
  const Index* first_bags;
  const Offset* inverse;  // or null
  Index inverse_stride;

  JAGGED_HOST_DEVICE Extent operator()(Index i, Faults faults) const {
    const char* const label = "select_samples";
    const Index key = quotient(i, chosen), position = i - key * chosen, sample = samples[position];
    if (!check_index(position, sample, batch_size, label, faults)) return {};
    const Index bag = inverse ? inverse[key * inverse_stride + sample] : sample;
    if (!check_inverse_index(key, sample, bag, first_bags[key + 1] - first_bags[key], label,
                             faults))
      return {};
    return source.checked(first_bags[key] + bag, label, faults);
  }
};

template <class Exec, class Value, class Space, class Offset>
PickSample<Offset> pick_samples(const Exec& exec,
                                const KeyedJaggedView<Value, Space, Offset>& batch,
                                const Indices<Space>& samples, const Index* first_bags) {
  const auto& inverse = batch.inverse_indices();
  if (batch.strides().is_variable() && !inverse) {
    fail<ShapeError>("select_samples: a variable batch needs inverse indices");
  }
  const auto bags = inverse.value_or(MatrixView<const Offset, Space>());
  return {bounds_of(batch.bags()), samples.on(exec), samples.size(),
          batch.stride(),          first_bags,       bags.data(),
          bags.row_stride()};
}

template <class Offset>
struct PickSlice {
  Bounds<Offset> source;
  IndexArray starts;
  bool has_starts;
  Index max_length;
  Label label;

  JAGGED_HOST_DEVICE Extent operator()(Index bag, Faults faults) const {
    const Extent whole = source.checked(bag, label, faults);
    const Index start = has_starts ? starts[bag] : 0;
    if (!in_range(start, whole.size() + 1)) {
      faults.report(FaultKind::index, bag, label,
                    "bag # has # values, so its slice cannot start at #", bag, whole.size(), start);
      return {};
    }
    return {whole.first + start, whole.first + start + lesser(whole.size() - start, max_length)};
  }
};

template <class Exec, class Value, class Space, class Offset>
PickSlice<Offset> pick_slices(const Exec& exec, Label label,
                              const JaggedView<Value, Space, Offset>& bags,
                              const Indices<Space>* starts, Index max_length) {
  require_max_length(label, max_length);
  if (starts != nullptr && starts->size() != bags.size()) {
    fail<ShapeError>(label, ": ", starts->size(), " starts for ", bags.size(), " bags");
  }
  return {bounds_of(bags), starts ? starts->on(exec) : IndexArray(), starts != nullptr, max_length,
          label};
}

template <class Space, class Exec>
Buffer<Index, Space> upload_first_bags(const Exec& exec, const Strides& strides) {
  auto first_bags = host_table<Index>(strides.num_keys() + 1);
  for (Index key = 0; key < first_bags.size(); ++key) first_bags[key] = strides.first_bag(key);
  return upload(exec, first_bags);
}

template <class Mask>
struct CountKept {
  const Mask* mask;
  Index* counts;
  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    counts[e.at] = mask[e.at] != Mask{} ? 1 : 0;
  }
};

template <class Offset>
struct OffsetsOfKept {
  Bounds<Offset> source;
  const Index* kept_before;
  Offset* out;
  JAGGED_HOST_DEVICE void operator()(Index i) const {
    out[i] =
        static_cast<Offset>(kept_before[clamped<Index>(source.offsets[i], 0, source.capacity)]);
  }
};

template <class T>
struct CopyKept {
  const T* from;
  const Index* kept_before;
  Index width;
  Index capacity;
  T* to;
  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    const Index value = width == 1 ? e.at : quotient(e.at, width), place = kept_before[value];
    if (kept_before[value + 1] > place && place < capacity) to[place * width + e.col] = from[e.at];
  }
};

}  // namespace detail

/// Bag `i` of the result is `bags[indices[i]]`. Bags may be repeated or left out.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto select_bags(const Exec& exec, const JaggedView<Value, Space, Offset>& bags,
                 const detail::IndicesFor<Exec>& indices, const Dest& dest = {}) {
  const detail::PickBag<Offset> pick{detail::bounds_of(bags), indices.on(exec), "select_bags"};
  return detail::gather_extents(exec, pick.label, bags, indices.size(), pick, dest).finish();
}

/// Its gradient. `grad` is laid out like the result's values, and `out` like those of `bags`.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Grad,
          detail::OutputOf<Exec, T> Out>
void select_bags_backward(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                          const detail::IndicesFor<Exec>& indices, const Grad& grad, Out&& out) {
  const detail::PickBag<Offset> pick{detail::bounds_of(bags), indices.on(exec),
                                     "select_bags_backward"};
  detail::gather_extents_backward(exec, pick.label, bags, indices.size(), pick, grad, out);
}

/// A uniform batch of the same keys, whose sample `i` is `batch`'s sample `samples[i]`.
///
/// @throws ShapeError for a variable batch with no inverse indices, which has no samples.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto select_samples(const Exec& exec, const KeyedJaggedView<Value, Space, Offset>& batch,
                    const detail::IndicesFor<Exec>& samples, const Dest& dest = {}) {
  const Strides strides = Strides::uniform(batch.keys().size(), samples.size());
  const auto first_bags = detail::upload_first_bags<Space>(exec, batch.strides());
  return detail::gather_extents(exec, "select_samples", batch.bags(), strides.num_bags(),
                                detail::pick_samples(exec, batch, samples, first_bags.data()), dest)
      .finish(batch.keys(), strides);
}

/// Its gradient. `grad` is laid out like the result's values, and `out` like those of `batch`.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Grad,
          detail::OutputOf<Exec, T> Out>
void select_samples_backward(const Exec& exec, const KeyedJaggedView<T, Space, Offset>& batch,
                             const detail::IndicesFor<Exec>& samples, const Grad& grad, Out&& out) {
  const auto first_bags = detail::upload_first_bags<Space>(exec, batch.strides());
  detail::gather_extents_backward(
      exec, "select_samples_backward", batch.bags(), batch.keys().size() * samples.size(),
      detail::pick_samples(exec, batch, samples, first_bags.data()), grad, out);
}

/// Up to `max_length` values of each bag `b`, from `starts[b]`, which is at most its length.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto slice_bags(const Exec& exec, const JaggedView<Value, Space, Offset>& bags,
                const detail::IndicesFor<Exec>& starts, Index max_length, const Dest& dest = {}) {
  const auto pick = detail::pick_slices(exec, "slice_bags", bags, &starts, max_length);
  return detail::gather_extents(exec, pick.label, bags, bags.size(), pick, dest).finish();
}

/// Its gradient. `grad` is laid out like the result's values, and `out` like those of `bags`.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Grad,
          detail::OutputOf<Exec, T> Out>
void slice_bags_backward(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                         const detail::IndicesFor<Exec>& starts, Index max_length, const Grad& grad,
                         Out&& out) {
  const auto pick = detail::pick_slices(exec, "slice_bags_backward", bags, &starts, max_length);
  detail::gather_extents_backward(exec, pick.label, bags, bags.size(), pick, grad, out);
}

/// The first `max_length` values of each bag.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto truncate_bags(const Exec& exec, const JaggedView<Value, Space, Offset>& bags, Index max_length,
                   const Dest& dest = {}) {
  const auto pick = detail::pick_slices(
      exec, "truncate_bags", bags, static_cast<const detail::Indices<Space>*>(nullptr), max_length);
  return detail::gather_extents(exec, pick.label, bags, bags.size(), pick, dest).finish();
}

/// The values whose entry in `mask` is not zero. It has one for each value of `bags.capacity()`.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::ArrayIn<Exec> Mask, detail::Destination<Value, Space, Offset> Dest = Capacity>
  requires std::integral<detail::ValueOf<Mask>>
auto select_values(const Exec& exec, const JaggedView<Value, Space, Offset>& bags, const Mask& mask,
                   const Dest& dest = {}) {
  constexpr detail::Label label = "select_values";
  const auto* const keep = detail::require_like_values(label, "the mask", mask, bags.capacity(), 1);
  const auto bounds = detail::bounds_of(bags);
  detail::Result<Exec, Value, Offset, Dest> result(exec, label, dest, bags.size(), bags.width(),
                                                   bags.is_weighted());
  detail::check_offsets(exec, label, bounds);

  auto before = detail::scratch<Index>(exec, bags.capacity() + 1);
  jagged::fill(exec, before, 0);
  detail::for_elements(exec, bounds, 1,
                       detail::CountKept<detail::ValueOf<Mask>>{keep, before.data() + 1});
  detail::scan_in_place(exec, label, before.data(), bags.capacity());
  for_each_index(exec, bags.size() + 1,
                 detail::OffsetsOfKept<Offset>{bounds, before.data(), result.offsets()});
  result.allocate(before.data() + bags.capacity());

  const Index room = result.bounds().capacity;
  detail::for_elements(exec, bounds, bags.width(),
                       detail::CopyKept<Value>{bags.values().data(), before.data(), bags.width(),
                                               room, result.values()});
  if (bags.is_weighted()) {
    detail::for_elements(
        exec, bounds, 1,
        detail::CopyKept<float>{bags.weights().data(), before.data(), 1, room, result.weights()});
  }
  return result.finish();
}

/// Turns a gather of bags into the gather of their values: bag `i` of the result holds the
/// positions from `offsets[indices[i]]` up to `offsets[indices[i] + 1]`.
template <Executor Exec, detail::IndexListIn<Exec> Offsets, class Offset = detail::ValueOf<Offsets>,
          detail::Destination<Offset, detail::SpaceFor<Exec>, Offset> Dest = Capacity>
auto expand_permutation(const Exec& exec, const Offsets& offsets,
                        const detail::IndicesFor<Exec>& indices, const Dest& dest = {}) {
  constexpr detail::Label label = "expand_permutation";
  const MatrixView<const char, detail::SpaceFor<Exec>> no_values(nullptr, INT64_MAX, 0);
  const detail::PickBag<Offset> pick{detail::bounds_of(JaggedView(no_values, offsets)),
                                     indices.on(exec), label};
  return detail::expand_picks(exec, pick, indices.size(), dest);
}

JAGGED_REFUSE_OTHER_SPACES(select_bags);
JAGGED_REFUSE_OTHER_SPACES(select_samples);
JAGGED_REFUSE_OTHER_SPACES(slice_bags);
JAGGED_REFUSE_OTHER_SPACES(truncate_bags);
JAGGED_REFUSE_OTHER_SPACES(select_values);

}  // namespace jagged
