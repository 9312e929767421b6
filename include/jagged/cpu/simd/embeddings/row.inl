// A row as an update rule sees it.

template <class Rule>
class Row {
  using States = std::make_integer_sequence<int, element_states<Rule>>;

 public:
  JAGGED_TARGET Row(float* weights, float* gradient, const RowPlace& place, Index dim)
      : weights_(weights), gradient_(gradient), place_(place), dim_(dim) {}

  template <class F>
  JAGGED_TARGET void each(const F& f) {
    each_from<widest<F>(States())>(0, f, States());
  }

  template <class F>
  JAGGED_TARGET float sum(const F& f) {
    return sum_from<widest<F>(States())>(0, f, States());
  }

  JAGGED_TARGET float& state(int which) { return place_.scalars[which * place_.scalar_plane]; }
  JAGGED_TARGET float size() const { return static_cast<float>(dim_); }

 private:
  template <int N>
  using Columns = std::conditional_t<N == 1, float, Pack<greater(N, 4)>>;

  /// One column at a time for a function that takes only floats.
  template <class F, int... S>
  static constexpr int widest(std::integer_sequence<int, S...> /*states*/) {
    using X = Columns<max_lanes>;
    return requires(const F& f, X* x) { f(x[0], x[1], x[2 + S]...); } ? max_lanes : 1;
  }

  template <int N>
  JAGGED_TARGET static Columns<N> load(const float* row, Index col) {
    if constexpr (N == 1) {
      return row[col];
    } else {
      return Pack<N>::load(row + col);
    }
  }

  JAGGED_TARGET static void store(float* to, float value) { *to = value; }

  template <int N>
  JAGGED_TARGET static void store(float* to, const Pack<N>& value) {
    value.store(to);
  }

  JAGGED_TARGET float* plane(int which) const {
    return place_.elements + which * place_.element_plane;
  }

  template <int N, class F, int... S>
  JAGGED_TARGET void each_from(Index col, const F& f, std::integer_sequence<int, S...> states) {
    for (; dim_ - col >= N; col += N) {
      Columns<N> x[] = {load<N>(weights_, col), load<N>(gradient_, col), load<N>(plane(S), col)...};
      f(x[0], x[1], x[2 + S]...);
      store(gradient_ + col, x[1]);
      store(weights_ + col, x[0]);
      (store(plane(S) + col, x[2 + S]), ...);
    }
    if constexpr (N > 1) {
      if (col < dim_) each_from<fewer_lanes<N>>(col, f, states);
    }
  }

  template <int N, class F, int... S>
  JAGGED_TARGET float sum_from(Index col, const F& f, std::integer_sequence<int, S...> states) {
    Columns<N> sum = 0.0f;
    for (; dim_ - col >= N; col += N) {
      Columns<N> x[] = {load<N>(weights_, col), load<N>(gradient_, col), load<N>(plane(S), col)...};
      sum += f(x[0], x[1], x[2 + S]...);
    }
    if constexpr (N > 1) {
      return col < dim_ ? sum.total() + sum_from<fewer_lanes<N>>(col, f, states) : sum.total();
    } else {
      return sum;
    }
  }

  float* weights_;
  float* gradient_;
  RowPlace place_;
  Index dim_;
};
