// The two ends of the all-to-all that sends each key to the rank that owns it. The transport is
// the caller's: nothing here communicates.
#pragma once

#include <jagged/ops/exchange/stagger.hpp>
#include <jagged/ops/keyed/permute.hpp>

namespace jagged {

/// How many entries of each of the DistTensors go to each rank. A list is empty if that tensor is
/// not sent. `values` counts values, each of which has `width` elements.
struct DistSplits {
  /// One count for each rank, as in `values`, `strides` and `weights`.
  std::vector<Index> lengths;
  std::vector<Index> values;
  std::vector<Index> strides;
  std::vector<Index> weights;
};

/// What a rank sends, each cut by the DistSplits. `values` and `weights` are views of the batch.
template <class Value, class Space = Host, class Offset = std::int64_t>
struct DistTensors {
  /// That of each bag.
  Buffer<Offset, Space> lengths;
  Span<const Value, Space> values;
  /// The stride of each key, on the host, if the batch is variable.
  std::optional<std::vector<Index>> strides;
  std::optional<Span<const float, Space>> weights;
};

/// What a rank has received: the parts from rank 0, then those from rank 1, and so on.
template <class Value, class Space = Host, class Offset = std::int64_t>
struct DistReceived {
  /// The number of senders.
  Index world_size = 1;
  /// These and the `values` are as in DistTensors.
  Span<const Offset, Space> lengths;
  Span<const Value, Space> values;
  /// If the batches were variable, the received strides: ranks x local keys.
  std::optional<std::vector<Index>> strides = std::nullopt;
  /// If the batches had any.
  std::optional<Span<const float, Space>> weights = std::nullopt;
  /// If they were uniform, each sender's `stride()`.
  std::vector<Index> stride_per_rank = {};
  /// The number of elements in a value.
  Index width = 1;
};

/// The names of the tensors that are sent, in TorchRec's order.
template <class Value, class Space, class Offset>
std::vector<std::string> dist_labels(const KeyedJaggedView<Value, Space, Offset>& batch) {
  std::vector<std::string> labels{"lengths", "values"};
  if (batch.strides().is_variable()) labels.emplace_back("strides");
  if (batch.is_weighted()) labels.emplace_back("weights");
  return labels;
}

/// The counts to send when `key_splits[r]` consecutive keys go to rank `r`.
///
/// @throws ShapeError unless they add up to the keys, and `batch.has_totals()`.
template <class Value, class Space, class Offset>
DistSplits dist_splits(const KeyedJaggedView<Value, Space, Offset>& batch,
                       const IndexList& key_splits) {
  const auto keys = detail::key_boundaries("dist_splits", key_splits, batch.keys().size());
  const std::vector<Index> values = batch.offset_per_key();
  DistSplits splits;
  for (std::size_t rank = 0; rank + 1 < keys.size(); ++rank) {
    const Index first = keys[rank], last = keys[rank + 1];
    splits.lengths.push_back(batch.strides().first_bag(last) - batch.strides().first_bag(first));
    splits.values.push_back(values[detail::to_size(last)] - values[detail::to_size(first)]);
  }
  if (batch.strides().is_variable()) splits.strides = key_splits.to_vector();
  if (batch.is_weighted()) splits.weights = splits.values;
  return splits;
}

/// The tensors to send. Does not wait.
///
/// @throws ShapeError unless `batch.has_totals()`.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec>
DistTensors<Value, Space, Offset> dist_tensors(const Exec& exec,
                                               const KeyedJaggedView<Value, Space, Offset>& batch) {
  const std::vector<Index> starts = batch.offset_per_key();
  const Index first = starts.front(), count = starts.back() - first, width = batch.bags().width();
  DistTensors<Value, Space, Offset> tensors{jagged::lengths(exec, batch.bags()),
                                            batch.values().subspan(first * width, count * width),
                                            std::nullopt, std::nullopt};
  if (batch.strides().is_variable()) tensors.strides = batch.stride_per_key();
  if (batch.is_weighted()) tensors.weights = batch.weights().subspan(first, count);
  return tensors;
}

template <class Value, class Space, class Offset, class Exec,
          class Advice = detail::advice::keep_the_owner_in_a_variable>
void dist_tensors(const Exec&, const KeyedJaggedTensor<Value, Space, Offset>&& temporary) = delete;

namespace detail {

/// Where each sender's bags start among the received ones, and where the last one's end.
std::vector<Index> sender_starts(const auto& received, Index keys) {
  const Index ranks = received.world_size;
  if (!received.strides) {
    if (std::ssize(received.stride_per_rank) != ranks) {
      fail<ShapeError>("dist_init: stride_per_rank has ", received.stride_per_rank.size(),
                       " entries for ", ranks, " ranks; a variable batch gives strides instead");
    }
    std::vector<Index> starts = prefix_sums("dist_init: stride_per_rank", received.stride_per_rank);
    for (Index& start : starts) start = checked_product("dist_init", start, keys);
    return starts;
  }
  if (std::ssize(*received.strides) != keys * ranks) {
    fail<ShapeError>("dist_init: ", received.strides->size(), " strides, but ", keys, " keys from ",
                     ranks, " ranks need ", keys * ranks);
  }
  const std::vector<Index> all = prefix_sums("dist_init: strides", *received.strides);
  std::vector<Index> starts;
  for (Index rank = 0; rank <= ranks; ++rank) starts.push_back(all[to_size(rank * keys)]);
  return starts;
}

struct CheckReceivedTotal {
  IndexArray total;
  Index values;
  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const {
    if (total[0] == values) return;
    faults.report(FaultKind::offsets, 0, "dist_init",
                  "the lengths add up to #, but there are # values", total[0], values);
  }
};

}  // namespace detail

/// The batch of this rank's `keys`, key-major, with the senders inside each key in
/// `stagger_order`. Uniform batches make one whose stride is their sum; variable ones make a
/// [keys, world size] matrix with columns in that order. Does not wait. `dest` is as for `permute`.
///
/// @throws ShapeError if the stagger does not divide the world size, or the counts disagree.
/// @throws OffsetError if lengths are negative or do not add up to the values; a GPU records it.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Value, Space, Offset> Dest = Capacity>
auto dist_init(const Exec& exec, const Keys& keys,
               const DistReceived<Value, Space, Offset>& received, Index stagger = 1,
               const Dest& dest = {}) {
  const std::vector<Index> order = stagger_order(received.world_size, stagger);
  const std::vector<Index> first_bags = detail::sender_starts(received, keys.size());
  if (first_bags.back() != received.lengths.size()) {
    detail::fail<ShapeError>("dist_init: the strides describe ", first_bags.back(),
                             " bags, but there are ", received.lengths.size(), " lengths");
  }
  const Index width = received.width;
  if (width < 1 || received.values.size() % width != 0) {
    detail::fail<ShapeError>("dist_init: ", received.values.size(),
                             " elements do not make values of width ", width);
  }

  auto offsets = detail::scratch<Offset>(exec, received.lengths.size() + 1);
  const JaggedView<Value, Space, Offset> source(
      MatrixView<const Value, Space>(received.values.data(), received.values.size() / width, width),
      offsets, received.weights);
  detail::cumsum(exec, "dist_init", received.lengths, offsets, 1, 1, true);
  for_each_index(exec, 1,
                 detail::CheckReceivedTotal{offsets.data() + source.size(), source.capacity()});
  // The walk trusts the offsets. Our CPU has thrown by now, but another host back end may not have.
  if constexpr (on_host<Space>) exec.synchronize();

  const Index count = keys.size(), segments = count * received.world_size;
  // In the result's order: each sender's next bag, and its stride for each key or for all.
  std::vector<Index> next_bags, placed;
  for (const Index rank : order) {
    next_bags.push_back(first_bags[detail::to_size(rank)]);
    if (!received.strides) placed.push_back(received.stride_per_rank[detail::to_size(rank)]);
  }
  for (Index key = 0; received.strides && key < count; ++key) {
    for (const Index rank : order)
      placed.push_back((*received.strides)[detail::to_size(rank * count + key)]);
  }
  const auto list_runs = [&](const auto& add_run) {
    const Index ranks = received.world_size, step = received.strides ? ranks : 0;
    Index* const next = next_bags.data();
    const Index* strides = placed.data();
    for (Index key = 0; key < count; ++key, strides += step) {
      for (Index p = 0; p < ranks; ++p)
        add_run(std::exchange(next[p], next[p] + strides[p]), strides[p]);
    }
  };
  detail::Result<Exec, Value, Offset, Dest> result(exec, "dist_init", dest, source.size(), width,
                                                   source.is_weighted());
  if (!detail::walk_short_runs</*Checks=*/false>("dist_init", source, segments, source.capacity(),
                                                 list_runs, result)) {
    detail::RunList<Value, Space, Offset> runs(segments);
    runs.add_runs(source, list_runs);
    runs.gather(exec, "dist_init", width, source.is_weighted(), source.capacity(), result);
  }
  if (received.strides) {
    return result.finish(keys, Strides::variable(keys.size(), received.world_size, placed));
  }
  const auto samples = detail::prefix_sums("dist_init: stride_per_rank", received.stride_per_rank);
  return result.finish(keys, Strides::uniform(keys.size(), samples.back()));
}

}  // namespace jagged
