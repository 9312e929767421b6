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

/// Whether one loop serves with and without weights and prefetches. Decoding hides two branches,
/// and a tile of three columns is too rare to repay more code.
template <class Row, int Side>
inline constexpr bool one_loop = Quantized<Row> || is_last_resort || Side == 2;

/// `Prefetch` is that of whole rows, to L2. Not inlined, so that it has the registers to itself.
template <int Side, bool Weighted, bool Prefetch, class Row, class Id, class Out,
          bool ByQuarters = false, int... V>
JAGGED_TARGET JAGGED_NOINLINE void pool_tile(
    PoolTile& tile, [[maybe_unused]] std::integer_sequence<int, V...> vectors) {
  constexpr int lanes = lanes_for(Side, max_lanes);
  constexpr int per_side = Side / lanes;
  constexpr int packing = values_per_element<Row>;
  using L = Lanes<lanes>;
  [[maybe_unused]] constexpr int order[] = {outside_in(V, sizeof...(V))...};

  // There are too few registers for all of the tile, so the rest is read where it is needed.
  // A spill among stores that bypass the cache would cost a Zen 3 a fifth of its speed.
  const std::byte* const table = tile.table;
  const Index row_stride = tile.row_stride, rows = tile.rows, width = tile.width;
  const RowScales scales = tile.scales;
  const float* const weights = tile.weights;
  const Id* const ids = tile.ids.template as<Id>();
  const Id* const prefetch_end = ids + tile.prefetch_end;
  const Id* at = ids + tile.offsets[0];
  std::byte* out = tile.out;
  for (const Index* bag = tile.offsets; bag != tile.offsets_end; ++bag, out += tile.out_stride) {
    Out* const to = reinterpret_cast<Out*>(out);
    if (address_of(out) < address_of(tile.prefetch_out_end))
      prefetch_row<2 * Side, Out>(to, tile.out_stride, tuning::prefetch_output_rows, width);
    typename L::Vector sum[sizeof...(V)] = {};
    [[maybe_unused]] float bias = 0;
    const Id* const end = tile.ids.template as<Id>() + bag[1];
    if constexpr (!Prefetch) {
      // For `tile.cached`. A prefetch costs as much as a load, so only a row's first line gets one.
      if (end <= prefetch_end) {
        for (; at < end; ++at) {
          const Index id = *at, later = at[tuning::cached_prefetch_rows];
          if (!in_range(id, rows)) [[unlikely]]
            break;
          prefetch_line<Cache::l1>(address_of(table) + to_size(later) * to_size(row_stride));
          add_row<Side>(sum, reinterpret_cast<const Row*>(table + id * row_stride), width, vectors);
        }
      }
    }
    if constexpr (!Prefetch) align_loop();
    for (; at < end; at = Prefetch ? opaque(at + 1) : at + 1) {
      if constexpr (Prefetch) prefetch_stream(at);
      if constexpr (Weighted) prefetch_stream(weights + (at - ids));
      if (Prefetch && at < prefetch_end) [[likely]] {
        const Index later = at[tile.prefetch_rows];
        prefetch_row<2 * Side / packing, Row>(table, row_stride, later, width / packing);
        if constexpr (Quantized<Row>) prefetch_scales(scales, later);
      }
      const Index id = *at;
      if (!in_range(id, rows)) [[unlikely]] {
        ++tile.bad_ids;
        continue;
      }
      const Row* const row = reinterpret_cast<const Row*>(table + id * row_stride);
      [[maybe_unused]] const Row* const halves[] = {row, row + (width - Side) / packing};
      if constexpr (Quantized<Row>) {
        ScaleAndBias own = load_scaling(scales, id);
        if (weights != nullptr) own = {own.scale * weights[at - ids], own.bias * weights[at - ids]};
        bias += own.bias;
        if constexpr (ByQuarters) {
          ((sum[V] += own.scale * L::load_quarter(halves[V / per_side], V % per_side)), ...);
        } else {
          ((sum[order[V]] += own.scale * load_vector<Side>(halves, order[V])), ...);
        }
      } else if constexpr (Weighted || one_loop<Row, Side>) {
        const float weight = Weighted || weights != nullptr ? weights[at - ids] : 1;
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
    if (tile.mean && bag[1] - bag[0] > 1) [[unlikely]] {
      const float scale = 1.0f / static_cast<float>(bag[1] - bag[0]);
      ((sum[V] *= scale), ...);
    }
    Out* const to_halves[] = {to, opaque(to + (width - Side))};
    if constexpr (std::is_same_v<Out, float> && Side * size_of<float> * 2 >= cache_line) {
      if (tile.streaming) {
        (L::stream(to_halves[V / per_side] + V % per_side * lanes, sum[V]), ...);
        continue;
      }
    }
    (L::store(to_halves[V / per_side] + V % per_side * lanes, sum[V]), ...);
  }
}

/// @pre `tile.width` is from 1 to `2 * Side`.
template <class Row, class Id, class Out, int Side = max_tile_width / 2>
JAGGED_TARGET void pool(Target /*target*/, PoolTile& tile) {
  if constexpr (Side > values_per_element<Row>) {
    // The last resort does without halves of three vectors.
    constexpr int next = is_last_resort ? Side / 2 : narrower_side(Side, max_lanes);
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
  if constexpr (one_loop<Row, Side>) {
    return pool_tile<Side, false, true, Row, Id, Out>(tile, vectors);
  } else {
    // Weighted bags always prefetch: a fourth variant would not repay its compile time.
    if (tile.weights != nullptr) return pool_tile<Side, true, true, Row, Id, Out>(tile, vectors);
    return tile.prefetch_rows > 0 && !tile.cached
               ? pool_tile<Side, false, true, Row, Id, Out>(tile, vectors)
               : pool_tile<Side, false, false, Row, Id, Out>(tile, vectors);
  }
}
