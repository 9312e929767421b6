// A batch on its way to the shards.
#pragma once

#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <jagged/dist/keyed_exchange.hpp>
#include <jagged/dist/router.hpp>
#include <jagged/embedding/sequence_lookup.hpp>

namespace jagged {
namespace detail {

struct Count {
  LocalId* out;
  JAGGED_HOST_DEVICE void operator()(Index i) const { out[i] = static_cast<LocalId>(i); }
};

/// The offsets of `bags` bags of one id.
template <class Exec>
Buffer<LocalId, SpaceFor<Exec>> unit_offsets(const Exec& exec, Index bags) {
  Buffer<LocalId, SpaceFor<Exec>> offsets(exec, bags + 1, uninitialized);
  for_each_index(exec, bags + 1, Count{offsets.data()});
  return offsets;
}

template <class Space>
struct BatchInFlight {
  using LocalView = KeyedJaggedView<LocalId, Space, LocalId>;

  /// What this rank's lanes look up. For sequences each id becomes a bag of its own, so that one
  /// pooled lookup serves both, whatever the shards' widths.
  template <class Exec>
  void arrive(const Exec& exec) {
    if (local) return;
    const auto& [batch, route] = received.emplace(pending->wait(exec));
    routed.lanes.reset();
    if (pooled) {
      local = batch;
      return;
    }
    std::vector<Index> counts;
    for (Index key = 0; key < route.local_keys(); ++key) {
      for (const Index r : route.order) counts.push_back(route.from(r, key).values);
    }
    offsets = unit_offsets(exec, batch.values().size());
    local =
        LocalView(batch.keys(), Strides::variable(route.local_keys(), route.world_size(), counts),
                  JaggedView<LocalId, Space, LocalId>(batch.values(), offsets))
            .with_totals(batch.offset_per_key());
  }

  std::shared_ptr<const ShardLayout> layout;
  Index number = 0;  // among those that its collection has started
  bool pooled = true;
  bool variable = false;
  Routed<Space> routed;
  std::optional<PendingBatch<LocalId, Space, LocalId>> pending;
  std::optional<ReceivedBatch<LocalId, Space, LocalId>> received;
  Buffer<LocalId, Space> offsets;
  std::optional<LocalView> local;
};

template <class T, class Space>
class ShardedTables;

}  // namespace detail

/// What a sharded collection's `start` returns, for its `forward` and then the step. It does not
/// refer to the batch. Move-only.
template <class Space = Host, IndexType Offset = std::int64_t>
class ShardedBatch {
 public:
  /// This rank's samples.
  Index stride() const { return shape_->stride(); }

 private:
  template <class, class>
  friend class detail::ShardedTables;

  ShardedBatch() = default;

  std::unique_ptr<detail::BatchInFlight<Space>> flight_;
  std::optional<LookupPlan<Formats<float>, Space>> plan_;  // of whole tables, which it never reads
  /// No ids. Pooled: the batch's keys, strides and inverse indices. Sequences: the result's.
  std::optional<KeyedJaggedTensor<detail::LocalId, Space, Offset>> shape_;
};

}  // namespace jagged
