#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

inline float sigmoid(float logit) { return 1 / (1 + std::exp(-logit)); }

inline double log_loss(double logit, int label) {
  return std::max(logit, 0.0) - logit * label + std::log1p(std::exp(-std::abs(logit)));
}

/// What ranks can add up.
struct Tally {
  double negatives = 0;
  double ordered = 0;  // pairs whose click has the greater logit; a tie counts half
  double loss = 0;
};

/// The exact AUC, from every logit. Each rank keeps its negatives, and needs all ranks' clicks,
/// which are few.
class Metrics {
 public:
  void add(float logit, int label) {
    (label != 0 ? clicks : others_).push_back(logit);
    loss_ += log_loss(logit, label);
  }

  /// Of this rank's samples.
  Tally tally() const {
    const auto is_nan = [](float logit) { return std::isnan(logit); };
    Tally own{static_cast<double>(others_.size()), 0, loss_};
    if (std::ranges::any_of(clicks, is_nan) || std::ranges::any_of(others_, is_nan)) {
      own.ordered = std::numeric_limits<double>::quiet_NaN();
      return own;
    }
    std::vector<float> sorted = clicks;
    std::ranges::sort(sorted);
    for (const float logit : others_) {
      const auto [first, last] = std::equal_range(sorted.begin(), sorted.end(), logit);
      own.ordered +=
          static_cast<double>(sorted.end() - last) + static_cast<double>(last - first) / 2;
    }
    return own;
  }

  /// NaN unless there are both labels, or if a logit is.
  double auc(const Tally& all) const {
    const double pairs = all.negatives * static_cast<double>(clicks.size());
    return pairs > 0 ? all.ordered / pairs : std::numeric_limits<double>::quiet_NaN();
  }
  double auc() const { return auc(tally()); }

  double mean_loss(const Tally& all) const {
    return all.loss / (all.negatives + static_cast<double>(clicks.size()));
  }

  std::vector<float> clicks;

 private:
  std::vector<float> others_;
  double loss_ = 0;
};
