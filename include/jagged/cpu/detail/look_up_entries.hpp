// Cuts a sequence lookup's work among threads, and feeds the SIMD kernel.
#pragma once

#include <jagged/cpu/detail/lookup_passes.hpp>
#include <jagged/cpu/detail/sequence_lookup.hpp>

namespace jagged::detail::cpu_backend {

/// Looks up the entries `[first, last)`, all of feature `f`.
JAGGED_DEFERRED void look_up_entries(const cpu::Executor& exec, const SequenceArgs& args,
                                     const PoolKernels& kernels, Index f, Index first, Index last,
                                     bool streaming, Faults faults) {
  const IdList& list = args.list;
  const BoundFeature& feature = list.features[f];
  const Index shift = list.shift(f), out_stride = args.out_stride * kernels.out_bytes;
  Index offsets[tuning::bags_per_pass + 1];
  PoolTile tile =
      tile_of(exec, feature, list.ids_of(feature), nullptr, offsets, out_stride, streaming);
  tile.one_id_each = true;
  tile.prefetch_rows =
      prefetch_distance(exec, feature, list.starts[f + 1] - list.starts[f], /*bags=*/0);
  if (tile.prefetch_rows > 0)
    tile.prefetch_end = greater<Index>(last + shift - tile.prefetch_rows, 0);
  for (; first < last; first += tuning::bags_per_pass) {
    const auto bags = static_cast<int>(lesser<Index>(last - first, tuning::bags_per_pass));
    for (int bag = 0; bag <= bags; ++bag) offsets[bag] = first + shift + bag;
    const Index bad_ids = kernels.pool(exec, feature.format, tile, bags,
                                       static_cast<std::byte*>(args.out) + first * out_stride);
    for (Index entry = first; kernels.check != nullptr && entry < first + bags; ++entry) {
      kernels.check(faults, feature, entry, static_cast<Half*>(args.out) + entry * args.out_stride,
                    0, 1);
    }
    if (bad_ids == 0 || feature.mapped) continue;
    if (list.skip_bad_ids) {
      count_skipped_ids(exec, bad_ids);
      continue;
    }
    Index position = offsets[0];
    while (in_range(list.ids[position], feature.rows)) ++position;
    return list.report_bad_id_at(faults, feature, position);
  }
}

template <class>
void look_up_list(const cpu::Executor& exec, const SequenceArgs& args, const PoolKernels& kernels) {
  const IdList& list = args.list;
  const bool streaming = streams(kernels, args.rows_to_write() * args.dim) &&
                         are_whole_lines(args.out, args.out_stride, args.dim);
  const Index item_bytes = 2 * greater(args.dim * kernels.out_bytes, cache_line);
  run_ranges(exec, args.rows_to_write(), item_bytes, [&](Index first, Index last, Faults faults) {
    for (Index f = list.feature_of(first); first < last; ++f) {
      const Index stop = lesser(last, list.starts[f + 1]);
      look_up_entries(exec, args, kernels, f, first, stop, streaming, faults);
      first = stop;
    }
    if (streaming) finish_streaming();
  });
}

}  // namespace jagged::detail::cpu_backend
