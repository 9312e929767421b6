// Sums the runs of a backward pass, and applies a rule to the row of each.
//
// Mapping: a warp owns a chunk of 32 terms, one to a lane. It finds the runs that begin there by a
//          ballot, and deals them to groups of lanes as wide as the chunk's widest table needs. A
//          group loads a row's weights, state and gradients together, and updates it in registers.
//          Rows wider than a warp's registers take a second launch, through scratch.
// Bound:   memory bandwidth. The grid follows from the number of terms alone, and no warp waits for
//          another.
// Order:   partial sums come in two levels, of 32 terms and of 32 such sums. So a run adds at most
//          32 terms, 31 sums and one more for each 1024 terms, in the same order on every GPU.
#pragma once

#include <jagged/gpu/detail/row_group.cuh>

namespace jagged::detail::gpu_backend {

/// Row `c` of a level is the sum of the piece of an earlier run with which its chunk `c` begins.
struct Partials {
  static constexpr int levels = 2;
  float* rows[levels];
  Index pitch;

  /// A chunk of this level has 2^chunk_bits terms.
  __host__ __device__ static constexpr int chunk_bits(int level) { return 5 * (level + 1); }

  __device__ float* at(int level, Index term) const {
    return (level == 0 ? rows[0] : rows[1]) + (term >> chunk_bits(level)) * pitch;
  }
};

struct StagedTerm {
  const std::byte* row;
  float factor;
};

struct StagedRun {
  Index row;
  Index end;  // among all terms
  int table;
  int first;  // in the chunk
};

__device__ __forceinline__ Index first_warp() {
  return Index{blockIdx.x} * block_warps + block_warp();
}

/// Adds `term(i)` for `i` in `[first, last)`, by steps of `step`.
template <class TermAt>
__device__ __forceinline__ void add_terms(Fragment& sum, const RowGroup& group, int first, int last,
                                          int step, Format format, float limit,
                                          const TermAt& term) {
  constexpr int in_flight = tuning::terms_in_flight;
  for (int i = first; i < last; i += in_flight * step) {
    RawFragment raw[in_flight];
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      if (i + k * step < last) raw[k] = group.load(term(i + k * step).row, format);
    }
#pragma unroll
    for (int k = 0; k < in_flight; ++k) {
      if (i + k * step >= last) break;
      const Fragment loaded = widen(raw[k], format);
      const float factor = term(i + k * step).factor;
#pragma unroll
      for (int e = 0; e < 4 * quads; ++e) {
        float g = loaded.parts[e / 4].values[e % 4];
        if (limit > 0) g = g > limit ? limit : g < -limit ? -limit : g;
        float& total = sum.parts[e / 4].values[e % 4];
        total = fmaf(factor, g, total);
      }
    }
  }
}

/// Fills one level of the partial sums. A narrow row's terms are shared among several groups.
JAGGED_DEFERRED __global__ __launch_bounds__(
    block_threads, tuning::loop_resident_blocks) void partials_kernel(const BackwardArgs args,
                                                                      const Partials partials,
                                                                      int level) {
  __shared__ StagedTerm storage[block_warps][warp_threads];
  StagedTerm* const staged = storage[block_warp()];
  const Terms& terms = args.terms;
  const Index first = (first_warp() + 1) << Partials::chunk_bits(level);
  if (first >= terms.count || args.gate->closed) return;
  const Index serial = terms.serials[first - 1];
  const Index own = first + (Index{warp_lane()} << (level == 0 ? 0 : Partials::chunk_bits(0)));
  const int count =
      __popc(__ballot_sync(whole_warp, own < terms.count && terms.serials[own] == serial));
  if (count == 0) return;
  const Index t = terms.table_of(serial);
  const BoundTable& table = terms.tables[t];
  if (!args.covers(t) || serial == table.first_serial + table.rows) return;

  if (warp_lane() < count) {
    staged[warp_lane()] = level == 0
                              ? StagedTerm{args.gradient.row(terms[own].source), terms[own].factor}
                              : StagedTerm{reinterpret_cast<std::byte*>(partials.at(0, own)), 1};
  }
  __syncwarp();
  const Format format = level == 0 ? args.gradient.format : Format::fp32;
  const float limit = level == 0 ? args.gradient.limit * args.loss_scale() : 0;
  RowGroup group{RowGroup::lanes_for(table.dim), 0, table.dim};
  for (; group.first_col < group.dim; group.first_col += max_tile_columns) {
    Fragment sum{};
    add_terms(sum, group, warp_lane() / group.lanes, count, warp_threads / group.lanes, format,
              limit, [&](int i) { return staged[i]; });
    for (int distance = group.lanes; distance < warp_threads; distance *= 2) {
#pragma unroll
      for (int e = 0; e < 4 * quads; ++e) {
        float& total = sum.parts[e / 4].values[e % 4];
        total += __shfl_xor_sync(whole_warp, total, distance);
      }
    }
    if (warp_lane() < group.lanes) group.store(partials.at(level, first), sum);
  }
}

