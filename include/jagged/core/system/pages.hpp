// Huge pages, where the system has them.
#pragma once

#include <cstddef>

#include <jagged/core/config.hpp>

#ifdef JAGGED_HAS_POSIX
#include <sys/mman.h>
#endif

namespace jagged::detail {

inline constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Asks for transparent huge pages. A refusal costs only speed, so it is ignored.
inline void advise_huge_pages([[maybe_unused]] void* start, [[maybe_unused]] std::size_t bytes) {
#if defined(JAGGED_HAS_POSIX) && defined(MADV_HUGEPAGE)
  ::madvise(start, bytes, MADV_HUGEPAGE);
#endif
}

}  // namespace jagged::detail
