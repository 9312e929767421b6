// The small matrix product under attention and search, and the moves that feed it.
//
// Mapping: one side of a product lies across the lanes of a *panel*, whose rows have `panel`
//          floats. The other is broadcast from wherever it is. So a reduction over the broadcast
//          side never crosses lanes, and a lane's bits do not depend on its neighbours.
// Bound:   fused multiply-adds.

using Wide = Lanes<max_lanes>;
using Floats = Wide::Vector;
// NOLINTNEXTLINE(modernize-use-using): nvcc drops the attribute from an alias
typedef std::int32_t Ints __attribute__((vector_size(sizeof(Floats))));

JAGGED_TARGET_INLINE Floats spread(float value) { return value - Floats{}; }

JAGGED_TARGET_INLINE Ints load_ints(const void* from) {
  Ints ints;
  __builtin_memcpy(&ints, from, sizeof ints);
  return ints;
}

/// `Rows` x `Vectors` sums, in registers. `I` counts them.
template <int Rows, int Vectors, int... I>
JAGGED_TARGET void multiply_block(const Product& product, int lane,
                                  std::integer_sequence<int, I...> /*sums*/) {
  const auto [left, row_stride, step, rows, depth, right, lanes, keep, all_out] = product;
  for (Index row = 0; row < rows; row += Rows) {
    float* const out = all_out + row * panel + lane;
    Floats sums[sizeof...(I)] = {};
    if (keep != nullptr) {
      ((sums[I] = Wide::load(out + (I / Vectors * panel + I % Vectors * max_lanes)) *
                  Wide::load(keep + lane + I % Vectors * max_lanes)),
       ...);
    }
    const float* a = left + row * row_stride;
    for (const float *b = right + lane, *const end = b + depth * panel; b != end;
         b += panel, a += step) {
      ((sums[I] += a[I / Vectors * row_stride] * Wide::load(b + I % Vectors * max_lanes)), ...);
    }
    (Wide::store(out + (I / Vectors * panel + I % Vectors * max_lanes), sums[I]), ...);
  }
}

/// It may read and write up to `spare_rows` more rows than it is asked to.
template <int Vectors = (max_lanes == 16 ? 4 : 2)>
JAGGED_TARGET void multiply(const Product& product, int lane = 0) {
  constexpr int rows = Vectors == 1 ? 8 : Vectors == 4 ? 4 : 6;
  static_assert(rows <= spare_rows);
  for (; product.lanes - lane > (Vectors - 1) * max_lanes; lane += Vectors * max_lanes)
    multiply_block<rows, Vectors>(product, lane, std::make_integer_sequence<int, rows * Vectors>());
  if constexpr (Vectors > 1) multiply<Vectors - 1>(product, lane);
}

/// Columns of a stored row, in order. Codes are not yet scaled.
template <int N, class Row>
JAGGED_TARGET_INLINE typename Lanes<N>::Vector load_columns(const std::byte* row, Index col) {
  const Row* const from = reinterpret_cast<const Row*>(row) + col / values_per_element<Row>;
  if constexpr (requires { Lanes<N>::in_order(Row{}, Lanes<N>::load(from)); }) {
    return Lanes<N>::in_order(Row{}, Lanes<N>::load(from));
  } else {
    return Lanes<N>::load(from);
  }
}

template <class Row>
JAGGED_TARGET void widen_rows(const StoredRows& from, Index first, int count, Index dim,
                              float* to) {
  const Index pitch = pitch_of(dim);
  for (Index r = first; r < first + count; ++r, to += pitch) {
    const std::byte* const row = from.data + r * from.stride;
    [[maybe_unused]] const auto own =
        Quantized<Row> ? load_scaling(from.scales, r) : ScaleAndBias{};
    Index col = 0;
    for (; col + max_lanes <= dim; col += max_lanes) {
      Floats values = load_columns<max_lanes, Row>(row, col);
      if constexpr (Quantized<Row>) values = values * own.scale + own.bias;
      Wide::store(to + col, values);
    }
    for (; col < dim; ++col) to[col] = StoredRow<Row>{row, own}[col];
  }
}

/// Copies `count` rows as floats, `pitch_of(dim)` apart.
JAGGED_DEFERRED void widen(const StoredRows& from, Index first, int count, Index dim, float* to) {
  with_element(from.format,
               [&]<class Row>(Row /*element*/) { widen_rows<Row>(from, first, count, dim, to); });
}

/// `to[c * to_pitch + r] = from[r * from_pitch + c]`, for `rows` and `cols` rounded up to fours.
JAGGED_DEFERRED JAGGED_TARGET void transpose(const float* from, Index from_pitch, Index rows,
                                             Index cols, float* to, Index to_pitch) {
  using Four = Lanes<4>;
  using Vector = Four::Vector;
  for (Index r = 0; r < rows; r += 4) {
    for (Index c = 0; c < cols; c += 4) {
      const float* const in = from + r * from_pitch + c;
      const Vector w = Four::load(in), x = Four::load(in + from_pitch),
                   y = Four::load(in + 2 * from_pitch), z = Four::load(in + 3 * from_pitch);
      const Vector low{w[0], x[0], w[1], x[1]}, high{w[2], x[2], w[3], x[3]},
          later_low{y[0], z[0], y[1], z[1]}, later_high{y[2], z[2], y[3], z[3]};
      float* const out = to + c * to_pitch + r;
      Four::store(out, Vector{low[0], low[1], later_low[0], later_low[1]});
      Four::store(out + to_pitch, Vector{low[2], low[3], later_low[2], later_low[3]});
      Four::store(out + 2 * to_pitch, Vector{high[0], high[1], later_high[0], later_high[1]});
      Four::store(out + 3 * to_pitch, Vector{high[2], high[3], later_high[2], later_high[3]});
    }
  }
}

/// Lays `count` rows across the lanes of a panel, through `spare`. The last vector ends in zeros.
JAGGED_DEFERRED void fill_panel(const StoredRows& from, Index first, int count, Index dim,
                                float* spare, float* to) {
  const Index pitch = pitch_of(dim), lanes = round_up(count, max_lanes);
  widen(from, first, count, dim, spare);
  std::memset(spare + count * pitch, 0, to_size((lanes - count) * pitch) * sizeof(float));
  transpose(spare, pitch, lanes, dim, to, panel);
}
