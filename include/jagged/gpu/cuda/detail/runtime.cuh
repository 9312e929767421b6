// Calls to the CUDA runtime, with errors that say what is missing.
#pragma once

#include <cuda_runtime.h>

#include <jagged/core/error.hpp>

namespace jagged::detail {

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

/// Throws a failure, and leaves it no longer pending for the caller's own cudaGetLastError.
inline void check_cuda(cudaError_t error, std::string_view call) {
  if (error == cudaSuccess) return;
  const std::string cause = explain(error);
  cudaGetLastError();
  fail<DeviceError>(call, ": ", cause, " (", cudaGetErrorName(error), ")");
}

/// For destructors, which may run after the runtime has shut down.
inline void ignore_cuda(cudaError_t error) noexcept {
  if (error != cudaSuccess) cudaGetLastError();
}

inline bool is_captured(cudaStream_t stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  check_cuda(cudaStreamIsCapturing(stream, &status), "cudaStreamIsCapturing");
  return status != cudaStreamCaptureStatusNone;
}

/// Unlike `<<<>>>`, reports this launch's error and not one that the caller left pending.
template <class... Parameters, class... Arguments>
void launch(std::string_view name, void (*kernel)(Parameters...), Index blocks, int threads,
            cudaStream_t stream, const Arguments&... arguments) {
  if (blocks == 0) return;
  if (blocks > INT32_MAX) fail<OverflowError>(name, ": ", blocks, " blocks exceed a CUDA grid");
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(static_cast<unsigned>(threads));
  config.stream = stream;
  check_cuda(cudaLaunchKernelEx(&config, kernel, arguments...), name);
}

}  // namespace jagged::detail
