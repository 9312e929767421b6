// Pools one tile of columns of plain bags that have one id each. The rest is as in pool.inl.

template <int Side, class Row, class Id, class Out, int... V>
JAGGED_TARGET JAGGED_NOINLINE void gather_tile(Target /*target*/, PoolTile& tile,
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
