// Four columns of a row.
//
// A backward pass meets a table's format, a gradient's and the state's. These are run-time values,
// so that each rule is compiled once, not nine times; it branches on them once for several rows.
#pragma once

#include <jagged/backend/detail/rounding.hpp>
#include <jagged/backend/format.hpp>
#include <jagged/gpu/detail/vendor.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

struct alignas(16) Quad {
  float values[4];
};

JAGGED_DEVICE inline bool holds_quads(const void* row, Format format) {
  return (address_of(row) & (4 * element_bytes(format) - 1)) == 0;
}

/// Loads the first `count` of the columns from `from`, as they are stored: `widen` is left for
/// later, so that other loads can be issued meanwhile. `Whole` promises an aligned quad.
template <bool Whole>
JAGGED_DEVICE_INLINE Quad load_quad(const float* from, int count) {
  JAGGED_ASSUME_GLOBAL(from);
  if (Whole || (count >= 4 && is_aligned(from, 16))) return *reinterpret_cast<const Quad*>(from);
  return {{from[0], count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, count > 3 ? from[3] : 0}};
}

template <bool Whole>
JAGGED_DEVICE_INLINE Quad load_quad(const std::uint16_t* from, int count) {
  JAGGED_ASSUME_GLOBAL(from);
  const auto element = [&](int i) -> unsigned { return i < count ? from[i] : 0; };
  const Words2 pairs = Whole || (count >= 4 && is_aligned(from, 8))
                           ? *reinterpret_cast<const Words2*>(from)
                           : Words2{element(0) | element(1) << 16, element(2) | element(3) << 16};
  return {{float_of_bits(pairs.x), float_of_bits(pairs.y), 0, 0}};
}

/// What `load_quad` takes the elements of a format for.
template <class T>
using StoredAs = std::conditional_t<sizeof(T) == 2, std::uint16_t, float>;

template <class T>
JAGGED_DEVICE_INLINE Quad widen(const Quad& stored) {
  const auto element = [&](int i) -> float {
    if constexpr (std::same_as<T, float>) {
      return stored.values[i];
    } else {
      return bit_cast<T>(
          static_cast<std::uint16_t>(bits_of_float(stored.values[i / 2]) >> i % 2 * 16));
    }
  };
  return {{element(0), element(1), element(2), element(3)}};
}

template <bool Whole, class T>
JAGGED_DEVICE_INLINE void store_quad(T* to, int count, const Quad& quad) {
  JAGGED_ASSUME_GLOBAL(to);
  struct alignas(4 * sizeof(T)) Vector {
    T elements[4];
  };
  const Vector vector{{quad.values[0], quad.values[1], quad.values[2], quad.values[3]}};
  if (Whole || (count >= 4 && is_aligned(to, sizeof vector))) {
    *reinterpret_cast<Vector*>(to) = vector;
  } else {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i < count) to[i] = vector.elements[i];
    }
  }
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
