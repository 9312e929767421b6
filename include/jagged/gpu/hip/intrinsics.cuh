// The words in which kernels are written, for HIP. cuda/intrinsics.cuh explains them.
#pragma once

#include <jagged/gpu/cuda_hip/intrinsics.cuh>
#include <jagged/gpu/detail/plain_intrinsics.cuh>

// HIP's second bound counts wavefronts, not blocks; with none, a kernel gets the registers it
// needs.
#define JAGGED_KERNEL(...) \
  __global__ __launch_bounds__(::jagged::detail::vendor::tuning::block_threads)
#define JAGGED_IN_PLACE(Type) const Type

namespace jagged::detail::hip_backend {

#if defined(JAGGED_DEVICE_CODE) && defined(__AMDGCN_WAVEFRONT_SIZE)
static_assert(__AMDGCN_WAVEFRONT_SIZE == tuning::warp_threads,
              "define JAGGED_WARP_THREADS as the width of this GPU's wavefronts: 32 or 64");
#endif

// A wavefront's lanes run in step, so the members of a call are simply those that make it.

JAGGED_DEVICE_INLINE void sync_warp(LaneMask /*members*/ = whole_warp) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

JAGGED_DEVICE_INLINE LaneMask ballot(bool own, LaneMask /*members*/ = whole_warp) {
  return static_cast<LaneMask>(__ballot(own));
}

JAGGED_DEVICE_INLINE bool any_lane(bool own) { return __any(own) != 0; }

template <class T>
JAGGED_DEVICE_INLINE T from_lane(T x, int lane) {
  return __shfl(x, lane & (tuning::warp_threads - 1));
}

template <class T>
JAGGED_DEVICE_INLINE T from_partner(T x, int bits, LaneMask /*members*/ = whole_warp) {
  return __shfl_xor(x, bits);
}

JAGGED_DEVICE_INLINE unsigned word_from_lane_below(unsigned x, int distance) {
  return __shfl_up(x, static_cast<unsigned>(distance));
}

/// HIP 5's `atomicInc` does not link under a later clang.
JAGGED_DEVICE_INLINE unsigned count_around(unsigned* count, unsigned last) {
  const unsigned before = atomicAdd(count, 1);
  if (before == last) atomicExch(count, 0);
  return before;
}

}  // namespace jagged::detail::hip_backend
