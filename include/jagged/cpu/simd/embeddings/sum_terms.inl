// Adds up rows of a gradient, each times its factor, and converts rows to and from fp32.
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

/// The lanes after `N` in the cascade of widths by which a row is covered: the widest, 4, then 1.
template <int N>
inline constexpr int fewer_lanes = N > 4 ? 4 : 1;

template <int N = max_lanes, class T>
JAGGED_TARGET_INLINE void widen_row(const T* from, float* to, Index dim, Index col = 0) {
  for (; dim - col >= N; col += N) Lanes<N>::store(to + col, Lanes<N>::load(from + col));
  if constexpr (N > 1) widen_row<fewer_lanes<N>>(from, to, dim, col);
}

/// A row of any Floating format as floats: itself if it is fp32, else a copy in `spare`.
JAGGED_DEFERRED JAGGED_TARGET const float* as_floats(Target /*target*/, const std::byte* row,
                                                     Format format, Index dim, float* spare) {
  if (format == Format::fp32) return reinterpret_cast<const float*>(row);
  if (format == Format::fp16) widen_row(reinterpret_cast<const Half*>(row), spare, dim);
  if (format == Format::bf16) widen_row(reinterpret_cast<const BFloat16*>(row), spare, dim);
  return spare;
}

template <int N = max_lanes, class T>
JAGGED_TARGET_INLINE void narrow_row(const float* from, T* to, Index dim, bool stochastic,
                                     std::uint64_t seed, Index col = 0) {
  using L = Lanes<N>;
  static constexpr std::uint32_t ramp[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  typename L::Bits counters;
  __builtin_memcpy(&counters, ramp, sizeof counters);
  counters = counters * noise_step + noise_counter(seed, col);
  // Two loops, since g++ would make the constants of a branch anew in each turn.
  for (; stochastic && dim - col >= N; col += N, counters += N * noise_step) {
    typename L::Vector x = L::load(from + col);
    round_stochastically<T>(x, seed, counters);
    L::store(to + col, x);
  }
  for (; dim - col >= N; col += N) L::store(to + col, L::load(from + col));
  if constexpr (N > 1) narrow_row<fewer_lanes<N>>(from, to, dim, stochastic, seed, col);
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
