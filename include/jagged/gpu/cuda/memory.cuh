// The default device and managed memory, and views of Thrust's.
#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include <jagged/core/memory.hpp>
#include <jagged/core/span.hpp>
#include <jagged/gpu/cuda/detail/runtime.cuh>

namespace jagged {

/// Lets a `thrust::device_vector` convert to a device Span. Its pointer is known by what Thrust's
/// cast makes of it, since including Thrust would double the time to compile this.
template <class Pointer>
  requires requires(Pointer pointer) {
    { device_pointer_cast(pointer) } -> std::same_as<Pointer>;
  }
struct detail::PointerTraits<Pointer> {
  using element_type = std::remove_pointer_t<typename Pointer::raw_pointer>;
  using space_type = Device;
  static element_type* raw(Pointer pointer) { return pointer.get(); }
};

namespace detail::gpu_backend {

/// Pools that are out of use. None is ever destroyed: if a free is still queued then, driver 580
/// crashes or hangs in a later pool's allocation, and to wait for the frees would stall the device.
class SparePools {
 public:
  /// A pool that keeps all that is freed.
  static cudaMemPool_t take(int device) {
    cudaMemPool_t pool = all().take_any(device);
    if (pool == nullptr) {
      cudaMemPoolProps properties{};
      properties.allocType = cudaMemAllocationTypePinned;
      properties.location = {cudaMemLocationTypeDevice, device};
      check_cuda(cudaMemPoolCreate(&pool, &properties), "cudaMemPoolCreate");
    }
    keep(pool, UINT64_MAX);
    return pool;
  }

  /// Its memory goes back to the driver: now, or at the first wait after its free has run.
  static void give_back(int device, cudaMemPool_t pool) noexcept try {
    const OutsideCapture scope;
    keep(pool, 0);
    ignore_cuda(cudaMemPoolTrimTo(pool, 0));
    const std::lock_guard lock(all().mutex_);
    all().pools_.emplace(device, pool);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only an empty pool is lost
  }

 private:
  static SparePools& all() {
    static auto* const pools = new SparePools;  // which outlives the program's static owners
    return *pools;
  }

  static void keep(cudaMemPool_t pool, std::uint64_t bytes) {
    ignore_cuda(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &bytes));
  }

  cudaMemPool_t take_any(int device) {
    const std::lock_guard lock(mutex_);
    const auto found = pools_.lower_bound({device, nullptr});
    return found != pools_.end() && found->first == device ? pools_.extract(found).value().second
                                                           : nullptr;
  }

  std::mutex mutex_;
  std::set<std::pair<int, cudaMemPool_t>> pools_;
};

}  // namespace detail::gpu_backend

namespace gpu {

/// A stream-ordered pool on the current device. It keeps what is freed, so a warm step takes
/// nothing from the driver; being its own, it leaves the settings of the default pool alone.
class PoolResource final : public MemoryResource<Device> {
 public:
  PoolResource() {
    detail::check_cuda(cudaGetDevice(&device_), "gpu::PoolResource");
    pool_ = detail::gpu_backend::SparePools::take(device_);
  }

  ~PoolResource() override {
    const detail::OnDevice scope(device_);
    if (!kept_for_graphs_.empty()) detail::ignore_cuda(cudaDeviceSynchronize());
    for (void* const pointer : kept_for_graphs_) detail::ignore_cuda(cudaFree(pointer));
    detail::gpu_backend::SparePools::give_back(device_, pool_);
  }

  void* allocate(std::size_t bytes, StreamHandle stream) override {
    detail::require_current(device_);
    if (std::this_thread::get_id() != maker_) on_many_threads_ = true;
    void* pointer = nullptr;
    const cudaError_t error =
        cudaMallocFromPoolAsync(&pointer, bytes, pool_, static_cast<cudaStream_t>(stream));
    if (error == cudaErrorMemoryAllocation) {
      std::size_t free = 0, total = 0;
      cudaMemGetInfo(&free, &total);
      cudaGetLastError();
      detail::fail<OutOfMemory>("cannot allocate ", bytes, " device bytes: ", free, " of ", total,
                                " are free");
    }
    detail::check_cuda(error, "cudaMallocFromPoolAsync");
    if (detail::is_captured(static_cast<cudaStream_t>(stream))) {
      const std::lock_guard lock(mutex_);
      of_graphs_.insert(pointer);
    }
    return pointer;
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, StreamHandle handle) noexcept override {
    auto* const stream = static_cast<cudaStream_t>(handle);
    const detail::OnDevice scope(device_);
    const bool captured = detail::is_captured(stream);
    {
      // A graph may free only its own memory, and may go on using any other that dies in it.
      const std::lock_guard lock(mutex_);
      if (of_graphs_.erase(pointer) == 0 && captured) return kept_for_graphs_.push_back(pointer);
    }
    // That handle names another stream on each thread.
    if (stream == cudaStreamPerThread && !captured &&
        (on_many_threads_ || std::this_thread::get_id() != maker_)) {
      detail::ignore_cuda(cudaDeviceSynchronize());
    }
    detail::ignore_cuda(cudaFreeAsync(pointer, stream));
  }

 private:
  cudaMemPool_t pool_ = nullptr;
  int device_ = 0;
  std::thread::id maker_ = std::this_thread::get_id();
  std::atomic<bool> on_many_threads_ = false;
  std::mutex mutex_;
  std::set<void*> of_graphs_;
  std::vector<void*> kept_for_graphs_;
};

/// Managed memory that stays on the host, and is mapped for the current device. A kernel then reads
/// just the rows that it needs over the bus, where otherwise each would fault and migrate its whole
/// page. Freeing waits for the device.
class ManagedResource final : public MemoryResource<Device> {
 public:
  void* allocate(std::size_t bytes, StreamHandle /*stream*/) override {
    cudaMemLocation device{cudaMemLocationTypeDevice, 0};
    detail::check_cuda(cudaGetDevice(&device.id), "gpu::ManagedResource");
    void* pointer = nullptr;
    const cudaError_t error = cudaMallocManaged(&pointer, bytes, cudaMemAttachGlobal);
    if (error == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      detail::fail<OutOfMemory>("cannot allocate ", bytes, " bytes of managed memory");
    }
    detail::check_cuda(error, "cudaMallocManaged");
    // A system that cannot take the advice still gives the right results.
    const cudaMemLocation host{cudaMemLocationTypeHost, 0};
    detail::ignore_cuda(cudaMemAdvise(pointer, bytes, cudaMemAdviseSetPreferredLocation, host));
    detail::ignore_cuda(cudaMemAdvise(pointer, bytes, cudaMemAdviseSetAccessedBy, device));
    return pointer;
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, StreamHandle /*stream*/) noexcept override {
    detail::ignore_cuda(cudaFree(pointer));
  }
};

}  // namespace gpu
}  // namespace jagged
