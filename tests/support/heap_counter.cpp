#include "support/heap_counter.hpp"

#include <cstdlib>
#include <new>
#include <utility>

namespace {

thread_local std::int64_t ordinary = 0, blocks = 0, until_failure = -1;
thread_local bool stays_out = false;

#ifdef _WIN32
void* system_allocate(std::size_t bytes, std::size_t alignment) {
  return _aligned_malloc(bytes, alignment);
}
void system_free(void* pointer) { _aligned_free(pointer); }
#else
void* system_allocate(std::size_t bytes, std::size_t alignment) {
  void* pointer = nullptr;
  return posix_memalign(&pointer, alignment, bytes) == 0 ? pointer : nullptr;
}
void system_free(void* pointer) { std::free(pointer); }
#endif

void* take(std::size_t bytes, std::size_t alignment) {
  const bool fails = until_failure == 0;
  if (until_failure >= 0 && !(fails && stays_out)) --until_failure;
  if (fails) return nullptr;
  void* const pointer = system_allocate(bytes, alignment);
  blocks += pointer != nullptr ? 1 : 0;
  return pointer;
}

void give_back(void* pointer) {
  blocks -= pointer != nullptr ? 1 : 0;
  system_free(pointer);
}

void* or_throw(void* pointer) { return pointer != nullptr ? pointer : throw std::bad_alloc(); }

}  // namespace

std::int64_t test::heap_allocations() { return ordinary; }
std::int64_t test::heap_blocks() { return blocks; }
std::int64_t test::fail_allocation_after(std::int64_t count, bool for_good) {
  stays_out = for_good;
  return std::exchange(until_failure, count);
}

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++ordinary;
  return take(bytes, __STDCPP_DEFAULT_NEW_ALIGNMENT__);
}

void* operator new(std::size_t bytes, std::align_val_t alignment,
                   const std::nothrow_t& /*tag*/) noexcept {
  return take(bytes, static_cast<std::size_t>(alignment));
}

void* operator new(std::size_t bytes) { return or_throw(operator new(bytes, std::nothrow)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return or_throw(operator new(bytes, alignment, std::nothrow));
}

void operator delete(void* pointer) noexcept { give_back(pointer); }
void operator delete(void* pointer, std::size_t /*bytes*/) noexcept { give_back(pointer); }
void operator delete(void* pointer, std::align_val_t /*alignment*/) noexcept { give_back(pointer); }
void operator delete(void* pointer, std::size_t /*bytes*/,
                     std::align_val_t /*alignment*/) noexcept {
  give_back(pointer);
}
