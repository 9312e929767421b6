// Makes the IdList of a batch, and walks it.
#pragma once

#include <jagged/backend/id_list.hpp>
#include <jagged/lookup/detail/bound_plan.hpp>
#include <jagged/lookup/detail/id_batch.hpp>
#include <jagged/ops/arrays/scan.hpp>

namespace jagged::detail {

/// Checks each feature's offsets, and counts its ids.
struct CountIds {
  IdList list;
  Index* counts;
  Gate* gate;  // or null

  JAGGED_HOST_DEVICE void operator()(Index f, Index first, Index last, Faults faults) const {
    const BoundFeature& feature = list.features[f];
    const Index first_bag = list.first_bag(feature.key), end_bag = list.first_bag(feature.key + 1);
    if (first == 0) counts[f] = greater<Index>(list.offset(end_bag) - list.offset(first_bag), 0);
    for (Index bag = first_bag + first; bag < lesser(first_bag + last, end_bag); ++bag) {
      const Index begin = list.offsets[bag], end = list.offsets[bag + 1];
      if (0 <= begin && begin <= end && end <= list.num_ids) continue;
      if (gate != nullptr) gate->close();
      return report_bad_offsets(faults, feature, bag, bag - first_bag, begin, end, list.num_ids);
    }
  }
};

/// An IdList, and the scratch that it points to.
template <class Space>
struct ListedIds {
  IdList list{};
  Index most_entries = 0;  // exact if the host knows the totals
  Buffer<Index, Space> starts;
  Buffer<Index, Space> first_bags;
};

/// Checks the offsets, and closes any `gate` if they lie.
template <class Exec>
ListedIds<SpaceFor<Exec>> list_ids(const Exec& exec, Label label,
                                   const BoundPlan<SpaceFor<Exec>>& plan, const IdBatch& batch,
                                   Gate* gate) {
  require_keys(label, plan, batch.keys);
  const Strides& strides = batch.strides;
  const Index features = plan.features.size();
  ListedIds<SpaceFor<Exec>> listed;
  listed.starts = scratch<Index>(exec, features + 1);
  if (strides.is_variable()) {
    std::vector<Index> first_bags;
    for (Index i = 0; i <= strides.num_keys() * strides.num_ranks(); ++i) {
      first_bags.push_back(strides.first_bag(0, i));
    }
    listed.first_bags = upload(exec, first_bags);
  }
  listed.list = {.features = plan.features.data(),
                 .num_features = features,
                 .starts = listed.starts.data(),
                 .first_bags = listed.first_bags.data(),
                 .ranks = strides.num_ranks(),
                 .batch_size = strides.stride(),
                 .offsets = batch.offsets,
                 .ids = batch.ids,
                 .num_ids = batch.capacity,
                 .skip_bad_ids = plan.bad_ids == BadIds::skip};
  for_rows(exec, features, greater<Index>(listed.list.batch_size, 1), 8,
           CountIds{listed.list, listed.starts.data() + 1, gate});
  scan_in_place(exec, label, listed.starts.data(), features);

  if constexpr (on_host<SpaceFor<Exec>>) {
    listed.most_entries = listed.list.size();
  } else if (strides.num_bags() > 0 && batch.totals.empty()) {
    listed.most_entries = checked_product("ids", batch.capacity, plan.most_uses);
  } else if (strides.num_bags() > 0) {
    for (const Index key : plan.key_positions) {
      listed.most_entries += batch.totals[key + 1] - batch.totals[key];
    }
  }
  return listed;
}

/// The entries `[first, last)`, which lie in one bag.
struct ListedBag {
  Index feature;
  Index bag;  // in the whole batch
  Index first;
  Index last;
  Index shift;  // from an entry to its id's position
};

template <class Op>
struct VisitListedBags {
  IdList list;
  Op op;

  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Faults faults) const {
    if constexpr (requires { op.begin(list); }) {
      if (first == 0) op.begin(list);
    }
    for (Index f = list.feature_of(first); f < list.num_features && first < last; ++f) {
      const Index stop = lesser(last, list.starts[f + 1]);
      const Index key = list.features[f].key, shift = list.shift(f);
      const Index last_bag = list.first_bag(key + 1) - 1;
      for (Index bag = list.bag_of(key, first + shift); first < stop; ++bag) {
        const Index until =
            bag == last_bag ? stop : clamped(list.offset(bag + 1) - shift, first, stop);
        op(list, ListedBag{f, bag, first, until, shift}, faults);
        first = until;
      }
    }
    for (; first < last; ++first) op.spare(first);
  }
};

/// Calls `op(list, bag, faults)` on pieces of bags that together make the first `count` entries,
/// and `op.spare(entry)` for those beyond the list's end. Any `op.begin(list)` goes with entry 0.
template <class Exec, class Op>
void for_listed_bags(const Exec& exec, const IdList& list, Index count, const Op& op) {
  for_ranges(exec, count, 32, VisitListedBags<Op>{list, op});
}

}  // namespace jagged::detail
