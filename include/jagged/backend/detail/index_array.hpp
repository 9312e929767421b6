// Integers whose width is known only at run time.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged::detail {

/// Where a kernel reads each integer once, a predictable branch costs less than a second copy of
/// the kernel costs to compile.
class IndexArray {
 public:
  IndexArray() = default;
  JAGGED_HOST_DEVICE IndexArray(const std::int32_t* data) : data_(data) {}
  JAGGED_HOST_DEVICE IndexArray(const std::int64_t* data) : data_(data), wide_(true) {}

  JAGGED_HOST_DEVICE Index operator[](Index i) const {
    return wide_ ? static_cast<const std::int64_t*>(data_)[i]
                 : static_cast<const std::int32_t*>(data_)[i];
  }

  JAGGED_HOST_DEVICE IndexArray operator+(Index count) const {
    return wide_ ? IndexArray(as<std::int64_t>() + count) : as<std::int32_t>() + count;
  }

  JAGGED_HOST_DEVICE bool is_wide() const { return wide_; }

  /// @pre They are of this type.
  template <class T>
  JAGGED_HOST_DEVICE const T* as() const {
    return static_cast<const T*>(data_);
  }

  /// Calls `function` with the typed pointer, for a loop that cannot afford the branch.
  auto visit(const auto& function) const {
    return wide_ ? function(static_cast<const std::int64_t*>(data_))
                 : function(static_cast<const std::int32_t*>(data_));
  }

 private:
  const void* data_ = nullptr;
  bool wide_ = false;
};

/// The same for writing.
class IndexOutput {
 public:
  JAGGED_HOST_DEVICE IndexOutput(std::int32_t* data) : data_(data) {}
  JAGGED_HOST_DEVICE IndexOutput(std::int64_t* data) : data_(data), wide_(true) {}

  JAGGED_HOST_DEVICE IndexOutput operator+(Index count) const {
    return wide_ ? IndexOutput(static_cast<std::int64_t*>(data_) + count)
                 : static_cast<std::int32_t*>(data_) + count;
  }

  JAGGED_HOST_DEVICE operator IndexArray() const {
    return wide_ ? IndexArray(static_cast<std::int64_t*>(data_))
                 : static_cast<std::int32_t*>(data_);
  }

  JAGGED_HOST_DEVICE bool is_wide() const { return wide_; }
  /// @pre They are of this type.
  template <class T>
  T* as() const {
    return static_cast<T*>(data_);
  }

  JAGGED_HOST_DEVICE Index max() const { return wide_ ? INT64_MAX : INT32_MAX; }
  JAGGED_HOST_DEVICE bool holds(Index value) const { return value <= max() && value >= -max() - 1; }

  JAGGED_HOST_DEVICE void set(Index i, Index value) const {
    if (wide_) {
      static_cast<std::int64_t*>(data_)[i] = value;
    } else {
      static_cast<std::int32_t*>(data_)[i] = static_cast<std::int32_t>(value);
    }
  }

  auto visit(const auto& function) const {
    return wide_ ? function(static_cast<std::int64_t*>(data_))
                 : function(static_cast<std::int32_t*>(data_));
  }

 private:
  void* data_;
  bool wide_ = false;
};

/// The first `i` in `[first, last)` with `sorted[i] > value`, or `last`. On input that is not
/// sorted it still stays in that range, and never falls as `value` rises.
JAGGED_ANY_CALLEE
template <class Array, class Position, class Value>
JAGGED_HOST_DEVICE Position first_above(const Array& sorted, Position first, Position last,
                                        Value value) {
  while (first < last) {
    const Position middle = first + (last - first) / 2;
    if (sorted[middle] > value) {
      last = middle;
    } else {
      first = middle + 1;
    }
  }
  return first;
}

/// The same in fewer steps, if the answer is near `first`.
template <class Array>
JAGGED_HOST_DEVICE Index gallop_above(const Array& sorted, Index first, Index last, Index value) {
  Index step = 1;
  for (; first + step <= last && sorted[first + step - 1] <= value; step *= 2) first += step;
  return first_above(sorted, first, lesser(first + step - 1, last), value);
}

}  // namespace jagged::detail
