// The default device and managed memory, for CUDA or HIP.
#pragma once

#include <atomic>
#include <mutex>
#include <set>
#include <thread>

#include <jagged/core/memory.hpp>
#include <jagged/gpu/cuda_hip/runtime.cuh>

namespace jagged {

namespace detail::JAGGED_GPU_BACKEND {

/// Pools that are out of use. None is ever destroyed: if a free is still queued then, driver 580
/// crashes or hangs in a later pool's allocation, and to wait for the frees would stall the device.
class SparePools {
 public:
  /// A pool that keeps all that is freed.
  static JAGGED_API(MemPool_t) take(int device) {
    JAGGED_API(MemPool_t) pool = all().take_any(device);
    if (pool == nullptr) {
      JAGGED_API(MemPoolProps) properties{};
      properties.allocType = JAGGED_API(MemAllocationTypePinned);
      properties.location = {JAGGED_API(MemLocationTypeDevice), device};
      JAGGED_CHECKED(MemPoolCreate, &pool, &properties);
    }
    keep(pool, UINT64_MAX);
    return pool;
  }

  /// Its memory goes back to the driver: now, or at the first wait after its free has run.
  static void give_back(int device, JAGGED_API(MemPool_t) pool) noexcept try {
    const OutsideCapture scope;
    keep(pool, 0);
    ignore_failure(JAGGED_API(MemPoolTrimTo)(pool, 0));
    const std::lock_guard lock(all().mutex_);
    all().pools_.emplace(device, pool);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): only an empty pool is lost
  }

 private:
  static SparePools& all() {
    static auto* const pools = new SparePools;  // which outlives the program's static owners
    return *pools;
  }

  static void keep(JAGGED_API(MemPool_t) pool, std::uint64_t bytes) {
    ignore_failure(
        JAGGED_API(MemPoolSetAttribute)(pool, JAGGED_API(MemPoolAttrReleaseThreshold), &bytes));
  }

  JAGGED_API(MemPool_t) take_any(int device) {
    const std::lock_guard lock(mutex_);
    const auto found = pools_.lower_bound({device, nullptr});
    return found != pools_.end() && found->first == device ? pools_.extract(found).value().second
                                                           : nullptr;
  }

  std::mutex mutex_;
  std::set<std::pair<int, JAGGED_API(MemPool_t)>> pools_;
};

}  // namespace detail::JAGGED_GPU_BACKEND

namespace JAGGED_GPU_NAMESPACE {

/// A stream-ordered pool on the current device. It keeps what is freed, so a warm step takes
/// nothing from the driver; being its own, it leaves the settings of the default pool alone.
class PoolResource final : public MemoryResource<Device> {
 public:
  PoolResource() {
    detail::vendor::check_call(JAGGED_API(GetDevice)(&device_), "gpu::PoolResource");
    pool_ = detail::vendor::SparePools::take(device_);
  }

  ~PoolResource() override {
    const detail::vendor::OnDevice scope(device_);
    if (!kept_for_graphs_.empty()) detail::vendor::ignore_failure(JAGGED_API(DeviceSynchronize)());
    for (void* const pointer : kept_for_graphs_)
      detail::vendor::ignore_failure(JAGGED_API(Free)(pointer));
    detail::vendor::SparePools::give_back(device_, pool_);
  }

  void* allocate(std::size_t bytes, StreamHandle stream) override {
    detail::vendor::require_current(device_);
    if (std::this_thread::get_id() != maker_) on_many_threads_ = true;
    void* pointer = nullptr;
    const detail::vendor::Failure error = JAGGED_API(MallocFromPoolAsync)(
        &pointer, bytes, pool_, static_cast<detail::vendor::Stream>(stream));
    if (error == detail::vendor::out_of_memory) {
      std::size_t free = 0, total = 0;
      detail::vendor::ignore_failure(JAGGED_API(MemGetInfo)(&free, &total));
      detail::vendor::clear_failure();
      detail::fail<OutOfMemory>("cannot allocate ", bytes, " device bytes: ", free, " of ", total,
                                " are free");
    }
    detail::vendor::check_call(error, JAGGED_API_PREFIX "MallocFromPoolAsync");
    if (detail::vendor::is_captured(static_cast<detail::vendor::Stream>(stream))) {
      const std::lock_guard lock(mutex_);
      of_graphs_.insert(pointer);
    }
    return pointer;
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, StreamHandle handle) noexcept override {
    auto* const stream = static_cast<detail::vendor::Stream>(handle);
    const detail::vendor::OnDevice scope(device_);
    const bool captured = detail::vendor::is_captured(stream);
    {
      // A graph may free only its own memory, and may go on using any other that dies in it.
      const std::lock_guard lock(mutex_);
      if (of_graphs_.erase(pointer) == 0 && captured) return kept_for_graphs_.push_back(pointer);
    }
    // That handle names another stream on each thread.
    if (stream == JAGGED_API(StreamPerThread) && !captured &&
        (on_many_threads_ || std::this_thread::get_id() != maker_)) {
      detail::vendor::ignore_failure(JAGGED_API(DeviceSynchronize)());
    }
    detail::vendor::ignore_failure(JAGGED_API(FreeAsync)(pointer, stream));
  }

 private:
  JAGGED_API(MemPool_t) pool_ = nullptr;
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
    int device = 0;
    detail::vendor::check_call(JAGGED_API(GetDevice)(&device), "gpu::ManagedResource");
    void* pointer = nullptr;
    const detail::vendor::Failure error =
        JAGGED_API(MallocManaged)(&pointer, bytes, JAGGED_API(MemAttachGlobal));
    if (error == detail::vendor::out_of_memory) {
      detail::vendor::clear_failure();
      detail::fail<OutOfMemory>("cannot allocate ", bytes, " bytes of managed memory");
    }
    detail::vendor::check_call(error, JAGGED_API_PREFIX "MallocManaged");
    // A system that cannot take the advice still gives the right results.
    detail::vendor::ignore_failure(detail::vendor::advise_on_host(pointer, bytes, device));
    return pointer;
  }

  void deallocate(void* pointer, std::size_t /*bytes*/, StreamHandle /*stream*/) noexcept override {
    detail::vendor::ignore_failure(JAGGED_API(Free)(pointer));
  }
};

}  // namespace JAGGED_GPU_NAMESPACE
}  // namespace jagged
