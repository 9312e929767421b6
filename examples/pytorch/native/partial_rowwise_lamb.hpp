// The one rule of TorchRec's that the library lacks.
#pragma once

#include <jagged/jagged.hpp>

namespace jagged_torch {

/// Lamb, whose second moment is one float for each row, from `mean(g^2)`.
struct PartialRowwiseLamb {
  jagged::Lamb settings;
  float learning_rate = 0;

  static constexpr int element_states = 1;
  static constexpr int row_states = 1;

  void check() const { settings.check(); }
  JAGGED_HOST_DEVICE auto prepare(const jagged::Step& step) const { return settings.prepare(step); }

  template <class Row, class Prepared>
  JAGGED_HOST_DEVICE void operator()(Row& row, const Prepared& step) const {
    const float beta1 = settings.beta1, beta2 = settings.beta2, decay = settings.weight_decay;
    const auto squared_g = [](auto /*w*/, auto g, auto /*m*/) { return g * g; };
    float& v = row.state(0);
    v = beta2 * v + (1 - beta2) * (row.sum(squared_g) / row.size());
    const float scale =
        step.first_correction / (jagged::math::sqrt(step.second_correction * v) + settings.epsilon);
    row.each([&](auto& w, auto& g, auto& m) {
      m = beta1 * m + (1 - beta1) * g;
      g = scale * m + decay * w;
    });
    const float weights = row.sum([](auto w, auto /*g*/, auto /*m*/) { return w * w; });
    const float direction = row.sum(squared_g);
    const bool plain = weights == 0 || direction == 0;
    const float rate = step.learning_rate *
                       (plain ? 1 : jagged::math::sqrt(weights) / jagged::math::sqrt(direction));
    row.each([=](auto& w, auto& g, auto& /*m*/) { w -= rate * g; });
  }
};

}  // namespace jagged_torch
