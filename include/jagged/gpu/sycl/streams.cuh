// backend/stream_order.hpp, by SYCL's events.
#pragma once

#include <jagged/backend/stream_order.hpp>
#include <jagged/gpu/sycl/executor.cuh>

namespace jagged::detail::sycl_backend {

struct DeviceWait {
  ~DeviceWait() { ignore_failure(KnownQueue::wait_for_all); }
};

inline Share wait_now_and_when_dropped(const sycl::Executor& exec) {
  check_call("sycl::queue::wait", [&] { exec.queue().wait(); });
  return share<DeviceWait>();
}

/// A queue, and the last point of interest in it.
struct Mark {
  bool is(StreamHandle other) const { return sycl::queue_of(other) == queue; }

  void record() {
    event = check_call("recording an event", [&] { return queue.ext_oneapi_submit_barrier(); });
  }

  /// Puts the later work of `other` behind it. A barrier would wait here for any earlier host task.
  void hold_up(::sycl::queue& other) const {
    check_call("waiting for an event", [&] { other.single_task(event, [] {}); });
  }

  ::sycl::queue queue;
  ::sycl::event event = {};
};

class EventOrder final : public StreamOrder {
 public:
  explicit EventOrder(const sycl::Executor& exec) : home_{exec.queue()} {}

  bool is_home(StreamHandle stream) const override { return home_.is(stream); }

  void after_write() override { home_.record(); }

  void before_use(StreamHandle stream) override {
    if (is_home(stream)) return;
    home_.hold_up(sycl::queue_of(stream));
    const std::lock_guard lock(mutex_);
    if (find(stream) == nullptr) uses_.push_back({sycl::queue_of(stream)});
  }

  void after_use(StreamHandle stream) noexcept override {
    const std::lock_guard lock(mutex_);
    if (Mark* const use = find(stream)) ignore_failure([&] { use->record(); });
  }

  void join() noexcept override {
    const std::lock_guard lock(mutex_);
    for (const Mark& use : uses_) ignore_failure([&] { use.hold_up(home_.queue); });
  }

 private:
  Mark* find(StreamHandle stream) {
    const auto use = std::ranges::find(uses_, sycl::queue_of(stream), &Mark::queue);
    return use != uses_.end() ? &*use : nullptr;
  }

  Mark home_;
  std::mutex mutex_;
  std::vector<Mark> uses_;
};

inline Shared<StreamOrder> make_stream_order(const sycl::Executor& exec) {
  return Shared<StreamOrder>(new EventOrder(exec));
}

class EventTurns final : public StreamTurns {
 public:
  explicit EventTurns(const sycl::Executor& exec) : last_{exec.queue()} {}

  void begin(StreamHandle stream) override {
    if (!last_.is(stream)) last_.hold_up(sycl::queue_of(stream));
  }

  void end(StreamHandle stream) noexcept override {
    last_.queue = sycl::queue_of(stream);
    ignore_failure([&] { last_.record(); });
  }

 private:
  Mark last_;
};

inline Shared<StreamTurns> make_stream_turns(const sycl::Executor& exec) {
  return Shared<StreamTurns>(new EventTurns(exec));
}

static_assert(HasStreams<sycl::Executor>);

}  // namespace jagged::detail::sycl_backend
