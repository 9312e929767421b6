// Where owners get their memory.
#pragma once

#include <new>

#include <jagged/core/detail/system/pages.hpp>
#include <jagged/core/error.hpp>

namespace jagged {

/// A back end's queue of work: a `cudaStream_t`, a `hipStream_t` or a `sycl::queue*`; null on the
/// CPU.
using StreamHandle = void*;

/// Derive from this to give an executor your own allocator. Owners may be destroyed on any
/// thread, so `deallocate` must be thread-safe.
template <class Space>
class MemoryResource {
 public:
  MemoryResource() = default;
  MemoryResource(const MemoryResource&) = delete;
  MemoryResource& operator=(const MemoryResource&) = delete;
  virtual ~MemoryResource() = default;

  /// Returns `bytes` (never 0) aligned to at least 16, usable by later work on `stream`, or throws.
  virtual void* allocate(std::size_t bytes, StreamHandle stream) = 0;

  /// Takes back memory that work already queued on `stream` may still be using.
  virtual void deallocate(void* pointer, std::size_t bytes, StreamHandle stream) noexcept = 0;
};

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated"  // its implicit copies, which clang would warn of

/// A resource, and the stream that orders its allocations. Copies keep the resource alive.
template <class Space>
struct Allocator {
  /// Where the memory comes from.
  std::shared_ptr<MemoryResource<Space>> resource;
  /// The work in whose order it is taken and given back.
  StreamHandle stream = nullptr;

  /// Out of line, or each temporary would bring its own copy of the code that drops a share. So a
  /// move copies, as an aggregate can declare no constructor.
  JAGGED_NOINLINE ~Allocator() = default;
};

#pragma GCC diagnostic pop

/// The default host memory: aligned to cache lines, and on huge pages from 2 MiB up, which spares
/// a lookup in a large table most of its TLB misses.
class HostResource final : public MemoryResource<Host> {
 public:
  void* allocate(std::size_t bytes, StreamHandle /*stream*/) override {
    void* const pointer = ::operator new(bytes, alignment(bytes), std::nothrow);
    if (pointer == nullptr) detail::fail<OutOfMemory>("cannot allocate ", bytes, " host bytes");
    if (bytes >= detail::huge_page_bytes) detail::advise_huge_pages(pointer, bytes);
    return pointer;
  }

  void deallocate(void* pointer, std::size_t bytes, StreamHandle /*stream*/) noexcept override {
    ::operator delete(pointer, alignment(bytes));
  }

 private:
  static std::align_val_t alignment(std::size_t bytes) {
    return std::align_val_t{bytes >= detail::huge_page_bytes ? detail::huge_page_bytes : 64};
  }
};

/// The allocator of host owners that are made without an executor.
JAGGED_NOINLINE inline const Allocator<Host>& host_allocator() {
  // Never destroyed, so its owners need not count their shares.
  static const auto* const allocator =
      new Allocator<Host>{{std::shared_ptr<const void>(), new HostResource}};
  return *allocator;
}

}  // namespace jagged
