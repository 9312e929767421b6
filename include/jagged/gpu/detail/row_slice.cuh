// A slice: one thread's part of a row; and its sum of such parts.
#pragma once

#include <jagged/backend/feature.hpp>
#include <jagged/gpu/detail/vendor.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

inline constexpr int vector_bytes = 16;

/// A slice has 16 bytes of floats, or eight codes. More would spill its sums, and would not be
/// aligned in rows that also hold a scale and a bias.
JAGGED_HOST_DEVICE constexpr int slice_width_of(Format format) {
  return format == Format::fp32 ? 4 : 8;
}

JAGGED_HOST_DEVICE constexpr int slice_bytes_of(Format format) {
  return slice_width_of(format) * bits_per_value(format) / 8;
}

template <class Row>
inline constexpr int slice_width = slice_width_of(format_of<Row>);

template <class Row>
inline constexpr int slice_bytes = slice_bytes_of(format_of<Row>);

JAGGED_DEVICE inline bool loads_are_aligned(const BoundFeature& feature) {
  const int bytes = slice_bytes_of(feature.format);
  return is_aligned(feature.table, bytes) && feature.row_stride % bytes == 0 &&
         (feature.padded || feature.dim % slice_width_of(feature.format) == 0);
}

/// A slice as it is stored.
template <class Row>
struct SliceWords {
  unsigned words[ceil_div(slice_bytes<Row>, 4)];
};

/// Loads the first `bytes` of a slice, one Piece at a time.
template <class Row, class Piece>
JAGGED_DEVICE_INLINE SliceWords<Row> load_pieces(const std::byte* from, int bytes) {
  SliceWords<Row> slice{};
#pragma unroll
  for (int at = 0; at < slice_bytes<Row>; at += sizeof(Piece)) {
    if (at >= bytes) continue;
    const unsigned piece = load_read_only(reinterpret_cast<const Piece*>(from + at));
    slice.words[at / 4] |= piece << (at % 4 * 8);
  }
  return slice;
}

/// Loads a slice: at once if Aligned, else only its first `count` values, in narrower pieces.
template <class Row, bool Aligned>
JAGGED_DEVICE_INLINE SliceWords<Row> load_slice(const std::byte* from, int count) {
  constexpr int size = slice_bytes<Row>;
  const int bytes = Aligned ? size : lesser(count, slice_width<Row>) * size / slice_width<Row>;
  if constexpr (Aligned && size == 16) {
    const Words4 all = load_read_only(reinterpret_cast<const Words4*>(from));
    return {{all.x, all.y, all.z, all.w}};
  } else if constexpr (Aligned && size == 8) {
    const Words2 all = load_read_only(reinterpret_cast<const Words2*>(from));
    return {{all.x, all.y}};
  } else if constexpr (Aligned || !Quantized<Row>) {
    constexpr bool words = Quantized<Row> ? size == 4 : sizeof(Row) == 4;
    return load_pieces<Row, std::conditional_t<words, unsigned, unsigned short>>(from, bytes);
  } else {
    // 8-bit rows with a scale and bias in fp16 lie on words.
    if (size == 8 && bytes % 4 == 0 && is_aligned(from, 4)) {
      return load_pieces<Row, unsigned>(from, bytes);
    }
    return load_pieces<Row, unsigned char>(from, bytes);
  }
}

/// Value `i` of a slice. A code is not yet scaled.
template <class Row>
JAGGED_DEVICE_INLINE float slice_value(const SliceWords<Row>& slice, int i) {
  constexpr int bits = bits_per_value(format_of<Row>);
  const unsigned word = slice.words[i * bits / 32], shift = i * bits % 32;
  if constexpr (Quantized<Row>) {
    // In the low bits of 2^23 a code is a float at once; the conversion unit is four times slower.
    constexpr unsigned two_to_23 = 0x4b000000;
    return float_of_bits(bits == 8 ? with_low_byte(two_to_23, word, shift / 8)
                                   : (word >> shift & ((1 << bits) - 1)) | two_to_23) -
           0x1p23f;
  } else if constexpr (bits == 32) {
    return float_of_bits(word);
  } else {
    return bit_cast<Row>(static_cast<std::uint16_t>(word >> shift));
  }
}

template <class Row>
struct SliceSum {
  static constexpr int width = slice_width<Row>;
  float values[width];
  float bias;  // of a quantized table, which all columns share

  /// For codes, `weight` includes the row's scale.
  JAGGED_DEVICE_INLINE void add(const SliceWords<Row>& slice, float weight) {
#pragma unroll
    for (int i = 0; i < width; ++i) values[i] = fmaf(weight, slice_value(slice, i), values[i]);
  }

  JAGGED_DEVICE_INLINE float operator[](int i) const {
    return Quantized<Row> ? values[i] + bias : values[i];
  }

  /// Stores the first `count` values times `scale`: as vectors if `whole`, which promises that all
  /// are wanted and that `to` is aligned to `store_bytes<Out>`.
  template <class Out>
  JAGGED_DEVICE_INLINE void store(Out* to, float scale, int count, bool whole) const {
    if (whole) {
      constexpr int per_store = store_bytes<Out> / sizeof(Out);
      struct alignas(store_bytes<Out>) Vector {
        Out elements[per_store];
      };
#pragma unroll
      for (int first = 0; first < width; first += per_store) {
        Vector vector;
#pragma unroll
        for (int i = 0; i < per_store; ++i) vector.elements[i] = (*this)[first + i] * scale;
        *reinterpret_cast<Vector*>(to + first) = vector;
      }
    } else {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (i < count) to[i] = (*this)[i] * scale;
      }
    }
  }

  template <class Out>
  static constexpr int store_bytes = lesser<int>(width * sizeof(Out), vector_bytes);
};

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
