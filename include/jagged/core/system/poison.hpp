// Shows AddressSanitizer the bounds that it cannot see: those of pieces of scratch, and of mapped
// files. It takes JAGGED_POISON, since every file of a program must then have it.
#pragma once

#include <cstddef>

#ifdef JAGGED_POISON
#include <sanitizer/asan_interface.h>
#endif

namespace jagged::detail {

inline void poison([[maybe_unused]] const void* start, [[maybe_unused]] std::size_t bytes) {
#ifdef JAGGED_POISON
  __asan_poison_memory_region(start, bytes);
#endif
}

inline void unpoison([[maybe_unused]] const void* start, [[maybe_unused]] std::size_t bytes) {
#ifdef JAGGED_POISON
  __asan_unpoison_memory_region(start, bytes);
#endif
}

}  // namespace jagged::detail
