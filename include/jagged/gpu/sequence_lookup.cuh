// Sequence lookup for every feature in one launch.
//
// Mapping: a block owns some consecutive entries of the list, of whichever features. It stages them
//          in shared memory as row addresses, then goes flat over their slices.
// Bound:   memory bandwidth. Four rows load before any is stored.
// Bad ids: get zeros, and are recorded or counted.
#pragma once

#include <jagged/backend/args/pooled.hpp>
#include <jagged/backend/id_list.hpp>
#include <jagged/gpu/detail/row_slice.cuh>
#include <jagged/gpu/detail/vendor_runtime.cuh>
#include <jagged/gpu/detail/warp.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

struct SequenceStorage {
  const std::byte* rows[tuning::sequence_ids];  // null for a bad id
  float scales[tuning::sequence_ids];
  float biases[tuning::sequence_ids];
  Format formats[tuning::sequence_ids];
  bool aligned[tuning::sequence_ids];
};

template <class Id>
JAGGED_DEVICE void stage_entry(const SequenceArgs& args, Index entry, int slot, Faults faults,
                               unsigned long long* skipped_ids, SequenceStorage& shared) {
  const Index f = args.list.feature_of(entry);
  const BoundFeature& feature = args.list.features[f];
  const Index position = entry + args.list.shift(f),
              id = args.list.ids_of(feature).as<Id>()[position];
  const bool good = in_range(id, feature.rows);
  shared.rows[slot] = good ? feature.table + id * feature.row_stride : nullptr;
  const auto own = good && is_quantized(feature.format) ? feature.scales[id] : ScaleAndBias{};
  shared.scales[slot] = own.scale;
  shared.biases[slot] = own.bias;
  shared.formats[slot] = feature.format;
  shared.aligned[slot] = loads_are_aligned(feature);
  if (good || feature.mapped) return;
  if (args.list.skip_bad_ids) {
    atomic_add(skipped_ids, 1ULL);
  } else {
    args.list.report_bad_id_at(faults, feature, position);
  }
}

/// Copies those of the `count` staged rows that are of type Row. All threads must call it.
template <class Row, class Out>
JAGGED_DEVICE void copy_staged(const SequenceStorage& shared, int count, int dim, Out* out,
                               Index out_stride) {
  bool any = false;
  for (int i = thread(); i < count; i += block_threads) any |= shared.formats[i] == format_of<Row>;
  if (!sync_block_or(any)) return;

  using Sum = SliceSum<Row>;
  constexpr int in_flight = tuning::sequence_rows_in_flight;
  constexpr int store_bytes = Sum::template store_bytes<Out>;
  const bool vector_stores =
      is_aligned(out, store_bytes) && out_stride * size_of<Out> % store_bytes == 0;
  const int slices = (dim - 1) / Sum::width + 1;
  for (int item = thread(); item < count * slices; item += in_flight * block_threads) {
    SliceWords<Row> bytes[in_flight];
    int slots[in_flight];
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      const int own = item + k * block_threads, slot = own / slices, slice = own - slot * slices;
      slots[k] = slot < count && shared.formats[slot] == format_of<Row> ? slot : -1;
      bytes[k] = {};
      if (slots[k] < 0 || shared.rows[slot] == nullptr) continue;
      const std::byte* const from = shared.rows[slot] + Index{slice} * slice_bytes<Row>;
      bytes[k] = shared.aligned[slot] ? load_slice<Row, true>(from, Sum::width)
                                      : load_slice<Row, false>(from, dim - slice * Sum::width);
    }
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      if (slots[k] < 0) continue;
      const int column = (item + k * block_threads - slots[k] * slices) * Sum::width;
      Sum row{{}, shared.biases[slots[k]]};
      row.add(bytes[k], Quantized<Row> ? shared.scales[slots[k]] : 1);
      row.store(out + slots[k] * out_stride + column, 1, dim - column,
                vector_stores && dim - column >= Sum::width);
    }
  }
}

template <class Id, class Out, class... Rows>
JAGGED_KERNEL(tuning::loop_resident_blocks)
void sequence_kernel(JAGGED_IN_PLACE(SequenceArgs) args, int block_entries, Faults faults,
                     unsigned long long* skipped_ids) {
  JAGGED_SHARED(SequenceStorage, shared);
  const Index first = Index{block_index()} * block_entries;
  const auto count =
      static_cast<int>(clamped<Index>(args.rows_to_write() - first, 0, block_entries));
  for (int i = thread(); i < count; i += block_threads) {
    stage_entry<Id>(args, first + i, i, faults, skipped_ids, shared);
  }
  (copy_staged<Rows>(shared, count, static_cast<int>(args.dim),
                     static_cast<Out*>(args.out) + first * args.out_stride, args.out_stride),
   ...);
  if constexpr (std::same_as<Out, Half>) {
    sync_block();
    for (Index entry = first + block_warp(); entry < first + count; entry += block_warps) {
      check_fp16_row(faults, args.list.features[args.list.feature_of(entry)], entry,
                     static_cast<Half*>(args.out) + entry * args.out_stride, warp_lane(),
                     warp_threads);
    }
  }
}

template <class... Rows, class Id, class Out>
void launch_sequence(const LaunchContext& context, const SequenceArgs& args,
                     LookupTypes<Formats<Rows...>, Id, Out> /*types*/) {
  // Four rounds of loads repay a block's staging, unless the GPU would then stand partly idle.
  const Index round = ceil_div<Index>(block_threads * tuning::sequence_rows_in_flight,
                                      ceil_div<Index>(args.dim, slice_width<float>));
  const Index share =
      ceil_div(args.out_rows, Index{context.multiprocessors} * tuning::loop_resident_blocks);
  const auto entries =
      static_cast<int>(lesser<Index>(clamped(share, round, 4 * round), tuning::sequence_ids));
  launch<sequence_kernel<Id, Out, Rows...>>(
      "sequence_lookup", ceil_div<Index>(args.out_rows, entries), context.stream, args, entries,
      context.faults, &context.counters->skipped_ids);
}

template <class Types>
void run_sequence_lookup(const gpu::Executor& exec, const SequenceArgs& args) {
  launch_sequence(launch_context(exec), args, Types{});
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
