// What cuda_hip/ needs of CUDA's runtime, beyond a prefix for its names.
#pragma once

#include <jagged/core/error.hpp>
#include <jagged/core/span.hpp>
#include <jagged/gpu/cuda/intrinsics.cuh>

#define JAGGED_API(name) cuda##name
#define JAGGED_API_PREFIX "cuda"
#define JAGGED_GPU_NAMESPACE gpu

namespace jagged {

/// Lets a `thrust::device_vector` convert to a device Span. Its pointer is known by what Thrust's
/// cast makes of it, since including Thrust would double the time to compile this.
template <class Pointer>
  requires requires(Pointer pointer) {
    { device_pointer_cast(pointer) } -> std::same_as<Pointer>;
  }
struct detail::PointerTraits<Pointer> {
  using element_type = std::remove_pointer_t<typename Pointer::raw_pointer>;
  using space_type = Device;
  static element_type* raw(Pointer pointer) { return pointer.get(); }
};

}  // namespace jagged

namespace jagged::detail::gpu_backend {

using DeviceProperties = cudaDeviceProp;

inline constexpr Index most_blocks = INT32_MAX;
inline constexpr auto out_of_memory = cudaErrorMemoryAllocation;
inline constexpr auto multiprocessor_count = cudaDevAttrMultiProcessorCount;

inline std::string version_text(int version) {
  return message(version / 1000, ".", version % 1000 / 10);
}

inline std::string missing_architecture() {
  int device = 0, major = 0, minor = 0;
  cudaGetDevice(&device);
  cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device);
  cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device);
  return message("this program has no code that the GPU's driver can run on sm_", major, minor,
                 "; compile with -arch=sm_", major, minor);
}

inline std::string explain(cudaError_t error) {
  switch (error) {
    case cudaErrorInsufficientDriver:
    case cudaErrorStubLibrary: {
      int driver = 0;
      cudaDriverGetVersion(&driver);
      if (driver == 0 || error == cudaErrorStubLibrary) return "no NVIDIA driver is installed";
      return message("the NVIDIA driver supports CUDA ", version_text(driver),
                     ", but this program was built with CUDA ", version_text(CUDART_VERSION));
    }
    case cudaErrorNoDevice:
      return "the NVIDIA driver finds no GPU; check CUDA_VISIBLE_DEVICES";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
      return missing_architecture();
    default:
      return cudaGetErrorString(error);
  }
}

inline cudaError_t allocate_pinned(void** pointer, std::size_t bytes) {
  return cudaHostAlloc(pointer, bytes, cudaHostAllocMapped);
}

inline cudaError_t free_pinned(void* pointer) { return cudaFreeHost(pointer); }

/// Keeps managed memory on the host, mapped for a device.
inline cudaError_t advise_on_host(void* pointer, std::size_t bytes, int device) {
  const cudaError_t error = cudaMemAdvise(pointer, bytes, cudaMemAdviseSetPreferredLocation,
                                          cudaMemLocation{cudaMemLocationTypeHost, 0});
  const cudaError_t later = cudaMemAdvise(pointer, bytes, cudaMemAdviseSetAccessedBy,
                                          cudaMemLocation{cudaMemLocationTypeDevice, device});
  return error != cudaSuccess ? error : later;
}

/// Unlike `<<<>>>`, returns this launch's error and not one that the caller left pending.
template <class... Parameters, class... Arguments>
cudaError_t start_kernel(void (*kernel)(Parameters...), unsigned blocks, cudaStream_t stream,
                         const Arguments&... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(blocks);
  config.blockDim = dim3(tuning::block_threads);
  config.stream = stream;
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace jagged::detail::gpu_backend
