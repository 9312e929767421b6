// Pools small features, whose rows have been listed and prefetched (cpu/detail/list_rows.hpp).
//
// Mapping: a tile at a time, for all consecutive features of one width and format.
// Bound:   instructions. Wider vectors would save too few of those to repay AVX-512's own copy.
// Order:   see bag_sum.inl.

/// Pools `width` columns from `col`, and returns the feature that it stopped at.
template <int Side, class Row, class Out, int... V>
JAGGED_TARGET JAGGED_NOINLINE const BoundFeature* pool_listed_tile(
    const ListedBags& list, Index col, Index width, std::integer_sequence<int, V...> vectors) {
  const BoundFeature* feature = list.first;
  const std::uint16_t* border = list.borders;
  const Index* const places = list.places;
  const Index* place = places + *border;
  Out* const columns = opaque(static_cast<Out*>(list.out) + col);
  const std::size_t skipped = to_size(col) / values_per_element<Row> * sizeof(Row);
  do {
    const std::uint16_t* const last = border + list.bags;
    const std::uintptr_t table = address_of(feature->table) + skipped;  // an empty one may be null
    Out* out = columns + feature->column;
    do {
      TileVector<Side> sum[sizeof...(V)] = {};
      Quad scaling = {};
      for (const Index* const end = places + *++border; place != end; place = opaque(place + 1)) {
        float scale = 1;
        if constexpr (Quantized<Row>) {
          const Quad own = load_fused_scaling(feature->scales.scales + *place);
          scale = own[0], scaling += own;
        }
        // NOLINTNEXTLINE(performance-no-int-to-ptr)
        const Row* const row = reinterpret_cast<const Row*>(table + to_size(*place));
        add_scaled_row<Side>(sum, row, width, scale, vectors);
      }
      if constexpr (Quantized<Row>) finish_codes<Side, false, Row>(sum, scaling, vectors);
      if (__builtin_expect(feature->mean, false) && border[0] - border[-1] > 1) {
        const float scale = 1.0f / static_cast<float>(border[0] - border[-1]);
        ((sum[V] *= scale), ...);
      }
      store_tile<Side>(out, width, sum, /*streaming=*/false, vectors);
      out += list.out_stride;
    } while (border != last);
    ++feature;
  } while (feature != list.end && feature->dim == feature[-1].dim &&
           feature->format == format_of<Row>);
  return feature;
}

template <class Row, class Out, int Side = max_tile_width / 2>
const BoundFeature* pool_listed_columns(const ListedBags& list, Index col, Index width) {
  if constexpr (Side > least_listed_width) {
    if (width <= Side) return pool_listed_columns<Row, Out, Side / 2>(list, col, width);
  }
  return pool_listed_tile<Side, Row, Out>(list, col, width, tile_vectors<Side>);
}

/// Pools the first feature and those like it that follow, and returns the next.
template <class Row, class Out>
JAGGED_NOINLINE const BoundFeature* pool_listed(Target /*target*/, const ListedBags& list) {
  const Index dim = list.first->dim;
  for (Index col = 0;; col = lesser(col + max_tile_width, dim - least_listed_width)) {
    const Index width = lesser<Index>(dim - col, max_tile_width);
    const BoundFeature* const next = pool_listed_columns<Row, Out>(list, col, width);
    if (col + width == dim) return next;
  }
}
