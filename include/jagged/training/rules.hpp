// The optimizers' formulas. `w` is a weight, and `g` its gradient summed over the whole batch.
// Norms and means are over one row.
#pragma once

#include <jagged/backend/detail/norm.hpp>
#include <jagged/backend/rule.hpp>
#include <jagged/core/error.hpp>
#include <jagged/core/half.hpp>

namespace jagged {
namespace detail {

inline float require_not_negative(std::string_view what, float value) {
  if (value >= 0 && is_finite(value)) return value;
  fail<ShapeError>(what, " is ", value, ", but must be finite and not negative");
}

inline void require_fraction(std::string_view what, float value) {
  if (value >= 0 && value < 1) return;
  fail<ShapeError>(what, " is ", value, ", but must be at least 0 and less than 1");
}

/// `1 / (1 - beta^count)`. By squaring, which unlike `pow` has the same bits everywhere.
JAGGED_HOST_DEVICE inline float bias_correction(float beta, Index count) {
  double power = 1;
  for (double square = beta; count > 0; count /= 2, square *= square) {
    if (count % 2 == 1) power *= square;
  }
  return static_cast<float>(1 / (1 - power));
}

/// An epsilon that keeps a divisor above every gradient whose square vanishes.
JAGGED_HOST_DEVICE inline float safe_epsilon(float epsilon) { return greater(epsilon, 0x1p-63f); }

/// A state that the user may have written. One below zero has no root, and counts as zero.
JAGGED_GENERIC auto sum_of_squares(const auto& state) { return math::max(state, 0.0f); }

/// Whether decoupled decay can only bring a weight nearer to zero.
JAGGED_HOST_DEVICE inline bool only_shrinks(const Step& step, float weight_decay) {
  return step.learning_rate >= 0 && step.learning_rate * weight_decay <= 1 && weight_decay <= 1;
}

struct AdamStep {
  float learning_rate;
  float first_correction;
  float second_correction;
};

JAGGED_HOST_DEVICE AdamStep adam_step(const auto& rule, const Step& step) {
  return {step.learning_rate, bias_correction(rule.beta1, step.count),
          bias_correction(rule.beta2, step.count)};
}

/// By Cauchy and Schwarz, Adam keeps `m / sqrt(v)` within a bound that the betas alone set.
JAGGED_GENERIC float adam_moment_ratio(const auto& rule) {
  const float beta1 = rule.beta1, beta2 = rule.beta2, slack = beta2 - beta1 * beta1;
  return slack > 0 ? (1 - beta1) * math::sqrt(beta2 / (slack * (1 - beta2))) : unbounded;
}

/// Twice covers rounding, and what `CheckMoments` lets pass.
JAGGED_GENERIC float adam_reach(const auto& rule, const Step& step) {
  const float ratio = adam_moment_ratio(rule);
  if (ratio == unbounded || !only_shrinks(step, rule.weight_decay)) return unbounded;
  return 2 * step.learning_rate * bias_correction(rule.beta1, step.count) * ratio;
}

void check_adam(const auto& rule) {
  require_fraction("Optimizer: beta1", rule.beta1);
  require_fraction("Optimizer: beta2", rule.beta2);
  require_not_negative("Optimizer: epsilon", rule.epsilon);
  require_not_negative("Optimizer: weight_decay", rule.weight_decay);
}

/// Moves the two moments on, and returns the direction in which Adam steps.
JAGGED_ANY_CALLEE
template <class Rule, class X>
JAGGED_HOST_DEVICE X adam_direction(const Rule& rule, const AdamStep& step, const X& w, const X& g,
                                    X& m, X& v) {
  m = rule.beta1 * m + (1 - rule.beta1) * g;
  v = rule.beta2 * v + (1 - rule.beta2) * (g * g);
  return step.first_correction * m /
             (math::sqrt(step.second_correction * v) + safe_epsilon(rule.epsilon)) +
         rule.weight_decay * w;
}

JAGGED_GENERIC float squared_gradient(auto& row) {
  return row.sum([](auto /*w*/, auto g, auto...) { return g * g; });
}

}  // namespace detail

/// The UpdateRule `w -= rate * g`.
struct Sgd {
  float learning_rate = 0.01f;

  static constexpr const char* name = "sgd";
  static constexpr bool elementwise = true;

  JAGGED_HOST_DEVICE float reach(const Step& step, float gradient, float /*width*/) const {
    return math::abs(step.learning_rate) * gradient;
  }

