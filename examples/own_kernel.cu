// A kernel of the program's own, CUB and Thrust, all on one batch with no copy.
#include <cstdio>
#include <vector>

#include <jagged/thrust.cuh>

#include <thrust/copy.h>
#include <thrust/execution_policy.h>
#include <thrust/transform.h>
#include <cub/device/device_segmented_reduce.cuh>

using namespace jagged;

void throw_on(cudaError_t error) {
  if (error != cudaSuccess) throw DeviceError(cudaGetErrorString(error));
}

/// A cross feature: how often each sample's candidates are in its history.
__global__ void count_repeats(KeyedJaggedRef<Index, Device> batch, Index history, Index candidates,
                              Span<Index, Device> out) {
  const Index sample = Index{blockIdx.x} * blockDim.x + threadIdx.x;
  if (sample >= batch.stride()) return;
  Index repeats = 0;
  for (const Index candidate : batch[candidates][sample]) {
    for (const Index seen : batch[history][sample]) repeats += seen == candidate ? 1 : 0;
  }
  out[sample] = repeats;
}

struct NewestOrNone {
  __device__ Index operator()(Span<const Index, Device> bag) const {
    return bag.empty() ? -1 : bag[bag.size() - 1];
  }
};

void print(const char* name, const gpu::Executor& exec, const Buffer<Index, Device>& numbers) {
  std::printf("%s:", name);
  for (const Index number : numbers.to_host(exec)) std::printf(" %d", static_cast<int>(number));
  std::printf("\n");
}

int main() try {
  cudaStream_t stream = nullptr;
  throw_on(cudaStreamCreate(&stream));
  const gpu::Executor exec(stream);
  const auto batch = keyed_from_nested<Index>({"candidates", "history"},
                                              {{{5}, {1, 2}, {4, 9}}, {{5, 8, 5}, {}, {9, 3}}})
                         .to(exec);
  const auto history = batch["history"];
  Buffer<Index, Device> out(exec, batch.stride());

  count_repeats<<<1, 32, 0, stream>>>(batch, batch.keys().position("history"),
                                      batch.keys().position("candidates"), out);
  print("repeats", exec, out);

  std::size_t bytes = 0;
  const auto sum = [&](void* temporary) {
    throw_on(cub::DeviceSegmentedReduce::Sum(
        temporary, bytes, history.values().data(), out.data(), static_cast<int>(history.size()),
        make_begin_offset_iterator(history), make_end_offset_iterator(history), stream));
  };
  sum(nullptr);
  Buffer<std::byte, Device> temporary(exec, static_cast<Index>(bytes), uninitialized);
  sum(temporary.data());
  print("sums", exec, out);

  const auto on_stream = thrust::cuda::par.on(stream);
  const auto bags = make_bag_iterator(history);
  thrust::transform(on_stream, bags, bags + history.size(), out.data(), NewestOrNone{});
  print("newest", exec, out);

  thrust::copy_n(on_stream, make_length_iterator(history), history.size(), out.data());
  print("lengths", exec, out);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
