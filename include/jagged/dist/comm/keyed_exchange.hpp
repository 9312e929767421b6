// The all-to-all that sends each key of a batch to the rank that owns it.
#pragma once

#include <jagged/dist/comm/agreement.hpp>
#include <jagged/ops/exchange/exchange.hpp>
#include <jagged/ops/keyed/read_back.hpp>
#include <jagged/ops/keyed/validate.hpp>

namespace jagged {

/// How a batch travelled, and so how the results of looking it up go back.
struct KeyRoute {
  /// The numbers of `bags` and `values` in one rank's part of one key.
  struct Segment {
    Index bags;
    Index values;
  };

  /// Where each rank's keys start among all, and where the last one's end.
  std::vector<Index> first_keys;
  /// The senders, in the order that they have inside each received key.
  std::vector<Index> order;
  /// This rank's part of every key.
  std::vector<Segment> sent;
  /// Each rank's part of this one's keys: [rank][key].
  std::vector<Segment> received;
  /// Each rank's `stride()`, if the batches are uniform.
  std::optional<std::vector<Index>> stride_per_rank;

  /// The number of ranks.
  Index world_size() const { return std::ssize(order); }
  /// The number of keys that this rank owns.
  Index local_keys() const { return std::ssize(received) / world_size(); }
  /// Where a rank's keys start among all.
  Index first_key(Index rank) const { return first_keys[detail::to_size(rank)]; }
  /// What a rank sent of one of this rank's keys.
  const Segment& from(Index rank, Index key) const {
    return received[detail::to_size(rank * local_keys() + key)];
  }
};

/// What a keyed all-to-all gives.
template <class Value, class Space = Host, IndexType Offset = std::int64_t>
struct ReceivedBatch {
  /// As `dist_init` lays it out, with its totals.
  KeyedJaggedTensor<Value, Space, Offset> batch;
  /// For the exchange that takes the results back.
  KeyRoute route;
};

/// A keyed all-to-all under way. Move-only.
template <class Value, class Space = Host, IndexType Offset = std::int64_t>
class [[nodiscard]] PendingBatch {
 public:
  /// For the library: `make_batch(detail::Fingerprint&)` returns a checked view with its totals,
  /// and may throw on any rank.
  PendingBatch(const Executor auto& exec, const Communicator& comm, std::string_view call,
               Span<const Index> key_splits, Index stagger, const auto& make_batch)
      : state_(std::make_unique<State>()) {
    State& s = *state_;
    DistSplits splits;
    const auto notes = detail::agree(
        exec, comm, call, "their keys, splits or stagger, or in having weights or a variable batch",
        [&](detail::Proposal& proposal) {
          const KeyedJaggedView<Value, Space, Offset> batch = make_batch(proposal.shared);
          splits = s.prepare(exec, comm, batch, key_splits, stagger);
          proposal.shared.add(batch.keys(), key_splits, stagger, batch.is_weighted(), s.width,
                              batch.strides().is_variable(), sizeof(Value), sizeof(Offset));
          for (std::size_t r = 0; r < proposal.notes.size(); ++r) {
            proposal.notes[r] = {splits.lengths[r], splits.values[r], batch.strides().stride()};
          }
        });
    detail::agree_on_success(exec, comm, call, [&] { s.make_room(exec, comm, splits, notes); });
    s.counts->start(exec);
    s.payload->start(exec);
  }

  /// Once, on the executor that started it. It allocates the result, which may fail on one rank.
  ReceivedBatch<Value, Space, Offset> wait(const ExecutorFor<Space> auto& exec) {
    if (!state_) detail::fail<ShapeError>("this exchange has been waited for already");
    const std::unique_ptr<State> s = std::move(state_);
    s->counts->wait(exec);
    s->payload->wait(exec);
    const KeyRoute& route = s->route;
    DistReceived<Value, Space, Offset> parts{route.world_size(), s->lengths, s->values};
    parts.width = s->width;
    if (s->outgoing.weights) parts.weights = s->weights.view();
    if (route.stride_per_rank) {
      parts.stride_per_rank = *route.stride_per_rank;
    } else {
      parts.strides.emplace();
      for (const KeyRoute::Segment& segment : route.received)
        parts.strides->push_back(segment.bags);
    }
    auto batch = jagged::dist_init(exec, s->keys, parts, s->stagger);
    std::vector<Index> totals{0};
    for (Index key = 0; key < route.local_keys(); ++key) {
      totals.push_back(totals.back());
      for (Index r = 0; r < route.world_size(); ++r) totals.back() += route.from(r, key).values;
    }
    batch.set_totals(std::move(totals));
    return {std::move(batch), std::move(s->route)};
  }

