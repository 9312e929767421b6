// backend/stream_order.hpp, by CUDA's events.
#pragma once

#include <atomic>
#include <list>
#include <thread>

#include <jagged/backend/stream_order.hpp>
#include <jagged/gpu/cuda/executor.cuh>

namespace jagged::detail::gpu_backend {

struct DeviceWait {
  int device;
  cudaStream_t stream;

  ~DeviceWait() {
    const OnDevice scope(device);
    // In a capture the wait would be an error, and the pool keeps what is freed.
    if (!is_captured(stream)) ignore_cuda(cudaDeviceSynchronize());
  }
};

inline Share wait_now_and_when_dropped(const gpu::Executor& exec) {
  if (is_captured(exec.stream())) return {};
  check_cuda(cudaStreamSynchronize(launch_context(exec).stream), "cudaStreamSynchronize");
  return share<DeviceWait>(exec.device(), exec.stream());
}

/// A stream, and the last point of interest in it.
struct Mark {
  explicit Mark(cudaStream_t marked) : stream(marked) {}
  Mark(const Mark&) = delete;
  Mark& operator=(const Mark&) = delete;
  ~Mark() {
    if (event != nullptr) ignore_cuda(cudaEventDestroy(event));
  }

  bool is(StreamHandle other) const {
    return other == stream &&
           (stream != cudaStreamPerThread || thread == std::this_thread::get_id());
  }

  cudaError_t record() {
    const cudaError_t made =
        event != nullptr ? cudaSuccess : cudaEventCreateWithFlags(&event, cudaEventDisableTiming);
    return made != cudaSuccess ? made : cudaEventRecord(event, stream);
  }

  cudaStream_t stream;
  std::thread::id thread = std::this_thread::get_id();
  cudaEvent_t event = nullptr;
};

/// Within a capture it records nothing: the streams of one graph are joined by whoever captures it.
class EventOrder final : public StreamOrder {
 public:
  explicit EventOrder(const gpu::Executor& exec) : device_(exec.device()), home_(exec.stream()) {}

  bool is_home(StreamHandle stream) const override { return home_.is(stream); }

  void after_write() override {
    if (!is_captured(home_.stream)) check_cuda(home_.record(), "cudaEventRecord");
  }

  void before_use(StreamHandle handle) override {
    if (is_home(handle)) return;
    auto* const stream = static_cast<cudaStream_t>(handle);
    if (is_captured(stream)) {  // whose graph cannot wait for an event from outside
      const OutsideCapture scope;
      in_graph_ = true;
      if (home_.event != nullptr)
        check_cuda(cudaEventSynchronize(home_.event), "cudaEventSynchronize");
      return;
    }
    if (home_.event != nullptr)
      check_cuda(cudaStreamWaitEvent(stream, home_.event, 0), "cudaStreamWaitEvent");
    const std::lock_guard lock(mutex_);
    if (find(handle) == nullptr) uses_.emplace_back(stream);
  }

  void after_use(StreamHandle stream) noexcept override {
    if (is_home(stream) || is_captured(static_cast<cudaStream_t>(stream))) return;
    const std::lock_guard lock(mutex_);
    if (Mark* const use = find(stream)) ignore_cuda(use->record());
  }

  void join() noexcept override {
    const std::lock_guard lock(mutex_);
    if (uses_.empty() && !in_graph_) return;
    const OnDevice scope(device_);
    if (is_captured(home_.stream)) return;
    if (in_graph_) ignore_cuda(cudaDeviceSynchronize());  // as its launches are not seen
    for (const Mark& use : uses_) {
      if (use.event != nullptr) ignore_cuda(cudaStreamWaitEvent(home_.stream, use.event, 0));
    }
  }

 private:
  Mark* find(StreamHandle stream) {
    for (Mark& use : uses_) {
      if (use.is(stream)) return &use;
    }
    return nullptr;
  }

  int device_;
  Mark home_;
  std::mutex mutex_;
  std::list<Mark> uses_;
  std::atomic<bool> in_graph_ = false;
};

inline Shared<StreamOrder> make_stream_order(const gpu::Executor& exec) {
  return Shared<StreamOrder>(new EventOrder(exec));
}

/// The uses within one capture have an event of their own, which becomes edges of its graph.
class EventTurns final : public StreamTurns {
 public:
  void begin(StreamHandle handle) override {
    auto* const stream = static_cast<cudaStream_t>(handle);
    const unsigned long long capture = capture_of(stream);
    const bool goes_on = capture != 0 && capture == capture_;
    const Mark& last = goes_on ? captured_ : eager_;
    if (last.event == nullptr || last.is(handle)) return;
    if (capture == 0 || goes_on)
      return check_cuda(cudaStreamWaitEvent(stream, last.event, 0), "cudaStreamWaitEvent");
    const OutsideCapture scope;
    check_cuda(cudaEventSynchronize(last.event), "cudaEventSynchronize");
  }

  void end(StreamHandle handle) noexcept override {
    auto* const stream = static_cast<cudaStream_t>(handle);
    const unsigned long long capture = capture_of(stream);
    if (capture != 0) capture_ = capture;
    Mark& last = capture != 0 ? captured_ : eager_;
    last.stream = stream, last.thread = std::this_thread::get_id();
    ignore_cuda(last.record());
  }

 private:
  /// Or 0.
  static unsigned long long capture_of(cudaStream_t stream) noexcept {
    if (!is_captured(stream)) return 0;
    cudaStreamCaptureStatus status{};
    unsigned long long id = 0;
    ignore_cuda(cudaStreamGetCaptureInfo(stream, &status, &id));
    return id + 1;
  }

  Mark eager_{nullptr}, captured_{nullptr};
  unsigned long long capture_ = 0;
};

inline Shared<StreamTurns> make_stream_turns(const gpu::Executor& /*exec*/) {
  return Shared<StreamTurns>(new EventTurns);
}

static_assert(HasStreams<gpu::Executor>);

}  // namespace jagged::detail::gpu_backend
