// Backward passes on the GPU: their scratch and their grids.
#pragma once

#include <jagged/backend/optional_calls.hpp>
#include <jagged/gpu/detail/vendor_runtime.cuh>
#include <jagged/gpu/detail/wide_update.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

inline Index tiles_of(const Terms& terms) { return ceil_div<Index>(terms.count, tile_terms); }
inline Index pitch_of(const Terms& terms) { return round_up<Index>(terms.widest, 4); }

JAGGED_DEFERRED Buffer<float, Device> sum_partials(const gpu::Executor& exec,
                                                   const BackwardArgs& args) {
  const Index tiles = tiles_of(args.terms), pitch = pitch_of(args.terms);
  auto rows = scratch<float>(exec, tiles * pitch);
  launch<partials_kernel<>>("backward", greater<Index>(tiles - 1, 0), launch_context(exec).stream,
                            args, Partials{rows.data(), pitch});
  return rows;
}

static_assert(HasPartialSums<gpu::Executor>);

template <class Rule>
void run_update(const gpu::Executor& exec, const UpdateArgs<Rule>& args) {
  const LaunchContext context = launch_context(exec);
  auto own = args.partials != nullptr ? Buffer<float, Device>() : sum_partials(exec, args);
  const Partials partials{args.partials != nullptr ? args.partials : own.data(),
                          pitch_of(args.terms)};
  const Index tiles = tiles_of(args.terms);
  const auto one_wave = [&](int blocks) {
    return lesser(tiles, Index{context.multiprocessors} * blocks);
  };
  const Index wide_blocks =
      args.terms.widest > GeneralGroup::max_columns ? one_wave(tuning::element_state_blocks) : 0;
  auto workspace =
      scratch<float>(exec, workspace_rows<Rule> * wide_blocks * block_warps * partials.pitch);
  launch<wide_update_kernel<Rule>>("backward", wide_blocks, context.stream, args, partials,
                                   workspace.data());
  // Most trials end at once, which a small grid does sooner.
  const Index blocks = args.trial != nullptr ? one_wave(update_blocks<Rule>) : tiles;
  launch<update_kernel<Rule>>("backward", greater<Index>(blocks, 1), context.stream, args, partials,
                              context.faults, &context.counters->finished_blocks);
}

/// A group of lanes, as wide as the widest table needs, takes each term.
JAGGED_DEFERRED JAGGED_KERNEL(tuning::loop_resident_blocks)
void dots_kernel(const DotArgs args, int lanes) {
  const Terms& terms = args.terms;
  const Index i = (Index{block_index()} * block_threads + thread_index()) / lanes;
  if (i >= terms.count || args.gate->closed) return;
  const BoundTable& table = terms.tables[terms.table_of(terms.serials[i])];
  const Index row = terms.serials[i] - table.first_serial;
  float total = 0;
  GeneralGroup group{lanes, 0, row < table.rows ? table.dim : 0};
  for (; group.first_col < group.dim; group.first_col += GeneralGroup::max_columns) {
    auto w = load_row(group, table.row(row), table.format);
    auto g = load_row(group, args.gradient.row(terms[i].source), args.gradient.format);
#pragma unroll
    for (int e = 0; e < GeneralGroup::Fragment::size; ++e) total = fmaf(g[e], w[e], total);
  }
  total = group.sum(total);
  if (group.lane() == 0) args.out[i] = row < table.rows ? terms[i].factor * total : 0;
}

JAGGED_DEFERRED void run_dots(const gpu::Executor& exec, const DotArgs& args) {
  const int lanes = GeneralGroup::lanes_for(static_cast<int>(args.terms.widest));
  launch<dots_kernel<>>("id_weights_backward",
                        ceil_div<Index>(args.terms.count * lanes, block_threads),
                        launch_context(exec).stream, args, lanes);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
