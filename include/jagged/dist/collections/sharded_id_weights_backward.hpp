// The gradient of per-id weights, when the tables are sharded.
#pragma once

#include <jagged/dist/collections/detail/outgoing_gradient.hpp>
#include <jagged/dist/collections/sharded_collections.hpp>
#include <jagged/training/id_weights_backward.hpp>

namespace jagged {
namespace detail {

/// One float goes back for each id that came. Those of column shards, and of features that share a
/// key, meet at one id, so they are in layers of their own.
template <class Space>
Ends id_ends(const BatchInFlight<Space>& flight) {
  const KeyRoute& route = flight.received->route;
  Ends ends;
  for (Index key = 0, first = 0; key < route.local_keys(); ++key) {
    for (const Index r : route.order) {
      ends.owner.push_back({r, first, route.from(r, key).values, 1, 1});
      first += ends.owner.back().rows;
    }
  }
  std::vector<Index> uses(to_size(flight.whole->batch_keys.size())), use_of;
  for (const Index key : flight.whole->key_positions) use_of.push_back(uses[to_size(key)]++);
  const std::int32_t* places = flight.routed.entries.data();
  for (const Channel& channel : flight.layout->channels) {
    const Index ids = route.sent[ends.sample.size()].values;
    const Index part = channel.sharding == Sharding::column_wise ? channel.number : 0;
    const Index layer = 1 + use_of[to_size(channel.feature)] * route.world_size() + part;
    ends.sample.push_back({channel.shard.rank, 0, ids, 1, 1, layer, nullptr, places});
    places += ids;
  }
  return ends;
}

/// `make_out()` gives the list, and may throw on any rank.
template <class Exec>
void differentiate_sharded_weights(const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables,
                                   BatchInFlight<SpaceFor<Exec>>* flight, FloatsIn<Exec> grad,
                                   FunctionRef<Span<float, SpaceFor<Exec>>()> make_out) {
  using Space = SpaceFor<Exec>;
  constexpr Label label = "id_weights_backward";
  const Communicator& comm = *tables.comm;
  Span<float, Space> out;
  OutgoingGradient<Space> outgoing;
  agree(exec, comm, label, "their collection or batch", [&](Proposal& proposal) {
    accept_batch(exec, tables, flight, proposal);
    if (flight->routed.capacity > INT32_MAX) {
      fail<OverflowError>(label, ": the batch has room for 2^31 ids or more");
    }
    out = make_out();
    require_like_values(label, "the output", out, flight->routed.capacity, 1);
    outgoing = prepare_gradient(exec, tables, *flight, {}, grad, 1);
  });
  outgoing.trip->legs.travel(exec, comm);

  Buffer<float, Space> dots;
  Legs<Space> back;
  agree_on_success(exec, comm, label, [&] {
    dots = scratch<float>(exec, flight->local->values().size());
    differentiate_id_weights(exec, tables.local.plan, flight->ids(label), outgoing.of_channels(),
                             dots.data(), flight->winners.data());
    jagged::fill(exec, out, 0.0f);
    const Ends ends = id_ends(*flight);
    back.add(exec, comm, dots.data(), ends.owner, out.data(), ends.sample, Format::fp32);
    back.pack(exec);
  });
  back.travel(exec, comm);
}

}  // namespace detail

/// As for an unsharded collection: `out` gets the gradient of each weight of this rank's batch, in
/// the order of its ids. Call it before the step. Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec, class Offset>
void id_weights_backward(const Exec& exec, const ShardedEmbeddingBagCollection<T, Space>& tables,
                         ShardedBatch<Space, Offset>& input, detail::FloatsIn<Exec> grad,
                         std::type_identity_t<Span<float, Space>> out) {
  detail::collectively([&] {
    detail::differentiate_sharded_weights(exec, *detail::Access::parts(tables),
                                          detail::Access::parts(input).flight.get(), grad,
                                          [&] { return out; });
  });
}

/// The same into a new Buffer.
template <class T, class Space, ExecutorFor<Space> Exec, class Offset>
Buffer<float, Space> id_weights_backward(const Exec& exec,
                                         const ShardedEmbeddingBagCollection<T, Space>& tables,
                                         ShardedBatch<Space, Offset>& input,
                                         detail::FloatsIn<Exec> grad) {
  auto* const flight = detail::Access::parts(input).flight.get();
  Buffer<float, Space> out;
  detail::collectively([&] {
    detail::differentiate_sharded_weights(exec, *detail::Access::parts(tables), flight, grad, [&] {
      return (out = {exec, flight->routed.capacity, uninitialized}).view();
    });
  });
  return out;
}

}  // namespace jagged
