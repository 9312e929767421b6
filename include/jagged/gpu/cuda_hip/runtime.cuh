// Calls to the runtime of CUDA or of HIP, which differ in little but the prefix of their names.
#pragma once

#include <jagged/core/config.hpp>

#ifdef JAGGED_HIP_COMPILER
#include <jagged/gpu/hip/runtime.cuh>
#else
#include <jagged/gpu/cuda/runtime.cuh>
#endif

/// Makes a call, and throws its failure under its name.
#define JAGGED_CHECKED(name, ...)                                                 \
  ::jagged::detail::JAGGED_GPU_BACKEND::check_call(JAGGED_API(name)(__VA_ARGS__), \
                                                   JAGGED_API_PREFIX #name)

namespace jagged::detail::JAGGED_GPU_BACKEND {

using Stream = JAGGED_API(Stream_t);
using Failure = JAGGED_API(Error_t);

/// What every supported GPU takes in a kernel's parameters.
inline constexpr Index most_parameter_bytes = 4096;

inline void clear_failure() noexcept { static_cast<void>(JAGGED_API(GetLastError)()); }

/// Throws a failure, and leaves it no longer pending for the caller's own GetLastError.
inline void check_call(Failure error, std::string_view call) {
  if (error == JAGGED_API(Success)) return;
  const std::string cause = explain(error);
  clear_failure();
  fail<DeviceError>(call, ": ", cause, " (", JAGGED_API(GetErrorName)(error), ")");
}

/// For destructors, which may run after the runtime has shut down.
inline void ignore_failure(Failure error) noexcept {
  if (error != JAGGED_API(Success)) clear_failure();
}

inline bool is_captured(Stream stream) noexcept {
  JAGGED_API(StreamCaptureStatus) status = JAGGED_API(StreamCaptureStatusNone);
  ignore_failure(
      JAGGED_API(StreamIsCapturing)(stream, &status));  // a bad stream fails its next use
  return status != JAGGED_API(StreamCaptureStatusNone);
}

inline std::string name_of(int device) {
  DeviceProperties properties{};
  JAGGED_CHECKED(GetDeviceProperties, &properties, device);
  return properties.name;
}

/// Makes a device current for a while, for destructors, which may run on any thread.
class OnDevice {
 public:
  explicit OnDevice(int device) : before_(device) {
    ignore_failure(JAGGED_API(GetDevice)(&before_));
    switched_ = before_ != device;
    if (switched_) ignore_failure(JAGGED_API(SetDevice)(device));
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (switched_) ignore_failure(JAGGED_API(SetDevice)(before_));
  }

 private:
  int before_;
  bool switched_;
};

/// Lets this thread wait for what is no part of a capture that is under way.
class OutsideCapture {
 public:
  OutsideCapture() { ignore_failure(JAGGED_API(ThreadExchangeStreamCaptureMode)(&mode_)); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;
  ~OutsideCapture() { ignore_failure(JAGGED_API(ThreadExchangeStreamCaptureMode)(&mode_)); }

 private:
  JAGGED_API(StreamCaptureMode) mode_ = JAGGED_API(StreamCaptureModeRelaxed);
};

/// The default streams are those of the current device, so work would go to the wrong one in
/// silence.
inline void require_current(int device) {
  int current = 0;
  JAGGED_CHECKED(GetDevice, &current);
  if (current == device) return;
  fail<DeviceError>("this executor was made on GPU ", device, ", but GPU ", current,
                    " is current; call " JAGGED_API_PREFIX "SetDevice(", device,
                    ") on this thread");
}

template <auto Kernel, class... Arguments>
void launch(std::string_view name, Index blocks, Stream stream, const Arguments&... arguments) {
  if (blocks == 0) return;
  if (blocks > most_blocks) fail<OverflowError>(name, ": ", blocks, " blocks exceed a GPU's grid");
  check_call(start_kernel(Kernel, static_cast<unsigned>(blocks), stream, arguments...), name);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