/// One warp's chunk: its terms, and those runs that begin in it and are as wide as `Wide` says.
template <bool Wide>
class Chunk {
 public:
  struct Storage {
    StagedTerm terms[warp_threads];
    StagedRun runs[warp_threads];
  };

  __device__ Chunk(const BackwardArgs& args, Index first, Storage& shared)
      : first_(first), shared_(shared) {
    const Terms& terms = args.terms;
    const Index own = first + warp_lane(), next = first + warp_threads;
    const bool exists = own < terms.count;
    // All that a lane needs of the list is loaded before any of it is waited for.
    const Index serial = exists ? terms.serials[own] : terms.tables[terms.num_tables].first_serial;
    const Index before = exists && own > 0 ? terms.serials[own - 1] : -1;
    const Index after = next < terms.count ? terms.serials[next] : -1;
    const Term term = exists ? terms[own] : Term{};
    const bool head = before != serial;
    const Index t = terms.table_of(serial);
    const BoundTable& table = terms.tables[t];
    const Index row = serial - table.first_serial;
    const bool wanted =
        args.covers(t) && row < table.rows && (table.dim > max_tile_columns) == Wide;
    if (wanted) shared.terms[warp_lane()] = {args.gradient.row(term.source), term.factor};

    const unsigned later_heads = __ballot_sync(whole_warp, head) >> warp_lane() >> 1;
    const unsigned chosen = __ballot_sync(whole_warp, head && wanted);
    if (head && wanted) {
      const Index end = later_heads != 0  ? own + __ffs(static_cast<int>(later_heads))
                        : after != serial ? next
                                          : terms.end_of_run(next);
      shared.runs[__popc(chosen & ((1U << warp_lane()) - 1))] = {row, end, static_cast<int>(t),
                                                                 warp_lane()};
    }
    runs = __popc(chosen);
    lanes = head && wanted ? RowGroup::lanes_for(table.dim) : 1;
    for (int distance = 1; distance < warp_threads; distance *= 2) {
      lanes = greater(lanes, __shfl_xor_sync(whole_warp, lanes, distance));
    }
    __syncwarp();
  }

  int runs;
  int lanes;

  __device__ const StagedRun& run(int r) const { return shared_.runs[r]; }
  __device__ Index first_term(const StagedRun& run) const { return first_ + run.first; }

  __device__ __forceinline__ Fragment sum(const BackwardArgs& args, const Partials& partials,
                                          const StagedRun& run, const RowGroup& group) const {
    Fragment total{};
    add_terms(total, group, run.first,
              static_cast<int>(lesser<Index>(run.end - first_, warp_threads)), 1,
              args.gradient.format, args.gradient.limit * args.loss_scale(),
              [&](int i) { return shared_.terms[i]; });
    Index from = first_ + warp_threads;
#pragma unroll 1
    for (int level = 0; level < Partials::levels && from < run.end; ++level) {
      const Index next_level = round_up(from, Index{1} << Partials::chunk_bits(1));
      const Index until = level == 0 ? lesser(run.end, next_level) : run.end;
      const auto count = static_cast<int>((until - from + (1 << Partials::chunk_bits(level)) - 1) >>
                                          Partials::chunk_bits(level));
      const float* const rows = partials.at(level, from);
      add_terms(total, group, 0, count, 1, Format::fp32, 0, [&](int i) {
        return StagedTerm{reinterpret_cast<const std::byte*>(rows + i * partials.pitch), 1};
      });
      from = next_level;
    }
    return total;
  }

 private:
  Index first_;
  Storage& shared_;
};

template <class Rule>
__device__ __forceinline__ RowPlace place_of(const UpdateArgs<Rule>& args, const StagedRun& run,
                                             Index term) {
  constexpr bool stateful = element_states<Rule> + row_states<Rule> > 0;
  return args.place(args.terms.tables[run.table], stateful ? args.states[run.table] : TableState{},
                    run.row, term, element_states<Rule>, row_states<Rule>);
}

/// Ends the trial of a row.
template <class Rule, class Row>
__device__ __forceinline__ void judge(const UpdateArgs<Rule>& args, const StagedRun& run,
                                      Row& row) {
  const BoundTable& table = args.terms.tables[run.table];
  float misfits = row.sum([format = table.format](float w, float /*g*/, auto... states) {
    return (fits(w, format) && ... && is_finite(states)) ? 0.0f : 1.0f;
  });
#pragma unroll
  for (int s = 0; s < row_states<Rule>; ++s) misfits += is_finite(row.state(s)) ? 0.0f : 1.0f;
  if (misfits > 0) args.trial->spoil(table.first_serial + run.row);
}

