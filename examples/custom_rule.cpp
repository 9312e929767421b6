// Trains a table by a rule of its own. The same rule compiles for the GPU.
#include <cstdint>
#include <cstdio>
#include <exception>

#include <jagged/jagged.hpp>

/// Lion (Chen and others, 2023): steps by the sign of a blend of gradient and momentum.
struct Lion {
  float learning_rate = 0.01f, beta1 = 0.5f, beta2 = 0.9f;
  static constexpr int element_states = 1;

  template <class Row>
  JAGGED_HOST_DEVICE void operator()(Row& row, const jagged::Step& step) const {
    row.each([&](auto& w, auto& g, auto& m) {
      w -= step.learning_rate * jagged::math::sign(beta1 * m + (1 - beta1) * g);
      m = beta2 * m + (1 - beta2) * g;
    });
  }
};

int main() try {
  const jagged::cpu::Executor exec;
  jagged::EmbeddingBagCollection<float> tables(exec, {{.name = "item", .rows = 100, .dim = 16}});
  jagged::Optimizer optimizer(exec, tables, Lion{});
  const auto batch =
      jagged::KeyedJaggedTensor<std::int64_t>::from_lengths({"item"}, {7, 8, 8, 9}, {2, 2});

  // The loss is half the squared distance of the outputs from 1.
  jagged::Matrix<float> error(exec, 2, 16);
  for (int step = 0; step <= 100; ++step) {
    tables.forward(exec, batch, error);
    double loss = 0;
    for (float& x : error.flat()) x -= 1, loss += x * x / 2;
    if (step % 25 == 0) std::printf("step %3d: loss %.2f\n", step, loss);
    optimizer.set_learning_rate(exec, 0.012f * static_cast<float>(100 - step) / 100);
    optimizer.step(exec, tables, batch, error);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
