// Element types as run-time values, and what other libraries call them.
#pragma once

#include <jagged/backend/format.hpp>

namespace jagged {

static_assert(std::endian::native == std::endian::little, "jagged's files are little-endian");

/// The type of a stored array's elements.
enum class DType : std::uint8_t {
  boolean,
  uint8,
  int8,
  uint16,
  int16,
  uint32,
  int32,
  uint64,
  int64,
  fp16,
  bf16,
  fp32,
  fp64
};

namespace detail {

struct DTypeFacts {
  const char* name;
  Index bytes;
  std::string_view npy;  // or nothing, if NumPy has no such type
  std::string_view safetensors;
  std::string_view arrow;
};

inline constexpr DTypeFacts dtype_facts[] = {
    {"bool", 1, "b1", "BOOL", ""},  {"uint8", 1, "u1", "U8", "C"},
    {"int8", 1, "i1", "I8", "c"},   {"uint16", 2, "u2", "U16", "S"},
    {"int16", 2, "i2", "I16", "s"}, {"uint32", 4, "u4", "U32", "I"},
    {"int32", 4, "i4", "I32", "i"}, {"uint64", 8, "u8", "U64", "L"},
    {"int64", 8, "i8", "I64", "l"}, {"fp16", 2, "f2", "F16", "e"},
    {"bf16", 2, "", "BF16", ""},    {"fp32", 4, "f4", "F32", "f"},
    {"fp64", 8, "f8", "F64", "g"}};

constexpr const DTypeFacts& facts(DType type) { return dtype_facts[static_cast<int>(type)]; }

/// Quantized rows are bytes.
constexpr DType dtype_of_format(Format format) {
  if (is_quantized(format)) return DType::uint8;
  return format == Format::fp32 ? DType::fp32 : format == Format::fp16 ? DType::fp16 : DType::bf16;
}

/// The type that one library calls `name`.
inline std::optional<DType> find_dtype(std::string_view DTypeFacts::* in, std::string_view name) {
  for (const DTypeFacts& type : dtype_facts) {
    if (!name.empty() && type.*in == name) return static_cast<DType>(&type - dtype_facts);
  }
  return std::nullopt;
}

template <class T>
constexpr DType deduce_dtype() {
  if constexpr (std::same_as<T, bool>) {
    return DType::boolean;
  } else if constexpr (std::integral<T>) {
    return static_cast<DType>(2 * std::bit_width(sizeof(T)) - (std::signed_integral<T> ? 0 : 1));
  } else if constexpr (sizeof(T) == 2) {
    return std::same_as<T, Half> ? DType::fp16 : DType::bf16;
  } else {
    return sizeof(T) == 4 ? DType::fp32 : DType::fp64;
  }
}

}  // namespace detail

/// The types that have a DType.
template <class T>
concept Storable = (std::integral<T> && sizeof(T) <= 8) || Floating<T> || std::same_as<T, double>;

/// The DType of `T`.
template <Storable T>
inline constexpr DType dtype_of = detail::deduce_dtype<T>();

constexpr const char* to_string(DType type) { return detail::facts(type).name; }

}  // namespace jagged
