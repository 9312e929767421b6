// Finds loaded moments that Adam could not have made, as those of a run with other betas.
#pragma once

#include <jagged/training/detail/training_state.hpp>

namespace jagged::detail {

struct CheckMoments {
  const float* first;
  Index first_stride;
  const float* second;
  Index second_stride;
  Index second_step;  // 0 if a row has one
  Index dim;
  float ratio;
  Maximum* foreign;

  JAGGED_HOST_DEVICE void operator()(Index row) const {
    for (Index col = 0; col < dim; ++col) {
      const float m = first[row * first_stride + col];
      const float v = second[row * second_stride + col * second_step];
      const bool possible = v >= 0 && math::abs(m) <= ratio * (math::sqrt(v) + safe_epsilon(0));
      if (!possible) return foreign->raise_to(1);
    }
  }
};

/// If there are any, every later step makes a trial.
template <class Exec>
void check_moments(const Exec& exec, TrainingState<SpaceFor<Exec>>& state) {
  constexpr float rounding = 1.25f;
  for (const std::string& name : state.tables->names) {
    const RuleFacts& rule = state.rules.of(name);
    if (rule.moment_ratio == 0) continue;
    const auto first = state_of(state, name, 0), second = state_of(state, name, 1);
    const bool by_row = rule.row_states > 0;
    const float width = by_row ? static_cast<float>(first.cols()) : 1;
    for_each_index(
        exec, first.rows(),
        CheckMoments{first.data(), first.row_stride(), second.data(), second.row_stride(),
                     by_row ? 0 : 1, first.cols(), rounding * rule.moment_ratio * math::sqrt(width),
                     &state.schedule.data()->foreign_moments},
        8 * first.cols());
  }
}

}  // namespace jagged::detail
