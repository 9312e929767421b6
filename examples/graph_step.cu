// Forward, backward and update in one CUDA graph, on the program's own stream, buffers and
// allocator.
#include <cstdio>
#include <vector>

#include <jagged/gpu.cuh>

#include <thrust/device_vector.h>

using namespace jagged;

void check(cudaError_t error) {
  if (error != cudaSuccess) throw DeviceError(cudaGetErrorString(error));
}

struct PlainMemory : MemoryResource<Device> {
  void* allocate(std::size_t bytes, StreamHandle /*stream*/) override {
    void* pointer = nullptr;
    return check(cudaMalloc(&pointer, bytes)), pointer;
  }
  void deallocate(void* pointer, std::size_t, StreamHandle) noexcept override { cudaFree(pointer); }
};

int main() try {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreate(&stream));
  const gpu::Executor exec(stream, {.results = std::make_shared<PlainMemory>()});
  thrust::device_vector<float> weights(10 * 4, 1.0f), out(2 * 4);
  thrust::device_vector<int> ids(8), offsets(3);  // two bags, of up to eight ids in all
  const MatrixView<float, Device> table(weights.data().get(), 10, 4),
      pooled(out.data().get(), 2, 4);
  const KeyedJaggedView batch({"item"}, JaggedView(ids, offsets));
  const LookupPlan plan(exec, {table}, {{.key = "item"}}, batch.keys());
  Optimizer optimizer(exec, plan, Sgd{});
  exec.reserve_scratch(1 << 20);

  cudaGraph_t graph = nullptr;
  cudaGraphExec_t step = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  pooled_lookup(exec, plan, batch, pooled);
  optimizer.step(exec, plan, batch, pooled);  // the gradient of half the outputs' squares
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&step, graph));

  ids = std::vector{0, 1, 1, 2, 3, 4, 5, 6};
  for (const std::vector<int>& bags : {std::vector{0, 4, 8}, {0, 0, 2}, {0, 1, 1}}) {
    offsets = bags;
    optimizer.set_learning_rate(exec, 1.0f / 16 / static_cast<float>(bags.back()));
    check(cudaGraphLaunch(step, stream));
    exec.synchronize();
    std::printf("%d ids: weight %g\n", bags.back(), static_cast<float>(weights[0]));
  }
  check(cudaGraphExecDestroy(step)), check(cudaGraphDestroy(graph));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
