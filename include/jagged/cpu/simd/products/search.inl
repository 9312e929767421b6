// Ranks a table's rows against queries.
//
// Mapping: many queries lie across the lanes, and meet a group of widened rows. One query lies
//          along them, and meets four rows as they are stored.
// Bound:   fused multiply-adds for many, and memory for one.
// Order:   the same for every row, so that equal rows tie.

/// `rank_of`, for a vector of floats.
template <class Words, class Scores>
JAGGED_TARGET_INLINE Words ranks_of(Scores scores) {
  const auto bits = reinterpret_cast<Words>(scores);
  const Words size = bits & INT32_MAX, rank = bits < 0 ? -size : size;
  return size > 0x7f800000 ? nan_rank - Words{} : rank;
}

/// The sum of a vector's quarters, or halves.
template <int N>
JAGGED_TARGET_INLINE Lanes<4>::Vector folded(typename Lanes<N>::Vector whole) {
  if constexpr (N == 4) {
    return whole;
  } else {
    typename Lanes<N / 2>::Vector halves[2];
    __builtin_memcpy(halves, &whole, sizeof whole);
    return folded<N / 2>(halves[0] + halves[1]);
  }
}

/// Each vector's total, in the same order for all.
JAGGED_TARGET_INLINE Lanes<4>::Vector sums_of_four(const Lanes<4>::Vector* parts) {
  using Four = Lanes<4>::Vector;
  const Four w = parts[0], x = parts[1], y = parts[2], z = parts[3];
  const Four early = Four{w[0], x[0], w[1], x[1]} + Four{w[2], x[2], w[3], x[3]};
  const Four late = Four{y[0], z[0], y[1], z[1]} + Four{y[2], z[2], y[3], z[3]};
  return Four{early[0], early[1], late[0], late[1]} + Four{early[2], early[3], late[2], late[3]};
}

/// The ranks of a group's rows for one query, whose elements add up to `total`. `R` counts four.
template <class Row, int... R>
JAGGED_TARGET void rank_group(const SearchArgs& args, Index g, const float* query, float total,
                              std::uint32_t absent, std::int32_t* out,
                              std::integer_sequence<int, R...> /*rows*/) {
  using Four = Lanes<4>::Vector;
  using Words = Lanes<4>::Words;
  const StoredRows table = args.table;
  const Index dim = args.dim, last = args.rows - 1;
  for (int r = 0; r < SearchArgs::group; r += 4) {
    const Index numbers[] = {lesser(g * SearchArgs::group + r + R, last)...};
    const std::byte* const rows[] = {table.data + numbers[R] * table.stride...};
    prefetch(rows[0], tuning::search_prefetch_bytes, lesser<Index>(4 * table.stride, 4096));
    Floats sums[4] = {};
    Index col = 0;
    for (; col + max_lanes <= dim; col += max_lanes) {
      const Floats own = Wide::load(query + col);
      ((sums[R] += own * load_columns<max_lanes, Row>(rows[R], col)), ...);
    }
    Four parts[] = {folded<max_lanes>(sums[R])...};
    for (; col + 4 <= dim; col += 4)
      ((parts[R] += Lanes<4>::load(query + col) * load_columns<4, Row>(rows[R], col)), ...);
    Four scores = sums_of_four(parts);
    for (; col < dim; ++col) scores += query[col] * Four{stored_value<Row>(rows[R], col)...};
    if constexpr (Quantized<Row>) {
      const ScaleAndBias own[] = {load_scaling(table.scales, numbers[R])...};
      scores = scores * Four{own[R].scale...} + total * Four{own[R].bias...};
    }
    const Words hidden = Words{1, 2, 4, 8} & static_cast<std::int32_t>(absent >> r);
    const Words ranks = hidden != 0 ? no_rank - Words{} : ranks_of<Words>(scores);
    __builtin_memcpy(out + r, &ranks, sizeof ranks);
  }
}

JAGGED_DEFERRED void rank_rows(Target /*target*/, const SearchArgs& args, const float* totals,
                               Index query, Index g, std::int32_t* out) {
  with_element(args.table.format, [&]<class Row>(Row /*element*/) {
    rank_group<Row>(args, g, args.queries + query * args.query_stride, totals[query],
                    args.absent(g) | args.excluded_for(query, g), out,
                    std::make_integer_sequence<int, 4>());
  });
}

/// The groups `[first, last)`, a query at a time.
JAGGED_DEFERRED JAGGED_TARGET void rank_groups_singly(Target target, const SearchArgs& args,
                                                      const float* totals, Index first,
                                                      Index last) {
  for (Index g = first; g < last; ++g) {
    for (Index query = 0; query < args.num_queries; ++query) {
      std::int32_t ranks[SearchArgs::group], best = no_rank;
      rank_rows(target, args, totals, query, g, ranks);
      for (const std::int32_t rank : ranks) best = greater(best, rank);
      args.out[query * args.groups() + g] = best;
    }
  }
}

