// The train/ cases of the GPU benchmark: backward and update.
#pragma once

#include <memory>

#include "embeddings.cuh"

namespace bench {

template <class Rule, class T = float>
MakeCase train_case(const Shape& shape, bool grouped = false) {
  return [=](const Executor& exec, bool small) {
    const auto all = std::make_shared<Embeddings<T>>(exec, shape, small);
    Case made = all->describe(/*step=*/true);
    made.run = all->template make_step<Rule>(grouped);
    made.check = [all] { return all->check_step(std::same_as<Rule, jagged::RowwiseAdagrad>); };
    if (grouped) made.inputs.clear();  // the peers cannot leave their sort out
    return made;
  };
}

inline Cases train_cases() {
  using jagged::Sgd;
  return {
      {"train/mlperf_uniform_sgd", train_case<Sgd>(mlperf_shape())},
      {"train/mlperf_uniform_sgd_fp16", train_case<Sgd, jagged::Half>(mlperf_shape())},
      {"train/mlperf_uniform_rowwise_adagrad", train_case<jagged::RowwiseAdagrad>(mlperf_shape())},
      {"train/mlperf_power_law_sgd", train_case<Sgd>(power_law_shape())},
      {"train/mixed_widths_sgd", train_case<Sgd>(mixed_shape())},
      {"train/mixed_widths_sgd_grouped", train_case<Sgd>(mixed_shape(), /*grouped=*/true)},
      {"train/skewed_bags_sgd", train_case<Sgd>(skewed_shape())}};
}

}  // namespace bench
