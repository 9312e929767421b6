// The executor for CUDA or HIP, and its copies.
#pragma once

#include <new>

#include <jagged/backend/optional_calls.hpp>
#include <jagged/core/buffer.hpp>
#include <jagged/core/detail/scratch_arena.hpp>
#include <jagged/gpu/cuda_hip/memory.cuh>
#include <jagged/gpu/detail/launch_context.cuh>

namespace jagged {
namespace detail::JAGGED_GPU_BACKEND {

using LaunchContext = LaunchContextFor<Stream>;

inline void refuse_growth_in_capture(std::size_t bytes, StreamHandle stream) {
  if (!is_captured(static_cast<Stream>(stream))) return;
  fail<DeviceError>("this call needs ", bytes, " more bytes of scratch, which cannot be allocated ",
                    "while a graph is captured; run it once before, or call reserve_scratch()");
}

}  // namespace detail::JAGGED_GPU_BACKEND

namespace JAGGED_GPU_NAMESPACE {

/// What a GPU executor may be told.
struct Options {
  /// Memory for owners. By default, one new PoolResource.
  std::shared_ptr<MemoryResource<Device>> results = nullptr;
  /// Memory for temporaries. By default, that of `results`.
  std::shared_ptr<MemoryResource<Device>> scratch = nullptr;
  /// Where kernels record errors: a Status constructed in pinned host memory, which must outlive
  /// their work. By default the executor allocates one, and freeing it waits for the device.
  Status* status = nullptr;
  /// Memory for tables with `Placement::managed`. By default, a ManagedResource.
  std::shared_ptr<MemoryResource<Device>> managed = nullptr;
};

/// Queues work on a borrowed stream of the current device. Making one allocates, so keep it;
/// copies are cheap and share everything. The stream must outlive it and every owner made with it.
class Executor : detail::vendor::Primitives {
 public:
  using space_type = Device;

  /// @throws DeviceError naming the driver or GPU that is missing.
  explicit Executor(JAGGED_API(Stream_t) stream, Options options = {})
      : state_(std::make_shared<State>(stream, std::move(options))) {}

  /// The one that it queues on.
  JAGGED_API(Stream_t) stream() const { return state_->stream; }
  /// The one that was current when it was made, and must be whenever it is used.
  int device() const { return state_->device; }
  /// The model of that GPU.
  std::string device_name() const { return detail::vendor::name_of(device()); }
  /// Memory for owners. `managed_allocator()` has that for managed tables, and `scratch()` that for
  /// temporaries.
  Allocator<Device> allocator() const { return state_->results; }
  Allocator<Device> managed_allocator() const { return state_->managed; }
  Allocator<Device> scratch() const { return {state_->scratch, stream()}; }

  /// Sets aside scratch memory now, so that later calls, and captured ones, need not.
  void reserve_scratch(Index bytes) const { state_->scratch->reserve(bytes); }

  /// Waits for the stream, then throws and clears the first error that a kernel has recorded.
  void synchronize() const {
    detail::vendor::check_call(JAGGED_API(StreamSynchronize)(launch_context(*this).stream),
                               "gpu::Executor::synchronize");
    poll();
  }

  /// The same without waiting: work that is still queued may yet record an error.
  void poll() const { state_->status->poll(); }

  /// The number of ids that lookups have skipped since the last call. Waits, as `synchronize()`.
  Index take_skipped_id_count() const {
    synchronize();
    unsigned long long count = 0;
    detail::vendor::check_call(
        JAGGED_API(MemcpyAsync)(&count, &state_->counters.data()->skipped_ids, sizeof count,
                                JAGGED_API(MemcpyDeviceToHost), stream()),
        "take_skipped_id_count");
    state_->clear_counters();
    synchronize();
    return static_cast<Index>(count);
  }

 private:
  friend detail::vendor::LaunchContext launch_context(const Executor& exec) {
    State& state = *exec.state_;
    detail::vendor::require_current(state.device);
    return {state.stream, state.multiprocessors, detail::Faults(state.status_on_device),
            state.counters.data()};
  }

