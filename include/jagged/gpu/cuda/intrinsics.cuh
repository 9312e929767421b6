// The words in which kernels are written, for CUDA. The rest are in cuda_hip/intrinsics.cuh.
#pragma once

#include <jagged/gpu/cuda_hip/intrinsics.cuh>

/// Opens a kernel of which so many blocks should fit on a multiprocessor.
#define JAGGED_KERNEL(...) \
  __global__ __launch_bounds__(::jagged::detail::vendor::tuning::block_threads, (__VA_ARGS__))
/// The type of a kernel's parameter whose address may be taken without a copy.
#define JAGGED_IN_PLACE(Type) const __grid_constant__ Type
#define JAGGED_DEVICE_CALL __device__ __noinline__

#define JAGGED_ASSUME_GLOBAL(pointer) __builtin_assume(__isGlobal(pointer))
#define JAGGED_ASSUME_SHARED(pointer) __builtin_assume(__isShared(pointer))

namespace jagged::detail::gpu_backend {

// Warps. The `members` of a call must make it together, and the other lanes need not.

/// A bit for each lane.
using LaneMask = unsigned;
static_assert(tuning::warp_threads == 32, "CUDA's warps have no other width");
inline constexpr LaneMask whole_warp = 0xffffffff;

JAGGED_DEVICE_INLINE void sync_warp(LaneMask members = whole_warp) { __syncwarp(members); }

/// Only the members' bits mean anything.
JAGGED_DEVICE_INLINE LaneMask ballot(bool own, LaneMask members = whole_warp) {
  return __ballot_sync(members, own);
}

JAGGED_DEVICE_INLINE bool any_lane(bool own) { return __any_sync(whole_warp, own) != 0; }

/// `lane` counts around the warp, so -1 is the last.
template <class T>
JAGGED_DEVICE_INLINE T from_lane(T x, int lane) {
  return __shfl_sync(whole_warp, x, lane);
}

/// From the lane whose number differs in those `bits`.
template <class T>
JAGGED_DEVICE_INLINE T from_partner(T x, int bits, LaneMask members = whole_warp) {
  return __shfl_xor_sync(members, x, bits);
}

/// The lanes that have none so far below get anything.
JAGGED_DEVICE_INLINE unsigned word_from_lane_below(unsigned x, int distance) {
  return __shfl_up_sync(whole_warp, x, distance);
}

JAGGED_DEVICE_INLINE int count_lanes(LaneMask lanes) { return __popc(lanes); }
/// @pre There is one.
JAGGED_DEVICE_INLINE int lowest_lane(LaneMask lanes) { return __ffs(static_cast<int>(lanes)) - 1; }
/// How many of a warp's lanes lie above the highest of these; anything if there is none.
JAGGED_DEVICE_INLINE int lanes_above(LaneMask lanes) { return __clz(static_cast<int>(lanes)); }

// Memory

using Words2 = uint2;
using Words4 = uint4;

/// From global memory that the kernel does not write.
template <class T>
JAGGED_DEVICE_INLINE T load_read_only(const T* from) {
  return __ldg(from);
}

template <class T>
JAGGED_DEVICE_INLINE void store_global(T* to, T value) {
  __stwb(to, value);
}

/// Asks for a line ahead of its use, and holds no register for it.
JAGGED_DEVICE_INLINE void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(__cvta_generic_to_global(address)));
}

/// Returns the count before, and makes it 0 if that was `last`.
JAGGED_DEVICE_INLINE unsigned count_around(unsigned* count, unsigned last) {
  return atomicInc(count, last);
}

// Bits and arithmetic

JAGGED_DEVICE_INLINE float float_of_bits(unsigned bits) { return __uint_as_float(bits); }
JAGGED_DEVICE_INLINE unsigned bits_of_float(float x) { return __float_as_uint(x); }
JAGGED_DEVICE_INLINE float exact_reciprocal(float x) { return __frcp_rn(x); }

/// The upper three bytes of `high`, over that `byte` of `word`.
JAGGED_DEVICE_INLINE unsigned with_low_byte(unsigned high, unsigned word, unsigned byte) {
  return __byte_perm(word, high, 0x7440 + byte);
}

}  // namespace jagged::detail::gpu_backend
