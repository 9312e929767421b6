// Reads a table's rows value by value, in any format and at any alignment.
#pragma once

#include <jagged/backend/format.hpp>

namespace jagged::detail {

template <class T>
JAGGED_HOST_DEVICE T load_unaligned(const void* from) {
#ifdef JAGGED_DEVICE_CODE
  if (is_aligned(from, sizeof(T)))
    return *static_cast<const T*>(from);  // else a load for each byte
#endif
  T value;
  __builtin_memcpy(static_cast<void*>(&value), from, sizeof value);
  return value;
}

struct ScaleAndBias {
  float scale = 1;
  float bias = 0;
};

/// Where a quantized table's scales and biases lie: inside its rows, or in arrays of their own.
struct RowScales {
  const std::byte* scales = nullptr;
  const std::byte* biases = nullptr;
  Index stride = 0;   // in bytes
  bool wide = false;  // fp32, not fp16

  JAGGED_HOST_DEVICE ScaleAndBias operator[](Index row) const {
    const Index at = row * stride;
    if (wide) return {load_unaligned<float>(scales + at), load_unaligned<float>(biases + at)};
    return {load_unaligned<Half>(scales + at), load_unaligned<Half>(biases + at)};
  }
};

/// A column of a row as it is stored: a code has not been scaled.
template <RowElement T>
JAGGED_HOST_DEVICE float stored_value(const void* row, Index col) {
  const auto* const bytes = static_cast<const std::uint8_t*>(row);
  if constexpr (Quantized<T>) {
    constexpr int bits = bits_per_value(format_of<T>);
    return static_cast<float>(bytes[col * bits >> 3] >> (col * bits & 7) & ((1 << bits) - 1));
  } else {
    return load_unaligned<T>(bytes + col * size_of<T>);
  }
}

template <RowElement T>
struct StoredRow {
  const std::byte* values;
  ScaleAndBias scaling;

  JAGGED_HOST_DEVICE float operator[](Index col) const {
    const float stored = stored_value<T>(values, col);
    if constexpr (!Quantized<T>) return stored;
    // The product is exact, so the bits do not depend on whether a compiler fuses it.
    return static_cast<float>(double{scaling.scale} * stored + scaling.bias);
  }
};

struct StoredRows {
  const std::byte* data;
  Index stride;  // in bytes
  Format format;
  RowScales scales;

  /// Calls `function` with a StoredRow, so that its loops do not branch on the format.
  JAGGED_HOST_DEVICE void visit(Index row, const auto& function) const {
    const ScaleAndBias scaling = is_quantized(format) ? scales[row] : ScaleAndBias{};
    with_element(format, [&](auto element) {
      function(StoredRow<decltype(element)>{data + row * stride, scaling});
    });
  }

  /// `count` values of a row, from column `first`.
  JAGGED_HOST_DEVICE void decode(Index row, Index first, int count, float* out) const {
#ifndef JAGGED_DEVICE_CODE
    if (format == Format::fp32) {
      __builtin_memcpy(out, data + row * stride + first * size_of<float>,
                       to_size(count) * sizeof(float));
      return;
    }
#endif
    visit(row, [&](const auto& stored) {
      for (int i = 0; i < count; ++i) out[i] = stored[first + i];
    });
  }
};

}  // namespace jagged::detail
