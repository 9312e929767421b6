#include <jagged/gpu.cuh>

#include "lookup.hpp"

void run_on_gpu(const Settings& settings) {
  if (settings.device != "gpu") refuse_device(settings);
  const jagged::gpu::Executor exec{cudaStreamLegacy};
  std::fprintf(stderr, "kernel: cuda, device: %s\n", exec.device_name().c_str());
  look_up_file(exec, settings);
}
