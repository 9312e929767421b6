// How a lookup passes over a feature: its tile, how far it prefetches, and how many bags it takes.
#pragma once

#include <jagged/cpu/detail/pooled_lookup.hpp>

namespace jagged::detail::cpu_backend {

inline Index row_bytes(const BoundFeature& feature) {
  return value_bytes(feature.format, feature.dim);
}

/// How many ids ahead to prefetch: none if the rows will mostly be in cache from an earlier use.
inline Index prefetch_distance(const cpu::Executor& exec, const BoundFeature& feature, Index ids) {
  const Index table_bytes = feature.rows * feature.row_stride;
  const Index lines_or_rows = lesser(table_bytes / cache_line + 1, feature.rows);
  if (table_bytes <= tuning::prefetch_table_bytes && ids >= tuning::prefetch_reuse * lines_or_rows)
    return 0;
  const tuning::Memory& memory = memory_tuning(exec);
  const Index bytes = is_quantized(feature.format) ? memory.quantized_bytes : memory.lookup_bytes;
  return memory.rows_in(bytes, row_bytes(feature), memory.min_lookup_rows);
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

/// All of a feature's columns, with no weights and no prefetches. `offsets` is filled for each
/// pass.
inline PoolTile tile_of(const BoundFeature& feature, IndexArray ids, const Index* offsets,
                        Index out_stride, bool streaming) {
  return {.table = feature.table,
          .row_stride = feature.row_stride,
          .rows = feature.rows,
          .width = feature.dim,
          .scales = feature.scales,
          .ids = ids,
          .offsets = offsets,
          .out_stride = out_stride,
          .streaming = streaming};
}

}  // namespace jagged::detail::cpu_backend
