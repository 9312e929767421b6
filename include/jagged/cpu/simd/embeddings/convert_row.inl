// Converts a row to and from fp32.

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
