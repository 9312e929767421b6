#pragma once

#include <cstdlib>
#include <string>

namespace test {

/// The path of a file under tests/. A program that runs away from its sources is told where they
/// are.
inline std::string test_file(const std::string& name) {
  const char* const moved = std::getenv("JAGGED_TESTS_DIR");  // NOLINT(concurrency-mt-unsafe)
  return std::string(moved != nullptr ? moved : JAGGED_TESTS_DIR) + "/" + name;
}

}  // namespace test
