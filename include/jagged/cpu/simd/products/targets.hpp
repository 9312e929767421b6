// Compiles the kernels of attention and search for each instruction set, as ../targets.hpp does.
#pragma once

#include <jagged/backend/args/attention.hpp>
#include <jagged/backend/args/search.hpp>
#include <jagged/cpu/detail/primitives.hpp>
#include <jagged/cpu/simd/targets.hpp>

namespace jagged::detail::cpu_backend {

/// The lanes of a panel (products.inl), and the rows by which a product may overshoot.
inline constexpr int panel = attention_tile, spare_rows = 8;

/// Between widened rows: an odd number of cache lines, so that a column falls in all cache sets.
inline Index pitch_of(Index dim) { return round_up<Index>(dim, 16) | 16; }

inline Index panel_floats(Index rows) { return (rows + spare_rows) * panel; }
inline Index widened_floats(Index dim) { return (panel + spare_rows) * pitch_of(dim); }
inline constexpr Index block_floats = (attention_tile + spare_rows) * panel;

/// `out[r][lane]` becomes the sum over `k` of `left[r * row_stride + k * step] * right[k][lane]`,
/// plus its old value times `keep[lane]` unless that is null. `right` and `out` are panels.
struct Product {
  const float* left;
  Index row_stride;
  Index step;
  Index rows;
  Index depth;
  const float* right;
  int lanes;
  const float* keep;
  float* out;
};

inline Index group_bytes(const SearchArgs& args) { return SearchArgs::group * args.table.stride; }

enum class AttentionPass : std::uint8_t { forward, by_query, by_key };

/// One thread's scratch. `keys` stands for rows as large as they are, and so does `values`.
struct AttentionSpace {
  float *own_keys, *own_values;      // panels
  float *other_keys, *other_values;  // widened rows
  float *key_sums, *value_sums;      // panels
  float *scores, *products;          // of both sides' keys, and of their values
  Index kept_blocks;                 // of each of those two
};

#define JAGGED_KERNELS "jagged/cpu/simd/products/kernels.inl"
#include <jagged/cpu/simd/in_each_target.inl>

}  // namespace jagged::detail::cpu_backend
