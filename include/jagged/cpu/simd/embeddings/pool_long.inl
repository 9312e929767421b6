// Pools long rows of floats from memory, with no weights or means.
//
// Mapping: a bag at a time, in tiles of 16 vectors. The last tile may overlap the one before.
// Bound:   memory's bandwidth. Each line's prefetch goes beside its loads, all in order, so the
//          hardware follows a row, and fetches the last line of one that is not aligned.
// Order and bad ids: as in pool.inl.

template <class Id, class Out, int... V>
JAGGED_TARGET JAGGED_NOINLINE void pool_long_tiles(PoolTile& tile,
                                                   std::integer_sequence<int, V...> vectors) {
  constexpr int side = max_tile_width, width = 2 * side, bytes = sizeof(TileVector<side>);
  const Index stride = tile.row_stride, rows = tile.rows;
  const Id* const ids = tile.ids.template as<Id>();
  const Id* const prefetch_end = ids + tile.prefetch_end;
  std::byte* out = tile.out;
  for (const Index* bag = tile.offsets; bag != tile.offsets_end; ++bag, out += tile.out_stride) {
    for (Index col = 0;; col = lesser(col + width, tile.width - width)) {
      const std::byte* const table = opaque(tile.table + col * size_of<float>);
      TileVector<side> sum[sizeof...(V)] = {};
      for (const Id* at = ids + bag[0]; at < ids + bag[1]; at = opaque(at + 1)) {
        if (!in_range(*at, rows)) [[unlikely]] {
          if (col == 0) ++tile.bad_ids;
          continue;
        }
        const auto* const row = reinterpret_cast<const float*>(table + *at * stride);
        const Index later = at[at < prefetch_end ? tile.prefetch_rows : 0];
        const std::uintptr_t ahead = address_of(table) + to_size(later) * to_size(stride);
        ((sum[V] += Lanes<max_lanes>::load(row + V * max_lanes),
          V * bytes % cache_line == 0 ? prefetch_line<Cache::l1>(ahead + V * bytes) : void()),
         ...);
      }
      store_tile<side>(reinterpret_cast<Out*>(out) + col, width, sum, tile.streaming, vectors);
      if (col + width == tile.width) break;
    }
  }
}

/// @pre The tile `has_long_rows`.
template <std::same_as<float> Row, class Id, class Out>
void pool_long_rows(Target /*target*/, PoolTile& tile) {
  pool_long_tiles<Id, Out>(tile, tile_vectors<max_tile_width>);
}
