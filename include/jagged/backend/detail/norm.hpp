// The norm of a row, for any finite values.
#pragma once

#include <jagged/backend/math.hpp>

namespace jagged::detail {

/// Norms are kept times this, so that the largest fits in a float. Their ratios are as they were.
inline constexpr float norm_unit = 0x1p-16f;

/// That of a row's weights (0) or gradient (1), times `norm_unit`. If the squares overflow or
/// vanish, they are summed again at another scale.
JAGGED_ANY_CALLEE
template <int Plane, class Row>
JAGGED_HOST_DEVICE float small_norm(Row& row) {
  float scale = 1, unit = norm_unit;
  JAGGED_NO_UNROLL
  while (true) {
    const float squares = row.sum([scale](auto w, auto g, auto...) {
      const auto x = scale * (Plane == 0 ? w : g);
      return x * x;
    });
    if (scale != 1 || (squares > 0x1p-80f && squares < 0x1p120f)) return math::sqrt(squares) * unit;
    scale = squares < 1 ? 0x1p80f : 0x1p-80f;
    unit = squares < 1 ? 0x1p-80f * norm_unit : 0x1p80f * norm_unit;
  }
}

/// Whether such a norm counts as 0. Any other has a finite reciprocal.

JAGGED_HOST_DEVICE inline bool has_vanished(float norm) { return norm < 0x1p-126f; }

}  // namespace jagged::detail
