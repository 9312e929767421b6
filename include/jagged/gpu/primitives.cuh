// The GPU's loops, and its uploads.
#pragma once

#include <jagged/backend/args/scan.hpp>
#include <jagged/backend/optional_calls.hpp>
#include <jagged/gpu/detail/last_block.cuh>
#include <jagged/gpu/detail/vendor_runtime.cuh>
#include <jagged/gpu/detail/warp.cuh>
#include <jagged/gpu/tuning.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

template <class Op>
JAGGED_KERNEL(tuning::loop_resident_blocks / (IsLong<Op> ? 2 : 1))
void for_each_kernel(Index count, JAGGED_IN_PLACE(Op) op, Faults faults) {
  const Index step = Index{grid_blocks()} * block_threads;
  for (Index i = Index{block_index()} * block_threads + thread_index(); i < count; i += step) {
    experimental::invoke_at(op, i, faults);
  }
}

/// Queues `op(i)` or `op(i, faults)` for each `i` in `[0, count)`; neighbours share a warp.
template <class Op>
void for_each_index(const gpu::Executor& exec, Index count, const Op& op, Index /*bytes*/ = 8) {
  const LaunchContext context = launch_context(exec);
  const Index blocks =
      lesser(ceil_div<Index>(count, block_threads),
             Index{context.multiprocessors} * tuning::loop_blocks_per_multiprocessor);
  launch<for_each_kernel<Op>>("for_each_index", blocks, context.stream, count, op, context.faults);
}

template <class Op, class Then>
JAGGED_KERNEL(tuning::loop_resident_blocks)
void largest_kernel(Index count, Op op, Index then_count, Then then, Faults faults,
                    Counters* counters) {
  unsigned largest = 0;
  const Index step = Index{grid_blocks()} * block_threads;
  for (Index i = Index{block_index()} * block_threads + thread_index(); i < count; i += step)
    largest = greater(largest, op(i, faults));

  JAGGED_SHARED(unsigned, of_block);
  if (thread() == 0) of_block = 0;
  sync_block();
  if (largest > 0) atomic_max(&of_block, largest);
  sync_block();
  if (thread() == 0 && of_block > 0) atomic_max(&counters->largest, of_block);
  if (!is_last_block(&counters->finished_blocks)) return;

  if (thread() == 0) of_block = atomic_exchange(&counters->largest, 0);
  sync_block();
  for (Index i = thread(); i < then_count; i += block_threads) then(i, of_block, faults);
}

template <class Op, class Then>
void run_largest(const gpu::Executor& exec, Index count, const Op& op, Index then_count,
                 const Then& then) {
  const LaunchContext context = launch_context(exec);
  const Index wave = Index{context.multiprocessors} * tuning::loop_resident_blocks;
  launch<largest_kernel<Op, Then>>(
      "find_largest", clamped<Index>(ceil_div<Index>(count, block_threads), 1, wave),
      context.stream, count, op, then_count, then, context.faults, context.counters);
}

JAGGED_HOST_DEVICE inline int reduce_lanes(Index width) {
  return static_cast<int>(lesser<Index>(width, tuning::max_slices_per_row));
}

/// Of each thread: as many sums of that size as shared memory holds.
JAGGED_HOST_DEVICE constexpr int reduce_items(std::size_t sum_bytes) {
  return sum_bytes > 8 ? tuning::reduce_items_per_thread / 2 : tuning::reduce_items_per_thread;
}

inline Index reduce_tile_items(const gpu::Executor& /*exec*/, Index width, std::size_t sum_bytes) {
  return block_threads / reduce_lanes(width) * reduce_items(sum_bytes);
}

// Defined in a vendor's scan.cuh, reduce.cuh and reduce_scalars.cuh.
template <class T>
void run_reduce_tiles(const gpu::Executor& exec, const ReduceArgs<T>& args);
template <class T>
void run_reduce_scalars(const gpu::Executor& exec, const ReduceArgs<T>& args);
JAGGED_DEFERRED void run_scan(const gpu::Executor& exec, const ScanArgs& args);
template <class Key, class Value = Index>
void run_sort_pairs(const gpu::Executor& exec, SortArgs<Key, Value>& args);

struct AddSkipped {
  unsigned long long* skipped;
  Index count;
  const Index* more;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const {
    *skipped += to_size(count + (more != nullptr ? *more : 0));
  }
};

/// Any `more` is on the device.
JAGGED_DEFERRED void count_skipped_ids(const gpu::Executor& exec, Index count,
                                       const Index* more = nullptr) {
  for_each_index(exec, 1, AddSkipped{&launch_context(exec).counters->skipped_ids, count, more});
}

/// As much as fits in a kernel's parameters on every supported GPU.
struct Parcel {
  static constexpr Index capacity = most_parameter_bytes - 32;
  std::byte bytes[capacity];
};

JAGGED_DEFERRED JAGGED_KERNEL(1)
void unpack_kernel(JAGGED_IN_PLACE(Parcel) parcel, std::byte* to, int size) {
  for (int i = static_cast<int>(thread_index()); i < size; i += block_threads) {
    to[i] = parcel.bytes[i];
  }
}

/// Sends a small host table inside kernel parameters. A copy from pageable memory could wait for
/// the stream, and in a graph would read the table again on replay, long after it has gone.
JAGGED_DEFERRED void upload_bytes(const gpu::Executor& exec, const void* from, void* to,
                                  Index end) {
  for (Index at = 0; at < end; at += Parcel::capacity) {
    const Index count = lesser(end - at, Parcel::capacity);
    Parcel parcel{};
    std::memcpy(parcel.bytes, static_cast<const std::byte*>(from) + at, to_size(count));
    launch<unpack_kernel<>>("upload", 1, launch_context(exec).stream, parcel,
                            static_cast<std::byte*>(to) + at, static_cast<int>(count));
  }
}

static_assert(HasUpload<gpu::Executor> && HasLargest<gpu::Executor> &&
              HasManagedMemory<gpu::Executor> && HasReduceTiles<gpu::Executor> &&
              HasReduceScalars<gpu::Executor>);

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
