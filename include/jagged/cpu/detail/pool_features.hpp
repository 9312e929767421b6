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
    Index bytes = 0;
    Index out_elements = 0;
    for (Index f = 0; f < args_.num_features; ++f) {
      const BagRun run = args_.run(f);
      bytes += cost(f, run, run.bags);
      out_elements += run.bags * args_.features[f].dim;
    }
    streaming_ = kernels_.streams(out_elements);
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

  /// An offset that is safe to use before it has been checked.
  Index offset(Index bag) const { return clamped<Index>(args_.offsets[bag], 0, args_.num_ids); }

  /// The bytes that the first `bags` bags of a feature move.
  JAGGED_NOINLINE Index cost(Index feature, const BagRun& run, Index bags) const {
    const Index ids = greater<Index>(offset(run.first_bag + bags) - offset(run.first_bag), 0);
    return (ids + bags) * greater(row_bytes(args_.features[feature]), cache_line);
  }

  struct Costs {
    const PooledLookup* lookup;
    Index feature;
    BagRun run;
    Index operator[](Index bags) const { return lookup->cost(feature, run, bags); }
  };

  /// The place that has `bytes` of cost before it.
  Place find(Index bytes) const {
    for (Index f = 0; f < args_.num_features; ++f) {
      const Costs costs{this, f, args_.run(f)};
      const Index whole = costs[costs.run.bags];
      if (bytes < whole) return {f, first_above(costs, Index{0}, costs.run.bags, bytes)};
      bytes -= whole;
    }
    return {args_.num_features, 0};
  }

  /// Prefetches a feature's first rows, which the kernel cannot see coming. Returns their bytes.
  Index prefetch_start(Place place) const {
    const BoundFeature& feature = args_.features[place.feature];
    const BagRun run = args_.run(place.feature);
    const Index first = offset(run.first_bag + place.bag);
    const Index last = offset(run.first_bag + run.bags);
    const Index end =
        lesser(first + prefetch_distance(exec_, feature, last - offset(run.first_bag)), last);
    const Index bytes = row_bytes(feature);
    const IndexArray ids = args_.ids_of(feature);
    const bool to_l1 = memory_tuning(exec_).to_l1;
    for (Index i = first; i < end; ++i) {
      const Index id = ids[i];
      prefetch_any_row(to_l1, feature.table, feature.row_stride, id, bytes);
      if (is_quantized(feature.format)) prefetch_scales(feature.scales, id);
    }
    return greater<Index>(end - first, 0) * bytes;
  }

  void pool_between(Place first, Place last) {
    const Index end = last.feature + (last.bag > 0 ? 1 : 0);
    // In a small batch, the prefetches run several features ahead.
    constexpr Index most_features = 8;
    const Index distance = memory_tuning(exec_).lookup_bytes;
    Index ahead = first.feature, bytes_ahead = 0, start_bytes[most_features];
    for (Index f = first.feature; f < end; ++f) {
      const Index first_bag = f == first.feature ? first.bag : 0;
      for (; ahead < lesser(end, f + most_features); ++ahead) {
        if (ahead > f + 1 && bytes_ahead >= distance) break;
        const Index bytes = prefetch_start({ahead, ahead == f ? first_bag : 0});
        start_bytes[ahead % most_features] = bytes;
        bytes_ahead += bytes;
      }
      bytes_ahead -= start_bytes[f % most_features];
      const BagRun run = args_.run(f);
      pool_feature(f, run, first_bag, f == last.feature ? last.bag : run.bags);
    }
    if (streaming_) finish_streaming();
  }

  JAGGED_NOINLINE Index count_ids(const BagRun& run, Index first, Index last) const {
    return offset(run.first_bag + last) - offset(run.first_bag + first);
  }

  /// Pools the bags `[first, last)`, with the way of prefetching that has been the faster.
  void pool_feature(Index f, const BagRun& run, Index first, Index last) {
    const BoundFeature& feature = args_.features[f];
    const Index all_ids = count_ids(run, 0, run.bags),
                ahead = prefetch_distance(exec_, feature, all_ids);
    const bool has_one_way = is_quantized(feature.format) || args_.weights != nullptr;
    if (ahead == 0 || has_one_way || all_ids < tuning::raced_feature_ids)
      return pool_bags(feature, run, first, last, ahead, false);

    Locality locality(exec_, feature.table, f);
    const Index ids = count_ids(run, first, last), eighth = (last - first) / 8;
    if (ids < tuning::raced_task_ids || eighth == 0 || !locality.takes_turn())
      return pool_bags(feature, run, first, last, ahead, locality.is_cached());

    // The way for cached rows gets only a quarter, as it loses much if they are not. That is in the
    // middle, as the caches grow warmer during a call.
    const Index borders[] = {first, first + 3 * eighth, first + 5 * eighth, last};
    Index times[4] = {nanoseconds_now()};
    for (int part = 0; part < 3; ++part) {
      pool_bags(feature, run, borders[part], borders[part + 1], ahead, part == 1);
      times[part + 1] = nanoseconds_now();
    }
    const auto share = [](Index part, Index whole) {
      return static_cast<float>(part) / static_cast<float>(greater<Index>(whole, 1));
    };
    locality.vote(share(times[2] - times[1], times[3] - times[0]) <
                  share(count_ids(run, borders[1], borders[2]), ids));
  }

  /// `ahead` is the distance of the prefetches, unless the rows are `cached`.
  JAGGED_NOINLINE void pool_bags(const BoundFeature& feature, const BagRun& run, Index first,
                                 Index last, Index ahead, bool cached) {
    if (first == last) return;  // and the output may be null
    const Index ids = count_ids(run, first, last);
    const tuning::Memory& memory = memory_tuning(exec_);
    const bool prefetch_output =
        memory.prefetches_output &&
        ((ahead > 0 && !cached) || ids < tuning::ids_that_hide_a_store * (last - first));
    if (cached) ahead = tuning::cached_prefetch_rows;
    if (ids <= ahead) ahead = 0;  // prefetch_start had them all
    const Index out_stride = run.out_stride * kernels_.out_bytes;
    std::byte* const out = static_cast<std::byte*>(args_.out) + run.out_offset * kernels_.out_bytes;
    const bool streaming = streaming_ && kernels_.is_whole_lines(out, run.out_stride, feature.dim);
    const Index prefetching_bags =
        prefetch_output && !streaming ? greater<Index>(last - tuning::prefetch_output_rows, 0) : 0;
    Index offsets[tuning::cached_bags_per_pass + 1];
    PoolTile tile = tile_of(feature, args_.ids_of(feature), offsets, out_stride, streaming);
    tile.weights = args_.weights;
    tile.mean = feature.mean;
    tile.cached = cached;
    tile.to_l1 = memory.to_l1;
    tile.whole_tile = memory.whole_rows ? whole_rows_tile(exec_.simd()) : 0;
    tile.prefetch_rows = ahead;
    tile.prefetch_end = ahead > 0 ? offset(run.first_bag + last) - ahead : 0;
    tile.prefetch_out_end = out + prefetching_bags * out_stride;

    tile.one_id_each = ids == last - first;  // a guess, until each pass has read its offsets
    Index step = tile.from_memory() ? tuning::bags_per_pass : tuning::cached_bags_per_pass;
    if (ahead > 0 && !takes_whole_rows(feature.format, tile))
      step = bags_per_pass(exec_, feature, last - first, ids, step);
    for (; first < last; first += step) {
      const auto bags = static_cast<int>(lesser(last - first, step));
      const Lengths lengths = read_offsets(run.first_bag + first, bags, offsets);
      if (lengths == Lengths::bad) return report_offsets(feature, run, first);
      tile.one_id_each = lengths == Lengths::all_one;
      const Index bad_ids =
          kernels_.pool(exec_, feature.format, tile, bags, out + first * out_stride);
      if (bad_ids > 0 && !feature.mapped)
        handle_bad_ids(feature, run.first_sample + first, offsets, bad_ids);
      for (Index bag = first; kernels_.check != nullptr && bag < first + bags; ++bag) {
        kernels_.check(Faults(&status_), feature, run.first_sample + bag,
                       reinterpret_cast<Half*>(out + bag * out_stride), 0, 1);
      }
    }
  }

  enum class Lengths : std::uint8_t { bad, all_one, other };

  /// Copies and checks the offsets of some bags. -O2 turns only a loop of whole blocks into
  /// vectors.
  Lengths read_offsets(Index first, int bags, Index* __restrict offsets) const {
    return (args_.offsets + first).visit([&]<class Offset>(const Offset* __restrict given) {
      using Word = std::make_unsigned_t<Offset>;
      RangeCheck<Offset> check(args_.num_ids);
      Word not_one = 0;
      const auto read = [&](Index bag) {
        offsets[bag] = given[bag];
        check.add(given[bag], given[bag + 1]);
        not_one |= (Word(given[bag + 1]) - Word(given[bag])) ^ 1;
      };
      for (Index bag = 0; bag < bags; bag += 8) prefetch_stream(given + bag);
      const Index whole = bags & ~7;
      for (Index bag = 0; bag < whole; ++bag) read(bag);
      for (Index bag = whole; bag < bags; ++bag) read(bag);
      offsets[bags] = given[bags];
      if (!check.passed()) return Lengths::bad;
      return not_one == 0 ? Lengths::all_one : Lengths::other;
    });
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
