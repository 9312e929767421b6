// How rows are stored: a run-time tag, and compile-time lists that bound the kernels' instances.
#pragma once

#include <jagged/core/half.hpp>

namespace jagged {

/// In the last three, a row holds unsigned codes, each standing for `scale * code + bias`.
enum class Format : std::uint8_t { fp32, fp16, bf16, int8, int4, int2 };

/// One byte of a quantized row. Its low bits are the first code.
template <int Bits>
struct Codes {
  /// The codes, `8 / Bits` of them.
  std::uint8_t packed;
};

/// The element of a row of `Format::int8`.
using Int8 = Codes<8>;
/// The element of a row of `Format::int4`.
using Int4 = Codes<4>;
/// The element of a row of `Format::int2`.
using Int2 = Codes<2>;

/// The elements that hold codes.
template <class T>
concept Quantized = std::same_as<T, Int8> || std::same_as<T, Int4> || std::same_as<T, Int2>;

/// What a row is an array of.
template <class T>
concept RowElement = Floating<T> || Quantized<T>;

/// The Format whose rows are arrays of `T`.
template <RowElement T>
inline constexpr Format format_of = std::same_as<T, float>      ? Format::fp32
                                    : std::same_as<T, Half>     ? Format::fp16
                                    : std::same_as<T, BFloat16> ? Format::bf16
                                    : std::same_as<T, Int8>     ? Format::int8
                                    : std::same_as<T, Int4>     ? Format::int4
                                                                : Format::int2;

constexpr const char* to_string(Format format) {
  constexpr const char* names[] = {"fp32", "fp16", "bf16", "int8", "int4", "int2"};
  return format <= Format::int2 ? names[static_cast<int>(format)] : "no format";
}

/// Whether its rows hold codes.
JAGGED_HOST_DEVICE constexpr bool is_quantized(Format format) { return format >= Format::int8; }

/// The size of a value or a code, without the row's scale and bias.
JAGGED_HOST_DEVICE constexpr int bits_per_value(Format format) {
  if (format == Format::fp32) return 32;
  return is_quantized(format) ? 8 >> (static_cast<int>(format) - static_cast<int>(Format::int8))
                              : 16;
}

/// The formats that a lookup is compiled for, named by their element types.
template <RowElement... Rows>
struct Formats {
  /// Whether a format is among them.
  static constexpr bool contains(Format format) { return ((format == format_of<Rows>) || ...); }
};

/// The formats that can be trained.
using FloatFormats = Formats<float, Half, BFloat16>;
/// Those, and the quantized ones.
using AllFormats = Formats<float, Half, BFloat16, Int8, Int4, Int2>;

namespace detail {

/// @pre The format is not quantized.
JAGGED_HOST_DEVICE constexpr int element_bytes(Format format) {
  return format == Format::fp32 ? 4 : 2;
}

/// The bits of the least float that is infinite once it is rounded to a format of floats.
JAGGED_HOST_DEVICE constexpr std::int32_t overflow_bits(Format format) {
  return format == Format::fp32 ? 0x7f800000 : format == Format::fp16 ? 0x477ff000 : 0x7f7f8000;
}

/// Whether `x` is finite in such a format. By the bits, which no compiler flag can assume away.
JAGGED_HOST_DEVICE inline bool fits(float x, Format format) {
  return (bit_cast<std::int32_t>(x) & INT32_MAX) < overflow_bits(format);
}

/// Whether `x` is finite, but would not be as a `T`.
template <class T, class Wide>
JAGGED_HOST_DEVICE bool overflows(Wide x) {
  if constexpr (!Floating<T> || std::same_as<T, Wide>) {
    return false;
  } else if constexpr (std::same_as<Wide, double>) {
    return (bit_cast<Index>(x) >> 52 & 0x7ff) != 0x7ff &&
           !fits(static_cast<float>(x), format_of<T>);
  } else {
    return is_finite(x) && !fits(x, format_of<T>);
  }
}

/// The size of `count` values, with no scale or bias.
JAGGED_HOST_DEVICE constexpr Index value_bytes(Format format, Index count) {
  return count * bits_per_value(format) / 8;
}

template <RowElement T>
inline constexpr int values_per_element = Quantized<T> ? 8 / bits_per_value(format_of<T>) : 1;

/// Calls `function(T{})` with the element type of a format.
JAGGED_GENERIC auto with_element(Format format, const auto& function) {
  if (format == Format::fp32) return function(float{});
  if (format == Format::fp16) return function(Half{});
  if (format == Format::bf16) return function(BFloat16{});
  if (format == Format::int8) return function(Int8{});
  if (format == Format::int4) return function(Int4{});
  return function(Int2{});
}

/// The same for a format that is not quantized.
JAGGED_GENERIC auto with_floating(Format format, const auto& function) {
  if (format == Format::fp32) return function(float{});
  return format == Format::fp16 ? function(Half{}) : function(BFloat16{});
}

}  // namespace detail
}  // namespace jagged
