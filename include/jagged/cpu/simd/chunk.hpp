// What the SIMD kernels of a backward pass are given.
#pragma once

#include <cstddef>

#include <jagged/cpu/tuning.hpp>
#include <jagged/kernel/update_args.hpp>

namespace jagged::detail::cpu_backend {

struct Addend {
  const std::byte* row;
  float factor;
};

/// Up to a chunk of consecutive terms of one table, with their addresses worked out.
struct Stretch {
  Index table;
  Index first;  // among all terms
  int count;
  Index rows[tuning::chunk_terms];
  Addend addends[tuning::chunk_terms];
  // The last run's sums in later chunks.
  const float* partials;
  Index num_partials;
  Index partial_stride;
};

/// How the rows of a gradient are read.
struct Reading {
  Format format;
  Index dim;
  float limit;  // or 0
};

/// A rule, behind a pointer: a call for each row costs little beside its cache misses, and spares
/// compiling the loop around it for each rule.
struct RowUpdate {
  void (*apply)(const BackwardArgs& args, const RowPlace& place, float* weights, float* gradient,
                Index dim, float unscale);
  int element_states;
  int row_states;
};

inline Index terms_ahead(Index row_bytes) {
  return clamped(tuning::update_prefetch_bytes / row_bytes, tuning::prefetch_min_rows,
                 tuning::prefetch_max_rows);
}

}  // namespace jagged::detail::cpu_backend
