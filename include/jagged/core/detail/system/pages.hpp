// What the system is told about memory.
#pragma once

#include <jagged/core/config.hpp>

#ifdef JAGGED_HAS_POSIX
#include <sys/mman.h>
#endif
#ifdef JAGGED_POISON
#include <sanitizer/asan_interface.h>
#endif

namespace jagged::detail {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Asks for transparent huge pages. A refusal costs only speed, so it is ignored.
inline void advise_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t bytes) {
#if defined(JAGGED_HAS_POSIX) && defined(MADV_HUGEPAGE)
  ::madvise(start, bytes, MADV_HUGEPAGE);
#endif
}

/// Shows AddressSanitizer the bounds that it cannot see: those of pieces of scratch, and of mapped
/// files. It takes JAGGED_POISON, since every file of a program must then have it.
inline void poison([[maybe_unused]] const void* start, [[maybe_unused]] std::size_t bytes,
                   [[maybe_unused]] bool poisoned) {
#ifdef JAGGED_POISON
  (poisoned ? __asan_poison_memory_region : __asan_unpoison_memory_region)(start, bytes);
#endif
}

}  // namespace jagged::detail
