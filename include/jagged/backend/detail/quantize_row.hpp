// Quantizes one row, to the bytes that PyTorch and FBGEMM give on a CPU, unless those are
// off by more than a code.
//
// No product here feeds a sum, so no compiler can fuse one and change a code. Loops come in blocks
// of a fixed size, because compilers vectorize those.
#pragma once

#include <jagged/backend/detail/stored_rows.hpp>
#include <jagged/backend/math.hpp>

namespace jagged::detail {

#ifdef JAGGED_DEVICE_CODE
inline constexpr int quantize_block = 4;  // more would spill
#else
inline constexpr int quantize_block = 16;
#endif

struct RowRange {
  float low;
  float high;

  JAGGED_HOST_DEVICE bool finite() const { return is_finite(low) && is_finite(high); }
};

/// Between a float's bits and an integer that orders as it does, either way. NaNs lie at the ends,
/// and -0 below 0, so the extremes do not depend on the order in which they are sought.
JAGGED_HOST_DEVICE inline std::int32_t flip_negatives(std::int32_t bits) {
  return bits ^ (bits >> 31 & INT32_MAX);
}

JAGGED_HOST_DEVICE RowRange range_of(const auto& row, Index dim) {
  std::int32_t low = INT32_MAX, high = INT32_MIN;
  const auto include = [&](Index col) {
    const std::int32_t key = flip_negatives(bit_cast<std::int32_t>(row[col]));
    low = lesser(low, key), high = greater(high, key);
  };
  Index col = 0;
  JAGGED_NO_UNROLL
  for (; dim - col >= quantize_block; col += quantize_block) {
    for (int i = 0; i < quantize_block; ++i) include(col + i);
  }
  JAGGED_NO_UNROLL
  for (; col < dim; ++col) include(col);
  return {bit_cast<float>(flip_negatives(low)), bit_cast<float>(flip_negatives(high))};
}

struct Encoding {
  float scale;
  float bias;
  float inverse;  // of the scale
  float top;      // the highest code

  /// `wide` is for a scale and bias in fp32.
  JAGGED_HOST_DEVICE Encoding(const RowRange& range, int bits, bool wide)
      : top(static_cast<float>((1 << bits) - 1)) {
    bias = wide ? range.low : static_cast<float>(Half(range.low));
    const float width = range.high - bias;
    scale = exact_quotient(width, top);
    if (wide) {
      inverse = exact_quotient(top, width + 1e-8f);
      return;
    }
    scale = Half(scale);
    if (scale == 0) scale = 1;
    inverse = exact_quotient(1, scale);
    if (!fits() || range.low == range.high || (keeps(range, range.low) && keeps(range, range.high)))
      return;
    // Rounded to nearest, the scale or bias cut the range short. So round them outwards.
    if (bias > range.low) bias = next_half(bias, bias > 0 ? -1 : 1);
    scale = Half(exact_quotient(range.high - bias, top));
    if (scale * top < range.high - bias) scale = next_half(scale, 1);
    inverse = exact_quotient(1, scale);
  }

  /// What a value may be off by: one code, and fp16's least step.
  JAGGED_HOST_DEVICE float tolerance(const RowRange& range) const {
    return exact_quotient(range.high - range.low, top) + 0x1p-24f;
  }

  JAGGED_HOST_DEVICE bool keeps(const RowRange& range, float x) const {
    const double error = double{scale} * code(x) + bias - x;  // whose product is exact
    return error <= tolerance(range) && -error <= tolerance(range);
  }

  /// The Half that is `steps` further from zero.
  JAGGED_HOST_DEVICE static float next_half(float x, int steps) {
    return bit_cast<Half>(static_cast<std::uint16_t>(Half(x).bits + steps));
  }

  JAGGED_HOST_DEVICE bool fits() const { return is_finite(scale) && is_finite(bias); }

  /// Adding 2^23 leaves the nearest integer, with ties to even, in the low bits.
  JAGGED_HOST_DEVICE std::uint32_t code(float x) const {
    return bit_cast<std::uint32_t>(clamped((x - bias) * inverse, 0.0f, top) + 0x1p23f) & 0xff;
  }
};

template <class Row>
JAGGED_HOST_DEVICE void write_codes(const Row& row, Index dim, const Encoding& encoding, int bits,
                                    std::uint8_t* out) {
  JAGGED_NO_UNROLL
  for (Index col = 0; col < dim; col += quantize_block) {
    std::uint32_t codes[quantize_block] = {};
    const auto count = static_cast<int>(lesser<Index>(dim - col, quantize_block));
    if (count == quantize_block) {
      for (int i = 0; i < quantize_block; ++i) codes[i] = encoding.code(row[col + i]);
    } else {
      for (int i = 0; i < quantize_block; ++i) {
        if (i < count) codes[i] = encoding.code(row[col + i]);
      }
    }
    for (int i = 0; i < quantize_block; i += 4) {
      const std::uint32_t four =
          codes[i] | codes[i + 1] << bits | codes[i + 2] << 2 * bits | codes[i + 3] << 3 * bits;
      JAGGED_NO_UNROLL
      for (int done = 0; done < lesser(count - i, 4) * bits; done += 8) {
        *out++ = static_cast<std::uint8_t>(four >> done);
      }
    }
  }
}

}  // namespace jagged::detail
