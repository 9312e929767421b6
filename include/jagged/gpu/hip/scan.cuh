// Scan and sort, from rocPRIM. Their types are fixed, so that each is compiled once.
#pragma once

#include <jagged/gpu/cuda_hip/scan.cuh>

#include <rocprim/rocprim.hpp>

namespace jagged::detail::hip_backend {

template <class T>
struct BlockScan {
  using Scan = rocprim::block_scan<T, block_threads>;
  using Storage = typename Scan::storage_type;

  /// All threads must call it.
  JAGGED_DEVICE_INLINE static T inclusive(Storage& shared, T own, const auto& join) {
    T through;
    Scan().inclusive_scan(own, through, shared, join);
    return through;
  }
};

template <class>
void run_scan(const gpu::Executor& exec, const ScanArgs& args) {
  if (args.count == 0) return;
  const auto terms =
      rocprim::make_transform_iterator(rocprim::counting_iterator<Index>(0), ScanTerm{args});
  const ScanOutput sums{args, launch_context(exec).faults};
  run_with_storage(exec, "rocprim::inclusive_scan", [&](void* storage, std::size_t& bytes) {
    return rocprim::inclusive_scan(storage, bytes, terms, sums, to_size(args.count),
                                   rocprim::plus<std::uint64_t>(), exec.stream());
  });
}

template <class Key, class Value>
void run_sort_pairs(const gpu::Executor& exec, SortArgs<Key, Value>& args) {
  rocprim::double_buffer<Key> keys(args.keys, args.spare_keys);
  rocprim::double_buffer<Value> values(args.values, args.spare_values);
  run_with_storage(exec, "rocprim::radix_sort_pairs", [&](void* storage, std::size_t& bytes) {
    return rocprim::radix_sort_pairs(storage, bytes, keys, values, to_size(args.count), 0,
                                     static_cast<unsigned>(args.bits), exec.stream());
  });
  args = {keys.current(),     values.current(), keys.alternate(),
          values.alternate(), args.count,       args.bits};
}

}  // namespace jagged::detail::hip_backend
