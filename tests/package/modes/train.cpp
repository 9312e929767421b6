#include "train.hpp"

#ifdef __CUDACC__
#include <jagged/gpu.cuh>
#else
#include <jagged/jagged.hpp>
#endif

namespace {

#ifdef __CUDACC__
bool can_run() {
  int devices = 0;
  return cudaGetDeviceCount(&devices) == cudaSuccess;
}
auto make_executor() { return jagged::gpu::Executor(cudaStreamPerThread); }
#else
bool can_run() { return true; }
auto make_executor() { return jagged::cpu::Executor(); }
#endif

/// A rule that no library has compiled ahead.
struct Shrinking {
  float learning_rate = 0.3f;

  template <class Row>
  JAGGED_HOST_DEVICE void operator()(Row& row, const jagged::Step& step) const {
    row.each([&](auto& weight, auto& grad) { weight = 0.9f * weight - step.learning_rate * grad; });
  }
};

struct Model {
  decltype(make_executor()) exec = make_executor();
  jagged::EmbeddingBagCollection<float, decltype(exec)::space_type> tables{
      exec, {{.name = "narrow", .rows = 23, .dim = 5}, {.name = "wide", .rows = 23, .dim = 70}}};
};

std::shared_ptr<void> make_model() { return std::make_shared<Model>(); }

std::vector<float> train(void* model) {
  auto& [exec, tables] = *static_cast<Model*>(model);
  std::vector<std::int64_t> ids;
  std::vector<float> weights;
  for (int i = 0; i < 60; ++i) {
    ids.push_back(i * i % 23);
    weights.push_back(1.0f / static_cast<float>(3 + i));
  }
  const auto on_host = jagged::KeyedJaggedTensor<std::int64_t>::from_lengths(
      {"narrow", "wide"}, ids, {7, 0, 23, 1, 9, 20}, weights);
  const auto batch = on_host.to(exec);
  jagged::Optimizer listed(exec, tables, jagged::RowwiseAdagrad{.learning_rate = 0.1f});
  jagged::Optimizer custom(exec, tables, Shrinking{});
  listed.step(exec, tables, batch, tables.forward(exec, batch).values());
  custom.step(exec, tables, batch, tables.forward(exec, batch).values());
  const auto pooled = tables.forward(exec, batch).to_host(exec);
  return {pooled.values().data(), pooled.values().data() + 3 * tables.columns().size()};
}

[[maybe_unused]] const Trainer& registered =
    trainers().emplace_back(Trainer{can_run, make_model, train});

}  // namespace
