// The kernels' words for which HIP and SYCL need only clang. cuda/intrinsics.cuh explains them.
#pragma once

#include <jagged/backend/math.hpp>
#include <jagged/gpu/tuning.cuh>

#define JAGGED_DEVICE_CALL JAGGED_DEVICE __attribute__((noinline))
#define JAGGED_ASSUME_GLOBAL(pointer) static_cast<void>(pointer)
#define JAGGED_ASSUME_SHARED(pointer) static_cast<void>(pointer)

namespace jagged::detail::JAGGED_GPU_BACKEND {

using LaneMask = std::conditional_t<(tuning::warp_threads > 32), std::uint64_t, std::uint32_t>;
inline constexpr int spare_mask_bits = 8 * sizeof(LaneMask) - tuning::warp_threads;
inline constexpr LaneMask whole_warp = ~LaneMask{0} >> spare_mask_bits;

JAGGED_DEVICE inline int count_lanes(LaneMask lanes) { return std::popcount(lanes); }
JAGGED_DEVICE inline int lowest_lane(LaneMask lanes) { return std::countr_zero(lanes); }

JAGGED_DEVICE inline int lanes_above(LaneMask lanes) {
  return std::countl_zero(lanes << spare_mask_bits);
}

struct alignas(8) Words2 {
  unsigned x, y;
};

struct alignas(16) Words4 {
  unsigned x, y, z, w;
};

template <class T>
JAGGED_DEVICE T load_read_only(const T* from) {
  return *from;
}

template <class T>
JAGGED_DEVICE void store_global(T* to, T value) {
  *to = value;
}

JAGGED_DEVICE inline void prefetch_to_l2(const void* /*address*/) {}

JAGGED_DEVICE inline float float_of_bits(unsigned bits) { return std::bit_cast<float>(bits); }
JAGGED_DEVICE inline unsigned bits_of_float(float x) { return std::bit_cast<unsigned>(x); }
JAGGED_DEVICE inline float exact_reciprocal(float x) { return exact_quotient(1, x); }

JAGGED_DEVICE inline unsigned with_low_byte(unsigned high, unsigned word, unsigned byte) {
  return (high & ~0xffU) | (word >> 8 * byte & 0xff);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
