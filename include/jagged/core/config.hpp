// The version, the size type, and the few macros that let one text compile for host and device.
#pragma once

// The standard headers that all of jagged uses, and every program pays for. A header that needs
// another includes it, and must keep within the budget of tests/package/budget.py.
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#define JAGGED_VERSION_MAJOR 0
#define JAGGED_VERSION_MINOR 2
#define JAGGED_VERSION_PATCH 0

// Whether this file's compiler has a GPU back end. Each vendor's has a namespace of its own, so
// that one program can hold several.
#if defined(SYCL_LANGUAGE_VERSION)
#define JAGGED_SYCL_COMPILER
#define JAGGED_GPU_BACKEND sycl_backend
#elif defined(__HIP__)
#define JAGGED_HIP_COMPILER
#define JAGGED_GPU_BACKEND hip_backend
#elif defined(__CUDACC__)
#define JAGGED_CUDA_COMPILER
#define JAGGED_GPU_BACKEND gpu_backend
#endif

#ifdef JAGGED_GPU_BACKEND
#define JAGGED_GPU_COMPILER
#endif

// Whether this is the compiler's pass for the device. A test of `__CUDA_ARCH__` picks an
// instruction that only CUDA has.
#if defined(__CUDA_ARCH__) || defined(__HIP_DEVICE_COMPILE__) || defined(__SYCL_DEVICE_ONLY__)
#define JAGGED_DEVICE_CODE
#endif

#if defined(JAGGED_CUDA_COMPILER) || defined(JAGGED_HIP_COMPILER)
#define JAGGED_DEVICE __device__
#define JAGGED_HOST_DEVICE __host__ __device__
#else
#define JAGGED_DEVICE
#define JAGGED_HOST_DEVICE
#endif

// Without POSIX, or with JAGGED_NO_POSIX, detail/system makes do with the standard library.
#if __has_include(<sys/mman.h>) && __has_include(<sys/file.h>) && !defined(JAGGED_NO_POSIX)
#define JAGGED_HAS_POSIX
#endif

// Marks a host-device template that host code may instantiate with host-only types.
#ifdef __NVCC__
#define JAGGED_ANY_CALLEE _Pragma("nv_exec_check_disable")
#else
#define JAGGED_ANY_CALLEE
#endif

// The same for a template whose parameters are all `auto`.
#define JAGGED_GENERIC JAGGED_ANY_CALLEE JAGGED_HOST_DEVICE

// Keeps error paths out of the loops that call them.
#ifdef __CUDA_ARCH__
#define JAGGED_COLD __noinline__
#elif defined(JAGGED_DEVICE_CODE)
#define JAGGED_COLD __attribute__((noinline))
#else
#define JAGGED_COLD __attribute__((cold))
#endif

// Opens the definition of a function or class that takes plain types. A compiler pays for all that
// an inline function instantiates, called or not; for a template, only if it is called. And a
// template can be left to the compiled targets (compiled/instances.hpp).
#define JAGGED_DEFERRED template <class = void>

// For set-up and bookkeeping, where inlining would only slow the build.
#define JAGGED_NOINLINE __attribute__((noinline))
#define JAGGED_SET_UP JAGGED_DEFERRED JAGGED_NOINLINE

// The same for what a kernel shares, where a call would cost a GPU registers.
#ifdef JAGGED_DEVICE_CODE
#define JAGGED_HOST_NOINLINE
#else
#define JAGGED_HOST_NOINLINE JAGGED_NOINLINE
#endif

// For the larger parts of set-up, which start with `compile_for_size()`. They are not `cold`, as
// g++ would then take all that follows their call as cold, up to and in the user's own function.
#if __has_attribute(noipa) && !defined(__CUDACC__)
#define JAGGED_SMALL __attribute__((noipa))
namespace jagged::detail {
JAGGED_COLD JAGGED_NOINLINE inline void compile_for_size() { asm(""); }
}  // namespace jagged::detail
#else
#define JAGGED_SMALL JAGGED_NOINLINE
namespace jagged::detail {
inline void compile_for_size() {}
}  // namespace jagged::detail
#endif

// Has clang warn if an accessor's result outlives the temporary owner that it came from.
#if defined(__clang__) && !defined(__CUDACC__)
#define JAGGED_LIFETIMEBOUND [[clang::lifetimebound]]
#else
#define JAGGED_LIFETIMEBOUND
#endif

// For a shared loop that a GPU, by unrolling it, would make spill.
#ifdef JAGGED_DEVICE_CODE
#define JAGGED_NO_UNROLL _Pragma("unroll 1")
#else
#define JAGGED_NO_UNROLL
#endif

// For a loop on the CPU. nvcc's front end does not know g++'s pragma.
#ifdef __NVCC__
#define JAGGED_UNROLL_BY_4
#else
#define JAGGED_UNROLL_BY_4 _Pragma("GCC unroll 4")
#endif

namespace jagged {

/// Every size, position and stride. Signed, so that a difference is never a trap.
using Index = std::int64_t;

/// Memory that the CPU addresses.
struct Host {};

/// Memory that the GPU addresses.
struct Device {};

/// Whether the CPU can read memory in `Space`, for generic code.
template <class Space>
inline constexpr bool on_host = std::is_same_v<Space, Host>;

namespace detail {

// Device code cannot call std::min and std::max.
template <class T>
JAGGED_HOST_DEVICE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}

template <class T>
JAGGED_HOST_DEVICE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}

template <class T>
JAGGED_HOST_DEVICE constexpr T clamped(T value, T low, T high) {
  return lesser(greater(value, low), high);
}

template <class T>
JAGGED_HOST_DEVICE constexpr T ceil_div(T count, T divisor) {
  return (count + divisor - 1) / divisor;
}

/// `a / b`, neither being negative. Both processors divide 32 bits several times faster than 64.
JAGGED_HOST_DEVICE constexpr Index quotient(Index a, Index b) {
  if (((a | b) >> 32) != 0) return a / b;
  return static_cast<std::uint32_t>(a) / static_cast<std::uint32_t>(b);
}

template <class T>
JAGGED_HOST_DEVICE constexpr T round_up(T count, T multiple) {
  return ceil_div(count, multiple) * multiple;
}

/// Whether `0 <= index < size`, in one comparison.
JAGGED_HOST_DEVICE constexpr bool in_range(Index index, Index size) {
  return static_cast<std::uint64_t>(index) < static_cast<std::uint64_t>(size);
}

JAGGED_HOST_DEVICE constexpr std::size_t to_size(Index count) {
  return static_cast<std::size_t>(count);
}

JAGGED_HOST_DEVICE inline std::uintptr_t address_of(const void* pointer) {
  return reinterpret_cast<std::uintptr_t>(pointer);
}

JAGGED_HOST_DEVICE inline bool is_aligned(const void* pointer, Index alignment) {
  return address_of(pointer) % to_size(alignment) == 0;
}

template <class T>
inline constexpr Index size_of = sizeof(T);

template <class T>
const std::byte* bytes_of(const T* data) {
  return reinterpret_cast<const std::byte*>(data);
}

template <class T>
std::byte* bytes_of(T* data) {
  return reinterpret_cast<std::byte*>(data);
}

}  // namespace detail
}  // namespace jagged
