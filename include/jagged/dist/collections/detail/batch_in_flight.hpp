// A batch on its way to the shards.
#pragma once

#include <jagged/dist/collections/detail/distinct_ids.hpp>
#include <jagged/dist/collections/detail/kept_bags.hpp>
#include <jagged/dist/collections/detail/sender_maxima.hpp>
#include <jagged/dist/comm/keyed_exchange.hpp>

namespace jagged::detail {

struct Count {
  LocalId* out;
  JAGGED_HOST_DEVICE void operator()(Index i) const { out[i] = static_cast<LocalId>(i); }
};

template <class Space>
struct BatchInFlight {
  using LocalView = KeyedJaggedView<LocalId, Space, LocalId>;

  /// What this rank's channels look up. For sequences each id becomes a bag of its own, so that one
  /// pooled lookup serves both, whatever the shards' widths.
  void arrive(const Executor auto& exec, const std::vector<Channel>& own) {
    if (local) return;
    if (!received) received.emplace(pending->wait(exec));
    const KeyRoute& route = received->route;
    const LocalView batch = with_one_word_for_each_id(received->batch);
    if (pooled && layout->drops_bags) {
      kept_there.emplace(exec, *routed.channels, layout->channels);
      local = kept_here.emplace(exec, batch, own).of(batch);
    } else if (pooled) {
      local = batch;
    }
    routed.channels.reset();
    if (pooled) return;
    std::vector<Index> counts;
    for (Index key = 0; key < route.local_keys(); ++key) {
      for (const Index r : route.order) counts.push_back(route.from(r, key).values);
    }
    offsets = {exec, batch.values().size() + 1, uninitialized};
    for_each_index(exec, offsets.size(), Count{offsets.data()});
    local =
        LocalView(batch.keys(), Strides::variable(route.local_keys(), route.world_size(), counts),
                  JaggedView<LocalId, Space, LocalId>(batch.values(), offsets))
            .with_totals(batch.offset_per_key());
  }

  /// The ids of `local`, which has only their shape if they are wide.
  IdBatch ids(std::string_view call) const {
    IdBatch batch(call, *local);
    if (layout->has_maps) batch.ids = reinterpret_cast<const Index*>(local->values().data());
    return batch;
  }

  /// Of each feature in this rank's batch, and the end.
  const std::vector<Index>& first_entries() const {
    return distinct ? distinct->first_entries : routed.first_entries;
  }

  static LocalView with_one_word_for_each_id(const LocalView& batch) {
    if (batch.bags().width() == 1) return batch;
    using Bags = JaggedView<LocalId, Space, LocalId>;
    const auto weights =
        batch.is_weighted() ? typename Bags::Weights(batch.weights()) : std::nullopt;
    return LocalView(
               batch.keys(), batch.strides(),
               Bags(batch.values().subspan(0, batch.bags().capacity()), batch.offsets(), weights))
        .with_totals(batch.offset_per_key());
  }

  Shared<const ShardLayout> layout;
  Index number = 0;  // among those that its collection has started
  bool pooled = true;
  SharedPlan<Space> whole;                   // of whole tables, which it never reads
  Strides strides = Strides::uniform(0, 0);  // of shared bags, on one rank; or of sequences
  Index samples = 0;
  std::optional<Inverse> shared_bags;          // if pooled samples share bags
  std::optional<DistinctIds<Space>> distinct;  // which are then all that is routed
  Routed<Space> routed;
  std::optional<SenderMaxima<Space>> maxima;
  Buffer<Winner, Space> winners;  // of the maxima that this rank's shards took, after a forward
  std::optional<PendingBatch<LocalId, Space, LocalId>> pending;
  std::optional<ReceivedBatch<LocalId, Space, LocalId>> received;
  // If the layout drops bags: of those that were sent, and of those that came.
  std::optional<KeptBags<Space>> kept_there;
  std::optional<KeptBags<Space>> kept_here;
  Buffer<LocalId, Space> offsets;
  std::optional<LocalView> local;
};

}  // namespace jagged::detail
