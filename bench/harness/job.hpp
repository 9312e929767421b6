// The C interface through which Python times C++: a `make_` function prepares a Job outside the
// timed region, and `run_job` does one call of it.
#pragma once

#include <functional>
#include <utility>

#include <jagged/openmp.hpp>

#define JAGGED_EXPORT extern "C" __attribute__((visibility("default")))

namespace bench {

using jagged::Index;

/// Takes the number of the input to use.
using Job = std::function<void(Index)>;

/// The executor that `set_executor` chose.
const jagged::cpu::Executor& executor();

/// Calls `body(first, last)` on a part of `[0, count)` for each thread, unless there is too little.
template <class Body>
void in_equal_parts(Index count, Index item_bytes, const Body& body) {
  const int threads = count * item_bytes < (256 << 10) ? 1 : executor().threads().count;
  if (threads == 1) return body(Index{0}, count);  // even a team of one takes time to start
#pragma omp parallel for num_threads(threads)
  for (int t = 0; t < threads; ++t) body(count * t / threads, count * (t + 1) / threads);
}

template <class Function>
Job* make_job(Function function) {
  return new Job(std::move(function));
}

}  // namespace bench
