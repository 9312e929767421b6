// Maxima over tables that are split by rows. No shard sees a whole bag, and a tie must go to the
// bag's first id under every plan. So each id travels as a bag of its own, and its sender compares
// the rows that come back.
#pragma once

#include <jagged/dist/collections/detail/router.hpp>
#include <jagged/lookup/sequence_lookup.hpp>

namespace jagged::detail {

/// Where a feature's rows lie.
struct FeaturePlace {
  float* array;  // or null for the samples'
  Index offset;
  Index stride;
};

template <bool Forward>
struct CompareAtSender {
  const LocalId* offsets;    // among all entries
  const std::uint8_t* sent;  // of each entry
  Index first_entry;
  Index dim;
  float* id_rows;
  LocalId* winners;  // for each bag and column: an entry of the feature, or -1
  float* bag_rows;
  Index bag_stride;

  JAGGED_HOST_DEVICE void operator()(Index bag, Index first, Index last, Faults /*faults*/) const {
    LocalId* const won = winners + bag * dim;
    float* const own = bag_rows + bag * bag_stride;
    if constexpr (Forward) {
      for (Index col = first; col < last; ++col) own[col] = 0, won[col] = -1;
      for (Index entry = offsets[bag]; entry < offsets[bag + 1]; ++entry) {
        const Index row = entry - first_entry;
        for (Index col = first; sent[entry] != 0 && col < last; ++col) {
          if (won[col] >= 0 && !beats(id_rows[row * dim + col], own[col])) continue;
          own[col] = id_rows[row * dim + col], won[col] = static_cast<LocalId>(row);
        }
      }
    } else {
      for (Index col = first; col < last; ++col) {
        if (won[col] >= 0) id_rows[won[col] * dim + col] = own[col];
      }
    }
  }
};

template <class Space>
class SenderMaxima {
 public:
  SenderMaxima(const Executor auto& exec, const ShardLayout& layout, const BoundPlan<Space>& whole,
               const Strides& batch_strides, const IdList& list, const Routed<Space>& routed) {
    const Strides strides = feature_strides(whole.key_positions, batch_strides);
    offsets_ = {exec, strides.num_bags() + 1, uninitialized};
    write_list_offsets(exec, list, strides, offsets_.data());
    Index winners = 0;
    for (Index f = 0; f < list.num_features; ++f) {
      if (!layout.compares_at_sender(f)) continue;
      const Index first_entry = routed.first_entries[to_size(f)], dim = whole.columns.width(f);
      features_.push_back(
          {f, strides.first_bag(f), strides.stride(f), first_entry, dim, floats_, winners});
      floats_ += (routed.first_entries[to_size(f + 1)] - first_entry) * dim;
      winners += strides.stride(f) * dim;
    }
    winners_ = {exec, winners, uninitialized};
  }

  /// Zeros for the ids' own rows, which then take the `places` of those features.
  Buffer<float, Space> make_rows(const Executor auto& exec,
                                 std::vector<FeaturePlace>& places) const {
    auto rows = scratch<float>(exec, floats_);
    jagged::fill(exec, rows, 0.0f);
    for (const Compared& own : features_)
      places[to_size(own.feature)] = {rows.data(), own.first_float, own.dim};
    return rows;
  }

  /// Between those rows and the bags' rows, which lie at `places` in `bag_rows`.
  template <bool Forward>
  void compare(const Executor auto& exec, const Routed<Space>& routed, float* id_rows,
               float* bag_rows, const std::vector<FeaturePlace>& places) {
    if (!Forward && !has_winners_) {
      fail<ShapeError>("a maximum over a table that is split by rows needs the batch's forward ",
                       "before its gradient");
    }
    for (const Compared& own : features_) {
      const FeaturePlace& place = places[to_size(own.feature)];
      if (own.bags == 0) continue;
      for_rows(exec, own.bags, own.dim, 64,
               CompareAtSender<Forward>{offsets_.data() + own.first_bag, routed.sent.data(),
                                        own.first_entry, own.dim, id_rows + own.first_float,
                                        winners_.data() + own.first_winner, bag_rows + place.offset,
                                        place.stride});
    }
    has_winners_ = true;
  }

 private:
  struct Compared {
    Index feature;
    Index first_bag;
    Index bags;
    Index first_entry;
    Index dim;
    Index first_float;
    Index first_winner;
  };

  std::vector<Compared> features_;
  Index floats_ = 0;
  Buffer<LocalId, Space> offsets_;
  Buffer<LocalId, Space> winners_;
  bool has_winners_ = false;
};

}  // namespace jagged::detail
