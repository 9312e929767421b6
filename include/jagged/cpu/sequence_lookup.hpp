// Sequence lookup on the CPU: the pooling kernel, on bags of one id.
#pragma once

#include <numeric>
#include <type_traits>

#include <jagged/cpu/pooled_lookup.hpp>
#include <jagged/kernel/id_list.hpp>

namespace jagged::detail::cpu_backend {

/// Looks up the entries `[first, last)`, all of feature `f`.
template <class Row, class FormatList, class Id, class Out>
void look_up_entries(const cpu::Executor& exec, const SequenceArgs<FormatList, Id, Out>& args,
                     Index f, Index first, Index last, bool streaming, Faults faults) {
  const IdList& list = args.list;
  const BoundFeature& feature = list.features[f];
  if (feature.format != format_of<Row>) return;
  const Index shift = list.shift(f);
  Index offsets[tuning::bags_per_pass + 1];
  for (; first < last; first += tuning::bags_per_pass) {
    const auto bags = static_cast<int>(lesser<Index>(last - first, tuning::bags_per_pass));
    std::iota(offsets, offsets + bags + 1, first + shift);
    const Index bad_ids = pool_columns(
        exec, PoolTile<Row, Id, Out>{
                  .table = reinterpret_cast<const Row*>(feature.table),
                  .row_stride = feature.row_stride / size_of<Row>,
                  .rows = feature.rows,
                  .width = feature.dim,
                  .scales = feature.scales,
                  .ids = args.ids,
                  .weights = nullptr,
                  .offsets = offsets,
                  .bags = bags,
                  .out = args.out + first * args.out_stride,
                  .out_stride = args.out_stride,
                  .mean = false,
                  .streaming = streaming,
                  .prefetch_rows = prefetch_distance(feature, list.starts[f + 1] - list.starts[f]),
                  .last_id = last + shift - 1,
                  .prefetch_bags = 0});
    if (bad_ids == 0) continue;
    if (list.skip_bad_ids) {
      count_skipped_ids(exec, bad_ids);
      continue;
    }
    Index position = offsets[0];
    while (in_range(args.ids[position], feature.rows)) ++position;
    return list.report_bad_id_at(faults, feature, position);
  }
}

template <class... Rows, class Id, class Out>
void run_sequence_lookup(const cpu::Executor& exec,
                         const SequenceArgs<Formats<Rows...>, Id, Out>& args) {
  const IdList& list = args.list;
  const Index row_bytes = args.dim * size_of<Out>;
  const bool streaming = std::is_same_v<Out, float> &&
                         args.rows_to_write() * row_bytes >= tuning::streaming_bytes &&
                         is_whole_lines(args.out, args.out_stride, args.dim);
  const auto look_up = [&](Index first, Index last, Faults faults) {
    for (Index f = list.feature_of(first); first < last; ++f) {
      const Index stop = lesser(last, list.starts[f + 1]);
      (look_up_entries<Rows>(exec, args, f, first, stop, streaming, faults), ...);
      first = stop;
    }
    if (streaming) finish_streaming();
  };
  for_each_range(exec, args.rows_to_write(), look_up, 2 * greater(row_bytes, cache_line));
}

}  // namespace jagged::detail::cpu_backend
