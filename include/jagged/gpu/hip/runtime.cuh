// What cuda_hip/ needs of HIP's runtime, beyond a prefix for its names.
#pragma once

#include <jagged/core/error.hpp>
#include <jagged/gpu/hip/intrinsics.cuh>

#define JAGGED_API(name) hip##name
#define JAGGED_API_PREFIX "hip"
#define JAGGED_GPU_NAMESPACE experimental::hip

namespace jagged {

namespace experimental::hip {}
namespace gpu = experimental::hip;

namespace detail::hip_backend {

using DeviceProperties = hipDeviceProp_t;

/// A grid's threads are counted in 32 bits.
inline constexpr Index most_blocks = UINT32_MAX / tuning::block_threads;
inline constexpr auto out_of_memory = hipErrorOutOfMemory;
inline constexpr auto multiprocessor_count = hipDeviceAttributeMultiprocessorCount;

inline std::string explain(hipError_t error) {
  switch (error) {
    case hipErrorInsufficientDriver:
    case hipErrorNoDevice:
    case hipErrorInvalidDevice:
      return "HIP finds no such AMD GPU; check the amdgpu driver, /dev/kfd and HIP_VISIBLE_DEVICES";
    case hipErrorNoBinaryForGpu:
      return "this program has no code for the GPU; compile with the --offload-arch that rocminfo "
             "shows";
    default:
      return hipGetErrorString(error);
  }
}

/// Later compilers no longer say what width they compile for.
inline void require_warp_width(int device) {
  int width = 0;
  if (hipDeviceGetAttribute(&width, hipDeviceAttributeWarpSize, device) == hipSuccess &&
      width == tuning::warp_threads)
    return;
  fail<DeviceError>("hip::Executor: this GPU's wavefronts have ", width, " lanes, not ",
                    tuning::warp_threads, "; define JAGGED_WARP_THREADS as that");
}

/// Coherent, so that the host sees a kernel's error with no wait.
inline hipError_t allocate_pinned(void** pointer, std::size_t bytes) {
  return hipHostMalloc(pointer, bytes, hipHostMallocMapped | hipHostMallocCoherent);
}

inline hipError_t free_pinned(void* pointer) { return hipHostFree(pointer); }

inline hipError_t advise_on_host(void* pointer, std::size_t bytes, int device) {
  const hipError_t error =
      hipMemAdvise(pointer, bytes, hipMemAdviseSetPreferredLocation, hipCpuDeviceId);
  const hipError_t later = hipMemAdvise(pointer, bytes, hipMemAdviseSetAccessedBy, device);
  return error != hipSuccess ? error : later;
}

/// The runtime is given addresses, so the arguments first take the parameters' own types.
template <class... Parameters>
hipError_t start_kernel(void (*kernel)(Parameters...), unsigned blocks, hipStream_t stream,
                        std::type_identity_t<Parameters>... arguments) {
  void* addresses[] = {&arguments...};
  return hipLaunchKernel(reinterpret_cast<const void*>(kernel), dim3(blocks),
                         dim3(tuning::block_threads), addresses, 0, stream);
}

}  // namespace detail::hip_backend
}  // namespace jagged
