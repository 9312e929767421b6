// What an optimizer is told. What it tells, its Progress, is in backend/trial.hpp.
#pragma once

#include <jagged/backend/trial.hpp>

namespace jagged {

/// What an optimizer may be told, whatever its rule.
struct OptimizerOptions {
  /// Clamps each element of the gradient that a step is given, once unscaled, to this size.
  std::optional<float> max_gradient = std::nullopt;
  /// Shrinks an updated row whose norm is greater to this norm.
  std::optional<float> max_norm = std::nullopt;
  /// What the loss was multiplied by, and so what gradients are divided by.
  float loss_scale = 1;
  /// A step whose results would not all be finite changes nothing. With this it is no error, but is
  /// skipped and counted, as is any whose gradient holds an infinity or a NaN.
  bool check_finite = false;
  /// For 16-bit tables; unbiased, among subnormals too. Without it, an update of less than half a
  /// unit in the last place is lost.
  bool stochastic_rounding = true;
  /// The rounding's noise depends on this, the table's name, the row, the column and the step.
  std::uint64_t seed = 0;
};

}  // namespace jagged
