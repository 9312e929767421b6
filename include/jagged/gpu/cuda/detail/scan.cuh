// Scan and sort, from CUB. Their types are fixed, so that each is compiled once.
#pragma once

#include <iterator>

#include <jagged/gpu/cuda/detail/primitives.cuh>

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace jagged::detail::gpu_backend {

/// Makes CUB's two calls: one for the size of its temporary storage, and one with it.
void run_cub(const gpu::Executor& exec, std::string_view name, const auto& algorithm) {
  require_current(exec.device());
  cudaGetLastError();  // CUB would take an error that the caller has left pending for its own
  std::size_t bytes = 0;
  check_cuda(algorithm(nullptr, bytes), name);
  auto storage = scratch<std::byte>(exec, greater<Index>(static_cast<Index>(bytes), 1));
  check_cuda(algorithm(storage.data(), bytes), name);
}

struct ScanTerm {
  ScanArgs args;
  JAGGED_HOST_DEVICE std::uint64_t operator()(Index i) const { return args.term(i); }
};

/// Hands a sum to `put`.
struct ScanResult {
  ScanArgs args;
  Faults faults;
  Index position;

  __device__ ScanResult& operator=(std::uint64_t sum) {
    args.put(position, sum, faults);
    return *this;
  }
};

/// Thrust's tabulate_output_iterator would do, but CUB takes the size of its value type, void.
struct ScanOutput {
  using iterator_category = std::random_access_iterator_tag;
  using value_type = std::uint64_t;
  using difference_type = Index;
  using pointer = void;
  using reference = ScanResult;

  ScanArgs args;
  Faults faults;
  Index position = 0;

  JAGGED_HOST_DEVICE ScanOutput operator+(Index i) const { return {args, faults, position + i}; }
  JAGGED_HOST_DEVICE reference operator[](Index i) const { return {args, faults, position + i}; }
  JAGGED_HOST_DEVICE reference operator*() const { return (*this)[0]; }
};

/// Most scans are of a number for each key. One block does those in one launch, and CUB in two.
JAGGED_DEFERRED __global__
__launch_bounds__(block_threads) void short_scan_kernel(const ScanArgs args, Faults faults) {
  using BlockScan = cub::BlockScan<std::uint64_t, block_threads>;
  __shared__ BlockScan::TempStorage storage;
  const Index i = threadIdx.x;
  std::uint64_t sum = i < args.count ? args.term(i) : 0;
  BlockScan(storage).InclusiveSum(sum, sum);
  if (i < args.count) args.put(i, sum, faults);
}

template <class>
void run_scan(const gpu::Executor& exec, const ScanArgs& args) {
  if (args.count <= block_threads) {
    const LaunchContext context = launch_context(exec);
    return launch("scan", short_scan_kernel<>, ceil_div<Index>(args.count, block_threads),
                  block_threads, context.stream, args, context.faults);
  }
  const auto terms =
      thrust::make_transform_iterator(thrust::counting_iterator<Index>(0), ScanTerm{args});
  const ScanOutput sums{args, launch_context(exec).faults};
  run_cub(exec, "cub::DeviceScan", [&](void* storage, std::size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(storage, bytes, terms, sums, args.count, exec.stream());
  });
}

template <class Key, class Value>
void run_sort_pairs(const gpu::Executor& exec, SortArgs<Key, Value>& args) {
  cub::DoubleBuffer keys(args.keys, args.spare_keys);
  cub::DoubleBuffer values(args.values, args.spare_values);
  run_cub(exec, "cub::DeviceRadixSort", [&](void* storage, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys, values, args.count, 0, args.bits,
                                           exec.stream());
  });
  args = {keys.Current(),     values.Current(), keys.Alternate(),
          values.Alternate(), args.count,       args.bits};
}

}  // namespace jagged::detail::gpu_backend
