// Prefetches for a CPU. A prefetch cannot fault, so there need be no memory at its address.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged::detail {

inline constexpr Index cache_line = 64;

/// Intel's servers can have several times as many misses in flight to L2 as to L1.
enum class Cache { l1 = 3, l2 = 2 };

/// The address is a number, since no pointer may be formed outside an array.
template <Cache Level>
__attribute__((always_inline)) inline void prefetch_line(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(Level));
  asm volatile("");  // or g++ deletes a loop that does nothing else
}

/// `bytes` from `ahead` bytes past `start`.
template <Cache Level = Cache::l1>
__attribute__((always_inline)) inline void prefetch(const void* start, Index ahead,
                                                    Index bytes = 1) {
  const std::uintptr_t first = address_of(start) + to_size(ahead);
  for (Index at = 0; at < bytes; at += cache_line) prefetch_line<Level>(first + to_size(at));
}

}  // namespace jagged::detail
