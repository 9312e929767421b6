// What the library throws. Each type derives from the standard exception that means the same.
#pragma once

#include <concepts>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <memory>
#include <new>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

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

/// Text or a number. Each message only lists its parts, so that there is little to compile for it.
class MessagePart {
 public:
  MessagePart(std::string_view text) : text_(text.data()), bits_(text.size()) {}
  MessagePart(const char* text) : text_(text), kind_(Kind::c_string) {}
  MessagePart(std::signed_integral auto number)
      : bits_(static_cast<std::uint64_t>(Index{number})), kind_(Kind::signed_number) {}
  MessagePart(std::unsigned_integral auto number) : bits_(number), kind_(Kind::unsigned_number) {}
  MessagePart(std::floating_point auto number)
      : real_(static_cast<double>(number)), kind_(Kind::real) {}
  template <class Text>
    requires std::is_class_v<Text> && std::convertible_to<const Text&, std::string_view>
  MessagePart(const Text& text) : MessagePart(std::string_view(text)) {}

  __attribute__((noinline)) static std::string join(std::initializer_list<MessagePart> parts) {
    std::string all;
    for (const MessagePart& part : parts) {
      char digits[32];
      if (part.kind_ == Kind::text) {
        all += std::string_view(part.text_, part.bits_);
      } else {
        all += part.kind_ == Kind::c_string ? part.text_ : part.print(digits);
      }
    }
    return all;
  }

 private:
  enum class Kind : std::uint8_t { text, c_string, signed_number, unsigned_number, real };

  const char* print(char (&digits)[32]) const {
    if (kind_ == Kind::real) {
      std::snprintf(digits, sizeof digits, "%g", real_);
    } else if (kind_ == Kind::signed_number) {
      std::snprintf(digits, sizeof digits, "%lld", static_cast<long long>(bits_));
    } else {
      std::snprintf(digits, sizeof digits, "%llu", static_cast<unsigned long long>(bits_));
    }
    return digits;
  }

  const char* text_ = nullptr;
  std::uint64_t bits_ = 0;
  double real_ = 0;
  Kind kind_ = Kind::text;
};

template <class... Parts>
std::string message(const Parts&... parts) {
  return MessagePart::join({parts...});
}

template <class Error>
[[noreturn]] JAGGED_COLD __attribute__((noinline)) void throw_joined(
    std::initializer_list<MessagePart> parts) {
  throw Error(MessagePart::join(parts));
}

template <class Error, class... Parts>
[[noreturn]] JAGGED_COLD void fail(const Parts&... parts) {
  throw_joined<Error>({parts...});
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
