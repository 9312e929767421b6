// What every vendor's executor keeps for its kernels.
#pragma once

#include <jagged/core/status.hpp>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// A base class of the executor, so that argument-dependent lookup searches this namespace.
struct Primitives {};

/// An executor's words on the device. Between kernels, all but the first are zero.
struct Counters {
  unsigned long long skipped_ids;
  unsigned finished_blocks;
  unsigned largest;
  std::uint32_t status_lock;
};

/// What a launch needs to know of its executor.
template <class Stream>
struct LaunchContextFor {
  Stream stream;
  int multiprocessors;
  Faults faults;
  Counters* counters;
};

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
