// A shard of rows has no id for most bags. It drops those, and so pools, sends and gets no row for
// them. The sender knows the lengths too, so the list of the others need not travel.
#pragma once

#include <jagged/dist/collections/detail/router.hpp>
#include <jagged/dist/comm/block_exchange.hpp>

namespace jagged::detail {

/// First flags each bag that is kept; then, with the flags summed, lists it.
struct ListKeptBags {
  const LocalId* offsets;
  const Index* first_bags;    // of each segment, and the end
  const std::uint8_t* drops;  // for each segment
  Index segments;
  LocalId* before;  // for each bag, how many are kept before it
  LocalId* places = nullptr;
  LocalId* kept_offsets = nullptr;

  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Faults /*faults*/) const {
    Index segment = first_above(first_bags + 1, Index{0}, segments, first);
    for (Index bag = first; bag < last; ++bag) {
      while (first_bags[segment + 1] <= bag) ++segment;
      const bool kept = offsets[bag + 1] > offsets[bag] || drops[segment] == 0;
      if (kept_offsets == nullptr) {
        before[bag + 1] = kept ? 1 : 0;
      } else if (kept) {
        places[before[bag]] = static_cast<LocalId>(bag - first_bags[segment]);
        kept_offsets[before[bag] + 1] = offsets[bag + 1];
      }
    }
  }
};

/// Of a variable batch with a key for each of some channels. A segment is one rank's part of a key.
template <class Space>
class KeptBags {
  using Batch = KeyedJaggedView<LocalId, Space, LocalId>;

 public:
  /// Waits.
  KeptBags(const Executor auto& exec, const Batch& batch, const std::vector<Channel>& channels) {
    const Strides& strides = batch.strides();
    const Index segments = strides.num_keys() * strides.num_ranks(), bags = strides.num_bags();
    std::vector<Index> first_bags{0};
    std::vector<std::uint8_t> drops;
    for (Index s = 0; s < segments; ++s) {
      first_bags.push_back(strides.first_bag(0, s + 1));
      drops.push_back(channels[to_size(s / strides.num_ranks())].sharding == Sharding::row_wise);
    }
    const auto bag_table = upload(exec, first_bags);
    const auto drop_table = upload(exec, drops);
    auto before = scratch<LocalId>(exec, bags + 1);
    ListKeptBags list{batch.offsets().data(), bag_table.data(), drop_table.data(), segments,
                      before.data()};
    for_ranges(exec, bags, 8, list);
    scan_in_place(exec, "sharded lookup", before.data(), bags);

    auto starts = scratch<LocalId>(exec, segments + 1);
    jagged::index_select(exec, before, bag_table, starts);
    starts_ = starts.to_host(exec);
    places_ = {exec, starts_[segments], uninitialized};
    offsets_ = Buffer<LocalId, Space>(exec, starts_[segments] + 1);
    list.places = places_.data();
    list.kept_offsets = offsets_.data();
    for_ranges(exec, bags, 8, list);
  }

  /// That batch with only these bags.
  Batch of(const Batch& batch) const {
    std::vector<Index> counts;
    for (Index s = 0; s + 1 < starts_.size(); ++s) counts.push_back(starts_[s + 1] - starts_[s]);
    using Bags = JaggedView<LocalId, Space, LocalId>;
    const auto weights =
        batch.is_weighted() ? typename Bags::Weights(batch.weights()) : std::nullopt;
    return Batch(batch.keys(),
                 Strides::variable(batch.keys().size(), batch.strides().num_ranks(), counts),
                 Bags(batch.values(), offsets_, weights))
        .with_totals(batch.offset_per_key());
  }

  /// Leaves only their rows in `block`, which has one for each bag of a segment. Returns whether
  /// that is fewer.
  bool thin_out(Block& block, Index segment) const {
    const Index kept = starts_[segment + 1] - starts_[segment];
    if (kept == block.rows) return false;
    block.rows = kept;
    block.places = places_.data() + starts_[segment];
    return true;
  }

 private:
  Buffer<LocalId> starts_;
  Buffer<LocalId, Space> places_;  // of each in its segment
  Buffer<LocalId, Space> offsets_;
};

}  // namespace jagged::detail
