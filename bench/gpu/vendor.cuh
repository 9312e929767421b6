// The benchmark's executor and clock, which each vendor spells its own way.
#pragma once

#include <functional>
#include <vector>

#include <jagged/gpu.cuh>

namespace bench {

using Executor = jagged::gpu::Executor;

#ifdef JAGGED_SYCL_COMPILER

inline Executor make_executor() {
  const ::sycl::property_list properties{::sycl::property::queue::in_order(),
                                         ::sycl::property::queue::enable_profiling()};
  return Executor(::sycl::queue(jagged::sycl::make_queue().get_device(), properties));
}

inline bool is_gpu(const Executor& exec) { return exec.queue().get_device().is_gpu(); }

/// A point in an executor's work.
class Moment {
 public:
  void record(const Executor& exec) {
    event_ = ::sycl::ext::oneapi::experimental::submit_profiling_tag(exec.queue());
  }

  double seconds_after(const Moment& earlier) const {
    return static_cast<double>(nanoseconds() - earlier.nanoseconds()) / 1e9;
  }

 private:
  std::uint64_t nanoseconds() const {
    return event_.get_profiling_info<::sycl::info::event_profiling::command_end>();
  }

  ::sycl::event event_;
};

#else

inline Executor make_executor() { return Executor(JAGGED_API(StreamPerThread)); }
inline bool is_gpu(const Executor& /*exec*/) { return true; }

class Moment {
 public:
  Moment() { JAGGED_CHECKED(EventCreate, &event_); }
  Moment(const Moment&) = delete;
  Moment& operator=(const Moment&) = delete;
  ~Moment() { static_cast<void>(JAGGED_API(EventDestroy)(event_)); }

  void record(const Executor& exec) { JAGGED_CHECKED(EventRecord, event_, exec.stream()); }

  double seconds_after(const Moment& earlier) const {
    float milliseconds = 0;
    JAGGED_CHECKED(EventElapsedTime, &milliseconds, earlier.event_, event_);
    return milliseconds / 1e3;
  }

 private:
  JAGGED_API(Event_t) event_ = nullptr;
};

#endif

}  // namespace bench
