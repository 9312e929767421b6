// The SYCL executor, and its copies.
#pragma once

#include <list>

#include <jagged/core/buffer.hpp>
#include <jagged/core/detail/scratch_arena.hpp>
#include <jagged/gpu/detail/launch_context.cuh>
#include <jagged/gpu/sycl/memory.cuh>

namespace jagged {
namespace detail::sycl_backend {

using LaunchContext = LaunchContextFor<::sycl::queue&>;

/// The queue of an executor and its owners. SYCL cannot wait for a device, so they are all listed.
class KnownQueue {
 public:
  explicit KnownQueue(const ::sycl::queue& queue) {
    const std::lock_guard lock(all().mutex);
    place_ = all().queues.insert(all().queues.end(), queue);
  }

  KnownQueue(const KnownQueue&) = delete;
  KnownQueue& operator=(const KnownQueue&) = delete;

  ~KnownQueue() {
    ignore_failure([&] { place_->wait(); });
    const std::lock_guard lock(all().mutex);
    all().queues.erase(place_);
  }

  ::sycl::queue& get() const { return *place_; }

  static void wait_for_all() {
    std::unique_lock lock(all().mutex);
    std::list<::sycl::queue> queues = all().queues;
    lock.unlock();
    for (::sycl::queue& queue : queues) queue.wait();
  }

 private:
  struct List {
    std::mutex mutex;
    std::list<::sycl::queue> queues;
  };

  static List& all() {
    static auto* const list = new List;  // which outlives the program's static owners
    return *list;
  }

  std::list<::sycl::queue>::iterator place_;
};

/// An allocator that keeps its queue alive, as well as its resource.
inline Allocator<Device> on_queue(const std::shared_ptr<KnownQueue>& queue,
                                  const std::shared_ptr<MemoryResource<Device>>& resource) {
  const auto both =
      std::make_shared<std::pair<std::shared_ptr<void>, std::shared_ptr<void>>>(queue, resource);
  return {{both, resource.get()}, &queue->get()};
}

}  // namespace detail::sycl_backend

namespace sycl {

/// What a SYCL executor may be told.
struct Options {
  /// Memory for owners. By default, one new PoolResource.
  std::shared_ptr<MemoryResource<Device>> results = nullptr;
  /// Memory for temporaries. By default, that of `results`.
  std::shared_ptr<MemoryResource<Device>> scratch = nullptr;
  /// Memory for tables with `Placement::managed`. By default, a ManagedResource.
  std::shared_ptr<MemoryResource<Device>> managed = nullptr;
};

/// A new in-order queue on SYCL's default device, which is a GPU if there is one.
/// @throws DeviceError naming what is missing.
inline ::sycl::queue make_queue() {
  return detail::vendor::check_call("sycl::make_queue", [] {
    if (!::sycl::device::get_devices().empty())
      return ::sycl::queue(::sycl::property::queue::in_order());
    detail::fail<DeviceError>("sycl::make_queue: SYCL finds no device; install its Level Zero or ",
                              "OpenCL runtime, and check ONEAPI_DEVICE_SELECTOR");
  });
}

/// Submits work to an in-order queue, which it and its owners keep alive. Making one allocates, and
/// dropping it waits for the queue, so keep it; copies are cheap and share everything.
class Executor : detail::vendor::Primitives {
 public:
  using space_type = Device;

  /// @throws DeviceError if the queue is not in order, or naming what its device lacks.
  explicit Executor(const ::sycl::queue& queue, const Options& options = {})
      : state_(std::make_shared<State>(queue, options)) {}

  /// The one that it submits to.
  ::sycl::queue& queue() const { return state_->queue->get(); }
  /// The model of that queue's device.
  std::string device_name() const { return detail::vendor::name_of(queue().get_device()); }
  /// Memory for owners. `managed_allocator()` has that for managed tables, and `scratch()` that for
  /// temporaries.
  Allocator<Device> allocator() const { return state_->results; }
  Allocator<Device> managed_allocator() const { return state_->managed; }
  Allocator<Device> scratch() const { return {state_->scratch, &queue()}; }

