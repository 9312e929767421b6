// Makes the IdList of a batch, and walks it.
#pragma once

#include <concepts>
#include <cstdint>
#include <vector>

#include <jagged/embedding/lookup_plan.hpp>
#include <jagged/kernel/id_list.hpp>
#include <jagged/ops/scan.hpp>
#include <jagged/tensor/keyed_jagged_view.hpp>

namespace jagged::detail {

/// Set by the kernel that meets bad input, so that those after it, which a GPU has already queued,
/// change nothing.
using Veto = std::int32_t;

JAGGED_HOST_DEVICE inline void raise_flag(std::int32_t* flag) {
#ifdef __CUDA_ARCH__
  *flag = 1;
#else
  __atomic_store_n(flag, 1, __ATOMIC_RELAXED);
#endif
}

/// Checks each feature's offsets, and counts its ids.
struct CountIds {
  IdList list;
  Index* counts;
  Veto* veto;  // or null

  JAGGED_HOST_DEVICE void operator()(Index f, Index first, Index last, Faults faults) const {
    const BoundFeature& feature = list.features[f];
    const Index first_bag = list.first_bag(feature.key), end_bag = list.first_bag(feature.key + 1);
    if (first == 0) counts[f] = greater<Index>(list.offset(end_bag) - list.offset(first_bag), 0);
    for (Index bag = first_bag + first; bag < lesser(first_bag + last, end_bag); ++bag) {
      const Index begin = list.offsets[bag], end = list.offsets[bag + 1];
      if (0 <= begin && begin <= end && end <= list.num_ids) continue;
      if (veto != nullptr) raise_flag(veto);
      return report_bad_offsets(faults, feature, bag, bag - first_bag, begin, end, list.num_ids);
    }
  }
};

/// The most entries that a batch's list can have. Exact if the host knows the totals.
template <class Space, class Id, class Offset>
Index most_entries(const BoundFeatures<Space>& bound,
                   const KeyedJaggedView<Id, Space, Offset>& batch) {
  if (batch.bags().size() == 0) return 0;
  if (!batch.has_totals()) return checked_product("ids", batch.bags().capacity(), bound.most_uses);
  Index entries = 0;
  for (const Index key : bound.key_positions) entries += batch.at(key).known_extent()->size();
  return entries;
}

/// An IdList and the scratch that it points to.
template <class Space>
class ListedIds {
 public:
  template <class Exec, class Id, class Offset>
  ListedIds(const Exec& exec, Label label, const BoundFeatures<Space>& bound,
            const KeyedJaggedView<Id, Space, Offset>& batch, Veto* veto = nullptr)
      : starts_(scratch<Index>(exec, bound.features.size() + 1)) {
    require_bound_keys(label, bound.batch_keys, batch.keys());
    require_ids(label, batch.bags());
    const Strides& strides = batch.strides();
    if (strides.is_variable()) {
      std::vector<Index> first_bags;
      for (Index i = 0; i <= strides.num_keys() * strides.num_ranks(); ++i) {
        first_bags.push_back(strides.first_bag(0, i));
      }
      first_bags_ = detail::upload(exec, exec.scratch(), first_bags);
    }
    list_ = {.features = bound.features.data(),
             .num_features = bound.features.size(),
             .starts = starts_.data(),
             .first_bags = first_bags_.data(),
             .ranks = strides.num_ranks(),
             .batch_size = strides.stride(),
             .offsets = batch.offsets().data(),
             .ids = batch.values().data(),
             .num_ids = batch.values().size(),
             .skip_bad_ids = bound.bad_ids == BadIds::skip};
    for_rows(exec, list_.num_features, greater<Index>(list_.batch_size, 1), 8,
             CountIds{list_, starts_.data() + 1, veto});
    scan_in_place(exec, label, starts_.data(), list_.num_features);
  }

  const IdList& list() const { return list_; }

 private:
  Buffer<Index, Space> starts_;
  Buffer<Index, Space> first_bags_;
  IdList list_{};
};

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
    if constexpr (requires { op.spare(first); }) {
      for (; first < last; ++first) op.spare(first);
    }
  }
};

/// Calls `op(list, bag, faults)` on pieces of bags that together make the first `count` entries,
/// and `op.spare(entry)`, if there is one, for those beyond the list's end.
template <class Exec, class Op>
void for_listed_bags(const Exec& exec, const IdList& list, Index count, const Op& op) {
  for_ranges(exec, count, 32, VisitListedBags<Op>{list, op});
}

}  // namespace jagged::detail
