// What the library throws. Each type derives from the standard exception that means the same.
#pragma once

#include <concepts>
#include <cstdio>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>

#include <jagged/core/config.hpp>

namespace jagged {

/// Sizes or options that do not fit together.
struct ShapeError : std::invalid_argument {
  using std::invalid_argument::invalid_argument;
};

/// Lengths or offsets that do not describe bags of the values.
struct OffsetError : ShapeError {
  using ShapeError::ShapeError;
};

/// An id outside its table, or an index outside what it selects from.
struct IndexError : std::out_of_range {
  using std::out_of_range::out_of_range;
};

/// A name that is missing, or that stands for more than one thing.
struct KeyError : std::out_of_range {
  using std::out_of_range::out_of_range;
};

/// An output buffer too small for the result.
struct CapacityError : std::length_error {
  using std::length_error::length_error;
};

/// A size or offset that its type cannot hold.
struct OverflowError : std::overflow_error {
  using std::overflow_error::overflow_error;
};

/// A number that an operation cannot represent, such as a NaN in a row to be quantized.
struct ValueError : std::domain_error {
  using std::domain_error::domain_error;
};

/// A missing driver, device or instruction set, or a failed call to the CUDA runtime.
struct DeviceError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A file that cannot be opened, read or written.
struct FileError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A file whose contents are malformed or ambiguous.
struct ParseError : FileError {
  using FileError::FileError;
};

/// A failed allocation, with the size that was asked for.
class OutOfMemory : public std::bad_alloc {
 public:
  explicit OutOfMemory(const std::string& message)
      : message_(std::make_shared<const std::string>(message)) {}
  const char* what() const noexcept override { return message_->c_str(); }

 private:
  std::shared_ptr<const std::string> message_;  // so that copying cannot throw
};

namespace detail {

inline void append(std::string& text, std::string_view part) { text += part; }

template <std::integral Number>
void append(std::string& text, Number part) {
  text += std::to_string(part);
}

inline void append(std::string& text, std::floating_point auto part) {
  char digits[32];
  std::snprintf(digits, sizeof digits, "%g", static_cast<double>(part));
  text += digits;
}

template <class... Parts>
std::string message(const Parts&... parts) {
  std::string text;
  (detail::append(text, parts), ...);
  return text;
}

template <class Error, class... Parts>
[[noreturn]] JAGGED_COLD void fail(const Parts&... parts) {
  throw Error(detail::message(parts...));
}

inline Index require_count(std::string_view what, Index count) {
  if (count < 0) fail<ShapeError>(what, " is ", count, ", but cannot be negative");
  return count;
}

inline Index checked_product(std::string_view what, Index a, Index b) {
  Index product = 0;
  if (__builtin_mul_overflow(a, b, &product)) {
    fail<OverflowError>(what, ": ", a, " x ", b, " does not fit in 64 bits");
  }
  return product;
}

inline Index checked_sum(std::string_view what, Index a, Index b) {
  Index sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) {
    fail<OverflowError>(what, ": ", a, " + ", b, " does not fit in 64 bits");
  }
  return sum;
}

}  // namespace detail
}  // namespace jagged
