// The blocks in which channels' results reach their samples, and gradients reach their channels.
#pragma once

#include <jagged/dist/collections/detail/batch_in_flight.hpp>
#include <jagged/dist/comm/row_exchanges.hpp>
#include <jagged/lookup/variable_batch.hpp>

namespace jagged::detail {

/// The channels' array is a flat pooled lookup, and after it the sums that this rank relays.
class ReturnTrip {
 public:
  template <class Space>
  ReturnTrip(const BatchInFlight<Space>& flight, Index self, const std::vector<Channel>& own,
             const FlatLayout& flat, const Strides& strides,
             const std::vector<FeaturePlace>& places)
      : size_(flat.size()), relays_(flight.pooled && flight.layout->relays) {
    const ShardLayout& layout = *flight.layout;
    const KeyRoute& route = flight.received->route;
    const Index node = layout.plan.ranks_per_node, first_of_node = self / node * node;
    const auto is_relayed = [&](const Channel& channel) {
      return flight.pooled && channel.sharding == Sharding::table_row_wise;
    };

    // A node's partial sums for a rank first meet at its member with the same local rank.
    for (Index p = 0; p < route.world_size(); ++p) {
      const Index to = route.order[to_size(p)];
      for (Index f = 0; f < std::ssize(own); ++f) {
        const Index cols = own[to_size(f)].shard.cols;
        Block block{to, flat.start(p, f), strides.stride(f, p), cols, cols};
        if (is_relayed(own[to_size(f)])) {
          in_node_.owner.push_back(block);
          in_node_.owner.back().peer = first_of_node + to % node;
          if (to % node != self % node) continue;
          block.offset = std::exchange(size_, size_ + block.size());
          for (Index i = 0; i < node; ++i) {
            in_node_.sample.push_back({first_of_node + i, block.offset, block.rows, cols, cols, i});
          }
        }
        across_.owner.push_back(block);
      }
    }

    const Routed<Space>& routed = flight.routed;
    for (Index i = 0, first_id = 0; i < std::ssize(layout.channels);
         first_id += route.sent[to_size(i++)].values) {
      const Channel& channel = layout.channels[to_size(i)];

      if (is_relayed(channel) && channel.shard.rank % node != self % node) continue;
      const std::size_t f = to_size(channel.feature);
      const auto [bags, ids] = route.sent[to_size(i)];
      Block block{channel.shard.rank, places[f].offset + channel.shard.origin.col,
                  flight.pooled ? bags : ids, channel.shard.cols, places[f].stride};
      block.array = places[f].array;
      if (flight.pooled && channel.sharding == Sharding::row_wise) block.layer = channel.number;
      if (layout.features[f].pooling == Pooling::mean)
        block.scales = routed.scales.data() + routed.first_bags[f];
      if (!flight.pooled) block.places = routed.entries.data() + first_id;
      if (flight.kept_there)
        leaves_gaps_ |= flight.kept_there->thin_out(block, i) && block.layer == 0;
      across_.sample.push_back(block);
    }
  }

  /// Of the channels' array.
  Index size() const { return size_; }

  /// Whether `forward` needs the samples' array to be zeros, as it does not write every row.
  bool leaves_gaps() const { return leaves_gaps_; }

  template <class Exec>
  Legs<SpaceFor<Exec>> forward(const Exec& exec, const Communicator& comm, float* channels,
                               float* samples, Format traffic) const {
    Legs<SpaceFor<Exec>> legs;
    if (relays_) legs.add(exec, comm, channels, in_node_.owner, channels, in_node_.sample, traffic);
    legs.add(exec, comm, channels, across_.owner, samples, across_.sample, traffic);
    return legs;
  }

  template <class Exec>
  Legs<SpaceFor<Exec>> backward(const Exec& exec, const Communicator& comm, const float* samples,
                                float factor, float* channels, Format traffic) const {
    Legs<SpaceFor<Exec>> legs;
    legs.add(exec, comm, samples, across_.sample, channels, across_.owner, traffic, factor);
    if (relays_) legs.add(exec, comm, channels, in_node_.sample, channels, in_node_.owner, traffic);
    return legs;
  }

 private:
  Index size_;
  bool relays_;
  bool leaves_gaps_ = false;
  Ends in_node_;
  Ends across_;
};

}  // namespace jagged::detail
