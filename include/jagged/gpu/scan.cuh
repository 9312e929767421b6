// Scan and sort, from CUB. They are templates so that only the programs that use them compile them,
// and their types are fixed so that those compile each once.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <iterator>

#include <jagged/gpu/executor.cuh>
#include <jagged/kernel/scan_args.hpp>

#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/transform_iterator.h>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

namespace jagged::detail::gpu_backend {

/// Makes CUB's two calls: one for the size of its temporary storage, and one with it.
template <class Algorithm>
void run_cub(const gpu::Executor& exec, std::string_view name, const Algorithm& algorithm) {
  std::size_t bytes = 0;
  check(algorithm(nullptr, bytes), name);
  Buffer<std::byte, Device> storage(exec.scratch(), greater<Index>(static_cast<Index>(bytes), 1),
                                    uninitialized);
  check(algorithm(storage.data(), bytes), name);
}

template <class Args>
struct ScanTerm {
  Args args;
  JAGGED_HOST_DEVICE std::uint64_t operator()(Index i) const { return args.term(i); }
};

/// Hands each sum to `put`. Thrust's tabulate_output_iterator would do, but its value type is void,
/// whose size CUB's tuning takes.
template <class Args>
struct ScanOutput {
  using iterator_category = std::random_access_iterator_tag;
  using value_type = std::uint64_t;
  using difference_type = Index;
  using pointer = void;

  struct reference {
    ScanOutput at;
    __device__ reference& operator=(std::uint64_t sum) {
      at.args.put(at.position, sum, at.faults);
      return *this;
    }
  };

  Args args;
  Faults faults;
  Index position = 0;

  JAGGED_HOST_DEVICE ScanOutput operator+(Index i) const { return {args, faults, position + i}; }
  JAGGED_HOST_DEVICE reference operator[](Index i) const { return {*this + i}; }
  JAGGED_HOST_DEVICE reference operator*() const { return {*this}; }
};

template <std::same_as<ScanArgs> Args>
void run_scan(const gpu::Executor& exec, const Args& args) {
  const auto terms =
      thrust::make_transform_iterator(thrust::counting_iterator<Index>(0), ScanTerm<Args>{args});
  const ScanOutput<Args> sums{args, launch_context(exec).faults};
  run_cub(exec, "cub::DeviceScan", [&](void* storage, std::size_t& bytes) {
    return cub::DeviceScan::InclusiveSum(storage, bytes, terms, sums, args.count, exec.stream());
  });
}

template <class Key>
void run_sort_pairs(const gpu::Executor& exec, SortArgs<Key>& args) {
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
