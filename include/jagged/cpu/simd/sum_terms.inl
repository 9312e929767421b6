// Adds up rows of a gradient, each times its factor, and converts rows to and from fp32.
//
// Mapping: as many columns at a time as the registers hold; what is left, in ever narrower tiles.
// Order:   each column is summed in the order of the terms.

template <int N, bool Clip, class G, int... V>
JAGGED_TARGET_INLINE void add_tile(const Addend* addends, int count, float limit, Index col,
                                   bool fresh, float* sums,
                                   std::integer_sequence<int, V...> /*vectors*/) {
  using L = Lanes<N>;
  using Vector = typename L::Vector;
  Vector sum[sizeof...(V)] = {};
  if (!fresh) ((sum[V] = L::load(sums + col + V * N)), ...);
  for (int i = 0; i < count; ++i) {
    const G* const row = reinterpret_cast<const G*>(addends[i].row) + col;
    Vector g[] = {L::load(row + V * N)...};
    if constexpr (Clip) {  // in the order that keeps a NaN
      const Vector high = limit - Vector{}, low = -high;
      ((g[V] = high < g[V] ? high : g[V]), ...);
      ((g[V] = g[V] < low ? low : g[V]), ...);
    }
    const float factor = addends[i].factor;
    ((sum[V] += factor * g[V]), ...);
  }
  (L::store(sums + col + V * N, sum[V]), ...);
}

template <bool Clip, class G, int Width = max_tile_width>
JAGGED_TARGET_INLINE void add_tiles(const Addend* addends, int count, float limit, Index col,
                                    Index dim, bool fresh, float* sums) {
  constexpr int lanes = lanes_for(Width, max_lanes);
  for (; dim - col >= Width; col += Width) {
    add_tile<lanes, Clip, G>(addends, count, limit, col, fresh, sums,
                             std::make_integer_sequence<int, Width / lanes>());
  }
  if constexpr (Width > 1) {
    constexpr int narrower = Width == 4 ? 1 : Width / 2;
    if (col < dim) add_tiles<Clip, G, narrower>(addends, count, limit, col, dim, fresh, sums);
  }
}

template <bool Clip, class G>
JAGGED_TARGET __attribute__((noinline)) void add_rows_of(const Addend* addends, int count,
                                                         const Reading& how, bool fresh,
                                                         float* sums) {
  add_tiles<Clip, G>(addends, count, how.limit, 0, how.dim, fresh, sums);
}

/// `sums` becomes the sum of the addends, on top of what it held unless `fresh`.
using AddRows = void (*)(const Addend* addends, int count, const Reading& how, bool fresh,
                         float* sums);

/// A template, so that only a program that trains compiles the six.
template <std::same_as<Target> T>
AddRows row_adder(T /*target*/, const Reading& how) {
  constexpr bool clip = std::same_as<T, Target>, plain = !clip;
  if (how.format == Format::fp32)
    return how.limit > 0 ? add_rows_of<clip, float> : add_rows_of<plain, float>;
  if (how.format == Format::fp16)
    return how.limit > 0 ? add_rows_of<clip, Half> : add_rows_of<plain, Half>;
  return how.limit > 0 ? add_rows_of<clip, BFloat16> : add_rows_of<plain, BFloat16>;
}

/// The lanes after `N` in the cascade of widths by which a row is covered: the widest, 4, then 1.
template <int N>
inline constexpr int fewer_lanes = N > 4 ? 4 : 1;

template <int N = max_lanes, class T>
JAGGED_TARGET_INLINE void widen_row(const T* from, float* to, Index dim, Index col = 0) {
  for (; dim - col >= N; col += N) Lanes<N>::store(to + col, Lanes<N>::load(from + col));
  if constexpr (N > 1) widen_row<fewer_lanes<N>>(from, to, dim, col);
}

template <int N = max_lanes, class T>
JAGGED_TARGET_INLINE void narrow_row(const float* from, T* to, Index dim, bool stochastic,
                                     std::uint64_t seed, Index col = 0) {
  using L = Lanes<N>;
  static constexpr std::uint32_t ramp[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  typename L::Bits lane_numbers;
  __builtin_memcpy(&lane_numbers, ramp, sizeof lane_numbers);
  for (; dim - col >= N; col += N) {
    typename L::Vector x = L::load(from + col);
    const typename L::Bits columns = lane_numbers + static_cast<std::uint32_t>(col);
    if (stochastic) round_stochastically<T>(x, seed, columns);
    L::store(to + col, x);
  }
  if constexpr (N > 1) narrow_row<fewer_lanes<N>>(from, to, dim, stochastic, seed, col);
}

template <std::same_as<Target> T>
JAGGED_TARGET float dot(T /*target*/, const float* a, const float* b, Index dim) {
  Pack<max_lanes> sum = 0.0f;
  Index col = 0;
  for (; dim - col >= max_lanes; col += max_lanes) {
    sum += Pack<max_lanes>::load(a + col) * Pack<max_lanes>::load(b + col);
  }
  float total = sum.total();
  for (; col < dim; ++col) total += a[col] * b[col];
  return total;
}
