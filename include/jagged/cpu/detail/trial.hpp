// A trial on the CPU: the usual kernel updates copies of the rows, which are then checked.
#pragma once

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/core/detail/function_ref.hpp>
#include <jagged/cpu/simd/embeddings/chunk.hpp>

namespace jagged::detail::cpu_backend {

JAGGED_SET_UP bool all_fit(const float* first, Index count, Format format) {
  constexpr int block = 16;  // of a fixed size, which compilers vectorize
  int misfits = 0;
  for (; count >= block; first += block, count -= block) {
    for (int i = 0; i < block; ++i) misfits |= !fits(first[i], format);
  }
  for (; count > 0; ++first, --count) misfits |= !fits(*first, format);
  return misfits == 0;
}

/// Tries the runs `[first, last)`. `widen(row, to)` gives a row's weights as floats, and `copies`
/// has room for each run's row with all its states.
JAGGED_SET_UP void try_runs(const tuning::Memory& memory, const BackwardArgs& args,
                            UpdateRuns update, StateCounts states, const Stretch& stretch,
                            int first, int last, float* sums, Index pitch, float* copies,
                            FunctionRef<const float*(const std::byte*, float*)> widen) {
  const BoundTable& table = args.terms.tables[stretch.table];
  const TableState& state = args.states[stretch.table];
  const Index count = last - first, dim = table.dim, plane = count * dim;
  float *const elements = copies + plane, *const scalars = elements + states.elements * plane;
  const auto own_elements = [&](Index run, Index s) {
    return state.elements_of(stretch.rows[run]) + s * state.plane;
  };

  Index rows[tuning::chunk_terms];
  const Index ahead = memory.update_rows(dim * size_of<float> * (1 + states.elements));
  for (Index run = first; run < last; ++run) {
    const Index i = rows[run] = run - first, later = lesser<Index>(run + ahead, stretch.runs - 1);
    prefetch(table.row(stretch.rows[later]), 0, dim * element_bytes(table.format));
    const float* const weights = widen(table.row(stretch.rows[run]), copies + i * dim);
    std::memmove(copies + i * dim, weights, to_size(dim) * sizeof(float));
    for (Index s = 0; s < states.elements; ++s) {
      prefetch(own_elements(later, s), 0, dim * size_of<float>);
      std::memcpy(elements + s * plane + i * dim, own_elements(run, s),
                  to_size(dim) * sizeof(float));
    }
    for (Index s = 0; s < states.scalars; ++s)
      scalars[s * count + i] = state.scalars[s * table.rows + stretch.rows[run]];
  }

  const BoundTable copied{bytes_of(copies), count,       dim * size_of<float>, 0,
                          table.dim,        Format::fp32};
  update(args, stretch, {copied, {elements, dim, plane, scalars}, rows, 0, memory}, first, last,
         sums, pitch);

  const Index state_floats = states.elements * plane + states.scalars * count;
  if (all_fit(copies, plane, table.format) && all_fit(elements, state_floats, Format::fp32)) return;
  for (Index i = 0; i < count; ++i) {
    bool good = all_fit(copies + i * dim, dim, table.format);
    for (Index s = 0; s < states.elements; ++s)
      good &= all_fit(elements + s * plane + i * dim, dim, Format::fp32);
    for (Index s = 0; s < states.scalars; ++s) good &= is_finite(scalars[s * count + i]);
    if (!good) return args.trial->spoil(table.first_serial + stretch.rows[first + i]);
  }
}

}  // namespace jagged::detail::cpu_backend
