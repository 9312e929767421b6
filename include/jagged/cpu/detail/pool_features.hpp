// Cuts a pooled lookup's work among threads, and feeds the SIMD kernel.
#pragma once

#include <jagged/cpu/detail/locality.hpp>
#include <jagged/cpu/detail/lookup_passes.hpp>

namespace jagged::detail::cpu_backend {

JAGGED_DEFERRED class PooledLookup {
 public:
  PooledLookup(const cpu::Executor& exec, const PooledArgs& args, const PoolKernels& kernels)
      : exec_(exec), args_(args), kernels_(kernels) {}

  /// Tasks are equal in bytes moved, not in bags: one feature may hold most of the ids.
  void run() {
    const bool shares = exec_.threads().count > 1;
    Index bytes = 0;
    Index out_elements = 0;
    for (Index f = 0; f < args_.num_features; ++f) {
      const BagRun run = args_.run(f);
      if (shares) bytes += cost(f, run, run.bags);
      out_elements += run.bags * args_.features[f].dim;
    }
    streaming_ = streams(kernels_, out_elements);
    const Index tasks = task_count(exec_, bytes, 1);
    run_tasks(exec_, tasks, [&](Index task) {
      const Place last = task + 1 == tasks ? Place{args_.num_features, 0}
                                           : find(part_start(bytes, tasks, task + 1));
      pool_between(task == 0 ? Place{0, 0} : find(part_start(bytes, tasks, task)), last);
    });
    status_.poll();
  }

 private:
  struct Place {
    Index feature;
    Index bag;  // in the feature's run
  };

  /// The bags `[first, last)` of a run. The positions of their ids are safe to use before the
  /// offsets have been checked.
  struct Bags {
    Index first, last;
    Index first_id, ids;

    Index count() const { return last - first; }
  };

  /// Inlined, as a copy of what was just returned in memory would wait for all earlier prefetches.
  __attribute__((always_inline)) Bags bags_between(const BagRun& run, Index first,
                                                   Index last) const {
    const auto offset = [&](Index bag) {
      return clamped<Index>(args_.offsets[run.first_bag + bag], 0, args_.num_ids);
    };
    return {first, last, offset(first), greater<Index>(offset(last) - offset(first), 0)};
  }

  JAGGED_NOINLINE Index count_ids(const BagRun& run, Index first, Index last) const {
    return bags_between(run, first, last).ids;
  }

  /// The bytes that the first `bags` bags of a feature move.
  JAGGED_NOINLINE Index cost(Index feature, const BagRun& run, Index bags) const {
    return (count_ids(run, 0, bags) + bags) *
           greater(row_bytes(args_.features[feature]), cache_line);
  }

  struct Costs {
    const PooledLookup* lookup;
    Index feature;
    BagRun run;
    Index operator[](Index bags) const { return lookup->cost(feature, run, bags); }
  };

  /// The place that has `bytes` of cost before it.
  JAGGED_NOINLINE Place find(Index bytes) const {
    for (Index f = 0; f < args_.num_features; ++f) {
      const Costs costs{this, f, args_.run(f)};
      const Index whole = costs[costs.run.bags];
      if (bytes < whole) return {f, first_above(costs, Index{0}, costs.run.bags, bytes)};
      bytes -= whole;
    }
    return {args_.num_features, 0};
  }

  /// A task's part of a feature, whose first rows have been asked for.
  struct Started {
    BagRun run;
    Bags bags;
    Index bytes;  // of those rows
    int ahead;    // the distance of its prefetches
    bool raced;   // whether it has another way of prefetching, and enough ids to time the two
  };

  /// Prefetches the first rows of feature `f`'s part, which the kernel cannot see coming.
  void start(Index f, Place first, Place last, Started& out) const {
    const BoundFeature& feature = args_.features[f];
    const BagRun& run = out.run = args_.run(f);
    const Bags bags = out.bags = bags_between(run, f == first.feature ? first.bag : 0,
                                              f == last.feature ? last.bag : run.bags);
    const Index all_ids = bags.count() == run.bags ? bags.ids : count_ids(run, 0, run.bags);
    const bool small = fits_in_cache(feature), quantized = is_quantized(feature.format);
    out.bytes = 0, out.ahead = 0, out.raced = false;
    Index count = bags.ids;
    if (all_ids > tuning::few_ids) {
      out.ahead = static_cast<int>(prefetch_distance(exec_, feature, all_ids));
      out.raced = all_ids >= least_raced_ids(feature) && out.ahead > 0 &&
                  args_.weights == nullptr && (small || !quantized);
      if (out.raced && small && Locality(exec_, feature.table, f).is_cached()) return;
      count = lesser<Index>(count, out.ahead);
    }

    const Index bytes = row_bytes(feature);
    const IndexArray ids = args_.ids_of(feature) + bags.first_id;
    const bool to_l1 = memory_tuning(exec_).to_l1;
    for (Index i = 0; i < count; ++i) {
      const Index id = ids[i];
      prefetch_any_row(to_l1, feature.table, feature.row_stride, id, bytes);
      if (quantized) prefetch_scales(feature.scales, id);
    }
    out.bytes = count * bytes;
  }

  void pool_between(Place first, Place last) {
    const Index end = last.feature + (last.bag > 0 ? 1 : 0);
    // In a small batch, the prefetches run several features ahead.
    constexpr Index most_features = 8;
    const Index distance = memory_tuning(exec_).lookup_bytes;
    Index ahead = first.feature, bytes_ahead = 0;
    Started ring[most_features];
    const auto started = [&](Index f) -> Started& { return ring[to_size(f) % most_features]; };
    for (Index f = first.feature; f < end; ++f) {
      for (; ahead < lesser(end, f + most_features); ++ahead) {
        if (ahead > f + 1 && bytes_ahead >= distance) break;
        start(ahead, first, last, started(ahead));
        bytes_ahead += started(ahead).bytes;
      }
      const Started& own = started(f);
      bytes_ahead -= own.bytes;
      if (own.raced) {
        pool_the_faster_way(f, own);
      } else {
        pool_bags(args_.features[f], own.run, own.bags, own.ahead, false);
      }
    }
    if (streaming_) finish_streaming();
  }

  /// With the way of prefetching that has been the faster.
  void pool_the_faster_way(Index f, const Started& own) {
    const BoundFeature& feature = args_.features[f];
    Locality locality(exec_, feature.table, f);
    if (4 * own.bags.ids >= least_raced_ids(feature) && own.bags.count() >= 8 &&
        locality.takes_turn())
      return locality.vote(race(feature, own));
    pool_bags(feature, own.run, own.bags, own.ahead, locality.is_cached());
  }

  /// Pools those bags, some in each way. Returns whether that for cached rows was the faster.
  JAGGED_COLD bool race(const BoundFeature& feature, const Started& own) {
    // The way for cached rows gets only a part, as it loses much if they are not. That is in the
    // middle, as the caches grow warmer during a call. A small table is warm after the first part
    // in any case, so that part does not count, and the others are equal.
    const Index first = own.bags.first, eighth = own.bags.count() / 8;
    const bool small = fits_in_cache(feature);
    const Index borders[] = {first, first + (small ? 2 : 3) * eighth, first + 5 * eighth,
                             own.bags.last};
    struct {
      float time = 0, ids = 0;
    } as_cached, from_memory;
    for (int part = 0; part < 3; ++part) {
      const Bags bags = bags_between(own.run, borders[part], borders[part + 1]);
      const bool cached = part == 1;
      const Index began = nanoseconds_now();
      pool_bags(feature, own.run, bags, own.ahead, cached);
      if (small && part == 0) continue;
      auto& way = cached ? as_cached : from_memory;
      way.time += static_cast<float>(nanoseconds_now() - began);
      way.ids += static_cast<float>(bags.ids);
    }
    return as_cached.time * from_memory.ids < from_memory.time * as_cached.ids;
  }

  /// `ahead` is the distance of the prefetches, unless the rows are `cached`. Then a small table
  /// gets none, and a large one gets those of `PoolTile::cached`.
  JAGGED_NOINLINE void pool_bags(const BoundFeature& feature, const BagRun& run, const Bags& given,
                                 Index ahead, bool cached) {
    auto [first, last, first_id, ids] = given;
    if (first == last) return;  // and the output may be null
    if (cached) ahead = fits_in_cache(feature) ? 0 : tuning::cached_prefetch_rows;
    const tuning::Memory& memory = memory_tuning(exec_);
    const bool prefetch_output =
        memory.prefetches_output &&
        ((ahead > 0 && !cached) || ids < tuning::ids_that_hide_a_store * (last - first));
    if (ids <= ahead) ahead = 0;  // there is none so far ahead
    const Index out_stride = run.out_stride * kernels_.out_bytes;
    std::byte* const out = static_cast<std::byte*>(args_.out) + run.out_offset * kernels_.out_bytes;
    const bool streaming = streaming_ && are_whole_lines(out, run.out_stride, feature.dim);
    const Index prefetching_bags =
        prefetch_output && !streaming ? greater<Index>(last - tuning::prefetch_output_rows, 0) : 0;
    static_assert(tuning::cached_bags_per_pass >= tuning::bags_per_pass);
    Index offsets[tuning::cached_bags_per_pass + 1];
    PoolTile tile = tile_of(exec_, feature, args_.ids_of(feature), args_.weights, offsets,
                            out_stride, streaming);
    tile.mean = feature.mean;
    tile.cached = cached && ahead > 0;
    tile.whole_tile = memory.whole_rows ? whole_rows_tile(exec_.simd()) : 0;
    tile.prefetch_rows = ahead;
    tile.prefetch_end = ahead > 0 ? first_id + ids - ahead : 0;
    tile.prefetch_out_end = out + prefetching_bags * out_stride;

    tile.one_id_each = ids == last - first;  // a guess, until each pass has read its offsets
    Index step = tile.from_memory() ? tuning::bags_per_pass : tuning::cached_bags_per_pass;
    if (ahead > 0 && !takes_whole_rows(feature.format, tile))
      step = bags_per_pass(exec_, feature, last - first, ids, step);
    for (; first < last; first += step) {
      const auto bags = static_cast<int>(lesser(last - first, step));
      const IndexArray own = args_.offsets + (run.first_bag + first);
      const Lengths lengths = own.visit(
          [&](const auto* typed) { return read_offsets(typed, bags, args_.num_ids, offsets); });
      if (own.is_wide()) tile.offsets = own.as<Index>();
      if (lengths == Lengths::bad) return report_offsets(feature, run, first);
      tile.one_id_each = lengths == Lengths::all_one;
      const Index bad_ids =
          kernels_.pool(exec_, feature.format, tile, bags, out + first * out_stride);
      if (bad_ids > 0 && !feature.mapped)
        handle_bad_ids(feature, run.first_sample + first, tile.offsets, bad_ids);
      for (Index bag = first; kernels_.check != nullptr && bag < first + bags; ++bag) {
        kernels_.check(Faults(&status_), feature, run.first_sample + bag,
                       reinterpret_cast<Half*>(out + bag * out_stride), 0, 1);
      }
    }
  }

  JAGGED_COLD void report_offsets(const BoundFeature& feature, const BagRun& run, Index first) {
    const IndexArray offsets = args_.offsets + (run.first_bag + first);
    int bag = 0;
    while (args_.is_bag(offsets[bag], offsets[bag + 1])) ++bag;
    report_bad_offsets(Faults(&status_), feature, run.first_bag + first + bag,
                       run.first_sample + first + bag, offsets[bag], offsets[bag + 1],
                       args_.num_ids);
  }

  JAGGED_COLD void handle_bad_ids(const BoundFeature& feature, Index first_sample,
                                  const Index* offsets, Index count) {
    if (args_.skip_bad_ids) return count_skipped_ids(exec_, count);
    Index i = offsets[0];
    while (in_range(args_.ids[i], feature.rows)) ++i;
    Index bag = 0;
    while (offsets[bag + 1] <= i) ++bag;
    report_bad_id(Faults(&status_), feature, first_sample + bag, i - offsets[bag], i, args_.ids[i]);
  }

  const cpu::Executor& exec_;
  const PooledArgs& args_;
  const PoolKernels& kernels_;
  Status status_;
  bool streaming_ = false;
};

template <class>
void pool_features(const cpu::Executor& exec, const PooledArgs& args, const PoolKernels& kernels) {
  PooledLookup<>(exec, args, kernels).run();
}

}  // namespace jagged::detail::cpu_backend
