// A block's tile of a backward pass's sorted terms, staged in shared memory, and sums of them.
#pragma once

#include <jagged/gpu/detail/row_group.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

inline constexpr int tile_terms = tuning::staged_terms;
static_assert(tile_terms % block_threads == 0);

/// Row `t` is the sum of the piece of an earlier run with which tile `t` begins.
struct Partials {
  float* rows;
  Index pitch;

  JAGGED_DEVICE float* operator[](Index tile) const { return rows + tile * pitch; }
};

struct alignas(16) StagedTerm {
  const std::byte* gradient;
  float factor;
  std::int16_t dim;  // 0 if the term is not this kernel's, and at most that of one tile of columns
  Format format;     // of its table
  bool begins_run;   // and is wanted
};

/// A term's row in its table.
struct TermTarget {
  Index table;
  Index row;
};

struct TermTile {
  StagedTerm terms[tile_terms];
  LaneMask run_starts[tile_terms / warp_threads];  // a bit for each term
  Index tables_after[2];                           // those of its first term and of its last
  int count;                                       // but for spare terms
  // The least and the greatest of `dim << 8 | format` among those that are wanted.
  int least_kind;
  int greatest_kind;
  int later_tiles;  // that the last run reaches into
  // Each thread's sum of the piece of an earlier run with which its group's share begins.
  Quad heads[GeneralGroup::quads][block_threads];

  JAGGED_DEVICE int widest() const { return greatest_kind >> 8; }

  /// The first term from `from` that begins a run, or else `limit`.
  JAGGED_DEVICE int next_run(int from, int limit) const {
    for (; from < limit; from = (from | (warp_threads - 1)) + 1) {
      const LaneMask starts = run_starts[from / warp_threads] >> (from % warp_threads);
      if (starts != 0) return lesser(from + lowest_lane(starts), limit);
    }
    return limit;
  }
};

struct TileSerials {
  IndexArray serials;
  JAGGED_DEVICE Index operator[](Index tile) const { return serials[tile * tile_terms]; }
};

/// For one warp: how many tiles after this one begin with `serial`, which is its last.
JAGGED_DEVICE inline int count_later_tiles(const Terms& terms, Index tile, Index serial) {
  const TileSerials firsts{terms.serials};
  const auto tiles = ceil_div<Index>(terms.count, tile_terms);
  if (tile + 1 == tiles || firsts[tile + 1] != serial || terms.is_spare(serial)) return 0;
  return static_cast<int>(warp_first_above(firsts, tile + 2, tiles, serial) - tile - 1);
}

/// Stages the terms of the tables that are as wide as `Wide` says, and calls `stage_row(i, table,
/// target)` for the first of each run. Returns whether a PlainGroup will do, in which that has a
/// say.
template <bool Wide>
JAGGED_DEVICE bool stage_terms(const BackwardArgs& args, Index tile, TermTile& shared,
                               const auto& stage_row) {
  constexpr int per_thread = tile_terms / block_threads;
  const Terms& terms = args.terms;
  const Index first = tile * tile_terms;
  const auto count = static_cast<int>(lesser<Index>(terms.count - first, tile_terms));
  if (thread() == 0) shared.count = count, shared.least_kind = INT32_MAX, shared.greatest_kind = 0;

  // All that a thread needs of the list is loaded before any of it is waited for.
  const int warp_first = block_warp() * per_thread * warp_threads;
  const auto term_at = [&](int i) { return first + lesser(i, count - 1); };
  Index before = first + warp_first > 0 ? terms.serials[term_at(warp_first - 1)] : -1;
  Index serials[per_thread];
  Term loaded[per_thread];
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    serials[k] = terms.serials[term_at(warp_first + k * warp_threads + warp_lane())];
    loaded[k] = terms[term_at(warp_first + k * warp_threads + warp_lane())];
  }

  const FirstSerials starts{terms.tables};
  if (block_warp() == 0) {
    const Index end = terms.num_tables + 1, last_serial = terms.serials[term_at(count)];
    const Index low = warp_first_above(starts, 1, end, terms.serials[first]);
    const Index high = low == end || starts[low] > last_serial
                           ? low
                           : warp_first_above(starts, low, end, last_serial);
    if (warp_lane() == 0) shared.tables_after[0] = low, shared.tables_after[1] = high;
  } else if (block_warp() == 1) {
    const int later = count_later_tiles(terms, tile, terms.serials[term_at(count)]);
    if (warp_lane() == 0) shared.later_tiles = later;
  }
  sync_block();

  bool plain = args.max_norm == 0;
