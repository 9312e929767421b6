// Pools one tile of columns of some bags.
//
// Bound:   memory latency for large tables, hence the prefetches; loads per cycle for small ones.
//          Each instruction also counts while waiting, as fewer rows then fit in the core's window.
// Order:   see bag_sum.inl.
// Bad ids: add nothing and are counted; the caller finds out which they were.

/// Such tiles do not repay more than one loop.
template <int Side>
inline constexpr bool is_rare = is_last_resort || Side == 2;

/// Nor does a loop for weights pay where decoding or many loads hide the branch on them.
template <int Side, class Row>
inline constexpr bool tests_for_weights = is_rare<Side> || Quantized<Row> || Side >= 48;

template <int Side>
inline constexpr bool is_double = 2 * Side > max_tile_width;

/// Not inlined, so that it has the registers to itself. @pre There is a bag.
template <int Side, PoolLoop Loop, class Row, class Id, class Out, int... V>
JAGGED_TARGET JAGGED_NOINLINE void pool_tile(PoolTile& tile,
                                             std::integer_sequence<int, V...> vectors) {
  constexpr bool in_cache = Loop == PoolLoop::in_cache, weighted = Loop == PoolLoop::weighted;
  constexpr bool by_quarters = Loop == PoolLoop::by_quarters;
  constexpr Cache level = Loop == PoolLoop::to_l1 || is_double<Side> ? Cache::l1 : Cache::l2;

  // There are too few registers for all of the tile, so the rest is read where it is needed.
  // A spill among stores that bypass the cache would cost a Zen 3 a fifth of its speed.
  const std::byte* const table = tile.table;
  const Index row_stride = tile.row_stride, rows = tile.rows, width = tile.width;
  const std::byte* const scales = tile.scales.scales;
  const float* const weights = tile.weights;
  const bool fused = Quantized<Row> && (in_cache || tile.plain);
  const Id* const ids = tile.ids.template as<Id>();
  const Id* const prefetch_end = ids + tile.prefetch_end;
  const Id* end = ids + tile.offsets[0];
  std::byte* out = tile.out;
  const Index* bag = tile.offsets;
  do {
    if constexpr (level == Cache::l2) prefetch_output<Side, Out, in_cache>(tile, out, width);
    TileVector<Side> sum[sizeof...(V)] = {};
    Quad rest = {};
    const Id* at = std::exchange(end, (in_cache ? ids : tile.ids.template as<Id>()) + bag[1]);
    if constexpr (in_cache && !Quantized<Row>) {
      // For `tile.cached`. A prefetch costs as much as a load, so only a row's first line gets one.
      if (end <= prefetch_end) {
        for (; at < end; ++at) {
          const Index id = *at, later = at[tuning::cached_prefetch_rows];
          if (!in_range(id, rows)) [[unlikely]]
            break;
          prefetch_row_start<Cache::l1>(table, row_stride, later);
          const Row* const row = reinterpret_cast<const Row*>(table + id * row_stride);
          add_row<Side>(sum, row, width, vectors);
          add_seam<Side>(rest, row, width, 1);
        }
      }
      align_loop();
    }
    for (; at < end; at = in_cache ? at + 1 : opaque(at + 1)) {
      if constexpr (!in_cache) prefetch_stream(at);
      if (!in_cache && at < prefetch_end) [[likely]] {
        const Index later = at[tile.prefetch_rows];
        prefetch_row<2 * Side, Row, level>(table, row_stride, later, width);
        if (fused) [[likely]] {
          prefetch_row_start<level>(scales, row_stride, later);
        } else if (Quantized<Row>) {
          prefetch_scales(opaque(&tile)->scales, later);
        }
      }
      const Index id = *at;
      if (!in_range(id, rows)) [[unlikely]] {
        ++tile.bad_ids;
        continue;
      }
      const Row* const row = reinterpret_cast<const Row*>(table + id * row_stride);
      if constexpr (Quantized<Row>) {
        // Hidden, what the other layouts need stays out of the registers.
        const Quad scaling = __builtin_expect(fused, true)
                                 ? load_fused_scaling(scales + id * row_stride)
                                 : load_any_scaling(*opaque(&tile), id, at - ids);
        rest += scaling;
        add_scaled_row<Side, by_quarters>(sum, row, width, scaling[0], vectors);
      } else if constexpr (weighted ||
                           (Loop == PoolLoop::in_memory && tests_for_weights<Side, Row>)) {
        const float weight = weighted || weights != nullptr ? read_stream(weights + (at - ids)) : 1;
        add_scaled_row<Side>(sum, row, width, weight, vectors);
        add_seam<Side>(rest, row, width, weight);
      } else {
        add_row<Side>(sum, row, width, vectors);
        add_seam<Side>(rest, row, width, 1);
      }
    }
    finish_bag<Side, by_quarters, Row>(tile, bag, sum, rest, reinterpret_cast<Out*>(out), width,
                                       vectors);
    out += tile.out_stride;
  } while (++bag != tile.offsets_end);
}

/// @pre `tile.width` is from 1 to `2 * Side`, and any seam.
template <class Row, class Id, class Out, int Side = Target::widest_tile<Row> / 2>
JAGGED_TARGET void pool(Target /*target*/, PoolTile& tile) {
  if constexpr (Side > values_per_element<Row>) {
    // The last resort does without halves of three vectors.
    constexpr int next =
        is_last_resort || is_double<Side> ? Side / 2 : narrower_side(Side, max_lanes);
    // Half a vector or less would compile to the same code as a narrower target's.
    using Next = std::conditional_t<(next < max_lanes), NarrowTarget, Target>;
    if (tile.width <= widest_for<Row>(next, max_lanes))
      return pool<Row, Id, Out, next>(Next{}, tile);
  }
  constexpr auto vectors = tile_vectors<Side>;
  constexpr int wider = std::bit_ceil(unsigned{Side});
  constexpr bool has_loops = !is_rare<Side> && Side >= (Quantized<Row> ? 4 : 1);
  if constexpr (has_loops && Side > 1 && !is_double<Side>) {
    if (is_gathered(tile, Side))
      return gather_tile<wider, Row, Id, Out>(Target{}, tile, tile_vectors<wider>);
  }
  if constexpr (has_quarters<Side, Row>) {
    if (tile.weights == nullptr && !tile.scales.wide)
      return pool_tile<Side, PoolLoop::by_quarters, Row, Id, Out>(tile, vectors);
  } else if constexpr (has_loops) {
    if (tile.plain && !tile.from_memory())
      return pool_tile<Side, PoolLoop::in_cache, Row, Id, Out>(tile, vectors);
  }
  if constexpr (!tests_for_weights<Side, Row>) {
    if (!tile.plain) return pool_tile<Side, PoolLoop::weighted, Row, Id, Out>(tile, vectors);
  } else if constexpr (Side == 64 && !Quantized<Row>) {  // narrower tiles gain too little by it
    if (tile.to_l1 && tile.plain)
      return pool_tile<Side, PoolLoop::to_l1, Row, Id, Out>(tile, vectors);
  }
  pool_tile<Side, PoolLoop::in_memory, Row, Id, Out>(tile, vectors);
}