/// `spare` is a block of rows, and `panels` gets `panel_floats(args.dim)` for each tile of queries.
JAGGED_DEFERRED void lay_out_queries(Target /*target*/, const SearchArgs& args, float* spare,
                                     float* panels) {
  const StoredRows queries{
      bytes_of(args.queries), args.query_stride * size_of<float>, Format::fp32, {}};
  for (Index first = 0; first < args.num_queries;
       first += panel, panels += panel_floats(args.dim)) {
    fill_panel(queries, first, static_cast<int>(lesser<Index>(args.num_queries - first, panel)),
               args.dim, spare, panels);
  }
}

/// For each lane, the best rank among those of `count` rows of a panel whose bits are not `hidden`.
/// As a plain function it crashes nvcc's front end.
JAGGED_DEFERRED JAGGED_TARGET_INLINE Ints best_ranks(const float* scores, int count, Ints hidden,
                                                     bool hides_any) {
  if (!hides_any) {  // so the group is whole, and a plain maximum is right unless there is a NaN
    Floats largest = Wide::load(scores), sum = largest;
    for (int r = 1; r < SearchArgs::group; ++r) {
      const Floats score = Wide::load(scores + r * panel);
      largest = score > largest ? score : largest, sum += score;
    }
    const auto parts = folded<max_lanes>(sum);
    if (is_finite(parts[0] + parts[1] + parts[2] + parts[3])) return ranks_of<Ints>(largest);
  }
  Ints best = no_rank - Ints{};
  for (int r = 0; r < count; ++r, hidden >>= 1) {
    const Ints rank = (hidden & 1) != 0 ? best : ranks_of<Ints>(Wide::load(scores + r * panel));
    best = rank > best ? rank : best;
  }
  return best;
}

/// The groups `[first, last)`, with the queries in panels. `rows` and `scores` are a block each.
JAGGED_DEFERRED JAGGED_TARGET void rank_groups_together(Target /*target*/, const SearchArgs& args,
                                                        const float* panels, Index first,
                                                        Index last, float* rows, float* scores) {
  const Index groups = args.groups();
  for (Index g = first; g < last; ++g) {
    const int count = args.rows_in(g);
    const std::uint32_t absent = args.absent(g);
    widen(args.table, g * SearchArgs::group, count, args.dim, rows);
    for (Index query = 0; query < args.num_queries; query += panel) {
      const auto lanes = static_cast<int>(lesser<Index>(args.num_queries - query, panel));
      multiply({rows, pitch_of(args.dim), 1, count, args.dim,
                panels + query / panel * panel_floats(args.dim), lanes, nullptr, scores});
      for (int lane = 0; lane < lanes; lane += max_lanes) {
        const int used = lesser(lanes - lane, max_lanes);
        Ints hidden = static_cast<std::int32_t>(absent) - Ints{};
        std::uint32_t any = absent;
        for (int i = 0; args.excluded != nullptr && i < used; ++i) {
          any |= args.excluded_for(query + lane + i, g);
          hidden[i] |= static_cast<std::int32_t>(args.excluded_for(query + lane + i, g));
        }
        const Ints best = best_ranks(scores + lane, count, hidden, any != 0);
        for (int i = 0; i < used; ++i) args.out[(query + lane + i) * groups + g] = best[i];
      }
    }
    prefetch<Cache::l2>(args.table.data, (g + 2) * group_bytes(args),
                        lesser(group_bytes(args), tuning::most_prefetched_of_group));
  }
}

/// The rows of the chosen groups `[first, last)`, by the same sums.
JAGGED_DEFERRED JAGGED_TARGET void rank_rows_together(Target /*target*/, const SearchArgs& args,
                                                      const float* panels, Index first, Index last,
                                                      float* rows, float* scores) {
  for (Index i = first; i < last; ++i) {
    const Index query = args.chosen[i] / args.groups(), g = args.chosen[i] % args.groups();
    const Index lane = query % max_lanes;
    prefetch<Cache::l2>(args.table.data,
                        args.chosen[lesser(i + 1, last - 1)] % args.groups() * group_bytes(args),
                        lesser(group_bytes(args), tuning::most_prefetched_of_group));
    widen(args.table, g * SearchArgs::group, args.rows_in(g), args.dim, rows);
    multiply({rows, pitch_of(args.dim), 1, args.rows_in(g), args.dim,
              panels + query / panel * panel_floats(args.dim) + query % panel - lane, 1, nullptr,
              scores});
    const std::uint32_t hidden = args.absent(g) | args.excluded_for(query, g);
    for (int r = 0; r < SearchArgs::group; ++r)
      args.out[i * SearchArgs::group + r] =
          (hidden >> r & 1) != 0 ? no_rank : rank_of(scores[r * panel + lane]);
  }
}
