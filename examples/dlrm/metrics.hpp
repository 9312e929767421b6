#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <vector>

inline float sigmoid(float logit) { return 1 / (1 + std::exp(-logit)); }

inline double log_loss(double logit, int label) {
  return std::max(logit, 0.0) - logit * label + std::log1p(std::exp(-std::abs(logit)));
}

/// Counts of each label by logit, in bins so fine that the AUC is right to about 1e-5. They take
/// constant memory, and ranks can add them.
class Metrics {
 public:
  void add(float logit, int label) {
    const float place =
        (std::fmin(std::fmax(logit, -reach), reach) + reach) / (2 * reach) * (bins - 1);
    ++sums[2 * static_cast<std::size_t>(place) + (label != 0 ? 1 : 0)];
    sums.back() += log_loss(logit, label);
  }

  /// NaN unless there are both labels.
  double auc() const {
    double negatives = 0, positives = 0, ordered = 0;
    for (std::size_t bin = 0; bin < bins; ++bin) {
      ordered += sums[2 * bin + 1] * (negatives + sums[2 * bin] / 2);
      negatives += sums[2 * bin], positives += sums[2 * bin + 1];
    }
    return negatives * positives > 0 ? ordered / (negatives * positives)
                                     : std::numeric_limits<double>::quiet_NaN();
  }

  double mean_loss() const {
    return sums.back() / std::accumulate(sums.begin(), sums.end() - 1, 0.0);
  }

  static constexpr std::size_t bins = 1 << 16;
  static constexpr float reach = 12;
  std::vector<double> sums = std::vector<double>(2 * bins + 1);
};