#pragma unroll 1
  for (int k = 0; k < per_thread; ++k) {
    const int i = warp_first + k * warp_threads + warp_lane();
    const Index serial = serials[0], below = from_lane_below(serial, 1);
    const bool begins = serial != (warp_lane() > 0 ? below : before);
    const LaneMask run_starts = ballot(begins);
    if (warp_lane() == 0) shared.run_starts[i / warp_threads] = run_starts;
    before = from_lane(serial, warp_threads - 1);

    const Index t = first_above(starts, shared.tables_after[0], shared.tables_after[1], serial) - 1;
    BoundTable table = terms.tables[t];
    table.slot_of = args.has_caches ? terms.tables[t].slot_of : nullptr;
    const Index row = serial - table.first_serial;
    const bool spare = i >= count || t == terms.num_tables;
    const bool wanted = !spare && args.covers(t) && row < table.rows &&
                        (table.dim > GeneralGroup::max_columns) == Wide;
    StagedTerm term{nullptr, 0, 0, args.format(table), wanted && begins};
    if (wanted) {
      term.gradient = args.gradient.row(loaded[0].source), term.factor = loaded[0].factor;
      term.dim = static_cast<std::int16_t>(lesser(table.dim, GeneralGroup::max_columns));
    }
    shared.terms[i] = term;
    plain &= spare || (wanted && holds_quads(term.gradient, args.gradient.format));
    if (term.begins_run) plain &= stage_row(i, table, TermTarget{t, row});

    if (spare && begins) atomic_min(&shared.count, i);
    if (wanted &&
        (warp_lane() == 0 || below < table.first_serial)) {  // once for each table will do
      const int kind = term.dim << 8 | static_cast<int>(term.format);
      atomic_min(&shared.least_kind, kind), atomic_max(&shared.greatest_kind, kind);
    }
#pragma unroll
    for (int j = 1; j < per_thread; ++j) serials[j - 1] = serials[j], loaded[j - 1] = loaded[j];
  }
  return sync_block_and(plain) && shared.least_kind == shared.greatest_kind &&
         shared.widest() % 4 == 0 && shared.widest() <= PlainGroup::max_columns;
}

/// How the rows of some terms are stored, and what their elements are clamped to, unless it is 0.
struct TermFormat {
  Format format;
  float limit;

  JAGGED_DEVICE static TermFormat of(const BackwardArgs& args) {
    return {args.gradient.format, args.gradient.limit * args.loss_scale()};
  }

  JAGGED_DEVICE_INLINE void widen_and_clamp(auto& fragments) const {
    fragments.widen(format);
    if (limit <= 0) return;
    fragments.for_quads([&](int /*k*/, int /*q*/, Quad& quad) {
#pragma unroll
      for (float& g : quad.values) g = fabsf(g) > limit ? copysignf(limit, g) : g;
    });
  }
};

template <class Fragment>
JAGGED_DEVICE_INLINE void add_times(Fragment& sum, float factor, Fragment& term) {
#pragma unroll
  for (int e = 0; e < Fragment::size; ++e) sum[e] = fmaf(factor, term[e], sum[e]);
}

/// Adds `term(i)` for `i` in `[first, last)`, all of which are of one row.
template <class Group>
JAGGED_DEVICE_INLINE void add_terms(typename Group::Fragment& sum, const Group& group, int first,
                                    int last, TermFormat given, const auto& term) {
  constexpr int in_flight = Group::plain ? tuning::summed_terms_in_flight : 2;
#pragma unroll 1
  for (int i = first; i < last; i += in_flight) {
    Fragments<Group, in_flight> rows;
    rows.load(
        group, given.format, [&](int k) { return i + k < last; },
        [&](int k) { return term(i + k).gradient; });
    given.widen_and_clamp(rows);
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      if (i + k < last) add_times(sum, term(i + k).factor, rows[k]);
    }
  }
}

/// Adds the partial sums of the tiles that a tile's last run reaches into.
template <class Group>
JAGGED_DEVICE_INLINE void add_later_tiles(typename Group::Fragment& sum, const Group& group,
                                          const Partials& partials, Index tile,
                                          const TermTile& shared) {
  add_terms(sum, group, 1, shared.later_tiles + 1, {Format::fp32, 0}, [&](int i) {
    return StagedTerm{reinterpret_cast<const std::byte*>(partials[tile + i]), 1, 0, {}, false};
  });
}

/// A group of threads, and its equal share of the terms `[first, last)` of a tile.
template <class Group>
struct TermShare {
  using Fragment = typename Group::Fragment;

  JAGGED_DEVICE TermShare(int widest, int first, int last)
      : group{Group::lanes_for(widest), 0, widest} {
    const int lane_bits = lowest_lane(group.lanes);
    size = ceil_div((last - first) << lane_bits, block_threads);
    begin = lesser(first + (thread() >> lane_bits) * size, last);
    end = lesser(begin + size, last);
  }

  /// Sums the share's terms before `stop`, which are of one row. All threads must call it.
  JAGGED_DEVICE_INLINE void share_head(const Group& row, int stop, TermFormat given,
                                       TermTile& shared) const {
    Fragment sum{};
    add_terms(sum, row, begin, stop, given, [&](int i) { return shared.terms[i]; });
#pragma unroll
    for (int q = 0; q < Group::quads; ++q) shared.heads[q][thread()] = sum.parts[q];
    sync_block();
  }

  /// Adds the heads of the shares that begin from `first`, which is `other`'s, up to `stop`.
  JAGGED_DEVICE_INLINE void add_heads(Fragment& sum, int other, int first, int stop,
                                      const TermTile& shared) const {
    for (; first < stop; first += size, other += group.lanes) {
#pragma unroll
      for (int e = 0; e < Fragment::size; ++e) sum[e] += shared.heads[e / 4][other].values[e % 4];
    }
  }

  Group group;
  int size;
  int begin;
  int end;
};

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
