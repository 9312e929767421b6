// A tile of a row's columns, in registers.
//
// Mapping: two halves of `Side` columns, one at the tile's start and one at its end. They overlap
//          unless the width is 2 x Side, so any width is loaded and stored as whole vectors, with
//          no mask and nothing outside the row. Wide halves may leave a seam (tiles.hpp).
// Loads:   a row's vectors are read from the outside in. Read in order, they would set the
//          hardware prefetching past the row's end, and waste bandwidth.

template <int Side>
using TileVector = typename Lanes<lanes_for(Side, max_lanes)>::Vector;

template <int Side>
inline constexpr std::make_integer_sequence<int, 2 * Side / lanes_for(Side, max_lanes)>
    tile_vectors{};

/// Vector `v` of those in a tile's two halves. Codes are not yet scaled.
template <int Side, class Row, int N = lanes_for(Side, max_lanes)>
JAGGED_TARGET_INLINE TileVector<Side> load_vector(const Row* const* halves, int v) {
  const Row* const half = halves[v * N / Side];
  const int col = v * N % Side;
  if constexpr (N == 1 && Quantized<Row>) {
    return stored_value<Row>(half, col);
  } else {
    return Lanes<N>::load(half + col / values_per_element<Row>);
  }
}

/// At 16 lanes a vector that the second half covers costs more than a branch around it.
template <int Side>
JAGGED_TARGET_INLINE bool is_spare(int v, Index width) {
  constexpr int lanes = lanes_for(Side, max_lanes);
  return lanes == 16 && Side > lanes && v == Side / lanes - 1 &&
         __builtin_expect(width <= 2 * Side - lanes, false);
}

/// Adds a tile of one row, with no weight or scale.
template <int Side, class Row, int... V>
JAGGED_TARGET_INLINE void add_row(TileVector<Side>* sum, const Row* row, Index width,
                                  std::integer_sequence<int, V...> /*vectors*/) {
  constexpr int order[] = {outside_in(V, sizeof...(V))...};
  const Row* const halves[] = {row, row + (width - Side)};
  ((is_spare<Side>(order[V], width) ? void()
                                    : void(sum[order[V]] += load_vector<Side>(halves, order[V]))),
   ...);
}

/// In order, so that the second half overwrites any vector that was spare.
template <int Side, class Out, int... V>
JAGGED_TARGET_INLINE void store_tile(Out* to, Index width, const TileVector<Side>* sum,
                                     bool streaming, std::integer_sequence<int, V...> /*vectors*/) {
  constexpr int lanes = lanes_for(Side, max_lanes), per_side = Side / lanes;
  Out* const halves[] = {to, opaque(to + (width - Side))};
  if constexpr (std::is_same_v<Out, float> && 2 * Side * size_of<float> >= cache_line) {
    if (streaming)
      return (Lanes<lanes>::stream(halves[V / per_side] + V % per_side * lanes, sum[V]), ...);
  }
  (Lanes<lanes>::store(halves[V / per_side] + V % per_side * lanes, sum[V]), ...);
}
