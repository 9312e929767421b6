// The ranks that a test was started on. Each test program links one transport.
#pragma once

#include <chrono>
#include <cstdlib>
#include <string>

#include <jagged/dist/comm/communicator.hpp>

namespace test {

const jagged::Communicator& world();

/// Short only where a test plays a lost rank.
inline std::chrono::duration<double> time_limit() {
  const char* const seconds = std::getenv("TIME_LIMIT");
  return std::chrono::seconds(seconds != nullptr ? std::stoi(seconds) : 600);
}

}  // namespace test
