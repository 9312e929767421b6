// The functions that an update rule may call on a row's elements. Each takes a float, or the pack
// of them that a CPU's SIMD kernels pass in its place, and works in device code.
#pragma once

#include <jagged/core/config.hpp>

namespace jagged::detail {

/// Correctly rounded, under nvcc's flags for fast math too.
JAGGED_HOST_DEVICE inline float exact_quotient(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fdiv_rn(a, b);
#else
  return a / b;
#endif
}

}  // namespace jagged::detail

namespace jagged::math {

/// The square root.
JAGGED_ANY_CALLEE
template <class X>
JAGGED_HOST_DEVICE X sqrt(const X& x) {
  if constexpr (std::is_arithmetic_v<X>) {
    return __builtin_sqrtf(x);
  } else {
    return x.sqrt();
  }
}

/// `a < b ? yes : no`, element by element. All but `a` may be plain floats.
JAGGED_ANY_CALLEE
template <class X>
JAGGED_HOST_DEVICE X if_less(const X& a, const std::type_identity_t<X>& b,
                             const std::type_identity_t<X>& yes,
                             const std::type_identity_t<X>& no) {
  if constexpr (std::is_arithmetic_v<X>) {
    return a < b ? yes : no;
  } else {
    return a.if_less(b, yes, no);
  }
}

/// The lesser of two.
JAGGED_ANY_CALLEE
template <class X>
JAGGED_HOST_DEVICE X min(const X& a, const std::type_identity_t<X>& b) {
  return math::if_less<X>(b, a, b, a);
}

/// The greater of two.
JAGGED_ANY_CALLEE
template <class X>
JAGGED_HOST_DEVICE X max(const X& a, const std::type_identity_t<X>& b) {
  return math::if_less<X>(a, b, b, a);
}

/// The magnitude.
JAGGED_ANY_CALLEE
template <class X>
JAGGED_HOST_DEVICE X abs(const X& x) {
  return math::if_less<X>(x, 0.0f, -x, x);
}

/// -1, 0 or 1.
JAGGED_ANY_CALLEE
template <class X>
JAGGED_HOST_DEVICE X sign(const X& x) {
  return math::if_less<X>(x, 0.0f, -1.0f, math::if_less<X>(0.0f, x, 1.0f, 0.0f));
}

}  // namespace jagged::math
