// Ranks a table's rows against queries, on the GPU.
//
// Mapping: for groups, a block has 64 queries and two groups. For rows, a thread has one.
// Order:   both sum by column, so a row has the same score in each.
#pragma once

#include <jagged/backend/args/search.hpp>
#include <jagged/gpu/detail/tile_product.cuh>
#include <jagged/gpu/primitives.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

JAGGED_DEFERRED JAGGED_KERNEL(tuning::loop_resident_blocks)
void rank_groups_kernel(JAGGED_IN_PLACE(SearchArgs) args) {
  constexpr int threads_per_group = SearchArgs::group / patch;
  JAGGED_SHARED(TileRow[tile_side], staged);
  const Index query_tiles = ceil_div<Index>(args.num_queries, tile_side);
  const Index first_query = block_index() % query_tiles * tile_side,
              first_row = block_index() / query_tiles * tile_side;
  const auto queries = static_cast<int>(lesser<Index>(args.num_queries - first_query, tile_side));
  Patch scores;
  tile_dots(
      [&](int q, Index col) { return args.queries[(first_query + q) * args.query_stride + col]; },
      queries,
      [&](int row, Index col) {
        float value = 0;
        args.table.visit(first_row + row, [&](const auto& stored) { value = stored[col]; });
        return value;
      },
      static_cast<int>(lesser<Index>(args.rows - first_row, tile_side)), args.dim, staged, scores);
  if (block_warp() * (warp_threads / patches_per_side) * patch >= queries) return;

  const Index g = (first_row + first_other()) / SearchArgs::group;
  const std::uint32_t absent = g < args.groups() ? args.absent(g) : ~0U;
#pragma unroll
  for (int i = 0; i < patch; ++i) {
    const Index query = first_query + first_own() + i;
    const bool exists = query < args.num_queries && g < args.groups();
    const std::uint32_t hidden =
        (absent | (exists ? args.excluded_for(query, g) : 0)) >> first_other() % SearchArgs::group;
    std::int32_t best = no_rank;
#pragma unroll
    for (int j = 0; j < patch; ++j)
      best = (hidden >> j & 1) == 0 ? greater(best, rank_of(scores[i][j])) : best;
    best = over_neighbours<threads_per_group>(best, [](int a, int b) { return greater(a, b); });
    if (exists && thread() % threads_per_group == 0) args.out[query * args.groups() + g] = best;
  }
}

template <class Never = void>
void run_rank_groups(const gpu::Executor& exec, const SearchArgs& args) {
  launch<rank_groups_kernel<Never>>(
      "search",
      ceil_div<Index>(args.rows, tile_side) * ceil_div<Index>(args.num_queries, tile_side),
      launch_context(exec).stream, args);
}

struct RankChosenRows {
  SearchArgs args;

  JAGGED_DEVICE void operator()(Index i) const {
    const Index chosen = args.chosen[i / SearchArgs::group],
                query = quotient(chosen, args.groups());
    const Index g = chosen - query * args.groups(), place = i % SearchArgs::group;
    args.out[i] = no_rank;
    if (((args.absent(g) | args.excluded_for(query, g)) >> place & 1) != 0) return;
    const float* const own = args.queries + query * args.query_stride;
    args.table.visit(g * SearchArgs::group + place, [&](const auto& stored) {
      float score = 0;
      for (Index col = 0; col < args.dim; ++col) score = fmaf(own[col], stored[col], score);
      args.out[i] = rank_of(score);
    });
  }
};

JAGGED_DEFERRED void run_rank_rows(const gpu::Executor& exec, const SearchArgs& args) {
  for_each_index(exec, args.num_chosen * SearchArgs::group, RankChosenRows{args});
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