  JAGGED_GENERIC void operator()(auto& row, const Step& step) const {
    row.each([rate = step.learning_rate](auto& w, auto& g) { w -= rate * g; });
  }
};

/// The UpdateRule `h += g^2;  w -= rate * g / (sqrt(h) + epsilon)`.
struct Adagrad {
  float learning_rate = 0.01f;
  float epsilon = 1e-8f;

  static constexpr const char* name = "adagrad";
  static constexpr bool elementwise = true;
  static constexpr int element_states = 1;

  void check() const { detail::require_not_negative("Optimizer: epsilon", epsilon); }

  JAGGED_HOST_DEVICE float reach(const Step& step, float /*gradient*/, float /*width*/) const {
    return math::abs(step.learning_rate);
  }

  JAGGED_GENERIC void operator()(auto& row, const Step& step) const {
    row.each([&](auto& w, auto& g, auto& h) {
      h = detail::sum_of_squares(h) + g * g;
      w -= step.learning_rate * g / (math::sqrt(h) + detail::safe_epsilon(epsilon));
    });
  }
};

/// `l2` adds `weight_decay * w` to the gradient. `decoupled` shrinks `w` by `rate * weight_decay`.
enum class Decay : std::uint32_t { l2, decoupled };

/// An UpdateRule like Adagrad, with its `epsilon`, and one float of state for each row:
/// `h += mean(g^2)`. Its `decay` says how any `weight_decay` applies.
struct RowwiseAdagrad {
  float learning_rate = 0.01f;
  float epsilon = 1e-8f;
  float weight_decay = 0;
  Decay decay = Decay::l2;

  static constexpr const char* name = "rowwise_adagrad";
  static constexpr int row_states = 1;

  void check() const {
    detail::require_not_negative("Optimizer: epsilon", epsilon);
    detail::require_not_negative("Optimizer: weight_decay", weight_decay);
  }

  JAGGED_HOST_DEVICE float reach(const Step& step, float /*gradient*/, float width) const {
    const bool squares_weights = decay == Decay::l2 && weight_decay != 0;
    if (squares_weights || !detail::only_shrinks(step, weight_decay)) return detail::unbounded;
    return step.learning_rate * math::sqrt(width);
  }

  JAGGED_GENERIC void operator()(auto& row, const Step& step) const {
    const bool l2 = decay == Decay::l2;
    if (l2 && weight_decay != 0) row.each([&](auto& w, auto& g) { g += weight_decay * w; });
    float& h = row.state(0);
    h = detail::sum_of_squares(h) + detail::squared_gradient(row) / row.size();
    const float rate = step.learning_rate / (math::sqrt(h) + detail::safe_epsilon(epsilon));
    const float kept = l2 ? 1 : 1 - step.learning_rate * weight_decay;
    row.each([=](auto& w, auto& g) { w = kept * w - rate * g; });
  }
};

/// The UpdateRule of AdamW: the moments decay by `beta1` and `beta2`, `epsilon` is added to the
/// root of the second, and the `weight_decay` is decoupled. All rows share the step count of the
/// bias corrections.
struct Adam {
  float learning_rate = 0.01f;
  float beta1 = 0.9f;
  float beta2 = 0.999f;
  float epsilon = 1e-8f;
  float weight_decay = 0;

  static constexpr const char* name = "adam";
  static constexpr bool elementwise = true;
  static constexpr int element_states = 2;

  void check() const { detail::check_adam(*this); }
  JAGGED_HOST_DEVICE auto prepare(const Step& step) const { return detail::adam_step(*this, step); }

  JAGGED_HOST_DEVICE float reach(const Step& step, float /*gradient*/, float /*width*/) const {
    return detail::adam_reach(*this, step);
  }

  JAGGED_GENERIC void operator()(auto& row, const detail::AdamStep& step) const {
    row.each([&](auto& w, auto& g, auto& m, auto& v) {
      w -= step.learning_rate * detail::adam_direction(*this, step, w, g, m, v);
    });
  }
};

/// An UpdateRule like Adam, with its `beta1`, `beta2`, `epsilon` and `weight_decay`, whose second
/// moment is one float for each row, from `mean(g^2)`.
struct PartialRowwiseAdam {
  float learning_rate = 0.01f;
  float beta1 = 0.9f;
  float beta2 = 0.999f;
  float epsilon = 1e-8f;
  float weight_decay = 0;

  static constexpr const char* name = "partial_rowwise_adam";
  static constexpr int element_states = 1;
  static constexpr int row_states = 1;

  void check() const { detail::check_adam(*this); }
  JAGGED_HOST_DEVICE auto prepare(const Step& step) const { return detail::adam_step(*this, step); }

