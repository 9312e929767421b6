// The ids that won a batch's maxima, and the fingerprints by which a step knows that batch.
#pragma once

#include <jagged/backend/detail/random.hpp>
#include <jagged/lookup/detail/listed_ids.hpp>

namespace jagged::detail {

/// For each feature that takes a maximum, a matrix with a row for each bag.
struct Winners {
  Winner* data;          // or null, if none are wanted
  const Index* columns;  // a plan's `max_columns`
  Index most_bags;

  JAGGED_HOST_DEVICE Index width(Index f) const { return columns[f + 1] - columns[f]; }

  JAGGED_HOST_DEVICE Winner* of(Index f, Index bag) const {
    return data + columns[f] * most_bags + bag * width(f);
  }
};

template <class Space>
Index count_winners(const BoundPlan<Space>& plan, const Strides& strides) {
  if (plan.widest_max == 0) return 0;
  return checked_product("winners", plan.max_columns[plan.features.size()], strides.stride());
}

template <class Space>
Winners winners_at(Winner* data, const BoundPlan<Space>& plan, const Strides& strides) {
  return {data, plan.uploaded_max_columns.data(), strides.stride()};
}

/// The *digest* of a feature's winners is the sum of these, over those that are not -1.
JAGGED_HOST_DEVICE inline std::uint64_t digest_of(Index place, Winner winner) {
  return mix(static_cast<std::uint64_t>(winner) << 40, place);
}

/// Sums over bags, so that the order of the threads does not matter.
struct FingerprintBags {
  static constexpr bool is_long = true;

  IdList list;
  const float* weights;  // or null
  Winners winners;
  Index* sums;

  JAGGED_HOST_DEVICE void operator()(Index f, Index first, Index last, Faults /*faults*/) const {
    const Index width = winners.width(f);
    if (width == 0) return;
    const Index key = list.features[f].key, first_bag = list.first_bag(key);
    last = lesser(last, list.first_bag(key + 1) - first_bag);
    std::uint64_t fingerprint = 0, digest = 0;
    for (Index bag = first; bag < last; ++bag) {
      const Index begin = list.offsets[first_bag + bag], end = list.offsets[first_bag + bag + 1];
      if (begin < 0 || begin > end || end > list.num_ids) continue;
      std::uint64_t hash = mix(mix(0, bag), end - begin);
      JAGGED_NO_UNROLL
      for (Index i = begin; i < end; ++i) {
        hash = mix(hash, list.ids[i]);
        if (weights != nullptr) hash = mix(hash, bit_cast<std::int32_t>(weights[i]));
      }
      fingerprint += hash;
      if (winners.data == nullptr) continue;
      const Winner* const row = winners.of(f, bag);
      JAGGED_NO_UNROLL
      for (Index col = 0; col < width; ++col)
        digest += row[col] >= 0 ? digest_of(bag * width + col, row[col]) : 0;
    }
    fetch_add(sums[f], static_cast<Index>(fingerprint));
    if (digest != 0) fetch_add(sums[list.num_features + f], static_cast<Index>(digest));
  }
};

/// Writes each feature's fingerprint, and after them, if there are winners, their digests. A
/// fingerprint depends on the feature's bags alone: not on their place, types or other keys.
template <class Exec>
JAGGED_NOINLINE void fingerprint_maxima(const Exec& exec, const IdList& list, const float* weights,
                                        const Winners& winners, Span<Index, SpaceFor<Exec>> sums) {
  jagged::fill(exec, sums, 0);
  for_rows(exec, list.num_features, list.batch_size, 256,
           FingerprintBags{list, weights, winners, sums.data()});
}

}  // namespace jagged::detail
