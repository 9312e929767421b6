// Pools one tile of columns of some bags.
//
// Bound:   memory latency for large tables, hence the prefetches; loads per cycle for small ones.
//          Each instruction also counts while waiting, as fewer rows then fit in the core's window.
// Order:   see bag_sum.inl.
// Bad ids: add nothing and are counted; the caller finds out which they were.

/// Such tiles do not repay more than one loop.
template <int Side>
inline constexpr bool is_rare = is_last_resort || Side == 2;

template <int Side>
inline constexpr bool is_double = 2 * Side > max_tile_width;

/// Among rows in cache it is `Rare`, and its test should not cost each bag a jump.
template <int Side, class Out, bool Rare = false>
JAGGED_TARGET_INLINE void prefetch_output(const PoolTile& tile, const std::byte* out, Index width) {
  const bool wanted = address_of(out) < address_of(tile.prefetch_out_end);
  if (Rare ? __builtin_expect(wanted, false) : wanted)
    prefetch_row<2 * Side, Out>(out, tile.out_stride, tuning::prefetch_output_rows, width);
}

/// For plain bags of one id each.
template <int Side, class Row, class Id, class Out, int... V>
JAGGED_TARGET JAGGED_NOINLINE void gather_tile(PoolTile& tile,
                                               std::integer_sequence<int, V...> vectors) {
  // Only what cached rows need has a register. The rest is read where it is needed.
  const std::byte* const table = tile.table;
  const std::byte* const scales = tile.scales.scales;
  const Index stride = tile.row_stride, rows = tile.rows, width = tile.width;
  const Index out_stride = tile.out_stride;
  const bool streaming = tile.streaming;
  // While an output streams, the ids need prefetches even if the rows do not.
  const bool prefetches = tile.prefetch_rows > 0 || streaming ||
                          address_of(tile.out) < address_of(tile.prefetch_out_end);
  const Id* const end = tile.ids.template as<Id>() + *tile.offsets_end;
  std::byte* out = tile.out;
  for (const Id* at = tile.ids.template as<Id>() + *tile.offsets; at < end;
       ++at, out += out_stride) {
    if (prefetches) {
      prefetch_stream(at);
      prefetch_output<Side, Out>(tile, out, width);
      if (at < tile.ids.template as<Id>() + tile.prefetch_end) {
        const Index later = at[tile.prefetch_rows];
        if (Side >= 32 && !Quantized<Row> && tile.to_l1) {
          // Hidden, or g++ would make the addresses for both branches, and run out of registers.
          prefetch_row<2 * Side, Row, Cache::l1>(opaque(table), stride, later, width);
        } else {
          prefetch_row<2 * Side, Row>(table, stride, later, width);
        }
        if (Quantized<Row>) prefetch_row_start<Cache::l2>(scales, stride, later);
      }
    }
    TileVector<Side> sum[sizeof...(V)] = {};
    if (const Index id = *at; in_range(id, rows)) [[likely]] {
      const auto* const row = reinterpret_cast<const Row*>(table + id * stride);
      if constexpr (Quantized<Row>) {
        const Quad scaling = load_fused_scaling(scales + id * stride);
        add_scaled_row<Side, false, true>(sum, row, width, scaling[0], vectors);
        finish_codes<Side, false, Row>(sum, scaling, vectors);
      } else {
        add_row<Side>(sum, row, width, vectors);
      }
    } else {
      ++tile.bad_ids;
    }
    store_tile<Side>(reinterpret_cast<Out*>(out), width, sum, streaming, vectors);
  }
}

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
      if constexpr (weighted) prefetch_stream(weights + (at - ids));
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
      } else if constexpr (weighted || is_rare<Side>) {
        const float weight = weighted || weights != nullptr ? weights[at - ids] : 1;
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
    if (is_gathered(tile, Side)) return gather_tile<wider, Row, Id, Out>(tile, tile_vectors<wider>);
  }
  if constexpr (has_quarters<Side, Row>) {
    if (tile.weights == nullptr && !tile.scales.wide)
      return pool_tile<Side, PoolLoop::by_quarters, Row, Id, Out>(tile, vectors);
  } else if constexpr (has_loops) {
    if (tile.plain && !tile.from_memory())
      return pool_tile<Side, PoolLoop::in_cache, Row, Id, Out>(tile, vectors);
  }
  if constexpr (has_loops && !Quantized<Row>) {  // decoding hides the branch on weights
    if (!tile.plain) return pool_tile<Side, PoolLoop::weighted, Row, Id, Out>(tile, vectors);
    if constexpr (Side == 64) {  // narrower tiles gain too little to repay another loop
      if (tile.to_l1) return pool_tile<Side, PoolLoop::to_l1, Row, Id, Out>(tile, vectors);
    }
  }
  pool_tile<Side, PoolLoop::in_memory, Row, Id, Out>(tile, vectors);
}
