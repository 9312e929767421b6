// What the library throws. Each type derives from the standard exception that means the same.
#pragma once

#include <new>
#include <stdexcept>
#include <system_error>

#include <jagged/core/detail/message.hpp>

namespace jagged {

/// Also a base of every error that a call's arguments cause, so that one clause can turn down a
/// request. The executor, the tables and the optimizer are then as good as before.
class InputError {
 public:
  virtual ~InputError() = default;
  /// One line that names the cause.
  virtual const char* what() const noexcept = 0;
};

namespace detail {

template <class Standard>
struct InputErrorOf : Standard, InputError {
  using Standard::Standard;
  const char* what() const noexcept override { return Standard::what(); }
};

}  // namespace detail

/// Sizes or options that do not fit together.
struct ShapeError : detail::InputErrorOf<std::invalid_argument> {
  using InputErrorOf::InputErrorOf;
};

/// Lengths or offsets that do not describe bags of the values.
struct OffsetError : ShapeError {
  using ShapeError::ShapeError;
};

/// An id outside its table, or an index outside what it selects from.
struct IndexError : detail::InputErrorOf<std::out_of_range> {
  using InputErrorOf::InputErrorOf;
};

/// A name that is missing, or that stands for more than one thing.
struct KeyError : detail::InputErrorOf<std::out_of_range> {
  using InputErrorOf::InputErrorOf;
};

/// An output buffer too small for the result.
struct CapacityError : detail::InputErrorOf<std::length_error> {
  using InputErrorOf::InputErrorOf;
};

/// A size or offset that its type cannot hold.
struct OverflowError : detail::InputErrorOf<std::overflow_error> {
  using InputErrorOf::InputErrorOf;
};

/// A number that an operation cannot represent, such as a NaN in a row to be quantized.
struct ValueError : detail::InputErrorOf<std::domain_error> {
  using InputErrorOf::InputErrorOf;
};

/// A missing driver, device or instruction set, or a failed call to a GPU's runtime.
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

/// A failed call to MPI or NCCL.
struct CommunicationError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A failed allocation, with the size that was asked for.
class OutOfMemory : public std::bad_alloc {
 public:
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing)
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  /// The message, which has the size.
  const char* what() const noexcept override { return message_.what(); }

 private:
  std::runtime_error message_;  // which, unlike a string, is copied without throwing
};

namespace detail {

JAGGED_SET_UP std::string error_text(MessageParts parts) { return printable(join(parts)); }

template <class Error>
[[noreturn]] JAGGED_COLD JAGGED_NOINLINE void throw_joined(MessageParts parts) {
  throw Error(error_text(parts));
}

template <class Error, class... Parts>
[[noreturn]] JAGGED_COLD void fail(const Parts&... parts) {
  throw_joined<Error>({parts...});
}

JAGGED_DEFERRED [[noreturn]] void fail_on_file(const std::string& path, std::string_view action,
                                               int error) {
  fail<FileError>(path, ": cannot ", action, ": ", std::generic_category().message(error));
}

/// The system would take a path to end at its first NUL, and so use another file.
inline std::string checked_path(std::string path) {
  if (path.find('\0') != path.npos) fail<FileError>(path, ": a path cannot hold a NUL");
  return path;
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
