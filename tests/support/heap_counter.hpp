// Watches, and can fail, this thread's calls to `operator new`.
#pragma once

#include <cstdint>

namespace test {

/// How often it has called the ordinary one.
std::int64_t heap_allocations();

/// The blocks that it has taken, aligned ones too, less those that it has given back.
std::int64_t heap_blocks();

/// Lets `count` allocations succeed and fails the next; -1 fails none. Returns what was left of the
/// last count, which is -1 once its failure has come. `for_good` fails all later ones too.
std::int64_t fail_allocation_after(std::int64_t count, bool for_good = false);

}  // namespace test
