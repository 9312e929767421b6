#include <jagged/sycl.hpp>

#include "lookup.hpp"

void run_on_gpu(const Settings& settings) {
  if (settings.device != "sycl") refuse_device(settings);
  const jagged::sycl::Executor exec(jagged::sycl::make_queue());
  std::fprintf(stderr, "kernel: sycl, device: %s\n", exec.device_name().c_str());
  look_up_file(exec, settings);
}