  JAGGED_HOST_DEVICE float reach(const Step& step, float /*gradient*/, float width) const {
    return detail::adam_reach(*this, step) * math::sqrt(width);
  }

  JAGGED_GENERIC void operator()(auto& row, const detail::AdamStep& step) const {
    float& v = row.state(0);
    v = beta2 * v + (1 - beta2) * (detail::squared_gradient(row) / row.size());
    const float scale = step.first_correction /
                        (math::sqrt(step.second_correction * v) + detail::safe_epsilon(epsilon));
    row.each([&](auto& w, auto& g, auto& m) {
      m = beta1 * m + (1 - beta1) * g;
      w -= step.learning_rate * (scale * m + weight_decay * w);
    });
  }
};

/// The UpdateRule `w -= rate * norm(w) / norm(r) * r`, where `r` is Adam's direction under `beta1`,
/// `beta2`, `epsilon` and `weight_decay`. The ratio is 1 if a norm is 0.
struct Lamb {
  float learning_rate = 0.01f;
  float beta1 = 0.9f;
  float beta2 = 0.999f;
  float epsilon = 1e-8f;
  float weight_decay = 0;

  static constexpr const char* name = "lamb";
  static constexpr int element_states = 2;

  void check() const { detail::check_adam(*this); }
  JAGGED_HOST_DEVICE auto prepare(const Step& step) const { return detail::adam_step(*this, step); }

  JAGGED_GENERIC void operator()(auto& row, const detail::AdamStep& step) const {
    row.each([&](auto& w, auto& g, auto& m, auto& v) {
      g = detail::adam_direction(*this, step, w, g, m, v);
    });
    const float weights = detail::small_norm<0>(row);
    const float direction = detail::small_norm<1>(row);
    const bool plain = weights == 0 || detail::has_vanished(direction);
    // In two factors, as the ratio itself overflows once the moments have decayed.
    const float rate = step.learning_rate * (plain ? 1 : weights), unit = plain ? 1 : 1 / direction;
    row.each([=](auto& w, auto& r, auto&...) { w -= rate * (unit * r); });
  }
};

/// The UpdateRule `m = momentum * m + rate * ratio * (g + weight_decay * w);  w -= m`. The ratio is
/// `trust * norm(w) / (norm(g) + weight_decay * norm(w))`, or 1 if either norm is 0.
struct Lars {
  float learning_rate = 0.01f;
  float momentum = 0.9f;
  float trust = 0.001f;
  float weight_decay = 0;

  static constexpr const char* name = "lars";
  static constexpr int element_states = 1;

  void check() const {
    detail::require_fraction("Optimizer: momentum", momentum);
    detail::require_not_negative("Optimizer: trust", trust);
    detail::require_not_negative("Optimizer: weight_decay", weight_decay);
  }

  JAGGED_GENERIC void operator()(auto& row, const Step& step) const {
    const float weights = detail::small_norm<0>(row);
    const float gradient = detail::small_norm<1>(row);
    const bool plain = weights == 0 || detail::has_vanished(gradient);
    // In two factors, as for Lamb.
    const float rate = step.learning_rate * (plain ? 1 : trust * weights);
    const float unit = plain ? 1 : 1 / (gradient + weight_decay * weights);
    row.each([&](auto& w, auto& g, auto& m) {
      m = momentum * m + rate * (unit * (g + weight_decay * w));
      w -= m;
    });
  }
};

/// An UpdateRule that changes neither a table's weights nor its id map. The table may be read-only.
struct Frozen {
  float learning_rate = 0;

  static constexpr const char* name = "frozen";
  static constexpr bool elementwise = true;
};

namespace detail {

/// The rule by which a backward pass only stores each row's gradient.
struct StoreGradient {
  JAGGED_GENERIC void operator()(auto& row, const Step& /*step*/) const {
    row.each([](auto& out, auto& g) { out = g; });
  }
};

template <class Rule, class... Ours>
inline constexpr bool is_one_of = (std::same_as<Rule, Ours> || ...);

/// Their `reach` holds only for moments that they could have made.
template <class Rule>
inline constexpr bool trusts_moments = is_one_of<Rule, Adam, PartialRowwiseAdam>;

/// These have no padding, so equal settings are equal bytes.
template <class Rule>
inline constexpr bool is_built_in =
    is_one_of<Rule, Sgd, Adagrad, RowwiseAdagrad, Adam, PartialRowwiseAdam, Lamb, Lars>;

}  // namespace detail
}  // namespace jagged
