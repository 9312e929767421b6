// What only the GPU has.
#include <jagged/dlpack.hpp>
#include <jagged/gpu.cuh>

#include <thrust/device_vector.h>

#include "expect.hpp"

namespace compat {
namespace {

__global__ void add_first_element(MatrixView<const float, Device> from, Span<float, Device> to) {
  to[0] += from(0, 0);
}

void use_gpu(const Tables& on_host) {
  int devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) std::exit(77);
  void* pinned = nullptr;
  EXPECT(cudaHostAlloc(&pinned, sizeof(Status), cudaHostAllocMapped) == cudaSuccess);
  Status* const status = new (pinned) Status;
  const auto pool = std::make_shared<gpu::PoolResource>();
  const gpu::Executor exec(cudaStreamPerThread,
                           gpu::Options{.results = pool,
                                        .scratch = pool,
                                        .status = status,
                                        .managed = std::make_shared<gpu::ManagedResource>()});
  exec.reserve_scratch(1 << 16);
  EXPECT(exec.allocator().resource == pool &&
         exec.scratch().stream == exec.managed_allocator().stream);

  EmbeddingBagCollection<float, Device> tables(exec, configs());
  for (const char* name : {"users", "item"})
    copy(exec, on_host.weights(name), tables.weights(name));
  const Batch host = sample();
  const KeyedJaggedTensor<Index, Device> batch = host.to(exec);
  const KeyedTensor<float, Device> pooled = tables.forward(exec, batch);
  EXPECT(pooled.to_host(exec) == on_host.forward(cpu::Executor(), host));

  Optimizer optimizer(exec, tables, Sgd{.learning_rate = 0.5f});
  optimizer.step(exec, tables, batch, pooled.values());
  thrust::device_vector<float> sum(1, 1);
  add_first_element<<<1, 1, 0, exec.stream()>>>(tables.weights("users"), sum);
  exec.synchronize();
  EXPECT(sum[0] == 1.25f && exec.take_skipped_id_count() == 0);

  DLManagedTensor* const tensor = to_dlpack(pooled.values(), 0);
  EXPECT(matrix_from_dlpack<const float, Device>(tensor->dl_tensor).data() ==
         pooled.values().data());
  tensor->deleter(tensor);

  const Batch bad = Batch::from_lengths(host.keys(), {9}, {1, 0});
  tables.forward(exec, bad.to(exec));
  EXPECT(cudaStreamSynchronize(exec.stream()) == cudaSuccess && status->failed());
  EXPECT_THROW(IndexError, exec.poll());
  EXPECT(cudaFreeHost(pinned) == cudaSuccess);
}

const auto added = other_parts().emplace_back(use_gpu);

}  // namespace
}  // namespace compat
