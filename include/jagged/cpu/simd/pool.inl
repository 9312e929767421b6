// Pools one tile of columns of some bags.
//
// Mapping: the tile lives in registers as two halves of `Side` columns, one at its start and one
//          at its end. They overlap unless the width is 2 x Side, so any width is loaded and stored
//          as whole vectors, with no mask and nothing outside the row.
// Bound:   memory latency for large tables, hence the prefetches; loads per cycle for small ones.
// Loads:   a row's vectors are read from the outside in. Read in order, they would set the
//          hardware prefetching past the row's end, and waste bandwidth.
// Order:   each column is summed in the order of the ids. A quantized table's biases are summed
//          apart, as one scalar, and added last.
// Bad ids: add nothing and are counted; the caller finds out which they were.

/// Vector `v` of those in a tile's two halves. Codes are not yet scaled.
template <int Side, class Row, int N = lanes_for(Side, max_lanes)>
JAGGED_TARGET_INLINE typename Lanes<N>::Vector load_vector(const Row* const* halves, int v) {
  const Row* const half = halves[v * N / Side];
  const int col = v * N % Side;
  if constexpr (N == 1 && Quantized<Row>) {
    return stored_value<Row>(half, col);
  } else {
    return Lanes<N>::load(half + col / values_per_element<Row>);
  }
}

/// Adds a tile of one row, with no weight or scale.
template <int Side, class Row, class Vector, int... V>
JAGGED_TARGET_INLINE void add_row(Vector* sum, const Row* row, Index width,
                                  std::integer_sequence<int, V...> /*vectors*/) {
  constexpr int lanes = lanes_for(Side, max_lanes), order[] = {outside_in(V, sizeof...(V))...};
  // At 16 lanes a vector that the second half covers costs more than a branch around it.
  constexpr int spare = lanes == 16 && Side > lanes ? Side / lanes - 1 : -1;
  const Row* const halves[] = {row, row + (width - Side)};
  ((order[V] == spare && width <= 2 * Side - lanes
        ? void()
        : void(sum[order[V]] += load_vector<Side>(halves, order[V]))),
   ...);
}

JAGGED_TARGET_INLINE ScaleAndBias load_scaling(const RowScales& all, Index row) {
  if (all.wide) return all[row];
  const Index at = row * all.stride;
  return {Lanes<1>::load(reinterpret_cast<const Half*>(all.scales + at)),
          Lanes<1>::load(reinterpret_cast<const Half*>(all.biases + at))};
}

/// Whether one loop serves with and without weights and prefetches: decoding hides two branches.
template <class Row>
inline constexpr bool one_loop = Quantized<Row> || is_last_resort;

/// `Prefetch` is that of whole rows, to L2.
template <int Side, bool Weighted, bool Prefetch, class Row, class Id, class Out,
          bool ByQuarters = false, int... V>
