// Makes the IdList of a batch, and walks it.
#pragma once

#include <jagged/backend/gate.hpp>
#include <jagged/lookup/detail/mapped_ids.hpp>
#include <jagged/ops/arrays/scan.hpp>
#include <jagged/ops/detail/find_largest.hpp>

namespace jagged::detail {

/// Counts each feature's ids, and returns whether any offsets lie.
struct CountIds {
  IdList list;
  Index* counts;

  template <int Step>
  JAGGED_HOST_DEVICE unsigned operator()(Index first, Index last, Stride<Step> /*stride*/,
                                         Faults faults) const {
    return largest_of_rows<Step>(
        first, last, greater<Index>(list.batch_size, 1),
        [&](Index f, Index from, Index to) { return lies<Step>(f, from, to, faults); });
  }

  template <int Step>
  JAGGED_HOST_DEVICE bool lies(Index f, Index first, Index last, Faults faults) const {
    const BoundFeature& feature = list.features[f];
    const Index first_bag = list.first_bag(feature.key), end_bag = list.first_bag(feature.key + 1);
    if (first == 0) counts[f] = greater<Index>(list.offset(end_bag) - list.offset(first_bag), 0);
    if (f == 0 && first == 0 && list.reports_falling_keys(faults)) return true;
    Index bad = end_bag;
    for (Index bag = first_bag + first; bag < lesser(first_bag + last, end_bag); bag += Step) {
      if (!is_range(list.offsets[bag], list.offsets[bag + 1], list.num_ids)) bad = lesser(bad, bag);
    }
    if (bad == end_bag) return false;
    report_bad_offsets(faults, feature, bad, bad - first_bag, list.offsets[bad],
                       list.offsets[bad + 1], list.num_ids);
    return true;
  }
};

/// Sets any gate, and adds up the counts before feature `f`.
struct FinishList {
  /// So few are summed anew for each feature, which spares a GPU the launch of a scan.
  static constexpr Index most_features = 256;

  const Index* counts;
  Index* starts;
  Gate* gate;

  JAGGED_HOST_DEVICE void operator()(Index f, unsigned lies, Faults /*faults*/) const {
    if (f == 0 && gate != nullptr) *gate = Gate{.closed = lies != 0};
    Index start = 0;
    for (Index before = 0; before < f; ++before) start += counts[before];
    starts[f] = start;
  }
};

/// An IdList, and the scratch that it points to.
template <class Space>
struct ListedIds : MappedIds<Space> {
  Index most_entries = 0;  // exact if the host knows the totals
  Buffer<Index, Space> starts;
};

/// Finds the rows of raw ids, checks the offsets, and sets any `gate`: closed if they lie.
template <class Exec>
ListedIds<SpaceFor<Exec>> list_ids(const Exec& exec, Label label,
                                   const BoundPlan<SpaceFor<Exec>>& plan, const IdBatch& batch,
                                   Gate* gate) {
  require_keys(label, plan, batch.keys);
  const Strides& strides = batch.strides;
  const Index features = plan.features.size();
  ListedIds<SpaceFor<Exec>> listed;
  const bool few = !on_host<SpaceFor<Exec>> && features <= FinishList::most_features;
  map_batch(exec, plan, batch, listed);
  listed.starts = scratch<Index>(exec, 1 + (few ? 2 * features : features));
  listed.list.starts = listed.starts.data();
  Index* const counts = listed.starts.data() + 1 + (few ? features : 0);
  find_largest(exec, features * greater<Index>(listed.list.batch_size, 1), 8,
               CountIds{listed.list, counts}, FinishList{counts, listed.starts.data(), gate},
               few ? features + 1 : 1);
  if (!few) scan_in_place(exec, label, listed.starts.data(), features);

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
  const BoundFeature* bound;  // a copy, which stays in registers
  Index bag;                  // in the whole batch
  Index first;
  Index last;
  Index shift;  // from an entry to its id's position
};

template <class Op>
struct VisitListedBags {
  IdList list;
  Op op;

  JAGGED_HOST_DEVICE void begin(Index first) const {
    if constexpr (requires { op.begin(list); }) {
      if (first == 0) op.begin(list);
    }
  }

  /// A GPU's thread has entries that lie apart. It searches only among the bags that they span.
  template <int Step>
  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Stride<Step> /*stride*/,
                                     Faults faults) const {
    if (first < last) begin(first);
    while (first < last) {
      const Index f = list.feature_of(first);
      if (f == list.num_features) break;
      const Index stop = lesser(last, list.starts[f + 1]);
      const BoundFeature feature = list.features[f];
      const Index shift = list.shift(f);
      Index bag = list.bag_of(feature.key, first + shift);
      const Index last_bag = list.gallop_to_bag(feature.key, bag, stop - 1 + shift);
      JAGGED_NO_UNROLL
      for (; first < stop; first += Step) {
        bag = list.bag_between(bag, last_bag, first + shift);
        op(list, ListedBag{f, &feature, bag, first, first + 1, shift}, faults);
      }
    }
    for (; first < last; first += Step) op.spare(first);
  }

  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Stride<1> /*stride*/,
                                     Faults faults) const {
    begin(first);
    const IdList ids = list;  // locals, which the stores cannot alias even if this is not inlined
    const Op visit = op;
    for (Index f = ids.feature_of(first); f < ids.num_features && first < last; ++f) {
      const Index stop = lesser(last, ids.starts[f + 1]);
      const BoundFeature feature = ids.features[f];
      const Index key = feature.key, shift = ids.shift(f);
      const Index last_bag = ids.first_bag(key + 1) - 1;
      for (Index bag = ids.bag_of(key, first + shift); first < stop; ++bag) {
        const Index until =
            bag == last_bag ? stop
                            : clamped(ids.offsets[bag + 1], first + shift, stop + shift) - shift;
        visit(ids, ListedBag{f, &feature, bag, first, until, shift}, faults);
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
  for_strides(exec, count, 32, VisitListedBags<Op>{list, op});
}

}  // namespace jagged::detail
