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

inline bool is_captured(cudaStream_t stream) noexcept {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  ignore_cuda(cudaStreamIsCapturing(stream, &status));  // a bad stream fails its next use
  return status != cudaStreamCaptureStatusNone;
}

/// Makes a device current for a while, for destructors, which may run on any thread.
class OnDevice {
 public:
  explicit OnDevice(int device) : before_(device) {
    ignore_cuda(cudaGetDevice(&before_));
    switched_ = before_ != device;
    if (switched_) ignore_cuda(cudaSetDevice(device));
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (switched_) ignore_cuda(cudaSetDevice(before_));
  }

 private:
  int before_;
  bool switched_;
};

/// Lets this thread wait for what is no part of a capture that is under way.
class OutsideCapture {
 public:
  OutsideCapture() { ignore_cuda(cudaThreadExchangeStreamCaptureMode(&mode_)); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { ignore_cuda(cudaThreadExchangeStreamCaptureMode(&mode_)); }

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// The default streams are those of the current device, so work would go to the wrong one in
/// silence.
inline void require_current(int device) {
  int current = 0;
  check_cuda(cudaGetDevice(&current), "cudaGetDevice");
  if (current == device) return;
  fail<DeviceError>("this executor was made on GPU ", device, ", but GPU ", current,
                    " is current; call cudaSetDevice(", device, ") on this thread");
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
