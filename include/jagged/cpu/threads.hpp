// Threads that an executor borrows. The library never starts one.
#pragma once

#include <functional>

namespace jagged::cpu {

/// A reference to one worker's share of a call. Never throws.
class Task {
 public:
  template <class Function>
  explicit Task(const Function* function)
      : function_(function),
        call_([](const void* f) noexcept { (*static_cast<const Function*>(f))(); }) {}

  /// Works until nothing is left to do.
  void operator()() const noexcept { call_(function_); }

 private:
  const void* function_;
  void (*call_)(const void*) noexcept;
};

/// `run(workers, task)` must call `task()` up to `workers` times, at least once, and return when
/// those calls have. They share out the work among themselves and never wait for one another, so
/// any pool will do, however busy. `workers` is at most `count`.
struct Threads {
  int count = 1;
  std::function<void(int workers, Task task)> run = nullptr;
};

}  // namespace jagged::cpu
