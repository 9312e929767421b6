#pragma once

#include <cstdint>

namespace test {

/// How often this thread has called the ordinary `operator new`.
std::int64_t heap_allocations();

}  // namespace test