template <class Rule>
inline constexpr int update_blocks =
    element_states<Rule> > 0 ? tuning::stateful_blocks : tuning::blocks_per_multiprocessor;

template <class Rule>
__global__ __launch_bounds__(block_threads, update_blocks<Rule>) void update_kernel(
    const __grid_constant__ UpdateArgs<Rule> args, const __grid_constant__ Partials partials) {
  __shared__ Chunk<false>::Storage storage[block_warps];
  const Index first = first_warp() * warp_threads;
  if (first >= args.terms.count || args.gate->closed) return;
  const Chunk<false> chunk(args, first, storage[block_warp()]);

  for (int r = warp_lane() / chunk.lanes; r < chunk.runs; r += warp_threads / chunk.lanes) {
    const StagedRun& run = chunk.run(r);
    const BoundTable& table = args.terms.tables[run.table];
    const RowGroup group{chunk.lanes, 0, table.dim};

    const RowPlace from = place_of(args, run, chunk.first_term(run));
    RowInRegisters<Rule> row(group, from);
    const RawFragment weights = group.load(from.weights, args.format(table));
#pragma unroll
    for (int s = 0; s < element_states<Rule>; ++s) {
      row.elements[s] =
          widen(group.load(from.elements + s * from.element_plane, Format::fp32), Format::fp32);
    }
    row.gradient = chunk.sum(args, partials, run, group);
    row.weights = widen(weights, args.format(table));

    args.apply(row, 1 / args.loss_scale());
    if (args.trial != nullptr) {
      judge(args, run, row);
      continue;
    }

    // Again, or it would hold registers all through the sums.
    const RowPlace to = place_of(args, run, chunk.first_term(run));
    const Format format = args.format(table);
    group.store(to.weights, format, row.weights, args.stochastic,
                format == Format::fp32 ? 0 : args.noise(run.table, run.row));
#pragma unroll
    for (int s = 0; s < element_states<Rule>; ++s)
      group.store(to.elements + s * to.element_plane, row.elements[s]);
    row.store_scalars(to);
  }
}

/// The rows of a warp's workspace: weights, gradient, and in a trial the states.
template <class Rule>
inline constexpr Index workspace_rows = 2 + element_states<Rule>;

/// `workspaces` has so many rows of `partials.pitch` floats for each warp of the grid.
template <class Rule>
__global__ __launch_bounds__(block_threads, tuning::stateful_blocks) void wide_update_kernel(
    const __grid_constant__ UpdateArgs<Rule> args, const __grid_constant__ Partials partials,
    float* workspaces) {
  __shared__ Chunk<true>::Storage storage[block_warps];
  if (args.gate->closed) return;
  float* const weights = workspaces + first_warp() * workspace_rows<Rule> * partials.pitch;
  float* const gradient = weights + partials.pitch;
  for (Index first = first_warp() * warp_threads; first < args.terms.count;
       first += Index{gridDim.x} * block_threads) {
    const Chunk<true> chunk(args, first, storage[block_warp()]);
    for (int r = 0; r < chunk.runs; ++r) {
      const StagedRun& run = chunk.run(r);
      const BoundTable& table = args.terms.tables[run.table];
      const Format format = args.format(table);
      RowPlace place = place_of(args, run, chunk.first_term(run));
      RowGroup group{warp_threads, 0, table.dim};
      for (; group.first_col < group.dim; group.first_col += max_tile_columns) {
        const RawFragment raw = group.load(place.weights, format);
        group.store(gradient, chunk.sum(args, partials, run, group));
        group.store(weights, widen(raw, format));
      }
      if (element_states<Rule> > 0 && args.trial != nullptr) {
        float* const copies = gradient + partials.pitch;
#pragma unroll 1
        for (int col = warp_lane(); col < table.dim; col += warp_threads) {
          for (int s = 0; s < element_states<Rule>; ++s) {
            copies[s * partials.pitch + col] = place.elements[s * place.element_plane + col];
          }
        }
        place.elements = copies, place.element_plane = partials.pitch;
      }
      __syncwarp();
      RowInMemory<Rule> row(group, place, weights, gradient);
      args.apply(row, 1 / args.loss_scale());
      if (args.trial != nullptr) {
        judge(args, run, row);
        __syncwarp();
        continue;
      }
      row.store_scalars(place);
      __syncwarp();
      const std::uint64_t seed = format == Format::fp32 ? 0 : args.noise(run.table, run.row);
      for (group.first_col = 0; group.first_col < group.dim; group.first_col += max_tile_columns) {
        group.store(place.weights, format, widen(group.load(weights, Format::fp32), Format::fp32),
                    args.stochastic, seed);
      }
    }
    __syncwarp();  // before the next chunk is staged over this one
  }
}

}  // namespace jagged::detail::gpu_backend
