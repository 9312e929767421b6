// Linked into every GPU test, so that with no GPU it is skipped as a whole, never passed.
#include <string>

#include <jagged/gpu/cuda_hip/runtime.cuh>

namespace test {

[[noreturn]] void skip_all(const std::string& reason);

const bool have_gpu = [] {
  int count = 0;
  if (JAGGED_API(GetDeviceCount)(&count) != JAGGED_API(Success) || count == 0) {
    skip_all("there is no GPU, and JAGGED_GPU_LAUNCHER does not stand in for one");
  }
  return true;
}();

}  // namespace test
