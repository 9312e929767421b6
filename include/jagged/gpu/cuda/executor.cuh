// The GPU executor.
#pragma once

#include <new>

#include <jagged/core/buffer.hpp>
#include <jagged/core/detail/scratch_arena.hpp>
#include <jagged/gpu/cuda/memory.cuh>

namespace jagged {
namespace detail::gpu_backend {

/// A base class of the executor, so that argument-dependent lookup searches this namespace.
struct Primitives {};

/// An executor's words on the device. Between kernels, all but the first are zero.
struct Counters {
  unsigned long long skipped_ids;
  unsigned finished_blocks;
  unsigned largest;
};

/// What a launch needs to know of its executor.
struct LaunchContext {
  cudaStream_t stream;
  int multiprocessors;
  Faults faults;
  Counters* counters;
};

inline void refuse_growth_in_capture(std::size_t bytes, StreamHandle stream) {
  if (!is_captured(static_cast<cudaStream_t>(stream))) return;
  fail<DeviceError>("this call needs ", bytes, " more bytes of scratch, which cannot be allocated ",
                    "while a graph is captured; run it once before, or call reserve_scratch()");
}

}  // namespace detail::gpu_backend

namespace gpu {

struct Options {
  /// Memory for owners, and for temporaries. By default, one new PoolResource.
  std::shared_ptr<MemoryResource<Device>> results = nullptr;
  std::shared_ptr<MemoryResource<Device>> scratch = nullptr;
  /// Where kernels record errors: a Status constructed in pinned host memory, which must outlive
  /// their work. By default the executor allocates one, and freeing it waits for the device.
  Status* status = nullptr;
  /// Memory for tables with `Placement::managed`. By default, a ManagedResource.
  std::shared_ptr<MemoryResource<Device>> managed = nullptr;
};

/// Queues work on a borrowed stream of the current device. Making one allocates, so keep it;
/// copies are cheap and share everything. The stream must outlive it and every owner made with it.
class Executor : detail::gpu_backend::Primitives {
 public:
  using space_type = Device;

  /// @throws DeviceError naming the driver or GPU that is missing.
  explicit Executor(cudaStream_t stream, Options options = {})
      : state_(std::make_shared<State>(stream, std::move(options))) {}

  cudaStream_t stream() const { return state_->stream; }
  /// The one that was current when it was made, and must be whenever it is used.
  int device() const { return state_->device; }
  Allocator<Device> allocator() const { return state_->results; }
  Allocator<Device> managed_allocator() const { return state_->managed; }
  Allocator<Device> scratch() const { return {state_->scratch, stream()}; }

  /// Sets aside scratch memory now, so that later calls, and captured ones, need not.
  void reserve_scratch(Index bytes) const { state_->scratch->reserve(bytes); }

  /// Waits for the stream, then throws and clears the first error that a kernel has recorded.
  void synchronize() const {
    detail::check_cuda(cudaStreamSynchronize(launch_context(*this).stream),
                       "gpu::Executor::synchronize");
    poll();
  }

  /// The same without waiting: work that is still queued may yet record an error.
  void poll() const { state_->status->poll(); }

  /// The number of ids that lookups have skipped since the last call. Waits, as `synchronize()`.
  Index take_skipped_id_count() const {
    synchronize();
    unsigned long long count = 0;
    detail::check_cuda(cudaMemcpyAsync(&count, &state_->counters.data()->skipped_ids, sizeof count,
                                       cudaMemcpyDeviceToHost, stream()),
                       "take_skipped_id_count");
    state_->clear_counters();
    synchronize();
    return static_cast<Index>(count);
  }

 private:
  friend detail::gpu_backend::LaunchContext launch_context(const Executor& exec) {
    State& state = *exec.state_;
    detail::require_current(state.device);
    return {state.stream, state.multiprocessors, detail::Faults(state.status_on_device),
            state.counters.data()};
  }

  struct FreeHost {
    void operator()(void* pinned) const { detail::ignore_cuda(cudaFreeHost(pinned)); }
  };

  struct State {
    State(cudaStream_t borrowed, Options options) : stream(borrowed), status(options.status) {
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
      // To a file compiled without that option, null is another stream.
      if (stream == nullptr) stream = cudaStreamPerThread;
#endif

      detail::check_cuda(cudaGetDevice(&device), "gpu::Executor");
      detail::check_cuda(
          cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device),
          "gpu::Executor");

      // Pinned, so that poll() can read it with no copy and no wait.
      if (status == nullptr) {
        void* pinned = nullptr;
        detail::check_cuda(cudaHostAlloc(&pinned, sizeof(Status), cudaHostAllocMapped),
                           "cudaHostAlloc");
        own_status.reset(pinned);
        status = new (pinned) Status;
      }
      void* mapped = nullptr;
      detail::check_cuda(cudaHostGetDevicePointer(&mapped, status, 0),
                         "gpu::Executor: Options::status must be in pinned host memory");
      status_on_device = static_cast<Status*>(mapped);

      if (!options.results) options.results = std::make_shared<PoolResource>();
      results = {options.results, stream};
      managed = {options.managed ? options.managed : std::make_shared<ManagedResource>(), stream};
      scratch = std::make_shared<detail::ScratchArena<Device>>(
          Allocator<Device>{options.scratch ? options.scratch : options.results, stream},
          detail::gpu_backend::refuse_growth_in_capture);
      counters = {results, 1, uninitialized};
      clear_counters();
    }

    void clear_counters() {
      detail::check_cuda(
          cudaMemsetAsync(counters.data(), 0, sizeof(detail::gpu_backend::Counters), stream),
          "cudaMemsetAsync");
    }

    cudaStream_t stream;
    int device = 0;
    int multiprocessors = 0;
    Status* status;
    Status* status_on_device = nullptr;
    std::unique_ptr<void, FreeHost> own_status;
    Allocator<Device> results;
    Allocator<Device> managed;
    std::shared_ptr<detail::ScratchArena<Device>> scratch;
    Buffer<detail::gpu_backend::Counters, Device> counters;
  };

  std::shared_ptr<State> state_;
};

}  // namespace gpu
}  // namespace jagged
