// Linked into every GPU test, so that with no GPU it is skipped as a whole, never passed.
#include <string>

#include <cuda_runtime.h>

namespace test {

[[noreturn]] void skip_all(const std::string& reason);

const bool have_gpu = [] {
  int count = 0;
  if (cudaGetDeviceCount(&count) != cudaSuccess || count == 0) {
    skip_all("there is no GPU, and JAGGED_GPU_LAUNCHER does not stand in for one");
  }
  return true;
}();

}  // namespace test
