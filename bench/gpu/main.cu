// Our side of the GPU benchmark, for program.py to drive. Prints a JSON object.
//
//   gpu_bench                              the names of the cases
//   gpu_bench CASE small|full count CALLS  only makes the calls, for an interpreter to count
//   gpu_bench CASE small|full time FOLDER  checks and times it, and leaves the peers' inputs there
#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "embedding_cases.cuh"
#include "ops_cases.cuh"

namespace {

using bench::Index;
using jagged::detail::check_cuda;

/// The median. All calls are queued before any is waited for, so the host runs ahead.
double seconds_of(const bench::Executor& exec, const std::function<void()>& call, int calls) {
  std::vector<cudaEvent_t> events(calls + 1);
  for (cudaEvent_t& event : events) check_cuda(cudaEventCreate(&event), "cudaEventCreate");
  for (cudaEvent_t event : events) {
    call();
    check_cuda(cudaEventRecord(event, exec.stream()), "cudaEventRecord");
  }
  exec.synchronize();
  std::vector<float> times(calls);
  for (int i = 0; i < calls; ++i)
    check_cuda(cudaEventElapsedTime(&times[i], events[i], events[i + 1]), "cudaEventElapsedTime");
  for (cudaEvent_t event : events) check_cuda(cudaEventDestroy(event), "cudaEventDestroy");
  std::ranges::sort(times);
  return times[calls / 2] / 1e3;
}

template <class T>
void save(const std::string& path, const std::vector<T>& list) {
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(list.data()), std::ssize(list) * Index{sizeof(T)});
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

void measure(const bench::Executor& exec, const bench::Case& work, bool small,
             const std::string& folder) {
  work.run();
  save(folder + "/result", work.check());
  for (const auto& [name, list] : work.inputs) save((folder + "/").append(name), list);

  const int calls = small ? 1 : 31;
  const Index bytes = small ? 1 << 16 : 1 << 30;
  jagged::Buffer<char, jagged::Device> from(exec, bytes, jagged::uninitialized),
      to(exec, bytes, jagged::uninitialized);
  const double copy = seconds_of(exec, [&] { jagged::copy(exec, from, to); }, calls);
  std::cout << R"("seconds": )" << seconds_of(exec, work.run, calls) << R"(, "copy_seconds": )"
            << copy << R"(, "copy_bytes": )" << 2 * bytes << ", ";
  if (!work.cub) return;
  std::cout << R"("cub_seconds": )" << seconds_of(exec, work.cub, calls) << ", ";
  work.check();
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  bench::Cases cases = bench::embedding_cases();
  cases.merge(bench::ops_cases());
  if (words.empty()) {
    for (const auto& [name, make] : cases) std::cout << name << '\n';
    return 0;
  }
  if (words.size() != 4 || !cases.contains(words[0]))
    throw std::invalid_argument("start this through bench/run --gpu");

  const bench::Executor exec{cudaStreamPerThread};
  const bool small = words[1] == "small";
  const bench::Case work = cases.at(words[0])(exec, small);
  std::cout << "{";
  if (words[2] == "time") {
    measure(exec, work, small, words[3]);
  } else {
    for (int call = 0; call < std::stoi(words[3]); ++call) work.run();
    exec.synchronize();
  }
  cudaDeviceProp device{};
  check_cuda(cudaGetDeviceProperties(&device, 0), "cudaGetDeviceProperties");
  const Index bytes = work.read_bytes + work.written_bytes;
  std::cout << R"("device": ")" << device.name << R"(", "read_bytes": )" << work.read_bytes
            << R"(, "bytes": )" << bytes << R"(, "unique_bytes": )" << bytes - work.repeated_bytes
            << "}\n";
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
