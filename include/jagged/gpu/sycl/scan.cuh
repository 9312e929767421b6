// Scans by SYCL's group algorithms. oneDPL's would wait for the queue, and allocate in every call.
//
// Mapping: each block has an equal piece of the terms. One launch sums the pieces; in the next, a
//          block adds up those before its own, and scans that.
// Bound:   memory. The terms are read twice.
#pragma once

#include <jagged/gpu/primitives.cuh>

namespace jagged::detail::sycl_backend {

/// SYCL's own takes only numbers, and its own operators.
template <class T>
struct BlockScan {
  struct Storage {
    T of_warps[block_warps];
  };

  static T inclusive(Storage& shared, T own, const auto& join) {
    for (int distance = 1; distance < warp_threads; distance *= 2) {
      const T below = from_lane_below(own, distance);
      if (warp_lane() >= distance) own = join(below, own);
    }
    if (warp_lane() == warp_threads - 1) shared.of_warps[block_warp()] = own;
    sync_block();
    for (int warp = block_warp() - 1; warp >= 0; --warp) own = join(shared.of_warps[warp], own);
    return own;
  }
};

/// All threads must call it.
std::uint64_t sum_by_block(Index first, Index last, const auto& term) {
  std::uint64_t own = 0;
  for (Index i = first + thread(); i < last; i += block_threads) own += term(i);
  return ::sycl::reduce_over_group(own_block(), own, ::sycl::plus<>());
}

JAGGED_DEFERRED void sum_pieces_kernel(const ScanArgs& args, Index piece, std::uint64_t* sums) {
  const Index first = block_index() * piece;
  const std::uint64_t sum =
      sum_by_block(first, first + piece, [&](Index i) { return args.term(i); });
  if (thread() == 0) sums[block_index()] = sum;
}

JAGGED_DEFERRED void scan_pieces_kernel(const ScanArgs& args, Index piece,
                                        const std::uint64_t* sums, Faults faults) {
  std::uint64_t before = sum_by_block(0, block_index(), [&](Index i) { return sums[i]; });
  const Index last = lesser((block_index() + 1) * piece, args.count);
  for (Index first = block_index() * piece; first < last; first += block_threads) {
    const Index i = first + thread();
    const std::uint64_t term = i < last ? args.term(i) : 0;
    const std::uint64_t sum =
        before + ::sycl::inclusive_scan_over_group(own_block(), term, ::sycl::plus<>());
    if (i < last) args.put(i, sum, faults);
    // Intel's runtime for CPUs gets a broadcast of the last sum wrong, in wide sub-groups.
    before += ::sycl::reduce_over_group(own_block(), term, ::sycl::plus<>());
  }
}

template <class Never>
void run_scan(const sycl::Executor& exec, const ScanArgs& args) {
  const LaunchContext context = launch_context(exec);
  const Index wave = Index{context.multiprocessors} * tuning::loop_resident_blocks;
  const Index piece = greater<Index>(ceil_div(args.count, wave), tuning::least_scanned_terms);
  const Index blocks = ceil_div(args.count, piece), earlier = greater<Index>(blocks - 1, 0);
  auto sums = scratch<std::uint64_t>(exec, earlier);
  launch<sum_pieces_kernel<Never>>("scan", earlier, context.stream, args, piece, sums.data());
  launch<scan_pieces_kernel<Never>>("scan", blocks, context.stream, args, piece, sums.data(),
                                    context.faults);
}

}  // namespace jagged::detail::sycl_backend
