// Pools one feature in a pooled lookup: it chooses how to prefetch, checks the offsets, and reports
// any fault. It takes every feature that is not listed (list_rows.hpp).
#pragma once

#include <jagged/cpu/detail/locality.hpp>
#include <jagged/cpu/detail/lookup_passes.hpp>

namespace jagged::detail::cpu_backend {

/// What the tasks of a lookup share.
struct PoolCall {
  const cpu::Executor& exec;
  const PooledArgs& args;
  const PoolKernels& kernels;
  Faults faults;
  bool streaming;  // the output is so large that it should bypass the cache
};

/// The bags `[first, last)` of a run. The positions of their ids are safe to use before the offsets
/// have been checked.
struct Bags {
  Index first, last;
  Index first_id, ids;

  Index count() const { return last - first; }
};

/// Inlined, as a copy of what was just returned in memory would wait for all earlier prefetches.
__attribute__((always_inline)) inline Bags bags_between(const PooledArgs& args, const BagRun& run,
                                                        Index first, Index last) {
  const auto offset = [&](Index bag) {
    return clamped<Index>(args.offsets[run.first_bag + bag], 0, args.num_ids);
  };
  return {first, last, offset(first), greater<Index>(offset(last) - offset(first), 0)};
}

/// In so many bags, from the first.
JAGGED_SET_UP Index count_ids(const PooledArgs& args, const BagRun& run, Index bags) {
  return bags_between(args, run, 0, bags).ids;
}

/// A task's part of a feature.
JAGGED_DEFERRED class LargeFeature {
 public:
  /// Takes the bags from `first` to `last`, or to the end of the run.
  void take(const PooledArgs& args, Index f, Index first, Index last) {
    feature_ = args.features + f;
    run_ = args.run(f);
    bags_ = bags_between(args, run_, first, lesser(last, run_.bags));
  }

  Index ids() const { return bags_.ids; }

  /// Prefetches the first rows, which the kernel cannot see coming, and returns their bytes.
  Index start(const PoolCall& call) {
    const PooledArgs& args = call.args;
    const BoundFeature& feature = *feature_;
    const Index all_ids = bags_.count() == run_.bags ? bags_.ids : count_ids(args, run_, run_.bags);
    const bool fits = fits_in_cache(feature);
    ahead_ = 0, raced_ = false;
    Index count = bags_.ids;
    if (all_ids > tuning::few_ids) {
      ahead_ = static_cast<int>(prefetch_distance(call.exec, feature, all_ids, run_.bags));
      raced_ = all_ids >= least_raced_ids(feature) && ahead_ > 0 && args.weights == nullptr &&
               (fits || !is_quantized(feature.format));
      if (ahead_ == 0 || (raced_ && fits && locality_of(call).is_cached())) return 0;
      count = lesser<Index>(count, ahead_);
    }
    return prefetch_first_rows(feature, args.ids_of(feature) + bags_.first_id, count,
                               memory_tuning(call.exec).to_l1);
  }

  /// With the way of prefetching that has been the faster.
  void pool(const PoolCall& call) const {
    if (!raced_) return pool_bags(call, bags_, false);
    Locality locality = locality_of(call);
    if (4 * bags_.ids >= least_raced_ids(*feature_) && bags_.count() >= 8 && locality.takes_turn())
      return locality.vote(race(call));
    pool_bags(call, bags_, locality.is_cached());
  }

 private:
  JAGGED_NOINLINE Locality locality_of(const PoolCall& call) const {
    return {call.exec, feature_->table, feature_ - call.args.features};
  }

  /// Pools some bags in each way. Returns whether that for cached rows was the faster.
  JAGGED_COLD bool race(const PoolCall& call) const {
    // The way for cached rows gets only a part, as it loses much if they are not. That is in the
    // middle, as the caches grow warmer during a call. A small table is warm after the first part
    // in any case, so that part does not count, and the others are equal.
    const Index first = bags_.first, eighth = bags_.count() / 8;
    const bool small = fits_in_cache(*feature_);
    const Index borders[] = {first, first + (small ? 2 : 3) * eighth, first + 5 * eighth,
                             bags_.last};
    struct {
      float time = 0, ids = 0;
    } as_cached, from_memory;
    for (int part = 0; part < 3; ++part) {
      const Bags bags = bags_between(call.args, run_, borders[part], borders[part + 1]);
      const bool cached = part == 1;
      const Index began = nanoseconds_now();
      pool_bags(call, bags, cached);
      if (small && part == 0) continue;
      auto& way = cached ? as_cached : from_memory;
      way.time += static_cast<float>(nanoseconds_now() - began);
      way.ids += static_cast<float>(bags.ids);
    }
    return as_cached.time * from_memory.ids < from_memory.time * as_cached.ids;
  }

  /// If the rows are `cached`, a small table gets no prefetches, and a large one those of
  /// `PoolTile::cached`.
  JAGGED_NOINLINE void pool_bags(const PoolCall& call, const Bags& given, bool cached) const {
    auto [first, last, first_id, ids] = given;
    if (first == last) return;  // and the output may be null
    const auto& [exec, args, kernels, faults, may_stream] = call;
    const BoundFeature& feature = *feature_;
    Index ahead = ahead_;
    if (cached) ahead = fits_in_cache(feature) ? 0 : tuning::cached_prefetch_rows;
    const tuning::Memory& memory = memory_tuning(exec);
    const bool prefetch_output =
        memory.prefetches_output &&
        ((ahead > 0 && !cached) || ids < tuning::ids_that_hide_a_store * (last - first));
    if (ids <= ahead) ahead = 0;  // there is none so far ahead
    const Index out_stride = run_.out_stride * kernels.out_bytes;
    std::byte* const out = static_cast<std::byte*>(args.out) + run_.out_offset * kernels.out_bytes;
    const bool streaming = may_stream && are_whole_lines(out, run_.out_stride, feature.dim);
    const Index prefetching_bags =
        prefetch_output && !streaming ? greater<Index>(last - tuning::prefetch_output_rows, 0) : 0;
    static_assert(tuning::cached_bags_per_pass >= tuning::bags_per_pass);
    Index offsets[tuning::cached_bags_per_pass + 1];
    PoolTile tile =
        tile_of(exec, feature, args.ids_of(feature), args.weights, offsets, out_stride, streaming);
    tile.mean = feature.mean;
    tile.cached = cached && ahead > 0;
    tile.whole_tile = memory.whole_rows ? whole_rows_tile(exec.simd()) : 0;
    tile.prefetch_rows = ahead;
    tile.prefetch_end = ahead > 0 ? first_id + ids - ahead : 0;
    tile.prefetch_out_end = out + prefetching_bags * out_stride;

    tile.one_id_each = ids == last - first;  // a guess, until each pass has read its offsets
    Index step = tile.from_memory() ? tuning::bags_per_pass : tuning::cached_bags_per_pass;
    if (ahead > 0 && !takes_whole_rows(feature.format, tile))
      step = bags_per_pass(exec, feature, last - first, ids, step);
    for (; first < last; first += step) {
      const auto bags = static_cast<int>(lesser(last - first, step));
      const IndexArray own = args.offsets + (run_.first_bag + first);
      const Lengths lengths = own.visit(
          [&](const auto* typed) { return read_offsets(typed, bags, call.args.num_ids, offsets); });
      if (own.is_wide()) tile.offsets = own.as<Index>();
      if (lengths == Lengths::bad) return report_offsets(call, first);
      tile.one_id_each = lengths == Lengths::all_one;
      const Index bad_ids =
          kernels.pool(exec, feature.format, tile, bags, out + first * out_stride);
      if (bad_ids > 0 && !feature.mapped) handle_bad_ids(call, first, tile.offsets, bad_ids);
      for (Index bag = first; kernels.check != nullptr && bag < first + bags; ++bag) {
        kernels.check(faults, feature, run_.first_sample + bag,
                      reinterpret_cast<Half*>(out + bag * out_stride), 0, 1);
      }
    }
  }

  JAGGED_COLD void report_offsets(const PoolCall& call, Index first) const {
    const IndexArray offsets = call.args.offsets + run_.first_bag;
    Index bag = first;
    while (call.args.is_bag(offsets[bag], offsets[bag + 1])) ++bag;
    report_bad_offsets(call.faults, *feature_, run_.first_bag + bag, run_.first_sample + bag,
                       offsets[bag], offsets[bag + 1], call.args.num_ids);
  }

  JAGGED_COLD void handle_bad_ids(const PoolCall& call, Index first, const Index* offsets,
                                  Index count) const {
    if (call.args.skip_bad_ids) return count_skipped_ids(call.exec, count);
    const IndexArray ids = call.args.ids;
    Index i = offsets[0];
    while (in_range(ids[i], feature_->rows)) ++i;
    Index bag = 0;
    while (offsets[bag + 1] <= i) ++bag;
    report_bad_id(call.faults, *feature_, run_.first_sample + first + bag, i - offsets[bag], i,
                  ids[i]);
  }

  const BoundFeature* feature_;
  BagRun run_;
  Bags bags_;
  int ahead_;   // the distance of its prefetches
  bool raced_;  // whether it has another way of prefetching, and enough ids to time the two
};

}  // namespace jagged::detail::cpu_backend
