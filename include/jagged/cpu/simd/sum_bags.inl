// Sums bags of single floats.
//
// Mapping: a bag's whole vectors are added lane by lane, then the rest as one more vector with its
//          surplus lanes cleared. So a short bag takes no branch that depends on its length.
// Bound:   memory for long bags; the sum across the lanes for short ones.
// Order:   fixed by the bag's length.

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

/// @pre The `bags + 1` offsets rise, and are at most `capacity`.
template <class Offset>
JAGGED_TARGET void sum_bags(Target /*target*/, const float* values, Index capacity,
                            const Offset* offsets, Index bags, float* out, Index out_stride) {
  using L = Lanes<max_lanes>;
  using Vector = L::Vector;
  static constexpr float ramp[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  const Vector lane_numbers = L::load(ramp);
  for (Index bag = 0; bag < bags; ++bag) {
    Index i = offsets[bag];
    const Index end = offsets[bag + 1];
    Vector sum{};
    if (end - i > max_lanes) {
      Vector other{};  // a second chain of additions
      for (; end - i > 2 * max_lanes; i += 2 * max_lanes) {
        sum += L::load(values + i);
        other += L::load(values + i + max_lanes);
      }
      if (end - i > max_lanes) sum += L::load(values + std::exchange(i, i + max_lanes));
      sum += other;
    }
    float lanes[max_lanes];
    const float* rest = values + i;
    if (capacity - i < max_lanes) [[unlikely]] {
      for (Index k = 0; k < max_lanes; ++k) lanes[k] = i + k < end ? rest[k] : 0;
      rest = lanes;
    }
    sum += lane_numbers < static_cast<float>(end - i) ? L::load(rest) : Vector{};
    float totals[max_lanes];
    L::store(totals, sum);
    out[bag * out_stride] = sum_of_lanes<max_lanes>(totals);
  }
}