 private:
  struct State {
    DistSplits prepare(const Executor auto& exec, const Communicator& comm,
                       const KeyedJaggedView<Value, Space, Offset>& batch,
                       Span<const Index> key_splits, Index nodes) {
      if (key_splits.size() != comm.size()) {
        detail::fail<ShapeError>("keyed all-to-all: ", key_splits.size(), " splits for ",
                                 comm.size(), " ranks");
      }
      route.order = stagger_order(comm.size(), stagger = nodes);
      route.first_keys =
          detail::key_boundaries("keyed all-to-all", key_splits, batch.keys().size());
      for (const Index count : batch.length_per_key()) {
        route.sent.push_back({batch.strides().stride(std::ssize(route.sent)), count});
      }
      if (!batch.strides().is_variable()) route.stride_per_rank.emplace();
      keys = batch.keys().slice(route.first_key(comm.rank()), key_splits[comm.rank()]);
      width = batch.bags().width();
      outgoing = jagged::dist_tensors(exec, batch);
      return dist_splits(batch, key_splits);
    }

    void make_room(const Executor auto& exec, const Communicator& comm, const DistSplits& splits,
                   const std::vector<detail::Note>& notes) {
      Index bags = 0, count = 0;
      for (const auto& [its_bags, its_values, its_stride] : notes) {
        bags += its_bags, count += its_values;
        if (route.stride_per_rank) route.stride_per_rank->push_back(its_stride);
      }
      lengths = detail::scratch<Offset>(exec, bags);
      values = detail::scratch<Value>(exec, count * width);
      if (outgoing.weights) weights = detail::scratch<float>(exec, count);
      route.received.resize(detail::to_size(comm.size() * keys.size()));

      detail::Messages segments, arrays;
      KeyRoute::Segment to{}, from{};
      for (Index r = 0; r < comm.size(); ++r) {
        const auto i = detail::to_size(r);
        segments.send(r, route.sent.data() + route.first_key(r),
                      route.first_key(r + 1) - route.first_key(r));
        segments.receive(r, route.received.data() + r * keys.size(), keys.size());
        arrays.send(r, outgoing.lengths.data() + to.bags, splits.lengths[i]);
        arrays.receive(r, lengths.data() + from.bags, notes[i][0]);
        arrays.send(r, outgoing.values.data() + to.values * width, splits.values[i] * width);
        arrays.receive(r, values.data() + from.values * width, notes[i][1] * width);
        if (outgoing.weights) {
          arrays.send(r, outgoing.weights->data() + to.values, splits.values[i]);
          arrays.receive(r, weights.data() + from.values, notes[i][1]);
        }
        to = {to.bags + splits.lengths[i], to.values + splits.values[i]};
        from = {from.bags + notes[i][0], from.values + notes[i][1]};
      }
      counts.emplace(exec, comm, std::move(segments), Host{});
      payload.emplace(exec, comm, std::move(arrays), Space{});
    }

    KeyRoute route;
    Keys keys;
    Index stagger = 1;
    Index width = 1;
    DistTensors<Value, Space, Offset> outgoing;
    Buffer<Offset, Space> lengths;
    Buffer<Value, Space> values;
    Buffer<float, Space> weights;
    std::optional<detail::Transfers<Space>> counts;
    std::optional<detail::Transfers<Space>> payload;
  };

  std::unique_ptr<State> state_;
};

/// Sends `key_splits[r]` consecutive keys to rank `r`. Batches may be uniform, of any size on each
/// rank, or variable. The call returns once the ranks have checked their batches and told each
/// other the sizes; the batch must then stay as it is until the wait.
///
/// @throws On every rank alike: ShapeError if the ranks disagree; OffsetError for bad offsets.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec>
PendingBatch<Value, Space, Offset> start_keyed_all_to_all(
    const Exec& exec, const Communicator& comm, const KeyedJaggedView<Value, Space, Offset>& batch,
    const IndexList& key_splits, Index stagger = 1) {
  const auto checked = [&](detail::Fingerprint& /*shared*/) {
    jagged::validate(exec, batch.bags());
    return batch.with_totals(jagged::read_offset_per_key(exec, batch));
  };
  return detail::collectively([&] {
    return PendingBatch<Value, Space, Offset>(exec, comm, "start_keyed_all_to_all", key_splits,
                                              stagger, checked);
  });
}

template <class Value, class Space, class Offset, class Exec,
          class Advice = detail::advice::keep_the_owner_in_a_variable>
void start_keyed_all_to_all(const Exec&, const Communicator&,
                            const KeyedJaggedTensor<Value, Space, Offset>&& temporary,
                            const IndexList&, Index = 1) = delete;

}  // namespace jagged
