// Lookup with no pooling: a row for each id.
#pragma once

#include <jagged/backend/args/pooled.hpp>
#include <jagged/lookup/detail/cached_ids.hpp>
#include <jagged/lookup/detail/special_features.hpp>
#include <jagged/lookup/lookup_plan.hpp>
#include <jagged/ops/result.hpp>

namespace jagged {
namespace detail {

JAGGED_DEFERRED Strides feature_strides(Span<const Index> keys, const Strides& strides) {
  if (!strides.is_variable()) return Strides::uniform(keys.size(), strides.stride());
  std::vector<Index> entries;
  for (const Index key : keys) {
    for (Index rank = 0; rank < strides.num_ranks(); ++rank) {
      entries.push_back(strides.stride(key, rank));
    }
  }
  return Strides::variable(keys.size(), strides.num_ranks(), entries);
}

/// The offsets of the list's own bags.
struct WriteListOffsets {
  IdList list;
  const Index* first_bags;  // of each feature in the output, or null if the batch is uniform
  IndexOutput out;

  JAGGED_HOST_DEVICE void operator()(Index f, Index first, Index last, Faults /*faults*/) const {
    const Index key = list.features[f].key, from = list.first_bag(key), shift = list.shift(f);
    const Index to = first_bags != nullptr ? first_bags[f] : f * list.batch_size;
    for (Index i = first; i < lesser(last, list.first_bag(key + 1) - from); ++i) {
      out.set(to + i + 1, list.offset(from + i + 1) - shift);
    }
  }
};

template <class Exec, class Offset>
void write_list_offsets(const Exec& exec, const IdList& list, const Strides& strides, Offset* out) {
  std::vector<Index> first_bags;
  for (Index f = 0; strides.is_variable() && f < strides.num_keys(); ++f) {
    first_bags.push_back(strides.first_bag(f));
  }
  jagged::fill(exec, Span<Offset, SpaceFor<Exec>>(out, 1), 0);
  for_rows(exec, list.num_features, list.batch_size, 16,
           WriteListOffsets{list, detail::upload(exec, first_bags).data(), out});
}

template <class FormatList, class Out, class Exec, class Space, class Id, class Offset, class Dest>
auto look_up_sequences(const Exec& exec, const BoundPlan<Space>& bound,
                       const KeyedJaggedView<Id, Space, Offset>& batch, Dest dest) {
  constexpr Label label = "sequence_lookup";
  require_pooling(label, bound, /*pooled=*/false);
  [[maybe_unused]] const Use use(exec, bound.order);
  const ListedIds<Space> ids = list_ids(exec, label, bound, {label, batch}, nullptr);
  const IdList& list = ids.list;
  const Index entries = ids.most_entries;
  if constexpr (std::same_as<Dest, Capacity>) {
    if (!dest.values && !batch.has_totals()) dest.values = entries;
  }

  Strides strides = feature_strides(bound.key_positions, batch.strides());
  Result<Exec, Out, Offset, Dest> result(exec, label, dest, strides.num_bags(), bound.widest,
                                         /*weighted=*/false);
  result.allocate(list.starts + list.num_features, entries);
  write_list_offsets(exec, list, strides, result.offsets());
  const MatrixView<Out, Space> rows(result.values(), result.bounds().capacity, bound.widest);
  if (std::same_as<Dest, Capacity> && !result.exact()) jagged::fill(exec, rows, Out(0.0f));
  if (!rows.empty()) {
    SequenceArgs args{list, rows.cols(), rows.data(), rows.rows(), rows.row_stride()};
    const CacheTurn<Space> turn(exec, bound.tables->caches);
    Buffer<Index, Space> slots;
    if (!bound.tables->caches.empty()) {
      args.list.rows = fetch_for_lookup(exec, bound, list, slots);
      args.list.features = bound.uploaded_tiles.data();
    }
    run_sequence_lookup<LookupTypes<FormatList, Id, Out>>(exec, args);
    if (!bound.special.empty()) {
      for_listed_bags(
          exec, list, rows.rows(),
          ZeroPaddingRows{bound.special.data(), bytes_of(rows.data()), rows.cols() * size_of<Out>});
    }
  }
  if (const auto& inverse = batch.inverse_indices()) {
    const auto out = result.allocate_inverse_indices(list.num_features, inverse->cols());
    for (Index f = 0; f < list.num_features; ++f) {
      jagged::copy(exec, inverse->row(bound.key_of(f)), out.row(f));
    }
  }
  return result.finish(bound.columns.keys(), std::move(strides));
}

}  // namespace detail

/// Gives each id its row. The plan's features must have `Pooling::none`, and so one width.
///
/// The result has a key for each feature, with the bags of that feature's key and no weights. Its
/// values are rows of `Out`, feature after feature, from offset 0. A skipped or padding id gets
/// zeros.
///
/// This never waits. If the host knows neither the batch's totals nor a capacity, the result has
/// room for as many ids as the batch's buffer could hold. Spare rows are zeros.
///
/// @throws IndexError for an id outside its table, OffsetError for offsets that fall or leave the
///         ids, or CapacityError. A GPU records these.
template <Floating Out = float, class Space, ExecutorFor<Space> Exec, class FormatList,
          IndexType Id, class Offset>
KeyedJaggedTensor<Out, Space, Offset> sequence_lookup(
    const Exec& exec, const LookupPlan<FormatList, Space>& plan,
    const KeyedJaggedView<Id, Space, Offset>& batch, Capacity capacity = {}) {
  return detail::look_up_sequences<FormatList, Out>(exec, *detail::Access::plan(plan), batch,
                                                    capacity);
}

/// The same into the caller's buffers, whose spare rows it leaves alone.
template <class Space, ExecutorFor<Space> Exec, class FormatList, IndexType Id, class Offset,
          Floating Out>
KeyedJaggedView<Out, Space, Offset> sequence_lookup(const Exec& exec,
                                                    const LookupPlan<FormatList, Space>& plan,
                                                    const KeyedJaggedView<Id, Space, Offset>& batch,
                                                    const JaggedOut<Out, Space, Offset>& out) {
  return detail::look_up_sequences<FormatList, Out>(exec, *detail::Access::plan(plan), batch, out);
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(sequence_lookup);

}  // namespace jagged
