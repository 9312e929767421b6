// Four columns of a row, whose format is a run-time value.
//
// A backward pass meets a table's format, a gradient's and the state's. It is bound by memory, so a
// branch that a whole warp takes costs it little, and each rule is compiled once, not nine times.
#pragma once

#include <jagged/backend/detail/rounding.hpp>
#include <jagged/gpu/detail/row_slice.cuh>

namespace jagged::detail::gpu_backend {

struct Quad {
  float values[4];
};

/// Loads the `count` columns from `col` that the row has, if any, as they are stored. Converting
/// them is left for later, so that other loads can be issued meanwhile.
__device__ __forceinline__ uint4 load_quad(const std::byte* row, Format format, int col,
                                           int count) {
  uint4 bytes{};
  if (count <= 0) return bytes;
  if (format == Format::fp32) {
    const auto* const from = reinterpret_cast<const unsigned*>(row) + col;
    if (count >= 4 && is_aligned(from, 16)) return *reinterpret_cast<const uint4*>(from);
    bytes.x = from[0];
    if (count > 1) bytes.y = from[1];
    if (count > 2) bytes.z = from[2];
    if (count > 3) bytes.w = from[3];
  } else {
    const auto* const from = reinterpret_cast<const unsigned short*>(row) + col;
    if (count >= 4 && is_aligned(from, 8)) {
      const uint2 pair = *reinterpret_cast<const uint2*>(from);
      return {pair.x, pair.y, 0, 0};
    }
    bytes.x = from[0];
    if (count > 1) bytes.x |= unsigned{from[1]} << 16;
    if (count > 2) bytes.y = from[2];
    if (count > 3) bytes.y |= unsigned{from[3]} << 16;
  }
  return bytes;
}

template <class T>
__device__ __forceinline__ Quad widen_as(uint4 bytes) {
  const auto element = [](unsigned bits) -> float {
    return bit_cast<T>(static_cast<std::uint16_t>(bits));
  };
  return {{element(bytes.x), element(bytes.x >> 16), element(bytes.y), element(bytes.y >> 16)}};
}

__device__ __forceinline__ Quad widen(uint4 bytes, Format format) {
  if (format == Format::fp16) return widen_as<Half>(bytes);
  if (format == Format::bf16) return widen_as<BFloat16>(bytes);
  return {{__uint_as_float(bytes.x), __uint_as_float(bytes.y), __uint_as_float(bytes.z),
           __uint_as_float(bytes.w)}};
}

template <class T>
__device__ __forceinline__ void store_quad(T* row, int col, int count, const Quad& quad) {
  struct alignas(4 * sizeof(T)) Vector {
    T elements[4];
  };
  const Vector vector{{quad.values[0], quad.values[1], quad.values[2], quad.values[3]}};
  if (count >= 4 && is_aligned(row + col, sizeof vector)) {
    *reinterpret_cast<Vector*>(row + col) = vector;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) row[col + i] = vector.elements[i];
  }
}

template <class T>
__device__ __forceinline__ void store_rounded(std::byte* row, int col, int count, Quad quad,
                                              bool stochastic, std::uint64_t seed) {
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (stochastic)
      round_stochastically<T>(quad.values[i], seed, static_cast<std::uint32_t>(col + i));
  }
  store_quad(reinterpret_cast<T*>(row), col, count, quad);
}

__device__ __forceinline__ void store_weights(std::byte* row, Format format, int col, int count,
                                              const Quad& quad, bool stochastic,
                                              std::uint64_t seed) {
  if (count <= 0) return;
  if (format == Format::fp32) store_quad(reinterpret_cast<float*>(row), col, count, quad);
  if (format == Format::fp16) store_rounded<Half>(row, col, count, quad, stochastic, seed);
  if (format == Format::bf16) store_rounded<BFloat16>(row, col, count, quad, stochastic, seed);
}

}  // namespace jagged::detail::gpu_backend
