// The byte layouts of quantized rows.
#pragma once

#include <jagged/backend/format.hpp>
#include <jagged/core/error.hpp>

namespace jagged {

/// Where a row's scale and then its bias lie, and their type.
enum class ScaleLayout : std::uint8_t {
  /// After the codes: PyTorch's 4- and 2-bit tables, and FBGEMM's fused n-bit ones.
  fp16_last,
  /// After the codes: PyTorch's and FBGEMM's fused 8-bit tables.
  fp32_last,
  /// Before the codes: the inference modules of FBGEMM and TorchRec.
  fp16_first
};

/// How rows are laid out. Those of a floating-point format have no scale or bias.
struct Quantization {
  /// Of the values.
  Format format = Format::int8;
  /// Of each row's scale and bias.
  ScaleLayout layout = ScaleLayout::fp16_last;
  /// Rows are padded with zeros to a multiple of this many bytes. TorchRec uses 16.
  Index row_alignment = 1;

  /// The size of a scale and a bias together.
  Index scale_bytes() const {
    if (!is_quantized(format)) return 0;
    return layout == ScaleLayout::fp32_last ? 8 : 4;
  }

  /// The size of a row of `dim` values, with its padding.
  Index row_bytes(Index dim) const {
    return detail::round_up(detail::value_bytes(format, dim) + scale_bytes(),
                            detail::greater<Index>(row_alignment, 1));
  }
};

namespace detail {

JAGGED_DEFERRED void check_quantization(std::string_view table, Quantization how, Index dim) {
  if (dim < 1 || dim > INT32_MAX) {
    fail<ShapeError>("table '", table, "' has width ", dim, ", but needs from 1 to ", INT32_MAX);
  }
  if (dim * bits_per_value(how.format) % 8 != 0) {
    fail<ShapeError>("table '", table, "' has width ", dim, ", but ", to_string(how.format),
                     " needs a multiple of ", 8 / bits_per_value(how.format));
  }
  if (how.row_alignment < 1 || how.row_alignment > INT32_MAX) {
    fail<ShapeError>("table '", table, "': row_alignment is ", how.row_alignment,
                     ", but must be from 1 to ", INT32_MAX);
  }
}

/// As files record it, which is without the alignment.
inline std::string layout_text(const Quantization& how) {
  constexpr const char* names[] = {"fp16_last", "fp32_last", "fp16_first"};
  return message(to_string(how.format), " ", names[static_cast<int>(how.layout)]);
}

inline void require_one_or_each(std::string_view call, Index given, Index tables) {
  if (given == 1 || given == tables) return;
  fail<ShapeError>(call, ": ", given, " quantizations for ", tables,
                   " tables; give one for all, or one each");
}

/// Where in a row its parts begin.
struct RowParts {
  Index values;
  Index scale;
  Index bias;
};

inline RowParts row_parts(const Quantization& how, Index dim) {
  const bool first = how.layout == ScaleLayout::fp16_first;
  const Index scale = first ? 0 : value_bytes(how.format, dim);
  return {first ? how.scale_bytes() : 0, scale, scale + how.scale_bytes() / 2};
}

}  // namespace detail
}  // namespace jagged
