// Cuts a backward pass's terms into chunks and stretches, and feeds the SIMD kernels.
#pragma once

#include <jagged/cpu/detail/trial.hpp>
#include <jagged/cpu/detail/update.hpp>
#include <jagged/cpu/simd/embeddings/gradient_targets.hpp>

namespace jagged::detail::cpu_backend {

/// The floats between rows of scratch: whole cache lines, so that threads share none.
inline Index scratch_pitch(const Terms& terms) {
  return round_up(terms.widest, cache_line / size_of<float>);
}

/// Room for a batch of any table's rows, and one more.
inline Index workspace_floats(const Terms& terms) {
  return tuning::most_batch_bytes / size_of<float> + 2 * scratch_pitch(terms);
}

/// Calls `body(first, last, workspace)` for each chunk that has any of the terms from `first_term`
/// up to `last_term`. `floats` has a workspace for each thread.
JAGGED_DEFERRED void for_chunks(const cpu::Executor& exec, const Terms& terms, Index first_term,
                                Index last_term, Span<float> floats,
                                FunctionRef<void(Index, Index, float*)> body) {
  const Index chunks = ceil_div(last_term, tuning::chunk_terms);
  Index next = first_term / tuning::chunk_terms;
  const Index workers = lesser<Index>(exec.threads().count, chunks - next);
  run_tasks(exec, workers, [&](Index worker) {
    for (Index chunk = take_next(next); chunk < chunks; chunk = take_next(next)) {
      const Index first = chunk * tuning::chunk_terms;
      body(first, lesser(first + tuning::chunk_terms, terms.count),
           floats.data() + worker * (floats.size() / exec.threads().count));
    }
  });
}

JAGGED_DEFERRED Buffer<float> make_workspaces(const cpu::Executor& exec, const Terms& terms,
                                              Index copies = 0) {
  return scratch<float>(exec, exec.threads().count * workspace_floats(terms) * (1 + copies));
}

/// Finds where the runs begin among so many serials, and their rows. @pre There is one.
template <class Serial>
JAGGED_NOINLINE void find_runs(const Serial* serials, int count, Index first_serial,
                               Stretch& stretch) {
  Index runs = 1;
  stretch.starts[0] = 0;
  JAGGED_UNROLL_BY_4
  for (int i = 1; i < count; ++i) {
    stretch.starts[runs] = i;  // kept only if a run begins here, which no branch could predict
    runs += serials[i] != serials[i - 1] ? 1 : 0;
  }
  stretch.starts[runs] = count;
  stretch.runs = static_cast<int>(runs);
  for (Index run = 0; run < runs; ++run)
    stretch.rows[run] = serials[stretch.starts[run]] - first_serial;
}

/// @pre There is a word.
template <class Word>
JAGGED_NOINLINE void find_addends(const Word* words, int count, const GradientRows& given,
                                  Addend* addends) {
  const GradientRows gradient = given;  // a local, which the stores cannot alias
  const auto term = [&](int i) {
    if constexpr (sizeof(Word) == sizeof(Term)) return bit_cast<Term>(words[i]);
    return Term{static_cast<std::uint32_t>(words[i]), 1};
  };
  int i = 0;
  // Usually all terms have one block, whose rows lie evenly apart.
  const Index number = gradient.block_of(term(0).source);
  const GradientBlock block = gradient.block(number);
  const Index size = element_bytes(gradient.format),
              stride = (block.stride + gradient.stride) * size;
  for (const std::byte* const start = gradient.data + block.offset * size;
       i < count && gradient.block_of(term(i).source) == number; ++i)
    addends[i] = {start + (Index{term(i).source} >> gradient.block_bits) * stride, term(i).factor};
  for (; i < count; ++i) addends[i] = {gradient.row(term(i).source), term(i).factor};
}

/// Fills `stretch` with the terms `[first, last)`, which are of table `t`.
JAGGED_DEFERRED void resolve(const BackwardArgs& args, Index t, Index first, Index last,
                             Stretch& stretch) {
  const Terms& terms = args.terms;
  stretch.table = t;
  stretch.first = first;
  stretch.runs = 0;
  stretch.num_partials = 0;
  const auto count = static_cast<int>(last - first);
  if (count == 0) return;
  terms.serials.visit([&](const auto* serials) {
    find_runs(serials + first, count, terms.tables[t].first_serial, stretch);
  });
  terms.words.visit([&](const auto* words) {
    find_addends(words + first, count, args.gradient, stretch.addends);
  });
  std::fill_n(stretch.addends + count, tuning::prefetch_max_rows, stretch.addends[count - 1]);
}

/// Sums the runs `[first, last)`, each into a row of `sums`.
JAGGED_DEFERRED void sum_gradient(const cpu::Executor& exec, const BackwardArgs& args,
                                  const Stretch& stretch, int first, int last, float* sums,
                                  Index pitch) {
  const RunSums given{stretch.addends,
                      stretch.starts + first,
                      last - first,
                      args.terms.tables[stretch.table].dim,
                      args.gradient.limit * args.loss_scale(),
                      sums,
                      pitch,
                      memory_tuning(exec)};
  with_floating(args.gradient.format, [&](auto element) {
    with_target(exec.simd(), [&](auto target) { sum_runs(target, element, given); });
  });
}

JAGGED_DEFERRED void update_stretch(const cpu::Executor& exec, const BackwardArgs& args,
                                    UpdateRuns update, StateCounts states, const Stretch& stretch,
                                    float* workspace) {
  const BoundTable& table = args.terms.tables[stretch.table];
  const RunRows rows{table, args.states != nullptr ? args.states[stretch.table] : TableState{},
                     stretch.rows, stretch.runs, memory_tuning(exec)};
  const Index dim = table.dim;
  const Index pitch = round_up(dim, cache_line / size_of<float>);
  const int batch = rows.memory.batch_runs(pitch * size_of<float>);
  float* const sums = workspace + pitch;
  for (int first = 0; first < stretch.runs; first += batch) {
    const int last = lesser(first + batch, stretch.runs);
    sum_gradient(exec, args, stretch, first, last, sums, pitch);
    for (Index p = 0; last == stretch.runs && p < stretch.num_partials; ++p) {
      const float* const partial = stretch.partials + p * scratch_pitch(args.terms);
      for (Index col = 0; col < dim; ++col) sums[(last - 1 - first) * pitch + col] += partial[col];
    }
    if (args.trial == nullptr) {
      update(args, stretch, rows, first, last, sums, pitch);
      continue;
    }
    try_runs(rows.memory, args, update, states, stretch, first, last, sums, pitch,
             workspace + workspace_floats(args.terms), [&](const std::byte* row, float* spare) {
               return with_target(exec.simd(), [&](auto target) {
                 return as_floats(target, row, table.format, dim, spare);
               });
             });
  }
}

/// The end of the piece of an earlier chunk's run with which this chunk begins.
inline Index end_of_leading_piece(const Terms& terms, Index first, Index last) {
  return first == 0 ? 0 : first_above(terms.serials, first, last, terms.serials[first - 1]);
}

inline Index terms_before(const Terms& terms, Index table) {
  if (table >= terms.num_tables) return terms.count;
  return first_above(terms.serials, Index{0}, terms.count, terms.tables[table].first_serial - 1);
}

template <class>
void update_rows(const cpu::Executor& exec, const BackwardArgs& args, UpdateRuns update,
                 StateCounts states, bool runs) {
  const Terms& terms = args.terms;
  const Index pitch = scratch_pitch(terms);
  auto partials = detail::scratch<float>(exec, ceil_div(terms.count, tuning::chunk_terms) * pitch);
  Buffer<float> workspaces = make_workspaces(
      exec, terms, args.trial != nullptr ? 1 + states.elements + states.scalars : 0);
  if (!runs) return;  // only now, so that a step's trial finds all its scratch
  const auto partial_at = [&](Index term) {
    return partials.data() + term / tuning::chunk_terms * pitch;
  };

  // With a rule for each table, a walk over all chunks for each rule would be quadratic.
  const Index begin = terms_before(terms, args.first_table),
              end = terms_before(terms, args.last_table);
  if (begin >= end) return;

  const auto sum_leading_piece = [&](Index first, Index last, float* /*workspace*/) {
    last = end_of_leading_piece(terms, first, last);
    const Index t = terms.table_of(terms.serials[first]);
    const BoundTable& table = terms.tables[t];
    if (last == first || !args.covers(t)) return;
    if (terms.serials[first] == table.first_serial + table.rows) return;
    Stretch stretch;
    resolve(args, t, first, last, stretch);
    sum_gradient(exec, args, stretch, 0, 1, partial_at(first), pitch);
  };
  for_chunks(exec, terms, begin, end, workspaces, sum_leading_piece);

  const auto update_chunk = [&](Index first, Index chunk_end, float* workspace) {
    Stretch stretch;
    for (first = end_of_leading_piece(terms, first, chunk_end); first < chunk_end;) {
      const Index t = terms.table_of(terms.serials[first]);
      const BoundTable& table = terms.tables[t];
      const Index bad_serial = table.first_serial + table.rows;
      const Index last = first_above(terms.serials, first, chunk_end, bad_serial - 1);
      if (args.covers(t)) {
        resolve(args, t, first, last, stretch);
        if (last == chunk_end) {
          stretch.partials = partial_at(last);
          stretch.num_partials = ceil_div(terms.end_of_run(last - 1) - last, tuning::chunk_terms);
        }
        update_stretch(exec, args, update, states, stretch, workspace);
      }
      first = first_above(terms.serials, last, chunk_end, bad_serial);
    }
  };
  for_chunks(exec, terms, begin, end, workspaces, update_chunk);
}

template <class>
void run_dots(const cpu::Executor& exec, const DotArgs& args) {
  const Terms& terms = args.terms;
  Buffer<float> workspaces = make_workspaces(exec, terms);
  const auto dot_chunk = [&](Index first, Index last, float* gradient) {
    float* const weights = gradient + scratch_pitch(terms);
    with_target(exec.simd(), [&](auto target) {
      const BoundTable* table = terms.tables;
      for (Index i = first; i < last; ++i) {
        if (!in_range(terms.serials[i] - table->first_serial, table->rows)) {
          table = terms.tables + terms.table_of(terms.serials[i]);
        }
        const Index row = terms.serials[i] - table->first_serial;
        args.out[i] = 0;
        if (row == table->rows) continue;
        const Index bytes = table->dim * element_bytes(table->format);
        const Index ahead = memory_tuning(exec).update_rows(bytes);
        const Index later = terms.serials[lesser(i + ahead, last - 1)];
        if (in_range(later - table->first_serial, table->rows))
          prefetch_any_row(table->row(later - table->first_serial), 0, 0, bytes);
        args.out[i] =
            terms[i].factor *
            dot(target,
                as_floats(target, args.gradient.row(terms[i].source), args.gradient.format,
                          table->dim, gradient),
                as_floats(target, table->row(row), table->format, table->dim, weights), table->dim);
      }
    });
  };
  for_chunks(exec, terms, 0, terms.count, workspaces, dot_chunk);
}

}  // namespace jagged::detail::cpu_backend
