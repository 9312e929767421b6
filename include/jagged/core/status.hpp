// How a kernel, which cannot throw, reports bad input.
#pragma once

#include <jagged/core/error.hpp>

namespace jagged {
namespace detail {

class Faults;

/// Which exception a fault becomes.
enum class FaultKind : std::uint32_t { offsets, index, capacity, value, overflow };

}  // namespace detail

/// Holds the first error that kernels have met since it was last cleared.
class Status {
 public:
  /// Whether there is one. Does not wait.
  bool failed() const { return __atomic_load_n(&state_, __ATOMIC_ACQUIRE) == full; }

  /// Throws the recorded error, if there is one, and clears it. Does not wait.
  void poll() {
    if (failed()) raise();
  }

 private:
  friend class detail::Faults;

  static constexpr std::uint32_t clear = 0, writing = 1, full = 2;
  static constexpr int text_capacity = 496;

  [[noreturn]] JAGGED_COLD void raise() {
    const std::string text = detail::printable(text_);  // whose label may be cut in a character
    const detail::FaultKind kind = kind_;
    __atomic_store_n(&state_, clear, __ATOMIC_RELEASE);
    if (kind == detail::FaultKind::offsets) throw OffsetError(text);
    if (kind == detail::FaultKind::index) throw IndexError(text);
    if (kind == detail::FaultKind::capacity) throw CapacityError(text);
    if (kind == detail::FaultKind::value) throw ValueError(text);
    throw OverflowError(text);
  }

  std::uint32_t state_ = clear;
  detail::FaultKind kind_{};
  Index position_ = 0;
  char text_[text_capacity];  // written before state_ says that it is there
  std::uint32_t* lock_ = nullptr;
};

namespace detail {

/// The name of a call, by value, since a device cannot read the host's string literals.
struct Label {
  char text[32] = {};

  Label() = default;
  constexpr Label(const char* name) {
    for (std::size_t i = 0; i + 1 < sizeof text && name[i] != '\0'; ++i) text[i] = name[i];
  }

  operator std::string_view() const { return text; }
  operator MessagePart() const { return text; }
};

/// A kernel's handle on a Status. The kernel writes out the whole message, so the error stays
/// readable after the plan or tensor that it names is gone.
class Faults {
 public:
  /// A label is cut to this many characters, so that the numbers after it always fit.
  static constexpr int label_limit = 200;

  JAGGED_HOST_DEVICE explicit Faults(Status* status) : status_(status) {}

  /// SYCL's kernels take turns by a word on the device, as many have no atomics in host memory.
  static void lock_with(Status& status, std::uint32_t* zero) { status.lock_ = zero; }

  /// Records "`label`: `format`", each `#` standing for the next number. The host keeps the fault
  /// with the lowest `position`, whatever the threads; a GPU keeps the one it meets first.
  JAGGED_HOST_DEVICE JAGGED_COLD void report(FaultKind kind, Index position, const char* label,
                                             const char* format, Index a = 0, Index b = 0,
                                             Index c = 0, Index d = 0) const {
    if (!claim(position)) return;
    status_->kind_ = kind;
    status_->position_ = position;
    char* out = status_->text_;
    const char* const last = out + Status::text_capacity - 24;  // room for one more number
    for (int i = 0; i < label_limit && label[i] != '\0'; ++i) *out++ = label[i];
    *out++ = ':';
    *out++ = ' ';
    for (; *format != '\0' && out < last; ++format) {
      if (*format != '#') {
        *out++ = *format;
        continue;
      }
      out = write_number(out, a);
      a = b, b = c, c = d;  // an array would need a stack frame on the GPU
    }
    *out = '\0';
    publish();
  }

  /// The label is copied, so that the functor it came from can stay in registers.
  JAGGED_HOST_DEVICE JAGGED_COLD void report(FaultKind kind, Index position, Label label,
                                             const char* format, Index a = 0, Index b = 0,
                                             Index c = 0, Index d = 0) const {
    report(kind, position, &label.text[0], format, a, b, c, d);
  }

 private:
  JAGGED_HOST_DEVICE static char* write_number(char* out, Index number) {
    auto rest = static_cast<std::uint64_t>(number);
    if (number < 0) *out++ = '-', rest = 0 - rest;
    for (std::uint64_t digits = rest; digits >= 10; digits /= 10) ++out;
    char* digit = out;
    do {
      *digit-- = static_cast<char>('0' + rest % 10);
    } while ((rest /= 10) != 0);
    return out + 1;
  }

  JAGGED_HOST_DEVICE bool claim([[maybe_unused]] Index position) const {
    std::uint32_t* const state = &status_->state_;
#ifdef __CUDA_ARCH__
    return *static_cast<volatile std::uint32_t*>(state) == Status::clear &&
           atomicCAS(state, Status::clear, Status::writing) == Status::clear;
#elif defined(JAGGED_DEVICE_CODE) && defined(JAGGED_SYCL_COMPILER)
    volatile std::uint32_t& seen = *state;
    if (seen != Status::clear || __atomic_exchange_n(status_->lock_, 1, __ATOMIC_ACQUIRE) != 0)
      return false;
    const bool first = seen == Status::clear;
    if (first) seen = Status::writing;
    __atomic_store_n(status_->lock_, 0, __ATOMIC_RELEASE);
    return first;
#elif defined(JAGGED_DEVICE_CODE)
    std::uint32_t before = Status::clear;
    return __atomic_load_n(state, __ATOMIC_RELAXED) == before &&
           __atomic_compare_exchange_n(state, &before, Status::writing, false, __ATOMIC_ACQUIRE,
                                       __ATOMIC_RELAXED);
#else
    std::uint32_t before = Status::writing;
    while (before == Status::writing) {
      before = __atomic_exchange_n(state, Status::writing, __ATOMIC_ACQUIRE);
    }
    if (before == Status::clear || position < status_->position_) return true;
    publish();
    return false;
#endif
  }

  JAGGED_HOST_DEVICE void publish() const {
#ifdef __CUDA_ARCH__
    __threadfence_system();
    *static_cast<volatile std::uint32_t*>(&status_->state_) = Status::full;
#elif defined(JAGGED_DEVICE_CODE) && defined(JAGGED_SYCL_COMPILER)
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    *static_cast<volatile std::uint32_t*>(&status_->state_) = Status::full;
#else
    __atomic_store_n(&status_->state_, Status::full, __ATOMIC_RELEASE);
#endif
  }

  Status* status_;
};

}  // namespace detail
}  // namespace jagged
