// What the SIMD kernels are given, and the helpers that they share.
#pragma once

#include <array>

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/backend/detail/stored_rows.hpp>
#include <jagged/cpu/detail/tuning.hpp>

namespace jagged::detail::cpu_backend {

/// Some columns of some consecutive bags of one feature. Strides are in bytes.
struct PoolTile {
  const std::byte* table;
  Index row_stride;
  Index rows;
  Index width;
  RowScales scales;
  IndexArray ids;
  const Index* offsets;  // which have been checked
  Index out_stride;
  bool streaming;  // the output is whole cache lines, and should bypass the cache

  const Index* offsets_end = nullptr;  // the last of them
  std::byte* out = nullptr;
  const float* weights = nullptr;
  bool mean = false;
  bool one_id_each = false;
  bool whole_rows = false;  // see tuning::Memory
  bool cached = false;      // the rows are in L2 or L3, so only their first lines are prefetched
  Index prefetch_rows = 0;  // how many ids ahead
  Index prefetch_end = 0;   // the ids from this position on prefetch nothing
  const std::byte* prefetch_out_end = nullptr;  // a bag before this prefetches a later one's output
  Index bad_ids = 0;                            // as the kernel counts them

  bool from_memory() const { return prefetch_rows > 0 && !cached; }
};

/// The loops that pool a tile. All but the first prefetch all of its lines, to L2.
enum class PoolLoop : std::uint8_t { in_cache, in_memory, weighted, by_quarters };

/// Whole rows are pooled in AVX2's tiles, and so many columns at most: their sums lie on the stack.
inline constexpr Index whole_rows_tile = 64;
inline constexpr Index most_whole_columns = 1024;

/// Whether each row holds its own scale and bias, in fp16 and side by side.
inline bool has_fused_scales(const PoolTile& tile) {
  const RowScales& scales = tile.scales;
  return !scales.wide && scales.stride == tile.row_stride &&
         address_of(scales.biases) == address_of(scales.scales) + sizeof(Half) &&
         address_of(scales.scales) - address_of(tile.table) + to_size(tile.row_stride) <
             2 * to_size(tile.row_stride);
}

/// Whether `pool_rows` suits the tile better than a pass over the bags for each part of it.
inline bool takes_whole_rows(Format format, const PoolTile& tile) {
  if (!tile.whole_rows || tile.width < whole_rows_tile) return false;
  if (is_quantized(format)) return tile.weights == nullptr && has_fused_scales(tile);
  return tile.width > 2 * whole_rows_tile && tile.from_memory() && !tile.one_id_each;
}

/// Hides how an address was made, or g++ would spend a register on each that it can derive from it.
template <class T>
__attribute__((always_inline)) inline T* opaque(T* address) {
#ifndef JAGGED_DEVICE_CODE
  asm("" : "+r"(address));
#endif
  return address;
}

/// Before a tight loop, which runs a tenth slower if it happens to lie across three lines of code.
__attribute__((always_inline)) inline void align_loop() {
#ifdef JAGGED_X86
  asm volatile(".p2align 5");
#endif
}

/// The widest vector, of 1, 4, 8 or 16 lanes, that fits in `columns`.
constexpr int lanes_for(int columns, int max_lanes) {
  return columns < 4 ? 1 : lesser(columns, max_lanes);
}

/// A tile's halves have 4, 3, 2 or 1 whole vectors, and then ever narrower ones.
constexpr int narrower_side(int side, int max_lanes) {
  return side > max_lanes ? side - max_lanes : side / 2;
}

/// The `turn`th of 0, count - 1, 1, count - 2 and so on.
constexpr int outside_in(int turn, int count) {
  return turn % 2 == 0 ? turn / 2 : count - 1 - turn / 2;
}

inline constexpr Index longest_mask = 256;

/// A mask by table, one load on any instruction set: `longest_mask` bytes, of which the first
/// `ones` are all ones and the rest zero.
inline const unsigned char* byte_mask(Index ones) {
  constexpr Index edge = longest_mask + 32;  // in mid-line, so that a short load is not split
  alignas(64) static constexpr auto ones_then_zeros = [] {
    std::array<unsigned char, edge + longest_mask> bytes{};
    for (std::size_t i = 0; i < edge; ++i) bytes[i] = 0xff;
    return bytes;
  }();
  return ones_then_zeros.data() + edge - ones;
}

template <int... Line>
__attribute__((always_inline)) inline void prefetch_lines(
    std::uintptr_t first, std::integer_sequence<int, Line...> /*lines*/) {
  (prefetch_line<Cache::l2>(first + Line * cache_line), ...);
}

/// For arrays read in order. The hardware would do it, but not while the rows keep it busy.
__attribute__((always_inline)) inline void prefetch_stream(const void* at) {
  prefetch<Cache::l2>(at, tuning::prefetch_stream_bytes);
}

/// Prefetches the `width` elements of a row, which are between half of MaxWidth and all of it. A
/// prefetch cannot fault, so there need be no such row. The stride is in bytes.
template <int MaxWidth, class T>
__attribute__((always_inline)) inline void prefetch_row(const void* rows, Index row_stride,
                                                        Index row, Index width) {
  constexpr std::uintptr_t line = cache_line;
  constexpr std::uintptr_t half = MaxWidth / 2 * sizeof(T);
  constexpr int lines = ceil_div(half, line);
  const std::uintptr_t first = address_of(rows) + to_size(row) * to_size(row_stride);
  const std::uintptr_t last = first + to_size(width) * sizeof(T) - 1;
  // Like the loads, two runs that overlap. A row that is not aligned can have a line between them.
  prefetch_lines(first, std::make_integer_sequence<int, lines + (half >= line ? 1 : 0)>());
  prefetch_lines(last - (lines - 1) * line, std::make_integer_sequence<int, lines>());
}

__attribute__((always_inline)) inline void prefetch_scales(const RowScales& scales, Index row) {
  for (const std::byte* const first : {scales.scales, scales.biases}) {
    prefetch_lines(address_of(first) + to_size(row) * to_size(scales.stride),
                   std::make_integer_sequence<int, 1>());
  }
}

/// `prefetch_row` for a width known only at run time. A loop would set the hardware's stride
/// prefetcher running past the row's end.
template <int MaxBytes = 1024>
__attribute__((always_inline)) inline void prefetch_any_row(const std::byte* rows, Index row_stride,
                                                            Index row, Index bytes) {
  if constexpr (MaxBytes > cache_line) {
    if (bytes <= MaxBytes / 2) return prefetch_any_row<MaxBytes / 2>(rows, row_stride, row, bytes);
  }
  prefetch_row<MaxBytes, std::byte>(rows, row_stride, row, lesser<Index>(bytes, MaxBytes));
}

}  // namespace jagged::detail::cpu_backend
