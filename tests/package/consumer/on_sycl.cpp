// The CPU and SYCL in one file, with the default flags of the target.
#include <cstdio>

#include <jagged/sycl.hpp>

int main() try {
  const std::vector<jagged::TableConfig> configs{{.name = "item", .rows = 50, .dim = 8}};
  const auto batch = jagged::KeyedJaggedTensor<std::int64_t>::from_lengths({"item"}, {7, 8}, {2});

  const jagged::cpu::Executor cpu;
  const auto expected = jagged::EmbeddingBagCollection<float>(cpu, configs).forward(cpu, batch);

  const jagged::sycl::Executor gpu(jagged::sycl::make_queue());
  const jagged::EmbeddingBagCollection<float, jagged::Device> on_gpu(gpu, configs);
  const auto result = on_gpu.forward(gpu, batch.to(gpu)).to_host(gpu);
  return result["item"](0, 5) == expected["item"](0, 5) && result["item"](0, 5) != 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
