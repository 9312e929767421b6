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
  const float* weights;
  // No weights; and any scales are fp16, beside their biases, and as far apart as the rows. Other
  // tiles have no loop for cached rows, as more loops would not repay their compile time.
  bool plain;
  bool to_l1;  // see tuning::Memory

  const Index* offsets_end = nullptr;  // the last of them
  std::byte* out = nullptr;
  bool mean = false;
  bool one_id_each = false;
  bool cached = false;      // the rows are in L2 or L3, so only their first lines are prefetched
  Index whole_tile = 0;     // the columns of a tile in `pool_rows`, if that may be used
  Index prefetch_rows = 0;  // how many ids ahead
  Index prefetch_end = 0;   // the ids from this position on prefetch nothing
  const std::byte* prefetch_out_end = nullptr;  // a bag before this prefetches a later one's output
  Index bad_ids = 0;                            // as the kernel counts them

  bool from_memory() const { return prefetch_rows > 0 && !cached; }
  bool only_sums() const { return plain && !mean; }
  Index piece_rows() const { return greater(prefetch_rows, tuning::least_piece_rows); }
};

/// The loops that pool a tile. All but the first prefetch all of its lines.
enum class PoolLoop : std::uint8_t { in_cache, in_memory, to_l1, weighted, by_quarters };

/// Wide halves may lie a little apart, with a seam of so many columns between them. That saves a
/// wider tile or another pass. Their prefetches cover it, but for a line in a few rows of odd
/// widths.
inline constexpr int seam_width = 4;

template <class Row>
constexpr int seam_columns(int side) {
  return !Quantized<Row> && side >= 32 ? seam_width : 0;
}

/// The most columns for halves of `side`. Four fill a vector; and eight codes are decoded sooner
/// twice by a target with such vectors, than once by halves.
template <class Row>
constexpr int widest_for(int side, int max_lanes) {
  const bool leaves_whole = side == 2 || (side == 4 && Quantized<Row> && max_lanes > 4);
  return 2 * side + (leaves_whole ? -1 : seam_columns<Row>(side));
}

/// Whole rows are pooled in tiles that fill half of the registers, or for some plain sums all.
constexpr int whole_rows_tile(cpu::Simd simd) {
  return simd == cpu::Simd::avx512 ? 256 : simd == cpu::Simd::avx2 ? 64 : 0;
}

/// They have so many columns at most, as their sums lie on the stack.
inline constexpr Index most_whole_columns = 1024;

/// Whether to use `gather_tile`, whose halves have a power of two of columns. Where that widens
/// them, they would stream some lines twice, and cost cached rows more than the loop saves.
inline bool is_gathered(const PoolTile& tile, unsigned side) {
  return tile.one_id_each && tile.plain && !tile.cached &&
         tile.width <= 2 * Index{std::bit_ceil(side)} &&
         (std::has_single_bit(side) || (tile.from_memory() && !tile.streaming));
}

/// Whether `pool_rows` suits the tile better than a pass over the bags for each part of it.
inline bool takes_whole_rows(Format format, const PoolTile& tile) {
  if (tile.whole_tile == 0) return false;
  if (is_quantized(format)) {
    const Index decoded_twice = -tile.width & (tile.whole_tile - 1);
    const Index most = tile.from_memory() ? tuning::most_row_overlap : 0;
    return tile.width >= tile.whole_tile && decoded_twice <= most && tile.plain;
  }
  // AVX-512's doubled tiles of floats are wide enough without it. Single ids gain only in one tile.
  return tile.whole_tile == whole_rows_tile(cpu::Simd::avx2) &&
         tile.width > tile.whole_tile + seam_width && tile.from_memory() &&
         (!tile.one_id_each ||
          (tile.to_l1 && tile.only_sums() && tile.width <= 2 * tile.whole_tile));
}

