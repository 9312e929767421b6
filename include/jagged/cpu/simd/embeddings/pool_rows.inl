// Pools all columns of some bags, a bag at a time.
//
// Mapping: a piece of a bag is added tile by tile, from the first column to the last. The last tile
//          may overlap the one before. Between pieces, the sums wait on the stack.
// Bound:   memory. Each row is read within a short time, so its page is looked up once. Small
//          tiles read it in order, for the hardware's prefetcher to follow.
// Order and bad ids: as in pool.inl.

inline constexpr int piece_tile =
    whole_rows_tile(max_lanes == 16 ? cpu::Simd::avx512 : cpu::Simd::avx2);

/// By a fold, as a loop or a memcpy would keep the sums in memory.
template <class Vector, int... V>
JAGGED_TARGET_INLINE void copy_tile(const Vector* from, Vector* to,
                                    std::integer_sequence<int, V...> /*vectors*/) {
  ((to[V] = from[V]), ...);
}

/// Adds one tile of the rows of the ids `[at, end)`, from column `col`.
template <int Side, bool Weighted, class Row, class Id, int... V>
JAGGED_TARGET_INLINE void add_piece(PoolTile& tile, Index col, const Id* at, const Id* end,
                                    TileVector<Side>* sum, [[maybe_unused]] Quad& rest, Index width,
                                    std::integer_sequence<int, V...> vectors) {
  constexpr bool in_order = sizeof...(V) <= 8;
  const std::byte* const table = tile.table + to_size(col) / values_per_element<Row> * sizeof(Row);
  const Index row_stride = tile.row_stride, rows = tile.rows, ahead = tile.prefetch_rows;
  const Id* const ids = tile.ids.template as<Id>();
  const Id* const prefetch_end = ids + tile.prefetch_end;
  [[maybe_unused]] const std::byte* const scales = tile.scales.scales;
  for (; at < end; at = opaque(at + 1)) {
    if (at < prefetch_end) [[likely]] {
      const Index later = at[ahead];
      prefetch_row<2 * Side, Row, Cache::l1>(table, row_stride, later, width);
      if constexpr (Quantized<Row>) prefetch_row_start<Cache::l1>(scales, row_stride, later);
    }
    const Index id = *at;
    if (!in_range(id, rows)) [[unlikely]] {
      if (col == 0) ++tile.bad_ids;
      continue;
    }
    float scale = Weighted ? tile.weights[at - ids] : 1;
    if constexpr (Quantized<Row>) {
      const Quad own = load_fused_scaling(scales + id * row_stride);
      scale = own[0], rest += own;
    }
    add_scaled_row<Side, has_quarters<Side, Row>, in_order>(
        sum, reinterpret_cast<const Row*>(table + id * row_stride), width, scale, vectors);
  }
}

/// Each bag is one piece, and has no weights; nor a mean, if its sums fill all registers.
template <int Side, class Row, class Id, class Out>
JAGGED_TARGET JAGGED_NOINLINE void pool_whole_bags(PoolTile& tile) {
  constexpr bool fills_registers = Side == piece_tile;
  const Index width = fills_registers ? lesser<Index>(tile.width, 2 * Side) : 2 * Side;
  constexpr auto vectors = tile_vectors<Side>;
  std::byte* out = tile.out;
  for (const Index* bag = tile.offsets; bag != tile.offsets_end; ++bag, out += tile.out_stride) {
    prefetch_stream(tile.ids.template as<Id>() + bag[0]);
    for (Index col = 0;; col = lesser(col + width, tile.width - width)) {
      const Id* const ids = tile.ids.template as<Id>();
      TileVector<Side> sum[vectors.size()] = {};
      Quad rest = {};
      add_piece<Side, false, Row>(tile, col, ids + bag[0], ids + bag[1], sum, rest, width, vectors);
      Out* const to = reinterpret_cast<Out*>(out) + col;
      if constexpr (fills_registers) {
        store_tile<Side>(to, width, sum, tile.streaming, vectors);
      } else {
        finish_bag<Side, has_quarters<Side, Row>, Row>(tile, bag, sum, rest, to, width, vectors);
      }
      if (col + width == tile.width) break;
    }
  }
}

template <class Row, class Id, class Out, int Side = piece_tile / 2>
JAGGED_TARGET JAGGED_NOINLINE void pool_pieces(PoolTile& tile) {
  constexpr Index width = piece_tile;
  constexpr auto vectors = tile_vectors<Side>;
  struct Sums {
    TileVector<Side> columns[piece_tile / max_lanes];
    Quad rest;
  } waiting[most_whole_columns / width];

  const Id* const ids = tile.ids.template as<Id>();
  const Index piece = tile.piece_rows();
  const Index* bag = tile.offsets;
  std::byte* out = tile.out;
  for (Index first = bag[0]; bag != tile.offsets_end;) {
    // A short rest joins the piece before it.
    const Index last = bag[1] - first <= piece + piece / 2 ? bag[1] : first + piece;
    prefetch_stream(ids + first);
    Sums* own = waiting;
    for (Index start = 0; start < tile.width; start += width, ++own) {
      const Index col = lesser(start, tile.width - width);
      TileVector<Side> sum[vectors.size()] = {};
      Quad rest = {};
      if (first > bag[0]) [[unlikely]] {
        copy_tile(own->columns, sum, vectors);
        if constexpr (Quantized<Row>) rest = own->rest;
      }
      if (!Quantized<Row> && tile.weights != nullptr) [[unlikely]] {
        add_piece<Side, !Quantized<Row>, Row>(tile, col, ids + first, ids + last, sum, rest, width,
                                              vectors);
      } else {
        add_piece<Side, false, Row>(tile, col, ids + first, ids + last, sum, rest, width, vectors);
      }
      if (last < bag[1]) [[unlikely]] {
        copy_tile(sum, own->columns, vectors);
        if constexpr (Quantized<Row>) own->rest = rest;
        continue;
      }
      finish_bag<Side, has_quarters<Side, Row>, Row>(
          tile, bag, sum, rest, reinterpret_cast<Out*>(out) + col, width, vectors);
    }
    first = last;
    if (last == bag[1]) ++bag, out += tile.out_stride;
  }
}

/// @pre The tile `takes_whole_rows`, and has at most `most_whole_columns`.
template <class Row, class Id, class Out>
  requires(Quantized<Row> || max_lanes == 8)
JAGGED_TARGET void pool_rows(Target /*target*/, PoolTile& tile) {
  const Index ids = *tile.offsets_end - *tile.offsets, bags = tile.offsets_end - tile.offsets;
  const bool are_short = ids <= bags * tile.piece_rows();
  constexpr bool floats = std::same_as<Row, float>;
  // Floats need no register but their sums'. Rows of 16 bits spill one, which would slow a Zen 3.
  if constexpr (!Quantized<Row>) {
    if (tile.only_sums() && (floats || tile.to_l1) && (are_short || tile.width <= 2 * piece_tile))
      return pool_whole_bags<piece_tile, Row, Id, Out>(tile);
  }
  if constexpr (!floats) {
    if (tile.plain && (are_short || tile.width <= piece_tile))
      return pool_whole_bags<piece_tile / 2, Row, Id, Out>(tile);
  }
  pool_pieces<Row, Id, Out>(tile);
}
