// What the SIMD kernels of a backward pass are given.
#pragma once

#include <jagged/backend/args/update.hpp>
#include <jagged/cpu/detail/tuning.hpp>

namespace jagged::detail::cpu_backend {

struct Addend {
  const std::byte* row;
  float factor;
};

/// Up to a chunk of consecutive terms of one table, with their addresses and their runs.
struct Stretch {
  Index table;
  Index first;  // among all terms
  int runs;
  int starts[tuning::chunk_terms + 1];  // of each run, and the end of the last
  Index rows[tuning::chunk_terms];      // of each run
  // And then copies of the last, for the prefetches to read.
  Addend addends[tuning::chunk_terms + tuning::prefetch_max_rows];
  // The last run's sums in later chunks, a pitch apart.
  const float* partials;
  Index num_partials;
};

/// Some runs to sum, each into a row of `sums`.
struct RunSums {
  const Addend* addends;
  const int* starts;
  int runs;
  Index dim;
  float limit;  // of each element of the gradient, or 0
  float* sums;
  Index pitch;
  const tuning::Memory& memory;
};

/// The rows that some runs update: a table's own, or in a trial, copies.
struct RunRows {
  BoundTable table;
  TableState state;
  const Index* rows;  // of each run
  Index known;        // how many of those may be prefetched
  const tuning::Memory& memory;
};

/// How many states a rule has, for each weight and for each row.
struct StateCounts {
  Index elements;
  Index scalars;
};

/// Applies a rule to the runs `[first, last)`, whose sums lie a pitch apart. The row before `sums`
/// is scratch. Behind a pointer, so that only this is compiled for each rule.
using UpdateRuns = void (*)(const BackwardArgs& args, const Stretch& stretch, const RunRows& rows,
                            int first, int last, float* sums, Index pitch);

}  // namespace jagged::detail::cpu_backend