  struct FreeHost {
    void operator()(void* pinned) const {
      detail::vendor::ignore_failure(detail::vendor::free_pinned(pinned));
    }
  };

  struct State {
    State(detail::vendor::Stream borrowed, Options options)
        : stream(borrowed), status(options.status) {
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM) || defined(HIP_API_PER_THREAD_DEFAULT_STREAM)
      // To a file compiled without that option, null is another stream.
      if (stream == nullptr) stream = JAGGED_API(StreamPerThread);
#endif

      detail::vendor::check_call(JAGGED_API(GetDevice)(&device), "gpu::Executor");
      detail::vendor::check_call(
          JAGGED_API(DeviceGetAttribute)(&multiprocessors, detail::vendor::multiprocessor_count,
                                         device),
          "gpu::Executor");

#ifdef JAGGED_HIP_COMPILER
      detail::vendor::require_warp_width(device);
#endif

      // Pinned, so that poll() can read it with no copy and no wait.
      if (status == nullptr) {
        void* pinned = nullptr;
        detail::vendor::check_call(detail::vendor::allocate_pinned(&pinned, sizeof(Status)),
                                   "gpu::Executor: pinned memory");
        own_status.reset(pinned);
        status = new (pinned) Status;
      }
      void* mapped = nullptr;
      detail::vendor::check_call(JAGGED_API(HostGetDevicePointer)(&mapped, status, 0),
                                 "gpu::Executor: Options::status must be in pinned host memory");
      status_on_device = static_cast<Status*>(mapped);

      if (!options.results) options.results = std::make_shared<PoolResource>();
      results = {options.results, stream};
      managed = {options.managed ? options.managed : std::make_shared<ManagedResource>(), stream};
      scratch = std::make_shared<detail::ScratchArena<Device>>(
          Allocator<Device>{options.scratch ? options.scratch : options.results, stream},
          detail::vendor::refuse_growth_in_capture);
      counters = {results, 1, uninitialized};
      clear_counters();
    }

    void clear_counters() {
      JAGGED_CHECKED(MemsetAsync, counters.data(), 0, sizeof(detail::vendor::Counters), stream);
    }

    detail::vendor::Stream stream;
    int device = 0;
    int multiprocessors = 0;
    Status* status;
    Status* status_on_device = nullptr;
    std::unique_ptr<void, FreeHost> own_status;
    Allocator<Device> results;
    Allocator<Device> managed;
    std::shared_ptr<detail::ScratchArena<Device>> scratch;
    Buffer<detail::vendor::Counters, Device> counters;
  };

  std::shared_ptr<State> state_;
};

}  // namespace JAGGED_GPU_NAMESPACE

namespace detail::JAGGED_GPU_BACKEND {

inline bool is_capturing(const gpu::Executor& exec) { return is_captured(exec.stream()); }

inline void copy_bytes(const gpu::Executor& exec, const experimental::ByteCopy& copy) {
  require_current(exec.device());
  constexpr Index max_pitch = INT32_MAX;  // the largest, on every supported GPU
  if (copy.rows > 1 && greater(copy.from_pitch, copy.to_pitch) <= max_pitch) {
    return check_call(
        JAGGED_API(Memcpy2DAsync)(copy.to, to_size(copy.to_pitch), copy.from,
                                  to_size(copy.from_pitch), to_size(copy.row_bytes),
                                  to_size(copy.rows), JAGGED_API(MemcpyDefault), exec.stream()),
        "copy");
  }
  for (Index row = 0; row < copy.rows; ++row) {
    check_call(
        JAGGED_API(MemcpyAsync)(static_cast<std::byte*>(copy.to) + row * copy.to_pitch,
                                static_cast<const std::byte*>(copy.from) + row * copy.from_pitch,
                                to_size(copy.row_bytes), JAGGED_API(MemcpyDefault), exec.stream()),
        "copy");
  }
}

static_assert(HasCapture<gpu::Executor>);

}  // namespace detail::JAGGED_GPU_BACKEND
}  // namespace jagged
