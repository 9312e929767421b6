// Our side of the train/ cases.
#include <cstdint>
#include <memory>

#include "../inputs/workload.hpp"

namespace {

using bench::Index;

template <class Rule>
bench::Job* step_job(const bench::Workload* w, float* out, const float* grad) {
  const auto plan = w->plan();
  const auto optimizer = std::make_shared<jagged::Optimizer<Rule>>(bench::executor(), plan, Rule{});
  return bench::make_job([=](Index input) {
    const auto batch = w->batch<std::int64_t>(plan, input);
    const Index columns = plan.columns().size();
    jagged::pooled_lookup(bench::executor(), plan, batch,
                          jagged::MatrixView(out, w->batch_size, columns));
    optimizer->step(bench::executor(), plan, batch,
                    jagged::MatrixView(grad, w->batch_size, columns));
  });
}

}  // namespace

JAGGED_EXPORT bench::Job* make_step(const bench::Workload* w, Index rowwise, float* out,
                                    const float* grad) {
  return (rowwise != 0 ? step_job<jagged::RowwiseAdagrad> : step_job<jagged::Sgd>)(w, out, grad);
}
