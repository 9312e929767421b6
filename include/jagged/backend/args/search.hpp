// What a back end's search of a table is given.
//
// The best k rows lie in the k *groups* of rows whose own best are best. So a back end ranks every
// group for every query, keeping one number for each, and later the rows of the few groups that
// were chosen. No size depends on the scores. Both passes must give a row the same bits.
#pragma once

#include <jagged/backend/detail/stored_rows.hpp>

namespace jagged::detail {

/// A *rank* is an integer that orders as its score does. Both zeros have one, and NaN is last.
inline constexpr std::int32_t no_rank = INT32_MIN, nan_rank = INT32_MIN + 1;

template <class Rank, class Real>
JAGGED_HOST_DEVICE Rank rank_of_real(Real score, Rank infinity) {
  constexpr auto most = static_cast<Rank>(~std::make_unsigned_t<Rank>{0} >> 1);
  const auto bits = bit_cast<Rank>(score);
  const Rank size = bits & most;
  return size > infinity ? -most : bits < 0 ? -size : size;
}

JAGGED_HOST_DEVICE inline std::int32_t rank_of(float score) {
  return rank_of_real<std::int32_t>(score, 0x7f800000);
}

JAGGED_HOST_DEVICE inline float score_of(std::int32_t rank) {
  return bit_cast<float>(rank < 0 ? -rank | INT32_MIN : rank);
}

struct SearchArgs {
  /// A word has a bit for each row of one.
  static constexpr int group = 32;

  StoredRows table;
  Index rows;
  Index dim;
  const std::uint8_t* tags;  // of an id map, or null
  const Index* padding_row;  // or null; it may lie outside
  const float* queries;
  Index query_stride;
  Index num_queries;
  const std::uint32_t* excluded = nullptr;  // [query][group], or null
  /// For the ranks of rows: some `query * groups() + group`.
  const Index* chosen = nullptr;
  Index num_chosen = 0;
  std::int32_t* out = nullptr;  // [query][group], or [chosen][row of its group]

  JAGGED_HOST_DEVICE Index groups() const { return ceil_div<Index>(rows, group); }

  JAGGED_HOST_DEVICE int rows_in(Index g) const {
    return static_cast<int>(lesser<Index>(rows - g * group, group));
  }

  /// The rows of a group that no query may find.
  JAGGED_HOST_DEVICE std::uint32_t absent(Index g) const {
    const int count = rows_in(g);
    std::uint32_t bits = count < group ? ~0U << count : 0;
    for (int r = 0; tags != nullptr && r < count; ++r)
      bits |= (tags[g * group + r] == 0 ? 1U : 0U) << r;
    if (padding_row != nullptr && in_range(*padding_row - g * group, group))
      bits |= 1U << (*padding_row - g * group);
    return bits;
  }

  JAGGED_HOST_DEVICE std::uint32_t excluded_for(Index query, Index g) const {
    return excluded != nullptr ? excluded[query * groups() + g] : 0;
  }
};

/// Asks for the positions in `ranks` of the `k` best of each run. Ties go to the earlier.
struct ChoiceArgs {
  const std::int32_t* ranks;
  Index runs;
  Index length;     // of each: at least `k`, and under 2^30
  Index k;          // at least 1
  bool best_first;  // or else in the order in which they lie
  Index* positions;
};

}  // namespace jagged::detail