/// Whether `pool_long_rows` suits a tile of floats, if it takes so many `columns` at a time.
/// AVX-512 gathers single ids faster.
inline bool has_long_rows(const PoolTile& tile, Index columns) {
  return tile.width >= tuning::long_row_width && tile.to_l1 && tile.from_memory() &&
         tile.only_sums() && (-tile.width & (columns - 1)) <= tuning::most_row_overlap &&
         !(tile.one_id_each && columns == whole_rows_tile(cpu::Simd::avx512));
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

/// `Front` lines from the first byte on, and the others back from the last. Many prefetches to L1
/// go from the outside in, for the same reason as the loads (tile.inl).
template <Cache Level, int Front, int... Turn>
__attribute__((always_inline)) inline void prefetch_lines(
    std::uintptr_t first, std::uintptr_t last, std::integer_sequence<int, Turn...> /*turns*/) {
  constexpr int count = sizeof...(Turn);
  constexpr int order[] = {(Level == Cache::l1 && count > 8 ? outside_in(Turn, count) : Turn)...};
  (prefetch_line<Level>(order[Turn] < Front ? first + order[Turn] * cache_line
                                            : last - (count - 1 - order[Turn]) * cache_line),
   ...);
}

/// For arrays read in order. The hardware would do it, but not while the rows keep it busy.
__attribute__((always_inline)) inline void prefetch_stream(const void* at) {
  prefetch<Cache::l2>(at, tuning::prefetch_stream_bytes);
}

__attribute__((always_inline)) inline float read_stream(const float* at) {
  prefetch_stream(at);
  return *at;
}

/// Prefetches the `width` columns of a row, which are from half of MaxWidth to about all of it. A
/// prefetch cannot fault, so there need be no such row. The stride is in bytes.
template <int MaxWidth, class T, Cache Level = Cache::l2>
__attribute__((always_inline)) inline void prefetch_row(const void* rows, Index row_stride,
                                                        Index row, Index width) {
  constexpr std::uintptr_t line = cache_line, packing = values_per_element<T>;
  constexpr std::uintptr_t half = MaxWidth / packing / 2 * sizeof(T);
  constexpr int lines = ceil_div(half, line);
  const std::uintptr_t first = address_of(rows) + to_size(row) * to_size(row_stride);
  const std::uintptr_t last = first + to_size(width) / packing * sizeof(T) - 1;
  // Like the loads, two runs that overlap. A row that is not aligned can have a line between them.
  constexpr int front = ceil_div(2 * half, line) + 1 - lines;
  prefetch_lines<Level, front>(first, last, std::make_integer_sequence<int, front + lines>());
}

/// Among rows in cache it is `Rare`, and its test should not cost each bag a jump.
template <int Side, class Out, bool Rare = false>
__attribute__((always_inline)) inline void prefetch_output(const PoolTile& tile,
                                                           const std::byte* out, Index width) {
  const bool wanted = address_of(out) < address_of(tile.prefetch_out_end);
  if (Rare ? __builtin_expect(wanted, false) : wanted)
    prefetch_row<2 * Side, Out>(out, tile.out_stride, tuning::prefetch_output_rows, width);
}

template <Cache Level>
__attribute__((always_inline)) inline void prefetch_row_start(const void* rows, Index row_stride,
                                                              Index row) {
  prefetch_line<Level>(address_of(rows) + to_size(row) * to_size(row_stride));
}

__attribute__((always_inline)) inline void prefetch_scales(const RowScales& scales, Index row) {
  prefetch_row_start<Cache::l2>(scales.scales, scales.stride, row);
  prefetch_row_start<Cache::l2>(scales.biases, scales.stride, row);
}

/// `prefetch_row` for a width known only at run time. A loop would set the hardware's stride
/// prefetcher running past the row's end.
template <Cache Level = Cache::l2, int MaxBytes = 1024>
__attribute__((always_inline)) inline void prefetch_any_row(const std::byte* rows, Index row_stride,
                                                            Index row, Index bytes) {
  if constexpr (MaxBytes > cache_line) {
    if (bytes <= MaxBytes / 2)
      return prefetch_any_row<Level, MaxBytes / 2>(rows, row_stride, row, bytes);
  }
  prefetch_row<MaxBytes, Int8, Level>(rows, row_stride, row, lesser<Index>(bytes, MaxBytes));
}

/// The same to a cache that is chosen at run time too.
__attribute__((always_inline)) inline void prefetch_any_row(bool to_l1, const std::byte* rows,
                                                            Index row_stride, Index row,
                                                            Index bytes) {
  if (to_l1) return prefetch_any_row<Cache::l1>(rows, row_stride, row, bytes);
  prefetch_any_row(rows, row_stride, row, bytes);
}

}  // namespace jagged::detail::cpu_backend
