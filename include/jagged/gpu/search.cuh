// Ranks a table's rows against queries, on the GPU.
//
// Mapping: for groups, a block has two of them, and 16 or 64 queries. For rows, a thread has one.
// Bound:   memory with few queries; with many, shared memory and fused multiply-adds.
// Order:   both sum by column, so a row has the same score in each.
#pragma once

#include <jagged/backend/args/search.hpp>
#include <jagged/gpu/detail/tile_product.cuh>
#include <jagged/gpu/primitives.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

static_assert(SearchArgs::group == half_tile);

/// Each half of a team writes its best ranks, which are those of group `g`.
template <int Own>
JAGGED_DEVICE_INLINE void rank_group(const SearchArgs& args, Index first_query, Index g,
                                     const float (&scores)[Own][patch]) {
  const Index groups = args.groups();
  const auto queries =
      static_cast<int>(g < groups ? lesser<Index>(args.num_queries - first_query, Own) : 0);
  const std::uint32_t absent = queries > 0 ? args.absent(g) : 0;
  Index at = first_query * groups + g;
#pragma unroll
  for (int i = 0; i < Own; ++i, at += groups) {
    const std::uint32_t hidden =
        absent | (args.excluded != nullptr && i < queries ? args.excluded[at] : 0);
    std::int32_t best = no_rank;
#pragma unroll
    for (int j = 0; j < patch; ++j)
      best = (hidden >> row_in_half(j) & 1) == 0 ? greater(best, rank_of(scores[i][j])) : best;
    best = over_team<half_team>(best, [](int a, int b) { return greater(a, b); });
    if (i < queries && team_member() % half_team == 0) args.out[at] = best;
  }
}

/// Each team has `Own` queries.
template <int Own>
JAGGED_KERNEL(Own == 1 ? tuning::few_queries_blocks : tuning::many_queries_blocks)
void rank_groups_kernel(JAGGED_IN_PLACE(SearchArgs) args) {
  constexpr int most_queries = Own * teams;
  JAGGED_SHARED(TileRow[most_queries], staged_queries);
  JAGGED_SHARED(TileRow[tile_side], staged_rows);
  const auto query_tiles = static_cast<unsigned>(ceil_div<Index>(args.num_queries, most_queries));
  const Index first_query = Index{block_index() % query_tiles} * most_queries,
              first_row = Index{block_index() / query_tiles} * tile_side;
  const auto queries =
      static_cast<int>(lesser<Index>(args.num_queries - first_query, most_queries));
  const auto rows = static_cast<int>(lesser<Index>(args.rows - first_row, tile_side));
  const bool warp_works = block_warp() * warp_teams * Own < queries;
  const StoredRows asked{reinterpret_cast<const std::byte*>(args.queries),
                         args.query_stride * size_of<float>,
                         Format::fp32,
                         {}};

  float scores[Own][patch] = {};
  for (Index col = 0; col < args.dim; col += tile_side) {
    const auto cols = static_cast<int>(lesser<Index>(args.dim - col, tile_side));
    const TileLoad<tile_side, /*Any=*/true> table({args.table, first_row, col, rows, cols});
    const TileLoad<most_queries> own({asked, first_query, col, queries, cols});
    if (col > 0) sync_block();
    table.put(staged_rows), own.put(staged_queries);
    sync_block();
    if (warp_works) add_dots(staged_queries, staged_rows, cols, scores);
  }
  if (warp_works)
    rank_group(args, first_query + team() * Own, first_row / half_tile + team_half(), scores);
}

template <int Own>
void launch_rank_groups(const gpu::Executor& exec, const SearchArgs& args) {
  launch<rank_groups_kernel<Own>>(
      "search",
      ceil_div<Index>(args.rows, tile_side) * ceil_div<Index>(args.num_queries, Own * teams),
      launch_context(exec).stream, args);
}

JAGGED_DEFERRED void run_rank_groups(const gpu::Executor& exec, const SearchArgs& args) {
  args.num_queries <= teams ? launch_rank_groups<1>(exec, args)
                            : launch_rank_groups<patch>(exec, args);
}

struct RankChosenRows {
  SearchArgs args;

  JAGGED_DEVICE void operator()(Index i) const {
    const Index chosen = args.chosen[i / SearchArgs::group],
                query = quotient(chosen, args.groups());
    const Index g = chosen - query * args.groups(), place = i % SearchArgs::group;
    const bool hidden = ((args.absent(g) | args.excluded_for(query, g)) >> place & 1) != 0;
    args.out[i] = hidden ? no_rank
                         : rank_of(score(args.queries + query * args.query_stride,
                                         g * SearchArgs::group + place));
  }

  JAGGED_DEVICE float score(const float* query, Index row) const {
    float sum = 0;
    if (!has_whole_quads(args.table, args.dim)) {
      args.table.visit(row, [&](const auto& stored) {
        for (Index col = 0; col < args.dim; ++col) sum = fmaf(query[col], stored[col], sum);
      });
      return sum;
    }
    with_floating(args.table.format, [&]<class T>(T /*element*/) {
      const auto* const values =
          reinterpret_cast<const StoredAs<T>*>(args.table.data + row * args.table.stride);
#pragma unroll 4
      for (Index col = 0; col < args.dim; col += 4) {
        const Quad quad = widen<T>(load_quad<true>(values + col, 4));
#pragma unroll
        for (int k = 0; k < 4; ++k) sum = fmaf(query[col + k], quad.values[k], sum);
      }
    });
    return sum;
  }
};

JAGGED_DEFERRED void run_rank_rows(const gpu::Executor& exec, const SearchArgs& args) {
  for_each_index(exec, args.num_chosen * SearchArgs::group, RankChosenRows{args});
}

// Defined in choose_best.cuh.
JAGGED_DEFERRED void run_choose_best(const gpu::Executor& exec, const ChoiceArgs& args);

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
