// Everything that is compiled once for each instruction set. targets.hpp includes this file in
// each one's namespace, having defined JAGGED_TARGET, Lanes and a few facts of the target.
//
// Every function here carries the target attribute. Lambdas would not inherit it, so none
// touches a vector. Only pointers, scalars and plain structs cross to the code outside.

/// Eight accumulators leave half of the narrowest register file for loads and conversions.
inline constexpr int max_tile_width = 8 * max_lanes;

/// The first argument of each kernel, by which overload resolution finds this target's.
struct Target {
  using Narrow = NarrowTarget;
  static constexpr bool pools_lists = !is_last_resort;
  static constexpr int tile_width = max_tile_width;
  /// AVX-512 has the registers for twice that, which pays unless overlapping halves must be
  /// decoded.
  template <class Row>
  static constexpr int widest_tile = (max_lanes == 16 && !Quantized<Row> ? 2 : 1) * tile_width;
};

// Each group uses those above it.
#include <jagged/cpu/simd/embeddings/tile.inl>
#include <jagged/cpu/simd/sum_bags.inl>

#include <jagged/cpu/simd/embeddings/bag_sum.inl>
#include <jagged/cpu/simd/lanes/pack.inl>

#include <jagged/cpu/simd/embeddings/convert_row.inl>
#include <jagged/cpu/simd/embeddings/pool.inl>

#include <jagged/cpu/simd/embeddings/row.inl>
#include <jagged/cpu/simd/embeddings/update.inl>
