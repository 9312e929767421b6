// Backward passes on the CPU: cuts the terms into chunks and stretches, and feeds the SIMD kernels.
#pragma once

#include <algorithm>
#include <atomic>
#include <concepts>
#include <utility>

#include <jagged/core/buffer.hpp>
#include <jagged/cpu/primitives.hpp>
#include <jagged/cpu/simd/targets.hpp>
#include <jagged/kernel/update_args.hpp>

namespace jagged::detail::cpu_backend {

/// The floats between rows of scratch: whole cache lines, so that threads share none.
inline Index scratch_pitch(const Terms& terms) {
  return round_up(terms.widest, cache_line / size_of<float>);
}

/// How many runs are summed before a rule is applied to them.
inline Index batch_runs(Index pitch) {
  return greater<Index>(tuning::update_batch_bytes / (pitch * size_of<float>), 1);
}

/// Room for a batch of any table's rows, and one more.
inline Index workspace_floats(const Terms& terms) {
  return tuning::update_batch_bytes / size_of<float> + 2 * scratch_pitch(terms);
}

/// Calls `body(first, last, workspace)` for each chunk. `floats` has a workspace for each thread.
template <class Body>
void for_chunks(const cpu::Executor& exec, const Terms& terms, Span<float> floats,
                const Body& body) {
  const Index chunks = ceil_div(terms.count, tuning::chunk_terms);
  const Index workers = lesser<Index>(exec.threads().count, chunks);
  std::atomic<Index> next = 0;
  run_tasks(exec, workers, [&](Index worker) {
    for (Index chunk = next++; chunk < chunks; chunk = next++) {
      const Index first = chunk * tuning::chunk_terms;
      body(first, lesser(first + tuning::chunk_terms, terms.count),
           floats.data() + worker * workspace_floats(terms));
    }
  });
}

inline Buffer<float> make_workspaces(const cpu::Executor& exec, const Terms& terms) {
  return {exec.scratch(), exec.threads().count * workspace_floats(terms), uninitialized};
}

/// Fills `stretch` with the terms `[first, last)`, which are of table `t`.
inline void resolve(const BackwardArgs& shared, Index t, Index first, Index last,
                    Stretch& stretch) {
  const Terms terms = shared.terms;  // locals, which the stores cannot alias
  const GradientRows gradient = shared.gradient;
  const Index first_code = terms.tables[t].first_code;
  stretch.table = t;
  stretch.first = first;
  stretch.num_partials = 0;
  const auto count = static_cast<int>(last - first);
  int runs = 0;
  terms.codes.visit([&](const auto* codes) {
    Index before = -1;
    for (int i = 0; i < count; ++i) {
      const Index row = codes[first + i] - first_code;
      stretch.rows[runs] = row;  // kept only if a run begins here, which no branch could predict
      stretch.starts[runs] = i;
      runs += row != std::exchange(before, row) ? 1 : 0;
      stretch.addends[i] = {gradient.row(terms[first + i].source), terms[first + i].factor};
    }
  });
  stretch.runs = runs;
  stretch.starts[runs] = count;
  if (count == 0) return;
  std::fill_n(stretch.addends + count, tuning::prefetch_max_rows, stretch.addends[count - 1]);
}

/// Sums the runs `[first, last)`, each into a row of `sums`.
template <std::same_as<BackwardArgs> Args>
void sum_gradient(const cpu::Executor& exec, const Args& args, const Stretch& stretch, int first,
                  int last, float* sums, Index pitch) {
  const RunSums given{stretch.addends,
                      stretch.starts + first,
                      last - first,
                      args.terms.tables[stretch.table].dim,
                      args.gradient.limit * args.loss_scale(),
                      sums,
                      pitch};
  with_element(args.gradient.format, [&]<class G>(G /*element*/) {
    if constexpr (Floating<G>) {
      with_target(exec.simd(), [&](auto target) { sum_runs(target, G{}, given); });
    }
  });
}

template <std::same_as<BackwardArgs> Args>
void update_stretch(const cpu::Executor& exec, const Args& args, UpdateRuns update,
                    const Stretch& stretch, float* workspace) {
  const Index dim = args.terms.tables[stretch.table].dim;
  const Index pitch = round_up(dim, cache_line / size_of<float>);
  const auto batch = static_cast<int>(batch_runs(pitch));
  float* const sums = workspace + pitch;
  for (int first = 0; first < stretch.runs; first += batch) {
    const int last = lesser(first + batch, stretch.runs);
    sum_gradient(exec, args, stretch, first, last, sums, pitch);
    for (Index p = 0; last == stretch.runs && p < stretch.num_partials; ++p) {
      const float* const partial = stretch.partials + p * scratch_pitch(args.terms);
      for (Index col = 0; col < dim; ++col) sums[(last - 1 - first) * pitch + col] += partial[col];
    }
    update(args, stretch, first, last, sums, pitch);
  }
}

/// The end of the piece of an earlier chunk's run with which this chunk begins.
inline Index end_of_leading_piece(const Terms& terms, Index first, Index last) {
  return first == 0 ? 0 : first_above(terms.codes, first, last, terms.codes[first - 1]);
}

template <std::same_as<BackwardArgs> Args>
void update_rows(const cpu::Executor& exec, const Args& args, UpdateRuns update) {
  if (!args.gate->open) return;
  const Terms& terms = args.terms;
  const Index pitch = scratch_pitch(terms);
  Buffer<float> partials(exec.scratch(), ceil_div(terms.count, tuning::chunk_terms) * pitch,
                         uninitialized);
  Buffer<float> workspaces = make_workspaces(exec, terms);
  const auto partial_at = [&](Index term) {
    return partials.data() + term / tuning::chunk_terms * pitch;
  };

  for_chunks(exec, terms, workspaces, [&](Index first, Index last, float* /*workspace*/) {
    last = end_of_leading_piece(terms, first, last);
    const Index t = terms.table_of(terms.codes[first]);
    const BoundTable& table = terms.tables[t];
    if (last == first || terms.codes[first] == table.first_code + table.rows) return;
    Stretch stretch;
    resolve(args, t, first, last, stretch);
    sum_gradient(exec, args, stretch, 0, 1, partial_at(first), pitch);
  });

  for_chunks(exec, terms, workspaces, [&](Index first, Index chunk_end, float* workspace) {
    Stretch stretch;
    for (first = end_of_leading_piece(terms, first, chunk_end); first < chunk_end;) {
      const Index t = terms.table_of(terms.codes[first]);
      const BoundTable& table = terms.tables[t];
      const Index bad_code = table.first_code + table.rows;
      const Index last = first_above(terms.codes, first, chunk_end, bad_code - 1);
      resolve(args, t, first, last, stretch);
      if (last == chunk_end) {
        stretch.partials = partial_at(last);
        stretch.num_partials = ceil_div(terms.end_of_run(last - 1) - last, tuning::chunk_terms);
      }
      update_stretch(exec, args, update, stretch, workspace);
      first = first_above(terms.codes, last, chunk_end, bad_code);
    }
  });
}

template <class Rule>
void run_update(const cpu::Executor& exec, const UpdateArgs<Rule>& args) {
  // Through the rule, so that only a program that has one compiles the kernels.
  update_rows<std::conditional_t<true, BackwardArgs, Rule>>(
      exec, args, with_target(exec.simd(), [&](auto target) { return run_updater(target, args); }));
}

template <std::same_as<DotArgs> Args>
void run_dots(const cpu::Executor& exec, const Args& args) {
  const Terms& terms = args.terms;
  Buffer<float> workspaces = make_workspaces(exec, terms);
  for_chunks(exec, terms, workspaces, [&](Index first, Index last, float* gradient) {
    float* const weights = gradient + scratch_pitch(terms);
    with_target(exec.simd(), [&](auto target) {
      const BoundTable* table = terms.tables;
      for (Index i = first; i < last; ++i) {
        if (!in_range(terms.codes[i] - table->first_code, table->rows)) {
          table = terms.tables + terms.table_of(terms.codes[i]);
        }
        const Index row = terms.codes[i] - table->first_code;
        args.out[i] = 0;
        if (row == table->rows) continue;
        const Index bytes = table->dim * element_bytes(table->format);
        const Index later = terms.codes[lesser(i + rows_ahead(bytes), last - 1)];
        prefetch_any_row(table->weights, table->row_stride, later - table->first_code, bytes);
        args.out[i] =
            terms[i].factor * dot(target,
                                  as_floats(target, args.gradient.row(terms[i].source),
                                            args.gradient.format, table->dim, gradient),
                                  as_floats(target, table->weights + row * table->row_stride,
                                            table->format, table->dim, weights),
                                  table->dim);
      }
    });
  });
}

}  // namespace jagged::detail::cpu_backend
