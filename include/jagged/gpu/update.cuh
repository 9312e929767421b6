// Backward passes on the GPU: their scratch and their grids.
#pragma once

#include <jagged/backend/optional_calls.hpp>
#include <jagged/gpu/cuda/executor.cuh>
#include <jagged/gpu/update_kernel.cuh>

namespace jagged::detail::gpu_backend {

inline Index chunks_of(const Terms& terms, int level) {
  return ceil_div(terms.count, Index{1} << Partials::chunk_bits(level));
}

inline Partials partials_at(float* rows, const Terms& terms) {
  const Index pitch = round_up<Index>(terms.widest, 4);
  return {{rows, rows + chunks_of(terms, 0) * pitch}, pitch};
}

JAGGED_DEFERRED Buffer<float, Device> sum_partials(const gpu::Executor& exec,
                                                   const BackwardArgs& args) {
  const Terms& terms = args.terms;
  auto rows = scratch<float>(
      exec, (chunks_of(terms, 0) + chunks_of(terms, 1)) * round_up<Index>(terms.widest, 4));
  for (int level = 0; level < Partials::levels && terms.count > 0; ++level) {
    launch("backward", partials_kernel<>, ceil_div<Index>(chunks_of(terms, level) - 1, block_warps),
           block_threads, exec.stream(), args, partials_at(rows.data(), terms), level);
  }
  return rows;
}

static_assert(HasPartialSums<gpu::Executor>);

template <class Rule>
void run_update(const gpu::Executor& exec, const UpdateArgs<Rule>& args) {
  const LaunchContext context = launch_context(exec);
  auto own = args.partials != nullptr ? Buffer<float, Device>() : sum_partials(exec, args);
  const Partials partials =
      partials_at(args.partials != nullptr ? args.partials : own.data(), args.terms);
  const Index blocks = ceil_div<Index>(chunks_of(args.terms, 0), block_warps);
  const Index wide_blocks =
      args.terms.widest <= max_tile_columns
          ? 0
          : lesser(blocks, Index{context.multiprocessors} * tuning::stateful_blocks);
  auto workspace =
      scratch<float>(exec, workspace_rows<Rule> * wide_blocks * block_warps * partials.pitch);
  launch("backward", update_kernel<Rule>, blocks, block_threads, context.stream, args, partials);
  launch("backward", wide_update_kernel<Rule>, wide_blocks, block_threads, context.stream, args,
         partials, workspace.data());
}

/// A group of lanes, as wide as the widest table needs, takes each term.
JAGGED_DEFERRED __global__ __launch_bounds__(
    block_threads, tuning::loop_resident_blocks) void dots_kernel(const DotArgs args, int lanes) {
  const Terms& terms = args.terms;
  const Index i = (Index{blockIdx.x} * block_threads + threadIdx.x) / lanes;
  if (i >= terms.count || args.gate->closed) return;
  const BoundTable& table = terms.tables[terms.table_of(terms.serials[i])];
  const Index row = terms.serials[i] - table.first_serial;
  float total = 0;
  RowGroup group{lanes, 0, row < table.rows ? table.dim : 0};
  for (; group.first_col < group.dim; group.first_col += max_tile_columns) {
    const RawFragment raw = group.load(table.weights + row * table.row_stride, table.format);
    const Fragment g = widen(group.load(args.gradient.row(terms[i].source), args.gradient.format),
                             args.gradient.format);
    const Fragment w = widen(raw, table.format);
#pragma unroll
    for (int e = 0; e < 4 * quads; ++e)
      total = fmaf(g.parts[e / 4].values[e % 4], w.parts[e / 4].values[e % 4], total);
  }
  total = group.sum(total);
  if (group.lane() == 0) args.out[i] = row < table.rows ? terms[i].factor * total : 0;
}

JAGGED_DEFERRED void run_dots(const gpu::Executor& exec, const DotArgs& args) {
  const int lanes = RowGroup::lanes_for(static_cast<int>(args.terms.widest));
  launch("id_weights_backward", dots_kernel<>,
         ceil_div<Index>(args.terms.count * lanes, block_threads), block_threads, exec.stream(),
         args, lanes);
}

}  // namespace jagged::detail::gpu_backend
