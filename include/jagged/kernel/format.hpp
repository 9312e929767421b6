// How a table's rows are stored: a run-time tag, and compile-time lists that bound what kernels
// are instantiated for.
#pragma once

#include <concepts>
#include <cstdint>

#include <jagged/core/half.hpp>

namespace jagged {

enum class Format : std::uint8_t { fp32, fp16, bf16 };

template <Floating T>
inline constexpr Format format_of = std::same_as<T, float>  ? Format::fp32
                                    : std::same_as<T, Half> ? Format::fp16
                                                            : Format::bf16;

constexpr const char* to_string(Format format) {
  if (format == Format::fp32) return "fp32";
  return format == Format::fp16 ? "fp16" : "bf16";
}

/// The formats that a lookup is compiled for, named by their element types.
template <Floating... Rows>
struct Formats {
  static constexpr bool contains(Format format) { return ((format == format_of<Rows>) || ...); }
};

using FloatFormats = Formats<float, Half, BFloat16>;

namespace detail {

JAGGED_HOST_DEVICE constexpr int element_bytes(Format format) {
  return format == Format::fp32 ? 4 : 2;
}

}  // namespace detail
}  // namespace jagged
