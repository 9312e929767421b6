// The update of rows that are wider than a warp's registers.
#pragma once

#include <jagged/gpu/update_kernel.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// The rows of a warp's workspace: weights, gradient, and in a trial the states.
template <class Rule>
inline constexpr Index workspace_rows = 2 + element_states<Rule>;

/// A warp takes each run. `workspaces` has so many rows of `partials.pitch` floats for each warp.
template <class Rule>
JAGGED_KERNEL(tuning::element_state_blocks)
void wide_update_kernel(JAGGED_IN_PLACE(UpdateArgs<Rule>) args, const Partials partials,
                        float* workspaces) {
  JAGGED_SHARED(TermTile, shared);
  JAGGED_SHARED(StagedRows<Rule>, rows);
  JAGGED_SHARED(int[tile_terms], dims);
  if (!args.runs()) return;
  float* const weights = workspaces + (Index{block_index()} * block_warps + block_warp()) *
                                          workspace_rows<Rule> * partials.pitch;
  float* const gradient = weights + partials.pitch;
  for (Index tile = block_index(); tile * tile_terms < args.terms.count; tile += grid_blocks()) {
    stage_terms<true>(args, tile, shared, [&](int i, const BoundTable& table, TermTarget target) {
      dims[i] = table.dim;
      return rows.stage(args, i, tile * tile_terms + i, table, target);
    });
    const int count = shared.count;
    const TermShare<GeneralGroup> share(GeneralGroup::max_columns, 0, count);
    for (int first = shared.next_run(share.begin, share.end), stop = 0; first < share.end;
         first = stop) {
      stop = shared.next_run(first + 1, count);
      if (shared.terms[first].dim == 0) continue;
      const Format format = shared.terms[first].format;
      const RowPlace place = rows.place(first);
      GeneralGroup group{warp_threads, 0, dims[first]};
      RowInMemory<Rule> row{group, {}, weights, gradient, place.elements, place.element_plane};
      row.scalars.load(place);
      for (; group.first_col < group.dim; group.first_col += GeneralGroup::max_columns) {
        store_row(group, weights, load_row(group, place.weights, format));
        GeneralGroup::Fragment sum{};
        add_terms(sum, group, first, stop, TermFormat::of(args),
                  [&](int i) { return shared.terms[i]; });
        if (stop == count) add_later_tiles(sum, group, partials, tile, shared);
        store_row(group, gradient, sum);
      }
      if (element_states<Rule> > 0 && args.trial != nullptr) {
        row.elements = gradient + partials.pitch, row.element_plane = partials.pitch;
#pragma unroll 1
        for (int col = warp_lane(); col < group.dim; col += warp_threads) {
          for (int s = 0; s < element_states<Rule>; ++s)
            row.elements[s * partials.pitch + col] = place.state(s)[col];
        }
      }
      sync_warp();
      args.apply(row, args.numbers(), 1 / args.loss_scale());
      args.limit_norm(row);
      if (args.trial != nullptr && !is_fit<Rule>(row, format))
        args.trial->spoil(rows.serial(first));
      sync_warp();
      if (args.trial != nullptr) continue;
      row.scalars.store(group, place);
      for (group.first_col = 0; group.first_col < group.dim;
           group.first_col += GeneralGroup::max_columns) {
        store_row(group, place.weights, load_row(group, weights, Format::fp32), format,
                  args.stochastic, format == Format::fp32 ? 0 : rows.noise(first));
      }
    }
    sync_block();
  }
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
