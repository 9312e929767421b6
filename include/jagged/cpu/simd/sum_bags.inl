// Sums bags of single floats.
//
// Mapping: a bag's whole vectors are added lane by lane, then the rest as one more vector with its
//          surplus lanes cleared. So a short bag takes no branch that depends on its length.
// Bound:   memory for long bags; the sum across the lanes for short ones.
// Order:   fixed by the bag's length, and by the vector's, which is 4 where most bags are short.

/// The sum of the first `Count` lanes, by halves.
template <int Count>
JAGGED_TARGET_INLINE float sum_of_lanes(const float* lanes) {
  if constexpr (Count == 4) {
    return (lanes[0] + lanes[2]) + (lanes[1] + lanes[3]);
  } else {
    using L = Lanes<Count / 2>;
    float half[Count / 2];
    L::store(half, L::load(lanes) + L::load(lanes + Count / 2));
    return sum_of_lanes<Count / 2>(half);
  }
}

template <int N, class Offset>
JAGGED_TARGET void sum_bags_by(const float* values, Index capacity, const Offset* offsets,
                               Index bags, float* out, Index out_stride) {
  using L = Lanes<N>;
  using Vector = typename L::Vector;
  using Bits = typename L::Bits;
  for (Index bag = 0, i = offsets[0]; bag < bags; ++bag) {
    const Index end = offsets[bag + 1];
    Vector sum{};
    if (end - i > N) {
      Vector other{};  // a second chain of additions
      for (; end - i > 2 * N; i += 2 * N) {
        sum += L::load(values + i);
        other += L::load(values + i + N);
      }
      if (end - i > N) sum += L::load(values + std::exchange(i, i + N));
      sum += other;
    }
    float lanes[N];
    const float* rest = values + i;
    if (capacity - i < N) [[unlikely]] {
      for (Index k = 0; k < N; ++k) lanes[k] = i + k < end ? rest[k] : 0;
      rest = lanes;
    }
    Bits kept;
    __builtin_memcpy(&kept, byte_mask((end - i) * size_of<float>), sizeof kept);
    sum += reinterpret_cast<Vector>(reinterpret_cast<Bits>(L::load(rest)) & kept);
    float totals[N];
    L::store(totals, sum);
    out[bag * out_stride] = sum_of_lanes<N>(totals);
    i = end;
  }
}

/// @pre The `bags + 1` offsets rise, and are at most `capacity`.
template <class Offset>
JAGGED_TARGET void sum_bags(Target /*target*/, const float* values, Index capacity,
                            const Offset* offsets, Index bags, float* out, Index out_stride) {
  if (offsets[bags] - offsets[0] <= 3 * bags) {
    sum_bags_by<4>(values, capacity, offsets, bags, out, out_stride);
  } else {
    sum_bags_by<max_lanes>(values, capacity, offsets, bags, out, out_stride);
  }
}
