// Scan and sort, from CUB. Their types are fixed, so that each is compiled once.
#pragma once

#include <jagged/gpu/cuda_hip/scan.cuh>

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <cub/block/block_scan.cuh>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace jagged::detail::gpu_backend {

template <class T>
struct BlockScan {
  using Scan = cub::BlockScan<T, block_threads, cub::BLOCK_SCAN_WARP_SCANS>;
  using Storage = typename Scan::TempStorage;

  /// All threads must call it.
  JAGGED_DEVICE_INLINE static T inclusive(Storage& shared, T own, const auto& join) {
    Scan(shared).InclusiveScan(own, own, join);
    return own;
  }
};

/// Most scans are of a number for each key. One block does those in one launch, and CUB in two.
JAGGED_DEFERRED __global__
__launch_bounds__(block_threads) void short_scan_kernel(const ScanArgs args, Faults faults) {
  using Scan = cub::BlockScan<std::uint64_t, block_threads>;
  __shared__ Scan::TempStorage storage;
  const Index i = threadIdx.x;
  std::uint64_t sum = i < args.count ? args.term(i) : 0;
  Scan(storage).InclusiveSum(sum, sum);
  if (i < args.count) args.put(i, sum, faults);
}

template <class>
void run_scan(const gpu::Executor& exec, const ScanArgs& args) {
  if (args.count <= block_threads) {
    const LaunchContext context = launch_context(exec);
    return launch<short_scan_kernel<>>("scan", ceil_div<Index>(args.count, block_threads),
                                       context.stream, args, context.faults);
  }
  const auto terms =
      thrust::make_transform_iterator(thrust::counting_iterator<Index>(0), ScanTerm{args});
  const ScanOutput sums{args, launch_context(exec).faults};
  run_with_storage(exec, "cub::DeviceScan", [&](void* storage, std::size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(storage, bytes, terms, sums, args.count, exec.stream());
  });
}

template <class Key, class Value>
void run_sort_pairs(const gpu::Executor& exec, SortArgs<Key, Value>& args) {
  cub::DoubleBuffer keys(args.keys, args.spare_keys);
  cub::DoubleBuffer values(args.values, args.spare_values);
  run_with_storage(exec, "cub::DeviceRadixSort", [&](void* storage, std::size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(storage, bytes, keys, values, args.count, 0, args.bits,
                                           exec.stream());
  });
  args = {keys.Current(),     values.Current(), keys.Alternate(),
          values.Alternate(), args.count,       args.bits};
}

}  // namespace jagged::detail::gpu_backend
