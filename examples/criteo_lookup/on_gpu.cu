#include <jagged/gpu.cuh>

#include "lookup.hpp"

void run_on_gpu(const Settings& settings) {
  const jagged::gpu::Executor exec{cudaStreamLegacy};
  cudaDeviceProp device{};
  cudaGetDeviceProperties(&device, 0);
  std::fprintf(stderr, "kernel: cuda, device: %s\n", device.name);
  look_up_file(exec, settings);
}
