// One thread's 16 bytes of a row, and its sum of them.
#pragma once

#include <cstddef>
#include <cstdint>

#include <jagged/core/half.hpp>

namespace jagged::detail::gpu_backend {

inline constexpr int lane_bytes = 16;

template <class Row>
inline constexpr int lane_width = lane_bytes / sizeof(Row);

/// Loads a lane's bytes: at once if Aligned, else only its first `count` elements, one by one.
template <class Row, bool Aligned>
__device__ __forceinline__ uint4 load_lane(const std::byte* from, int count) {
  if constexpr (Aligned) {
    return __ldg(reinterpret_cast<const uint4*>(from));
  } else {
    unsigned words[4] = {};
#pragma unroll
    for (int i = 0; i < lane_width<Row>; ++i) {
      if (i >= count) continue;
      if constexpr (sizeof(Row) == 4) {
        words[i] = __ldg(reinterpret_cast<const unsigned*>(from) + i);
      } else {
        const unsigned element = __ldg(reinterpret_cast<const unsigned short*>(from) + i);
        words[i / 2] |= element << (i % 2 * 16);
      }
    }
    return {words[0], words[1], words[2], words[3]};
  }
}

template <class Row>
struct LaneSum {
  static constexpr int width = lane_width<Row>;
  float values[width];

  __device__ __forceinline__ void add(uint4 bytes, float weight) {
    const unsigned words[4] = {bytes.x, bytes.y, bytes.z, bytes.w};
#pragma unroll
    for (int i = 0; i < width; ++i) {
      float element;
      if constexpr (sizeof(Row) == 4) {
        element = __uint_as_float(words[i]);
      } else {
        Row narrow;
        narrow.bits = static_cast<std::uint16_t>(words[i / 2] >> (i % 2 * 16));
        element = narrow;
      }
      values[i] = fmaf(weight, element, values[i]);
    }
  }

  /// Stores the first `count` values times `scale`: as vectors if `whole`, which promises that all
  /// are wanted and that `to` is aligned to `store_bytes<Out>`.
  template <class Out>
  __device__ __forceinline__ void store(Out* to, float scale, int count, bool whole) const {
    if (whole) {
      constexpr int per_store = store_bytes<Out> / sizeof(Out);
      struct alignas(store_bytes<Out>) Vector {
        Out elements[per_store];
      };
#pragma unroll
      for (int first = 0; first < width; first += per_store) {
        Vector vector;
#pragma unroll
        for (int i = 0; i < per_store; ++i) vector.elements[i] = values[first + i] * scale;
        *reinterpret_cast<Vector*>(to + first) = vector;
      }
    } else {
#pragma unroll
      for (int i = 0; i < width; ++i) {
        if (i < count) to[i] = values[i] * scale;
      }
    }
  }

  template <class Out>
  static constexpr int store_bytes = lesser<int>(width * sizeof(Out), lane_bytes);
};

}  // namespace jagged::detail::gpu_backend
