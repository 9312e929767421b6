// What the loops that pool bags share.
//
// Order:   each column is summed in the order of the ids. A quantized table's biases are summed
//          apart, as one scalar, and added last.

/// What is summed beside a tile's halves: its seam, or a quantized row's scale and bias.
using Quad = Lanes<4>::Vector;

template <int Side, class Row>
JAGGED_TARGET_INLINE void add_seam(Quad& sum, const Row* row, Index width, float weight) {
  if constexpr (seam_columns<Row>(Side) > 0) {
    if (width > 2 * Side) [[unlikely]]
      sum += weight * Lanes<4>::load(row + Side);
  }
}

/// An fp16 scale and the bias after it, in one conversion.
JAGGED_TARGET_INLINE Quad load_fused_scaling(const std::byte* from) {
  const std::uint64_t padded = load_unaligned<std::uint32_t>(from);
  return Lanes<4>::load(reinterpret_cast<const Half*>(&padded));
}

JAGGED_TARGET_INLINE ScaleAndBias load_scaling(const RowScales& all, Index row) {
  if (all.wide) return all[row];
  const Index at = row * all.stride;
  return {Lanes<1>::load(reinterpret_cast<const Half*>(all.scales + at)),
          Lanes<1>::load(reinterpret_cast<const Half*>(all.biases + at))};
}

/// In any layout, times any weight of the id at `position`.
JAGGED_TARGET_INLINE Quad load_any_scaling(const PoolTile& tile, Index row, Index position) {
  const ScaleAndBias own = load_scaling(tile.scales, row);
  const Quad both{own.scale, own.bias};
  return tile.weights != nullptr ? both * tile.weights[position] : both;
}

/// Whether codes can be decoded by quarters. Those are summed up to 4096 times too large, for which
/// only fp16 scales with no weights always leave room.
template <int Side, class Row>
inline constexpr bool has_quarters = Side == 4 * max_lanes && requires(const Row* row) {
  Lanes<lanes_for(Side, max_lanes)>::load_quarter(row, 0);
};

/// Adds a tile of one row, times a weight or scale.
template <int Side, bool ByQuarters = false, bool InOrder = false, class Row, int... V>
JAGGED_TARGET_INLINE void add_scaled_row(TileVector<Side>* sum, const Row* row, Index width,
                                         float scale,
                                         std::integer_sequence<int, V...> /*vectors*/) {
  const Row* const halves[] = {row, row + (width - Side) / values_per_element<Row>};
  if constexpr (ByQuarters) {
    ((sum[V] += scale * Lanes<lanes_for(Side, max_lanes)>::load_quarter(halves[V / 4], V % 4)),
     ...);
  } else {
    constexpr int order[] = {(InOrder ? V : outside_in(V, sizeof...(V)))...};
    ((Quantized<Row> && is_spare<Side>(order[V], width)
          ? void()
          : void(sum[order[V]] += scale * load_vector<Side>(halves, order[V]))),
     ...);
  }
}

/// Puts sums of codes in the order of their columns, and adds the sum of their biases.
template <int Side, bool ByQuarters, class Row, int... V>
JAGGED_TARGET_INLINE void finish_codes(TileVector<Side>* sum, Quad scaling,
                                       std::integer_sequence<int, V...> /*vectors*/) {
  using L = Lanes<lanes_for(Side, max_lanes)>;
  if constexpr (ByQuarters) {
    L::join_quarters(sum);
    L::join_quarters(sum + 4);
  } else if constexpr (requires { L::in_order(Row{}, sum[0]); }) {
    ((sum[V] = L::in_order(Row{}, sum[V])), ...);
  }
  ((sum[V] += scaling[1]), ...);
}

/// Turns the sums of a bag's rows into its output. `bag` points to its offsets.
template <int Side, bool ByQuarters, class Row, class Out, int... V>
JAGGED_TARGET_INLINE void finish_bag(const PoolTile& tile, const Index* bag, TileVector<Side>* sum,
                                     Quad rest, Out* to, Index width,
                                     std::integer_sequence<int, V...> vectors) {
  if constexpr (Quantized<Row>) finish_codes<Side, ByQuarters, Row>(sum, rest, vectors);
  if (__builtin_expect(tile.mean, false) && bag[1] - bag[0] > 1) {
    const float scale = 1.0f / static_cast<float>(bag[1] - bag[0]);
    ((sum[V] *= scale), ...);
    rest *= scale;
  }
  if (seam_columns<Row>(Side) > 0 && width > 2 * Side) [[unlikely]]
    Lanes<4>::store(to + Side, rest);
  store_tile<Side>(to, width, sum, tile.streaming, vectors);
}
