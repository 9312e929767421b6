// A batch's ids, listed feature after feature: the order of a sequence lookup's rows, and the one
// in which training finds them. A key that two features use is listed twice, an unused one never.
#pragma once

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/backend/feature.hpp>

namespace jagged::detail {

/// Safe with offsets that lie: every position that it gives is inside the ids.
struct IdList {
  const BoundFeature* features;
  Index num_features;
  const Index* starts;      // of each feature's entries, and the end of the last one's
  const Index* first_bags;  // [key][rank] and the end, for a variable batch; else null
  Index ranks;
  Index batch_size;  // the most bags of any key
  IndexArray offsets;
  IndexArray ids;
  IndexArray rows;  // that id maps have found
  Index num_ids;    // the buffer's size
  bool skip_bad_ids;
  Index ordered_keys = 0;  // all, if a pass needs the keys' ids not to overlap

  struct FirstIds {
    const IdList* list;
    JAGGED_HOST_DEVICE Index operator[](Index key) const { return list->first_id(key); }
  };

  JAGGED_HOST_DEVICE Index size() const { return starts[num_features]; }

  JAGGED_HOST_DEVICE IndexArray ids_of(const BoundFeature& feature) const {
    return feature.rows_among(ids, rows, num_ids);
  }

  JAGGED_HOST_DEVICE Index first_bag(Index key) const {
    return first_bags != nullptr ? first_bags[key * ranks] : key * batch_size;
  }

  JAGGED_HOST_DEVICE Index offset(Index bag) const {
    return clamped<Index>(offsets[bag], 0, num_ids);
  }

  JAGGED_HOST_DEVICE JAGGED_HOST_NOINLINE Index first_id(Index key) const {
    return offset(first_bag(key));
  }

  /// The one of so many keys whose ids hold a position.
  JAGGED_HOST_DEVICE JAGGED_HOST_NOINLINE Index key_of(Index position, Index keys) const {
    return first_above(FirstIds{this}, Index{1}, keys + 1, position) - 1;
  }

  /// `num_features` for an entry beyond the list.
  JAGGED_HOST_DEVICE Index feature_of(Index entry) const {
    return first_above(starts + 1, Index{0}, num_features, entry);
  }

  /// What to add to an entry of a feature to get its position among the ids.
  JAGGED_HOST_DEVICE Index shift(Index feature) const {
    return first_id(features[feature].key) - starts[feature];
  }

  /// The bag from `first` to `last` that holds a position. In 32 bits where they allow.
  JAGGED_HOST_DEVICE Index bag_between(Index first, Index last, Index position) const {
    if (!in_range(last - first, INT32_MAX) || offsets.is_wide())
      return first_above(offsets, first + 1, last + 1, position) - 1;
    return first + first_above(offsets.as<std::int32_t>() + first + 1, 0U,
                               static_cast<unsigned>(last - first),
                               static_cast<std::int32_t>(position));
  }

  JAGGED_HOST_DEVICE Index bag_of(Index key, Index position) const {
    return bag_between(first_bag(key), first_bag(key + 1) - 1, position);
  }

  /// The same, if it is `from` or one that is not far beyond.
  JAGGED_HOST_DEVICE Index gallop_to_bag(Index key, Index from, Index position) const {
    return gallop_above(offsets, from + 1, first_bag(key + 1), position) - 1;
  }

  /// That search is misled even by a key that no feature uses, and whose bags nothing else checks.
  /// A fall within a feature is left to the check that can name its sample.
  JAGGED_HOST_DEVICE JAGGED_HOST_NOINLINE bool reports_falling_keys(Faults faults) const {
    for (Index key = 0; key < ordered_keys; ++key) {
      const Index begin = first_id(key), end = first_id(key + 1);
      if (begin <= end) continue;
      bool is_used = false;
      for (Index f = 0; f < num_features; ++f) is_used |= features[f].key == key;
      if (is_used) return false;
      faults.report(FaultKind::offsets, INT64_MIN, "lookup",
                    "the offsets of key # fall from # to #", key, begin, end);
      return true;
    }
    return false;
  }

  JAGGED_HOST_DEVICE JAGGED_COLD void report_bad_id_at(Faults faults, const BoundFeature& feature,
                                                       Index position) const {
    const Index bag = bag_of(feature.key, position);
    report_bad_id(faults, feature, bag - first_bag(feature.key), position - offset(bag), position,
                  ids[position]);
  }
};

/// What a back end's sequence lookup is given. Entry `e` of the list goes to row `e`.
struct SequenceArgs {
  IdList list;

  Index dim;
  void* out;
  Index out_rows;
  Index out_stride;

  JAGGED_HOST_DEVICE Index rows_to_write() const { return lesser(list.size(), out_rows); }
};

}  // namespace jagged::detail
