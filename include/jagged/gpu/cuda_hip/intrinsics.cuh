// The kernels' words that CUDA and HIP spell alike.
#pragma once

#include <jagged/gpu/tuning.cuh>

#ifdef JAGGED_HIP_COMPILER
#include <hip/hip_runtime.h>
#else
#include <cuda_runtime.h>
#endif

#define JAGGED_DEVICE_INLINE __device__ __forceinline__

/// Declares a variable that a block shares. It is not initialized.
#define JAGGED_SHARED(Type, name) __shared__ std::type_identity_t<Type> name

namespace jagged::detail::JAGGED_GPU_BACKEND {

JAGGED_DEVICE_INLINE unsigned thread_index() { return threadIdx.x; }
JAGGED_DEVICE_INLINE unsigned block_index() { return blockIdx.x; }
JAGGED_DEVICE_INLINE unsigned grid_blocks() { return gridDim.x; }

JAGGED_DEVICE_INLINE void sync_block() { __syncthreads(); }
JAGGED_DEVICE_INLINE bool sync_block_and(bool own) { return __syncthreads_and(own) != 0; }
JAGGED_DEVICE_INLINE bool sync_block_or(bool own) { return __syncthreads_or(own) != 0; }
JAGGED_DEVICE_INLINE int sync_block_count(bool own) { return __syncthreads_count(own); }

/// Orders this thread's reads and writes, as all others on the device see them.
JAGGED_DEVICE_INLINE void fence_device() { __threadfence(); }

// Relaxed, in shared or global memory.

template <class T>
JAGGED_DEVICE_INLINE void atomic_add(T* word, std::type_identity_t<T> value) {
  atomicAdd(word, value);
}

template <class T>
JAGGED_DEVICE_INLINE void atomic_min(T* word, std::type_identity_t<T> value) {
  atomicMin(word, value);
}

template <class T>
JAGGED_DEVICE_INLINE void atomic_max(T* word, std::type_identity_t<T> value) {
  atomicMax(word, value);
}

JAGGED_DEVICE_INLINE void atomic_or(int* word, int bits) { atomicOr(word, bits); }

JAGGED_DEVICE_INLINE unsigned atomic_exchange(unsigned* word, unsigned value) {
  return atomicExch(word, value);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
