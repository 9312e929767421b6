#include <jagged/gpu.cuh>

#include "trainer.hpp"

void train_on_gpu(const Settings& settings, const jagged::Communicator& comm, int local_rank) {
  const jagged::cpu::Executor host;
  auto staging = make_staging(settings);
  std::optional<jagged::gpu::Executor> exec;
  std::unique_ptr<void, cudaError_t (*)(void*)> pinned(nullptr, cudaHostUnregister);
  std::vector<float> memory(static_cast<std::size_t>(comm.size()));
  jagged::on_every_rank(host, comm, [&] {
    int devices = 0;
    if (cudaGetDeviceCount(&devices) == cudaSuccess && devices > 0)
      cudaSetDevice(local_rank % devices);
    exec.emplace(cudaStreamPerThread);
    std::size_t free = 0, total = 0;
    cudaMemGetInfo(&free, &total);
    const Index sharers = (settings.ranks_per_node + devices - 1) / devices;
    memory[static_cast<std::size_t>(comm.rank())] =
        static_cast<float>(free) / static_cast<float>(sharers);
    if (!settings.pin_memory) return;
    const auto bytes = static_cast<std::size_t>(staging.flat().size()) * sizeof(float);
    const cudaError_t error = cudaHostRegister(staging.data(), bytes, cudaHostRegisterDefault);
    if (error != cudaSuccess)
      throw jagged::DeviceError(std::string("--pin_memory: ") + cudaGetErrorString(error));
    pinned.reset(staging.data());
  });
  jagged::all_reduce(host, comm, memory);
  const jagged::Topology machines{.world_size = comm.size(),
                                  .ranks_per_node = settings.ranks_per_node,
                                  .device_memory = *std::min_element(memory.begin(), memory.end()),
                                  .host_memory = 0.8 * settings.node_memory};
  train(*exec, comm, settings, machines, staging);
}
