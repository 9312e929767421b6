// The default device and managed memory, which are USM.
#pragma once

#include <map>
#include <mutex>

#include <jagged/core/memory.hpp>
#include <jagged/gpu/sycl/runtime.cuh>

namespace jagged::detail::sycl_backend {

inline constexpr std::size_t usm_alignment = 256;

inline void wait_and_free(void* pointer, ::sycl::queue queue) noexcept {
  ignore_failure([&] {
    queue.wait();
    ::sycl::free(pointer, queue);
  });
}

}  // namespace jagged::detail::sycl_backend

namespace jagged::sycl {

/// The queue behind the handle that a MemoryResource is given.
inline ::sycl::queue& queue_of(StreamHandle stream) { return *static_cast<::sycl::queue*>(stream); }

/// Device memory in the order of a queue. It keeps what is freed for that queue's later work, so a
/// warm step takes nothing from the driver, and never waits. Destroying it does wait.
class PoolResource final : public MemoryResource<Device> {
 public:
  ~PoolResource() override { release(); }

  void* allocate(std::size_t bytes, StreamHandle stream) override {
    const ::sycl::queue& queue = queue_of(stream);
    const std::size_t size = block_size(bytes);
    void* pointer = take_spare(size, queue);
    if (pointer == nullptr) pointer = allocate_new(size, queue);
    if (pointer == nullptr) {
      release();
      pointer = allocate_new(size, queue);
    }
    if (pointer != nullptr) return pointer;
    detail::fail<OutOfMemory>("cannot allocate ", bytes, " device bytes: the device has ",
                              queue.get_device().get_info<::sycl::info::device::global_mem_size>());
  }

  void deallocate(void* pointer, std::size_t bytes, StreamHandle stream) noexcept override try {
    const std::lock_guard lock(mutex_);
    spare_.emplace(block_size(bytes), Block{pointer, queue_of(stream)});
  } catch (const std::bad_alloc&) {
    detail::vendor::wait_and_free(pointer, queue_of(stream));
  }

 private:
  struct Block {
    void* pointer;
    ::sycl::queue queue;
  };

  /// At most an eighth more, so that results of nearly one size can take turns in a block.
  static std::size_t block_size(std::size_t bytes) {
    return detail::round_up(bytes,
                            std::clamp<std::size_t>(std::bit_floor(bytes) / 8, 256, 1 << 25));
  }

  static void* allocate_new(std::size_t size, const ::sycl::queue& queue) {
    return detail::vendor::check_call("sycl::malloc_device", [&] {
      return ::sycl::aligned_alloc_device(detail::vendor::usm_alignment, size, queue);
    });
  }

  void* take_spare(std::size_t size, const ::sycl::queue& queue) {
    const std::lock_guard lock(mutex_);
    for (auto [block, end] = spare_.equal_range(size); block != end; ++block) {
      if (block->second.queue == queue) return spare_.extract(block).mapped().pointer;
    }
    return nullptr;
  }

  void release() noexcept {
    const std::lock_guard lock(mutex_);
    for (const auto& [size, block] : spare_)
      detail::vendor::wait_and_free(block.pointer, block.queue);
    spare_.clear();
  }

  std::mutex mutex_;
  std::multimap<std::size_t, Block> spare_;
};

/// Host USM, of which a kernel reads just the rows that it needs over the bus. Shared USM would
/// migrate whole tables. Freeing waits for the queue.
class ManagedResource final : public MemoryResource<Device> {
 public:
  void* allocate(std::size_t bytes, StreamHandle stream) override {
    void* const pointer = detail::vendor::check_call("sycl::malloc_host", [&] {
      return ::sycl::aligned_alloc_host(detail::vendor::usm_alignment, bytes, queue_of(stream));
    });
    if (pointer != nullptr) return pointer;
    detail::fail<OutOfMemory>("cannot allocate ", bytes, " bytes of managed memory");
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, StreamHandle stream) noexcept override {
    detail::vendor::wait_and_free(pointer, queue_of(stream));
  }
};

}  // namespace jagged::sycl
