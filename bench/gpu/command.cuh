// The commands of our side of the GPU benchmark, which program.py gives. A case prints JSON.
//
//   gpu_bench                              the names of the cases
//   gpu_bench gpu                          the device's name, if it is a GPU
//   gpu_bench CASE small|full count CALLS  only makes the calls, for an interpreter or a profiler
//   gpu_bench CASE small|full time FOLDER  checks it, and leaves the peers' inputs there. Then it
//                                          says "ready", and times it when a line comes in; so
//                                          cases are made side by side, and timed alone
#pragma once

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <sstream>
#include <string>
#include <vector>

#include "case.cuh"
#ifdef JAGGED_CUDA_COMPILER
#include "graph.cuh"
#endif

namespace bench {

/// The median. All calls are queued before any is waited for, so the host runs ahead.
inline double seconds_of(const Executor& exec, const std::function<void()>& call, int calls) {
  std::vector<Moment> ends(calls + 1);
  for (Moment& end : ends) {
    call();
    end.record(exec);
  }
  exec.synchronize();
  std::vector<double> times(calls);
  for (int i = 0; i < calls; ++i) times[i] = ends[i + 1].seconds_after(ends[i]);
  std::ranges::sort(times);
  return times[calls / 2];
}

template <class T>
void save(const std::string& path, const std::vector<T>& list) {
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(list.data()), std::ssize(list) * Index{sizeof(T)});
  if (!file.flush()) throw std::runtime_error("cannot write " + path);
}

/// Returns fields of a JSON object.
inline std::string measure(const Executor& exec, const Case& work, bool small,
                           const std::string& folder) {
  work.run();
  save(folder + "/result", work.check());
  for (const auto& [name, list] : work.inputs) save((folder + "/").append(name), list);
  std::cout << "ready" << std::endl;  // NOLINT(performance-avoid-endl)
  std::cin.get();

  const int calls = small ? 1 : 31;
  const Index bytes = small ? 1 << 16 : 1 << 30;
  jagged::Buffer<char, jagged::Device> from(exec, bytes, jagged::uninitialized),
      to(exec, bytes, jagged::uninitialized);
  const double copy = seconds_of(exec, [&] { jagged::copy(exec, from, to); }, calls);
  std::ostringstream fields;
  fields << R"("seconds": )" << seconds_of(exec, work.run, calls) << R"(, "copy_seconds": )" << copy
         << R"(, "copy_bytes": )" << 2 * bytes << ", ";
  if (work.cub) {
    fields << R"("cub_seconds": )" << seconds_of(exec, work.cub, calls) << ", ";
    work.check();
  }
  return fields.str();
}

/// Returns fields of a JSON object, with what an interpreter does not count.
inline std::string make_calls(const Executor& exec, const Case& work, bool small, int calls) {
  if (small) exec.reserve_scratch(Index{1} << 25);  // so that the first call is a warm one
  for (int call = 0; call < calls; ++call) work.run();
  exec.synchronize();
  std::ostringstream fields;
  if (!small) return {};
  if (work.imbalance) fields << R"("imbalance": )" << work.imbalance() << ", ";
#ifdef JAGGED_CUDA_COMPILER
  if (!work.is_graph) fields << R"("graph_nodes": )" << Graph(exec, work.run).nodes() << ", ";
#endif
  return fields.str();
}

/// Returns the exit status.
inline int run_command(const Cases& cases, const std::vector<std::string>& words) try {
  if (words.empty()) {
    for (const auto& [name, make] : cases) std::cout << name << '\n';
    return 0;
  }
  if (words[0] == "gpu") {
    if (const Executor exec = make_executor(); is_gpu(exec))
      std::cout << exec.device_name() << '\n';
    return 0;
  }
  if (words.size() != 4 || !cases.contains(words[0]))
    throw std::invalid_argument("start this through bench/run --gpu");

  const Executor exec = make_executor();
  const bool small = words[1] == "small";
  const Case work = cases.at(words[0])(exec, small);
  const std::string fields = words[2] == "time"
                                 ? measure(exec, work, small, words[3])
                                 : make_calls(exec, work, small, std::stoi(words[3]));

  const Index bytes = work.read_bytes + work.written_bytes;
  std::cout << "{" << fields << R"("device": ")" << exec.device_name() << R"(", "read_bytes": )"
            << work.read_bytes << R"(, "bytes": )" << bytes << R"(, "unique_bytes": )"
            << bytes - work.repeated_bytes << "}\n";
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}

}  // namespace bench