JAGGED_TARGET Index pool_tile(const PoolTile& tile,
                              [[maybe_unused]] std::integer_sequence<int, V...> vectors) {
  constexpr int lanes = lanes_for(Side, max_lanes);
  constexpr int per_side = Side / lanes;
  constexpr int packing = values_per_element<Row>;
  using L = Lanes<lanes>;
  [[maybe_unused]] constexpr int order[] = {outside_in(V, sizeof...(V))...};

  // What each id needs is kept in registers. There are too few for what only a bag needs.
  const std::byte* const table = tile.table;
  const Index row_stride = tile.row_stride, rows = tile.rows, width = tile.width;
  const RowScales scales = tile.scales;
  const float* const weights = tile.weights;
  const Id* const ids = tile.ids.template as<Id>();
  const Index ahead = tile.prefetch_rows, prefetch_end = tile.prefetch_end;
  const Index shift = width - 2 * Side;  // of the second half
  Index bad_ids = 0;
  Index i = tile.offsets[0];
  std::byte* out = tile.out;
  for (Index bag = 0; bag < tile.bags; ++bag, out += tile.out_stride) {
    Out* const to = reinterpret_cast<Out*>(out);
    if (bag < tile.prefetch_bags) {
      prefetch_row<2 * Side, Out>(to, tile.out_stride, tuning::prefetch_output_rows, width);
    }
    typename L::Vector sum[sizeof...(V)] = {};
    [[maybe_unused]] float bias = 0;
    const Index end = tile.offsets[bag + 1];
    if (end < i || end > tile.num_ids) [[unlikely]]
      return bad_offsets;
    const Index length = end - i;
    if constexpr (!Prefetch) {
      // For `tile.cached`. A prefetch costs as much as a load, so only a row's first line gets one.
      if (end <= prefetch_end) {
        for (; i < end; ++i) {
          const Index id = ids[i];
          if (!in_range(id, rows)) [[unlikely]]
            break;
          const Index later = ids[i + tuning::cached_prefetch_rows];
          prefetch_line<Cache::l1>(address_of(table) + to_size(later) * to_size(row_stride));
          add_row<Side>(sum, reinterpret_cast<const Row*>(table + id * row_stride), width, vectors);
        }
      }
    }
    for (; i < end; ++i) {
      if constexpr (Prefetch) prefetch_stream(ids + i);
      if constexpr (Weighted) prefetch_stream(weights + i);
      if (Prefetch && i < prefetch_end) [[likely]] {
        const Index later = ids[i + ahead];
        prefetch_row<2 * Side / packing, Row>(table, row_stride, later, width / packing);
        if constexpr (Quantized<Row>) prefetch_scales(scales, later);
      }
      const Index id = ids[i];
      if (!in_range(id, rows)) [[unlikely]] {
        ++bad_ids;
        continue;
      }
      const Row* const row = reinterpret_cast<const Row*>(table + id * row_stride);
      [[maybe_unused]] const Row* const halves[] = {row, row + (width - Side) / packing};
      if constexpr (Quantized<Row>) {
        ScaleAndBias own = load_scaling(scales, id);
        if (weights != nullptr) own = {own.scale * weights[i], own.bias * weights[i]};
        bias += own.bias;
        if constexpr (ByQuarters) {
          ((sum[V] += own.scale * L::load_quarter(halves[V / per_side], V % per_side)), ...);
        } else {
          ((sum[order[V]] += own.scale * load_vector<Side>(halves, order[V])), ...);
        }
      } else if constexpr (Weighted || one_loop<Row>) {
        const float weight = Weighted || weights != nullptr ? weights[i] : 1;
        ((sum[order[V]] += weight * load_vector<Side>(halves, order[V])), ...);
      } else {
        add_row<Side>(sum, row, width, vectors);
      }
    }
    if constexpr (ByQuarters) {
      L::join_quarters(sum);
      L::join_quarters(sum + per_side);
    } else if constexpr (requires { L::in_order(Row{}, sum[0]); }) {
      ((sum[V] = L::in_order(Row{}, sum[V])), ...);
    }
    if constexpr (Quantized<Row>) ((sum[V] += bias), ...);
    if (tile.mean && length > 1) {
      const float scale = 1.0f / static_cast<float>(length);
      ((sum[V] *= scale), ...);
    }
    if constexpr (std::is_same_v<Out, float> && Side * size_of<float> * 2 >= cache_line) {
      if (tile.streaming) {
        (L::stream(to + (V * lanes + V / per_side * shift), sum[V]), ...);
        continue;
      }
    }
    (L::store(to + (V * lanes + V / per_side * shift), sum[V]), ...);
  }
  return bad_ids;
}

/// Returns the number of bad ids, or `bad_offsets`.
/// @pre `tile.width` is from 1 to `2 * Side`, and the first offset is not negative.
template <class Row, class Id, class Out, int Side = max_tile_width / 2>
JAGGED_TARGET Index pool(Target /*target*/, const PoolTile& tile) {
  if constexpr (Side > values_per_element<Row>) {
    constexpr int next = narrower_side(Side, max_lanes);
    // Half a vector or less would compile to the same code as a narrower target's.
    using Next = std::conditional_t<(next < max_lanes), NarrowTarget, Target>;
    constexpr int most = next == 2 ? 3 : 2 * next;  // four columns fill a vector
    if (tile.width <= most) return pool<Row, Id, Out, next>(Next{}, tile);
  }
  constexpr auto vectors = std::make_integer_sequence<int, 2 * Side / lanes_for(Side, max_lanes)>();
  if constexpr (Side == 4 * max_lanes &&
                requires(Row* row) { Lanes<lanes_for(Side, max_lanes)>::load_quarter(row, 0); }) {
    // Quarters are summed up to 4096 times too large, for which only fp16 scales always leave room.
    if (tile.weights == nullptr && !tile.scales.wide)
      return pool_tile<Side, false, true, Row, Id, Out, true>(tile, vectors);
  }
  if constexpr (one_loop<Row>) {
    return pool_tile<Side, false, true, Row, Id, Out>(tile, vectors);
  } else {
    // Weighted bags always prefetch: a fourth variant would not repay its compile time.
    if (tile.weights != nullptr) return pool_tile<Side, true, true, Row, Id, Out>(tile, vectors);
    return tile.prefetch_rows > 0 && !tile.cached
               ? pool_tile<Side, false, true, Row, Id, Out>(tile, vectors)
               : pool_tile<Side, false, false, Row, Id, Out>(tile, vectors);
  }
}
