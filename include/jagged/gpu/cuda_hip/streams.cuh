// backend/stream_order.hpp, by the events of CUDA or HIP.
#pragma once

#include <atomic>
#include <list>
#include <thread>

#include <jagged/backend/stream_order.hpp>
#include <jagged/gpu/cuda_hip/executor.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

struct DeviceWait {
  int device;
  Stream stream;

  ~DeviceWait() {
    const OnDevice scope(device);
    // In a capture the wait would be an error, and the pool keeps what is freed.
    if (!is_captured(stream)) ignore_failure(JAGGED_API(DeviceSynchronize)());
  }
};

inline Share wait_now_and_when_dropped(const gpu::Executor& exec) {
  if (is_captured(exec.stream())) return {};
  JAGGED_CHECKED(StreamSynchronize, launch_context(exec).stream);
  return share<DeviceWait>(exec.device(), exec.stream());
}

/// A stream, and the last point of interest in it.
struct Mark {
  explicit Mark(Stream marked) : stream(marked) {}
  Mark(const Mark&) = delete;
  Mark& operator=(const Mark&) = delete;
  ~Mark() {
    if (event != nullptr) ignore_failure(JAGGED_API(EventDestroy)(event));
  }

  bool is(StreamHandle other) const {
    return other == stream &&
           (stream != JAGGED_API(StreamPerThread) || thread == std::this_thread::get_id());
  }

  Failure record() {
    const Failure made =
        event != nullptr ? JAGGED_API(Success)
                         : JAGGED_API(EventCreateWithFlags)(&event, JAGGED_API(EventDisableTiming));
    return made != JAGGED_API(Success) ? made : JAGGED_API(EventRecord)(event, stream);
  }

  Stream stream;
  std::thread::id thread = std::this_thread::get_id();
  JAGGED_API(Event_t) event = nullptr;
};

/// Within a capture it records nothing: the streams of one graph are joined by whoever captures it.
class EventOrder final : public StreamOrder {
 public:
  explicit EventOrder(const gpu::Executor& exec) : device_(exec.device()), home_(exec.stream()) {}

  bool is_home(StreamHandle stream) const override { return home_.is(stream); }

  void after_write() override {
    if (!is_captured(home_.stream)) check_call(home_.record(), JAGGED_API_PREFIX "EventRecord");
  }

  void before_use(StreamHandle handle) override {
    if (is_home(handle)) return;
    auto* const stream = static_cast<Stream>(handle);
    if (is_captured(stream)) {  // whose graph cannot wait for an event from outside
      const OutsideCapture scope;
      in_graph_ = true;
      if (home_.event != nullptr) JAGGED_CHECKED(EventSynchronize, home_.event);
      return;
    }
    if (home_.event != nullptr) JAGGED_CHECKED(StreamWaitEvent, stream, home_.event, 0);
    const std::lock_guard lock(mutex_);
    if (find(handle) == nullptr) uses_.emplace_back(stream);
  }

  void after_use(StreamHandle stream) noexcept override {
    if (is_home(stream) || is_captured(static_cast<Stream>(stream))) return;
    const std::lock_guard lock(mutex_);
    if (Mark* const use = find(stream)) ignore_failure(use->record());
  }

  void join() noexcept override {
    const std::lock_guard lock(mutex_);
    if (uses_.empty() && !in_graph_) return;
    const OnDevice scope(device_);
    if (is_captured(home_.stream)) return;
    if (in_graph_) ignore_failure(JAGGED_API(DeviceSynchronize)());  // as its launches are not seen
    for (const Mark& use : uses_) {
      if (use.event != nullptr)
        ignore_failure(JAGGED_API(StreamWaitEvent)(home_.stream, use.event, 0));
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
    auto* const stream = static_cast<Stream>(handle);
    const unsigned long long capture = capture_of(stream);
    const bool goes_on = capture != 0 && capture == capture_;
    const Mark& last = goes_on ? captured_ : eager_;
    if (last.event == nullptr || last.is(handle)) return;
    if (capture == 0 || goes_on) return JAGGED_CHECKED(StreamWaitEvent, stream, last.event, 0);
    const OutsideCapture scope;
    JAGGED_CHECKED(EventSynchronize, last.event);
  }

  void end(StreamHandle handle) noexcept override {
    auto* const stream = static_cast<Stream>(handle);
    const unsigned long long capture = capture_of(stream);
    if (capture != 0) capture_ = capture;
    Mark& last = capture != 0 ? captured_ : eager_;
    last.stream = stream, last.thread = std::this_thread::get_id();
    ignore_failure(last.record());
  }

 private:
  /// Or 0.
  static unsigned long long capture_of(Stream stream) noexcept {
    if (!is_captured(stream)) return 0;
    JAGGED_API(StreamCaptureStatus) status{};
    unsigned long long id = 0;
    ignore_failure(JAGGED_API(StreamGetCaptureInfo)(stream, &status, &id));
    return id + 1;
  }

  Mark eager_{nullptr}, captured_{nullptr};
  unsigned long long capture_ = 0;
};

inline Shared<StreamTurns> make_stream_turns(const gpu::Executor& /*exec*/) {
  return Shared<StreamTurns>(new EventTurns);
}

static_assert(HasStreams<gpu::Executor>);

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
