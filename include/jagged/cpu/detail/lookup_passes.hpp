// How a lookup passes over a feature: its tile, how far it prefetches, and how many bags it takes.
#pragma once

#include <jagged/cpu/detail/pooled_lookup.hpp>

namespace jagged::detail::cpu_backend {

inline bool fits_in_cache(const BoundFeature& feature) {
  return feature.rows * feature.row_stride <= tuning::prefetch_table_bytes;
}

inline Index least_raced_ids(const BoundFeature& feature) {
  return fits_in_cache(feature) ? tuning::raced_small_table_ids : tuning::raced_feature_ids;
}

/// How many ids ahead to prefetch: none if the rows will mostly be in cache from an earlier use. A
/// sequence lookup has no `bags`.
inline Index prefetch_distance(const cpu::Executor& exec, const BoundFeature& feature, Index ids,
                               Index bags) {
  const Index lines_or_rows =
      lesser(feature.rows * feature.row_stride / cache_line + 1, feature.rows);
  if (fits_in_cache(feature) && ids >= tuning::prefetch_reuse * lines_or_rows) return 0;
  const tuning::Memory& memory = memory_tuning(exec);
  const Index bytes = is_quantized(feature.format) ? memory.quantized_bytes : memory.lookup_bytes;
  Index least = memory.min_lookup_rows;
  if (row_bytes(feature) >= tuning::long_row_width * size_of<float> && bags > 0)
    least = clamped(ids / bags, tuning::prefetch_min_rows, least);
  return memory.rows_in(bytes, row_bytes(feature), least);
}

/// Prefetches the rows of so many ids, which may be bad, and returns their bytes.
JAGGED_SET_UP Index prefetch_first_rows(const BoundFeature& feature, IndexArray ids, Index count,
                                        bool to_l1) {
  const std::byte* const table = feature.table;
  const Index stride = feature.row_stride, bytes = row_bytes(feature);
  if (feature.rows * stride < count * bytes) {  // the whole table takes fewer
    prefetch<Cache::l2>(table, 0, feature.rows * stride);
  } else if (feature.last_byte > 0 && to_l1) {
    for (Index i = 0; i < count; ++i)
      prefetch_row<64, Int8, Cache::l1>(table, stride, ids[i], bytes);
  } else {
    for (Index i = 0; i < count; ++i) {
      prefetch_any_row(to_l1, table, stride, ids[i], bytes);
      if (is_quantized(feature.format)) prefetch_scales(feature.scales, ids[i]);
    }
  }
  return count * bytes;
}

inline int tile_width(cpu::Simd simd) {
  return with_target(simd, []<class Target>(Target /*target*/) { return Target::tile_width; });
}

/// For a table that is not in cache.
inline Index bags_per_pass(const cpu::Executor& exec, const BoundFeature& feature, Index bags,
                           Index ids, Index most) {
  const tuning::Memory& memory = memory_tuning(exec);
  const bool wide = row_bytes(feature) >= memory.wide_row_bytes;
  const bool shares_lines = is_quantized(feature.format) && feature.dim > tile_width(exec.simd());
  if (!wide && !shares_lines) return most;
  const Index rows = wide ? memory.wide_rows_per_pass : memory.quantized_rows_per_pass;
  return clamped<Index>(rows * bags / greater<Index>(ids, 1), 1, most);
}

enum class Lengths : std::uint8_t { bad, all_one, other };

/// Checks the offsets of some bags, and widens any of 32 bits into `spare`. As the bags are
/// consecutive, only the last end needs a bound, where a RangeCheck would bound each.
template <class Offset>
JAGGED_NOINLINE Lengths read_offsets(const Offset* __restrict given, int bags, Index num_ids,
                                     Index* __restrict spare) {
  using Word = std::make_unsigned_t<Offset>;
  constexpr bool narrow = sizeof(Offset) < sizeof(Index);
  // The bits that any offset has, and any length. If no offset is negative, no length can wrap.
  Word any_offset = 0, any_length = 0;
  const auto read = [&](Index bag) {
    if constexpr (narrow) spare[bag] = Word(given[bag]);
    any_offset |= Word(given[bag]);
    any_length |= Word(given[bag + 1]) - Word(given[bag]);
  };
  // -O2 turns only a loop of whole blocks into vectors. Were it not unrolled, its speed would
  // depend on where it lies in the program.
  const Index whole = narrow ? bags & ~15 : 0;
  JAGGED_UNROLL_BY_4
  for (Index bag = 0; bag < whole; ++bag) read(bag);
  for (Index bag = whole; bag < bags; ++bag) read(bag);
  for (Index bag = 0; bag < bags; bag += cache_line / size_of<Offset>) prefetch_stream(given + bag);
  const Index last = spare[bags] = given[bags];
  if (static_cast<Offset>(any_offset | any_length) < 0 || last < 0 || last > num_ids)
    return Lengths::bad;
  return any_length == 1 && last - given[0] == bags ? Lengths::all_one : Lengths::other;
}

/// Whether an output of so many elements should bypass the cache.
inline bool streams(const PoolKernels& kernels, Index elements) {
  return kernels.out_bytes == size_of<float> &&
         elements * size_of<float> >= tuning::streaming_bytes;
}

/// Of floats.
inline bool are_whole_lines(const void* out, Index stride, Index width) {
  return is_aligned(out, cache_line) && (stride | width) * size_of<float> % cache_line == 0;
}

/// All of a feature's columns, with no prefetches. Each pass sets its offsets.
inline PoolTile tile_of(const cpu::Executor& exec, const BoundFeature& feature, IndexArray ids,
                        const float* weights, const Index* offsets, Index out_stride,
                        bool streaming) {
  return {.table = feature.table,
          .row_stride = feature.row_stride,
          .rows = feature.rows,
          .width = feature.dim,
          .scales = feature.scales,
          .ids = ids,
          .offsets = offsets,
          .out_stride = out_stride,
          .streaming = streaming,
          .weights = weights,
          .plain = weights == nullptr && has_plain_rows(feature),
          .to_l1 = memory_tuning(exec).to_l1};
}

}  // namespace jagged::detail::cpu_backend
