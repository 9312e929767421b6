// Pools all columns of some bags, a bag at a time.
//
// Mapping: a piece of a bag is added tile by tile, from the first column to the last. The last tile
//          may overlap the one before. Between pieces, the sums wait on the stack.
// Bound:   memory. Each row is read within a short time, so its page is looked up once. Small
//          tiles read it in order, for the hardware's prefetcher to follow.
// Order and bad ids: as in pool.inl.

inline constexpr bool has_large_tiles = max_lanes == 16;

/// An fp16 scale and the bias after it, in one conversion.
JAGGED_TARGET_INLINE ScaleAndBias load_fused_scaling(const std::byte* from) {
  const std::uint64_t padded = load_unaligned<std::uint32_t>(from);
  const auto both = Lanes<4>::load(reinterpret_cast<const Half*>(&padded));
  return {both[0], both[1]};
}

/// By a fold, as a loop or a memcpy would keep the sums in memory.
template <class Vector, int... V>
JAGGED_TARGET_INLINE void copy_tile(const Vector* from, Vector* to,
                                    std::integer_sequence<int, V...> /*vectors*/) {
  ((to[V] = from[V]), ...);
}

/// Adds one tile of the rows of the ids `[at, end)`. `table` points to its first column.
template <int Side, bool Weighted, class Row, class Id, int... V>
JAGGED_TARGET_INLINE void add_piece(PoolTile& tile, const std::byte* table, const Id* at,
                                    const Id* end, TileVector<Side>* sum,
                                    [[maybe_unused]] float& bias, Index width,
                                    std::integer_sequence<int, V...> vectors) {
  constexpr int packing = values_per_element<Row>;
  const Index row_stride = tile.row_stride, rows = tile.rows, ahead = tile.prefetch_rows;
  const Id* const ids = tile.ids.template as<Id>();
  const Id* const prefetch_end = ids + tile.prefetch_end;
  [[maybe_unused]] const std::byte* const scales = tile.scales.scales;
  for (; at < end; at = opaque(at + 1)) {
    if (at < prefetch_end) [[likely]] {
      const Index later = at[ahead];
      prefetch_row<2 * Side / packing, Row, Cache::l1>(table, row_stride, later, width / packing);
      if constexpr (Quantized<Row>)
        prefetch_line<Cache::l1>(address_of(scales) + to_size(later) * to_size(row_stride));
    }
    const Index id = *at;
    if (!in_range(id, rows)) [[unlikely]] {
      if (table == tile.table) ++tile.bad_ids;
      continue;
    }
    const bool has_weight = Weighted && (!has_large_tiles || tile.weights != nullptr);
    float scale = has_weight ? tile.weights[at - ids] : 1;
    if constexpr (Quantized<Row>) {
      const ScaleAndBias own = load_fused_scaling(scales + id * row_stride);
      scale = own.scale, bias += own.bias;
    }
    add_scaled_row<Side, has_quarters<Side, Row>, !has_large_tiles>(
        sum, reinterpret_cast<const Row*>(table + id * row_stride), width, scale, vectors);
  }
}

/// @pre The tile `takes_whole_rows`, and has at most `most_whole_columns`.
template <class Row, class Id, class Out,
          int Side = whole_rows_tile(has_large_tiles ? cpu::Simd::avx512 : cpu::Simd::avx2) / 2>
JAGGED_TARGET JAGGED_NOINLINE void pool_rows(Target /*target*/, PoolTile& tile) {
  // Only a large tile can be wider than a row.
  const Index width = has_large_tiles ? lesser<Index>(tile.width, 2 * Side) : 2 * Side;
  constexpr auto vectors = tile_vectors<Side>;
  struct Sums {
    TileVector<Side> columns[2 * Side / max_lanes];
    float bias;
  } waiting[most_whole_columns / (2 * Side)];

  const Id* const ids = tile.ids.template as<Id>();
  const Index piece = greater(tile.prefetch_rows, tuning::least_piece_rows);
  const Index* bag = tile.offsets;
  std::byte* out = tile.out;
  for (Index first = bag[0]; bag != tile.offsets_end;) {
    // A short rest joins the piece before it.
    const Index last = bag[1] - first <= piece + piece / 2 ? bag[1] : first + piece;
    prefetch_stream(ids + first);
    Sums* own = waiting;
    for (Index start = 0; start < tile.width; start += width, ++own) {
      const Index col = lesser(start, tile.width - width);
      const std::byte* const table =
          tile.table + to_size(col) / values_per_element<Row> * sizeof(Row);
      TileVector<Side> sum[vectors.size()] = {};
      float bias = 0;
      if (first > bag[0]) [[unlikely]] {
        copy_tile(own->columns, sum, vectors);
        if constexpr (Quantized<Row>) bias = own->bias;
      }
      // A large tile has one loop, as its loads hide the test for weights.
      constexpr bool weighs = !Quantized<Row>;
      if (weighs && !has_large_tiles && tile.weights != nullptr) [[unlikely]] {
        add_piece<Side, weighs, Row>(tile, table, ids + first, ids + last, sum, bias, width,
                                     vectors);
      } else {
        add_piece<Side, weighs && has_large_tiles, Row>(tile, table, ids + first, ids + last, sum,
                                                        bias, width, vectors);
      }
      if (last < bag[1]) [[unlikely]] {
        copy_tile(sum, own->columns, vectors);
        own->bias = bias;
        continue;
      }
      finish_bag<Side, has_quarters<Side, Row>, Row>(
          tile, bag, sum, bias, reinterpret_cast<Out*>(out) + col, width, vectors);
    }
    first = last;
    if (last == bag[1]) ++bag, out += tile.out_stride;
  }
}
