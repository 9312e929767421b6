// The lookup of *special* features: those with a padding id, or pooled by their maximum.
//
// The tuned kernels know neither, so that other features pay nothing. A pooling kernel takes a
// special feature for a narrow one whose rows are all zeros, and so only checks its ids. The passes
// here then write its results.
#pragma once

#include <jagged/backend/args/pooled.hpp>
#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/lookup/detail/winners.hpp>

namespace jagged::detail {

/// Some columns of a bag's result so far. A GPU's thread has one.
class PooledColumns {
 public:
#ifdef JAGGED_DEVICE_CODE
  static constexpr int most = 1, block = 1;
#else
  static constexpr int most = 128, block = 16;  // a fixed count, which compilers vectorize
#endif

  JAGGED_HOST_DEVICE PooledColumns(const SpecialFeature& feature, Index first, Index last,
                                   bool keeps_winners)
      : feature_(feature),
        first_(first),
        count_(static_cast<int>(lesser<Index>(last - first, most))),
        keeps_winners_(keeps_winners) {
    for (int i = 0; i < count_; i += block) {
      for (int k = 0; k < block; ++k) results_[i + k] = row_[i + k] = 0;
      for (int k = 0; keeps_winners && k < block; ++k) winners_[i + k] = -1;
    }
  }

  /// A `row` of -1 is all zeros.
  JAGGED_HOST_DEVICE void take(Index row, float weight, Winner position) {
    if (row >= 0) feature_.rows.decode(row, first_, count_, row_);
    for (int i = 0; row < 0 && i < count_; ++i) row_[i] = 0;
    const bool adds = !feature_.takes_max || is_empty_;
    for (int i = 0; keeps_winners_ && i < count_; i += block) {
      for (int k = 0; k < block; ++k) {
        const bool wins = adds | beats(weight * row_[i + k], results_[i + k]);  // with no branch
        winners_[i + k] = wins ? position : winners_[i + k];
      }
    }
    for (int i = 0; adds && i < count_; i += block) {
      for (int k = 0; k < block; ++k) results_[i + k] += weight * row_[i + k];
    }
    for (int i = 0; !adds && i < count_; i += block) {
      for (int k = 0; k < block; ++k) {
        const float value = weight * row_[i + k];
        results_[i + k] = beats(value, results_[i + k]) ? value : results_[i + k];
      }
    }
    is_empty_ = false;
  }

  /// Returns whether `Out` can hold them.
  template <class Out>
  JAGGED_HOST_DEVICE bool store(Out* row, float factor) const {
    bool fits_out = true;
    for (int i = 0; i < count_; ++i) {
      row[first_ + i] = factor * results_[i];
      if constexpr (std::same_as<Out, Half>) fits_out &= (row[first_ + i].bits & 0x7fff) != 0x7c00;
    }
    return fits_out;
  }

  JAGGED_HOST_DEVICE void store_winners(Winner* row) const {
    for (int i = 0; i < count_; ++i) row[first_ + i] = winners_[i];
  }

 private:
  const SpecialFeature& feature_;
  Index first_;
  int count_;
  bool keeps_winners_;
  bool is_empty_ = true;
  float results_[most];
  float row_[most];
  Winner winners_[most];
};

struct PoolSpecialBags {
  static constexpr bool is_long = true;

  PooledArgs args;
  Format out_format;
  Winners winners;

  /// `item` counts the bags of all the special tiles, as if each had the most.
  JAGGED_HOST_DEVICE void operator()(Index item, Index first, Index last, Faults faults) const {
    const Index nth = quotient(item, args.batch_size), bag = item - nth * args.batch_size;
    const Index t = args.num_features - args.num_special + nth;
    const BoundFeature& tile = args.features[t];
    const SpecialFeature& feature = args.special[tile.number];
    const BagRun run = args.run(t);
    if (bag >= run.bags) return;
    const Index begin = args.offsets[run.first_bag + bag],
                end = args.offsets[run.first_bag + bag + 1];
    if (!args.is_bag(begin, end)) return;

    const IndexArray rows = args.ids_of(tile);
    const bool keeps_winners = feature.takes_max && winners.data != nullptr;
    for (last = lesser<Index>(last, feature.dim); first < last; first += PooledColumns::most) {
      PooledColumns columns(feature, first, last, keeps_winners);
      Index length = 0;
      for (Index i = begin; i < end; ++i) {
#ifndef JAGGED_DEVICE_CODE
        const auto later = to_size(rows[lesser(i + 8, args.num_ids - 1)]);
        prefetch<Cache::l2>(feature.rows.data,
                            static_cast<Index>(later * to_size(feature.rows.stride)),
                            value_bytes(feature.rows.format, lesser<Index>(feature.dim, 128)));
#endif
        if (feature.padding.is(args.ids[i])) continue;
        ++length;
        const bool found = in_range(rows[i], tile.rows);
        if (!found && !feature.has_map) continue;
        columns.take(found ? rows[i] : -1, args.weights != nullptr ? args.weights[i] : 1,
                     static_cast<Winner>(i - begin));
      }
      if (keeps_winners) columns.store_winners(winners.of(tile.number, run.first_sample + bag));
      const float factor = tile.mean && length > 1 ? 1 / static_cast<float>(length) : 1;
      const bool stored = with_floating(out_format, [&]<class Out>(Out /*element*/) {
        return columns.store(static_cast<Out*>(args.out) + run.out_offset + bag * run.out_stride,
                             factor);
      });
      if (!stored) report_beyond_fp16(faults, tile, run.first_sample + bag);
    }
  }
};

template <class Exec>
JAGGED_NOINLINE void pool_special_features(const Exec& exec, const PooledArgs& args,
                                           Format out_format, const Winners& winners) {
  for_rows(exec, args.num_special * args.batch_size, args.widest_special, 64,
           PoolSpecialBags{args, out_format, winners});
}

struct ZeroPaddingRows {
  const SpecialFeature* special;
  std::byte* out;
  Index row_bytes;

  JAGGED_HOST_DEVICE void operator()(const IdList& list, const ListedBag& at,
                                     Faults /*faults*/) const {
    const PaddingId padding = special[at.feature].padding;
    for (Index entry = at.first; padding.any && entry < at.last; ++entry) {
      if (padding.is(list.ids[entry + at.shift]))
        __builtin_memset(out + entry * row_bytes, 0, to_size(row_bytes));
    }
  }

  JAGGED_HOST_DEVICE void spare(Index /*entry*/) const {}
};

}  // namespace jagged::detail
