// Pooled lookup on the CPU: the SIMD kernel for each format.
#pragma once

#include <jagged/backend/args/pooled.hpp>
#include <jagged/backend/id_slots.hpp>
#include <jagged/cpu/detail/primitives.hpp>
#include <jagged/cpu/simd/targets.hpp>

namespace jagged::detail::cpu_backend {

inline Index row_bytes(const BoundFeature& feature) {
  return value_bytes(feature.format, feature.dim);
}

/// Whether any scales are fp16, beside their biases, and as far apart as the rows.
inline bool has_plain_rows(const BoundFeature& feature) {
  const RowScales& scales = feature.scales;
  return !is_quantized(feature.format) ||
         (!scales.wide && scales.stride == feature.row_stride &&
          address_of(scales.biases) == address_of(scales.scales) + sizeof(Half));
}

/// On the CPU a feature stays whole. Its work is the bytes that an id or a bag moves.
inline Buffer<BoundFeature> lay_out_features(const cpu::Executor& /*exec*/,
                                             Buffer<BoundFeature>&& features) {
  for (BoundFeature& feature : features) {
    const Index bytes = row_bytes(feature);
    feature.work = greater(bytes, cache_line);
    const Index cost = greater(feature.dim * size_of<float>, tuning::least_row_cost);
    if (cost <= tuning::small_feature_cost && feature.dim >= least_listed_width &&
        has_plain_rows(feature))
      feature.row_cost = static_cast<std::uint16_t>(cost);
    const auto misaligned = (address_of(feature.table) | to_size(feature.row_stride)) % cache_line;
    if (!is_quantized(feature.format) && bytes <= (misaligned != 0 ? 1 : 2) * cache_line)
      feature.last_byte = static_cast<std::uint8_t>(bytes - 1);
  }
  return std::move(features);
}

/// Pools as many of the columns that are left as one kernel takes, and sets the tile's width to
/// that.
template <class Row, class Id, class Out, class Target>
void pool_next_columns(Target target, PoolTile& tile, Index left) {
  if constexpr (requires { pool_long_rows<Row, Id, Out>(target, tile); }) {
    tile.width = left;
    if (has_long_rows(tile, 2 * Target::tile_width))
      return pool_long_rows<Row, Id, Out>(target, tile);
  }
  if constexpr (requires { pool_rows<Row, Id, Out>(target, tile); }) {
    tile.width = lesser(left, most_whole_columns);
    if (takes_whole_rows(format_of<Row>, tile)) return pool_rows<Row, Id, Out>(target, tile);
  }
  constexpr int usual = Target::tile_width, seam = seam_columns<Row>(usual / 2);
  // Halves that overlap cost little beside a wait for memory.
  const bool doubles = tile.to_l1 && left > (tile.from_memory() ? usual : usual * 3 / 2);
  const Index most = doubles ? Target::template widest_tile<Row> : usual;
  tile.width = left > most + seam ? most : left;
  pool<Row, Id, Out>(target, tile);
}

/// Pools all columns. The tile is moved along them and back, as a copy of one that was just written
/// would stall.
template <class Row, class Id, class Out>
void pool_columns(cpu::Simd simd, PoolTile& tile) {
  const std::byte* const table = tile.table;
  const Index width = tile.width;
  with_target(simd, [&]<class Target>(Target target) {
    for (Index left = width; left > 0; left -= tile.width) {
      tile.bad_ids = 0;
      pool_next_columns<Row, Id, Out>(target, tile, left);
      // An empty table may be null.
      if (tile.rows > 0) tile.table += value_bytes(format_of<Row>, tile.width);
      tile.out += tile.width * size_of<Out>;
    }
  });
  tile.table = table;
  tile.width = width;
}

/// Pools the first feature and those like it that follow, and moves the list past them.
template <class Row, class Out>
void pool_listed_features(cpu::Simd simd, ListedBags& list, [[maybe_unused]] Faults faults) {
  const BoundFeature* const first = list.first;
  with_target(simd, [&]<class Target>(Target /*target*/) {
    if constexpr (Target::pools_lists)
      list.first = pool_listed<Row, Out>(typename Target::Narrow{}, list);
  });
  list.borders += (list.first - first) * list.bags;
  if constexpr (std::same_as<Out, Half>) {
    for (const BoundFeature* feature = first; feature != list.first; ++feature) {
      const Half* const out = static_cast<Half*>(list.out) + feature->column;
      for (Index bag = 0; bag < list.bags; ++bag)
        check_fp16_row(faults, *feature, bag, out + bag * list.out_stride);
    }
  }
}

// Defined in list_rows.hpp.
struct RowList;
template <class Id>
const BoundFeature* list_rows(const PooledArgs& args, const BoundFeature* feature,
                              const BoundFeature* end, const tuning::Memory& memory, RowList& list);

/// All that a lookup needs of its types.
struct PoolKernels {
  template <class... Rows, class Id, class Out>
  constexpr explicit PoolKernels(LookupTypes<Formats<Rows...>, Id, Out> /*types*/)
      : list(list_rows<Id>),
        out_bytes(sizeof(Out)),
        check(std::same_as<Out, Half> ? check_fp16_row : nullptr) {
    ((for_format[static_cast<int>(format_of<Rows>)] = pool_columns<Rows, Id, Out>), ...);
    ((for_listed[static_cast<int>(format_of<Rows>)] = pool_listed_features<Rows, Out>), ...);
  }

  /// Pools so many bags at the tile's offsets, and returns the number of bad ids.
  Index pool(const cpu::Executor& exec, Format format, PoolTile& tile, Index bags,
             std::byte* out) const {
    tile.offsets_end = tile.offsets + bags;
    tile.out = out;
    for_format[static_cast<int>(format)](exec.simd(), tile);
    return tile.bad_ids;
  }

  void pool(const cpu::Executor& exec, ListedBags& listed, Faults faults) const {
    while (listed.first != listed.end)
      for_listed[static_cast<int>(listed.first->format)](exec.simd(), listed, faults);
  }

  void (*for_format[static_cast<int>(Format::int2) + 1])(cpu::Simd, PoolTile&) = {};
  void (*for_listed[static_cast<int>(Format::int2) + 1])(cpu::Simd, ListedBags&, Faults) = {};
  decltype(&list_rows<Index>) list;
  Index out_bytes;
  decltype(&check_fp16_row) check;  // or null
};

/// Null where there is none. Defined in simd/id_maps/targets.hpp.
JAGGED_DEFERRED FindRows row_finder(const cpu::Executor& exec);

static_assert(HasRowFinder<cpu::Executor>);

// Defined in pool_features.hpp.
JAGGED_DEFERRED void pool_features(const cpu::Executor& exec, const PooledArgs& args,
                                   const PoolKernels& kernels);

template <class Types>
void run_pooled_lookup(const cpu::Executor& exec, const PooledArgs& args) {
  static constexpr PoolKernels kernels{Types{}};
  pool_features(exec, args, kernels);
}

}  // namespace jagged::detail::cpu_backend
