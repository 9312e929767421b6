#include "trainer.hpp"

void train_on_cpu(const Settings& settings, const jagged::Communicator& comm) {
  const jagged::Topology machines{
      .world_size = comm.size(),
      .ranks_per_node = settings.ranks_per_node,
      .device_memory = settings.node_memory / static_cast<double>(settings.ranks_per_node),
      .device_bandwidth = 10e9,
      .intra_node_bandwidth = 5e9,
      .inter_node_bandwidth = 1e9};
  auto staging = make_staging(settings);
  train(jagged::cpu::Executor(), comm, settings, machines, staging);
}
