// Adds up rows of a gradient, each times its factor, and multiplies them with rows of a table.
//
// Mapping: a tile of columns at a time (tile.inl).
// Order:   each column is summed in the order of the terms.

/// Clamps, in the order that keeps a NaN.
template <class Vector>
JAGGED_TARGET_INLINE Vector within(Vector value, Vector high) {
  value = high < value ? high : value;
  return value < -high ? -high : value;
}

template <int Side, Cache Level, class G, int... V>
JAGGED_TARGET void sum_runs_tile(const RunSums& given, Index col, Index width,
                                 std::integer_sequence<int, V...> vectors) {
  using Vector = TileVector<Side>;
  // Locals, which the stores cannot alias.
  const auto [addends, starts, runs, dim, limit, sums, pitch, memory] = given;
  const Index ahead = memory.rows_in(memory.gradient_bytes, width * size_of<G>);
  const Vector high = limit - Vector{};
  for (Index run = 0, i = starts[0]; run < runs; ++run) {
    Vector sum[sizeof...(V)] = {};
    const Index end = starts[run + 1];
    do {
      prefetch_row<2 * Side, G, Level>(addends[i + ahead].row + col * size_of<G>, 0, 0, width);
      const G* const row = reinterpret_cast<const G*>(addends[i].row) + col;
      const G* const halves[] = {row, row + (width - Side)};
      const float factor = addends[i].factor;
      if (limit > 0) [[unlikely]] {
        ((sum[V] += factor * within(load_vector<Side>(halves, V), high)), ...);
      } else {
        ((sum[V] += factor * load_vector<Side>(halves, V)), ...);
      }
    } while (++i < end);
    store_tile<Side>(sums + run * pitch + col, width, sum, false, vectors);
  }
}

/// Sums the columns from `col`.
template <int Side = max_tile_width / 2, class G>
JAGGED_TARGET void sum_runs(Target target, G element, const RunSums& given, Index col = 0) {
  while (given.dim - col > (Side > 1 ? Side : 0)) {
    const Index width = lesser<Index>(given.dim - col, 2 * Side);
    // Narrower tiles gain too little from L1 to repay another loop.
    constexpr Cache nearest = 2 * Side == max_tile_width && !is_last_resort ? Cache::l1 : Cache::l2;
    if (given.memory.to_l1) {
      sum_runs_tile<Side, nearest, G>(given, col, width, tile_vectors<Side>);
    } else {
      sum_runs_tile<Side, Cache::l2, G>(given, col, width, tile_vectors<Side>);
    }
    col += width;
  }
  if constexpr (Side > 1) {
    if (col < given.dim) sum_runs<Side / 2>(target, element, given, col);
  }
}

JAGGED_DEFERRED JAGGED_TARGET float dot(Target /*tag*/, const float* a, const float* b, Index dim) {
  Pack<max_lanes> sum = 0.0f;
  Index col = 0;
  for (; dim - col >= max_lanes; col += max_lanes) {
    sum += Pack<max_lanes>::load(a + col) * Pack<max_lanes>::load(b + col);
  }
  float total = sum.total();
  for (; col < dim; ++col) total += a[col] * b[col];
  return total;
}
