// What sums and products of 64-bit integers are kept in, so that an overflow shows.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged::detail {

#ifndef JAGGED_SYCL_COMPILER
using Int128 = __int128_t;
#endif

/// The upper half of a product.
JAGGED_HOST_DEVICE inline std::uint64_t upper_product(std::uint64_t x, std::uint64_t y) {
#if defined(__CUDA_ARCH__)
  return __umul64hi(x, y);
#elif defined(JAGGED_SYCL_COMPILER)
  constexpr std::uint64_t half = 0xffffffff;
  const std::uint64_t a = x >> 32, b = x & half, c = y >> 32, d = y & half;
  const std::uint64_t middle = a * d + (b * d >> 32);
  return a * c + (middle >> 32) + ((b * c + (middle & half)) >> 32);
#else
  return static_cast<std::uint64_t>(static_cast<__uint128_t>(x) * y >> 64);
#endif
}

#ifdef JAGGED_SYCL_COMPILER
/// SYCL's devices have no such type.
class alignas(16) Int128 {
 public:
  Int128() = default;
  Int128(Index value) : low_(to_size(value)), high_(value < 0 ? ~std::uint64_t{0} : 0) {}

  explicit operator Index() const { return static_cast<Index>(low_); }

  friend bool operator==(const Int128&, const Int128&) = default;
  friend bool operator>(Int128 a, Int128 b) { return b < a; }
  friend bool operator<(Int128 a, Int128 b) {
    return a.high_ != b.high_ ? static_cast<Index>(a.high_) < static_cast<Index>(b.high_)
                              : a.low_ < b.low_;
  }

  friend Int128 operator+(Int128 a, Int128 b) {
    const std::uint64_t low = a.low_ + b.low_;
    return {low, a.high_ + b.high_ + (low < a.low_ ? 1 : 0)};
  }

  friend Int128 operator*(Int128 a, Int128 b) {
    return {a.low_ * b.low_, upper_product(a.low_, b.low_) + a.low_ * b.high_ + a.high_ * b.low_};
  }

  Int128& operator+=(Int128 other) { return *this = *this + other; }

  /// Rounds towards zero.
  /// @pre `count` is a positive Index.
  Int128& operator/=(Int128 count) {
    const Int128 sign = *this < 0 ? -1 : 1;
    Int128 size = *this * sign;
    std::uint64_t rest = size.high_ % count.low_;
    size.high_ /= count.low_;
    for (int bit = 0; bit < 64; ++bit) {  // the quotient's bits enter as the dividend's leave
      rest = rest << 1 | size.low_ >> 63;
      size.low_ <<= 1;
      if (rest >= count.low_) rest -= count.low_, size.low_ |= 1;
    }
    return *this = size * sign;
  }

 private:
  Int128(std::uint64_t low, std::uint64_t high) : low_(low), high_(high) {}

  std::uint64_t low_;
  std::uint64_t high_;
};
#endif

}  // namespace jagged::detail
