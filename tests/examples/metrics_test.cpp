#include "examples/dlrm/metrics.hpp"

#include "support/catch.hpp"

namespace metrics_test {

double auc_of(const std::vector<float>& logits) {
  Metrics metrics;
  for (std::size_t i = 0; i < 4; ++i) metrics.add(logits[i], i < 2 ? 0 : 1);
  return metrics.auc();
}

TEST_CASE("the DLRM example's AUC is exact, and NaN for a model that has diverged") {
  CHECK(auc_of({-16, -15, -14, -13}) == 1);
  CHECK(auc_of({13, 14, 15, 16}) == 1);
  CHECK(auc_of({0, 1e-5f, 2e-5f, 3e-5f}) == 1);
  CHECK(auc_of({-3, -2.99999f, -2.99998f, -2.99997f}) == 1);
  CHECK(auc_of({1, 2, 2, 0}) == 0.375);
  CHECK(std::isnan(auc_of({NAN, 0, 1, 2})));
  CHECK(std::isnan(auc_of({0, 0, 1, NAN})));
}

}  // namespace metrics_test
