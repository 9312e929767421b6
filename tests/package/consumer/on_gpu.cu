// Both back ends and OpenMP in one file, with the default flags of the targets.
#include <jagged/gpu.cuh>
#include <jagged/openmp.hpp>

int main() try {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess) return 77;

  const std::vector<jagged::TableConfig> configs{{.name = "item", .rows = 50, .dim = 8}};
  const auto batch = jagged::KeyedJaggedTensor<std::int64_t>::from_lengths({"item"}, {7, 8}, {2});

  const jagged::cpu::Executor cpu({.threads = jagged::cpu::openmp_threads(2)});
  const auto expected =
      jagged::EmbeddingBagCollection<jagged::Half>(cpu, configs).forward(cpu, batch);

  const jagged::gpu::Executor gpu{cudaStreamPerThread};
  const jagged::EmbeddingBagCollection<jagged::Half, jagged::Device> on_gpu(gpu, configs);
  const auto result = on_gpu.forward(gpu, batch.to(gpu)).to_host(gpu);
  return result["item"](0, 5) == expected["item"](0, 5) && result["item"](0, 5) != 0 ? 0 : 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