  /// Sets aside scratch memory now, so that later calls need not.
  void reserve_scratch(Index bytes) const { state_->scratch->reserve(bytes); }

  /// Waits for the queue, then throws and clears the first error that a kernel has recorded.
  void synchronize() const {
    detail::vendor::check_call("sycl::Executor::synchronize", [&] { queue().wait(); });
    poll();
  }

  /// The same without waiting: work that is still queued may yet record an error.
  void poll() const { state_->status->poll(); }

  /// The number of ids that lookups have skipped since the last call. Waits, as `synchronize()`.
  Index take_skipped_id_count() const {
    synchronize();
    unsigned long long* const skipped = &state_->counters.data()->skipped_ids;
    unsigned long long count = 0;
    detail::vendor::check_call("take_skipped_id_count", [&] {
      queue().memcpy(&count, skipped, sizeof count).wait();
      queue().memset(skipped, 0, sizeof count);
    });
    return static_cast<Index>(count);
  }

 private:
  friend detail::vendor::LaunchContext launch_context(const Executor& exec) {
    State& state = *exec.state_;
    return {exec.queue(), state.multiprocessors, detail::Faults(state.status),
            state.counters.data()};
  }

  struct State {
    State(const ::sycl::queue& given, const Options& options) {
      namespace backend = detail::sycl_backend;
      if (!given.is_in_order()) {
        detail::fail<DeviceError>("sycl::Executor: the queue is out of order; make it with ",
                                  "sycl::property::queue::in_order");
      }
      backend::require_features(given.get_device());
      multiprocessors = backend::count_multiprocessors(given.get_device());
      queue = std::make_shared<backend::KnownQueue>(given);

      const auto on_host = std::make_shared<ManagedResource>();
      results =
          on_queue(queue, options.results ? options.results : std::make_shared<PoolResource>());
      managed = on_queue(queue, options.managed ? options.managed : on_host);
      scratch = std::make_shared<detail::ScratchArena<Device>>(
          options.scratch ? on_queue(queue, options.scratch) : results);
      counters = {results, 1, uninitialized};
      backend::check_call("sycl::Executor", [&] {
        queue->get().memset(counters.data(), 0, sizeof(backend::Counters));
      });
      // On the host, so that poll() can read it with no copy and no wait.
      status_bytes = {on_queue(queue, on_host), sizeof(Status), uninitialized};
      status = new (status_bytes.data()) Status;
      detail::Faults::lock_with(*status, &counters.data()->status_lock);
    }

    std::shared_ptr<detail::vendor::KnownQueue> queue;
    int multiprocessors = 0;
    Allocator<Device> results;
    Allocator<Device> managed;
    std::shared_ptr<detail::ScratchArena<Device>> scratch;
    Buffer<detail::vendor::Counters, Device> counters;
    Buffer<std::byte, Device> status_bytes;
    Status* status = nullptr;
  };

  std::shared_ptr<State> state_;
};

}  // namespace sycl

namespace detail::sycl_backend {

/// As on CUDA, memory that is not USM is free for other uses on return.
inline void copy_bytes(const sycl::Executor& exec, const experimental::ByteCopy& copy) {
  ::sycl::queue& queue = exec.queue();
  const auto is_usm = [&](const void* pointer) {
    return ::sycl::get_pointer_type(pointer, queue.get_context()) != ::sycl::usm::alloc::unknown;
  };
  check_call("copy", [&] {
    ::sycl::event done =
        copy.rows == 1 ? queue.memcpy(copy.to, copy.from, to_size(copy.row_bytes))
                       : queue.ext_oneapi_memcpy2d(copy.to, to_size(copy.to_pitch), copy.from,
                                                   to_size(copy.from_pitch),
                                                   to_size(copy.row_bytes), to_size(copy.rows));
    if (!is_usm(copy.from) || !is_usm(copy.to)) done.wait();
  });
}

}  // namespace detail::sycl_backend
}  // namespace jagged
