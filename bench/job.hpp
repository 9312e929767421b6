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

template <class Function>
Job* make_job(Function function) {
  return new Job(std::move(function));
}

}  // namespace bench
