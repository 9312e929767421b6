// Backward passes on the CPU: cuts the terms into chunks and stretches, and feeds the SIMD kernels.
#pragma once

#include <atomic>
#include <concepts>

#include <jagged/core/buffer.hpp>
#include <jagged/cpu/primitives.hpp>
#include <jagged/cpu/simd/targets.hpp>
#include <jagged/kernel/update_args.hpp>

namespace jagged::detail::cpu_backend {

/// The floats between rows of scratch: whole cache lines, so that threads share none.
inline Index scratch_pitch(const Terms& terms) {
  return round_up(terms.widest, tuning::cache_line / size_of<float>);
}

/// Calls `body(first, last, workspace)` for each chunk. The workspace is two rows of `floats`,
/// which has that for each thread.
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
           floats.data() + worker * 2 * scratch_pitch(terms));
    }
  });
}

inline Buffer<float> make_workspaces(const cpu::Executor& exec, const Terms& terms) {
  return {exec.scratch(), exec.threads().count * 2 * scratch_pitch(terms), uninitialized};
}

/// Fills `stretch` with the terms `[first, last)`, which are of table `t`.
inline void resolve(const BackwardArgs& shared, Index t, Index first, Index last,
                    Stretch& stretch) {
  const Terms terms = shared.terms;  // locals, which the stores cannot alias
  const GradientRows gradient = shared.gradient;
  const Index first_code = terms.tables[t].first_code;
  stretch.table = t;
  stretch.first = first;
  stretch.count = static_cast<int>(last - first);
  stretch.num_partials = 0;
  terms.codes.visit([&](const auto* codes) {
    for (Index i = first; i < last; ++i) {
      stretch.rows[i - first] = codes[i] - first_code;
      stretch.addends[i - first] = {gradient.row(terms[i].source), terms[i].factor};
    }
  });
}

inline Reading reading(const BackwardArgs& args, const BoundTable& table) {
  return {args.gradient.format, table.dim, args.gradient.limit * args.loss_scale()};
}

/// The end of the piece of an earlier chunk's run with which this chunk begins.
inline Index end_of_leading_piece(const Terms& terms, Index first, Index last) {
  return first == 0 ? 0 : first_above(terms.codes, first, last, terms.codes[first - 1]);
}

template <std::same_as<BackwardArgs> Args>
void update_rows(const cpu::Executor& exec, const Args& args, const RowUpdate& rule) {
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
    with_target(exec.simd(), [&](auto target) {
      sum_stretch(target, stretch, reading(args, table), partial_at(first));
    });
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
        stretch.partial_stride = pitch;
      }
      with_target(exec.simd(), [&](auto target) {
        update_stretch(target, args, rule, stretch, reading(args, table), workspace, pitch);
      });
      first = first_above(terms.codes, last, chunk_end, bad_code);
    }
  });
}

template <class Rule>
void run_update(const cpu::Executor& exec, const UpdateArgs<Rule>& args) {
  // Through the rule, so that only a program that has one compiles the kernels.
  update_rows<std::conditional_t<true, BackwardArgs, Rule>>(
      exec, args, with_target(exec.simd(), [&](auto target) { return row_update(target, args); }));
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
        const Index later = terms.codes[lesser(i + terms_ahead(bytes), last - 1)];
        prefetch_any_row(table->weights, table->row_stride, later - table->first_code, bytes);
        const auto widen = [&](Addend from, Format format, float* to) {
          const Reading how{format, table->dim, 0};
          row_adder(target, how)(&from, 1, how, true, to);
        };
        widen({args.gradient.row(terms[i].source), terms[i].factor}, args.gradient.format,
              gradient);
        widen({table->weights + row * table->row_stride, 1}, table->format, weights);
        args.out[i] = dot(target, gradient, weights, table->dim);
      }
    });
  });
}

}  // namespace jagged::detail::cpu_backend
