// A stable radix sort. oneDPL's would wait for the queue, and allocate in every call.
//
// Mapping: each warp has an equal piece of the pairs. For each digit one launch counts, a scan
//          makes the counts places, and another launch moves the pairs there.
// Bound:   memory, as neighbours' stores are scattered.
#pragma once

#include <jagged/gpu/sycl/scan.cuh>

namespace jagged::detail::sycl_backend {

inline constexpr int digit_bits = 8, digits = 1 << digit_bits;

template <class Key, class Value>
struct SortPass {
  SortArgs<Key, Value> pairs;
  int shift;
  Index piece;
  Index pieces;
  Index* places;  // by digit, and then by piece
};

/// The lanes among `present` whose digit is this lane's.
inline LaneMask lanes_alike(int digit, bool present) {
  LaneMask alike = ballot(present);
  for (int bit = 0; bit < digit_bits; ++bit) {
    const bool set = (digit >> bit & 1) != 0;
    alike &= ballot(set) ^ (set ? 0 : whole_warp);
  }
  return alike;
}

/// Counts a piece's digits into `places`; or if it `Moves`, counts on from there.
template <bool Moves, class Key, class Value>
void digits_kernel(const SortPass<Key, Value>& pass) {
  JAGGED_SHARED(Index[block_warps][digits], counts);
  const Index own = Index{block_index()} * block_warps + block_warp();
  if (own >= pass.pieces) return;
  Index* const next = counts[block_warp()];
  for (int digit = warp_lane(); digit < digits; digit += warp_threads)
    next[digit] = Moves ? pass.places[digit * pass.pieces + own] : 0;
  sync_warp();

  const Index last = lesser((own + 1) * pass.piece, pass.pairs.count);
  for (Index i = own * pass.piece + warp_lane(); i - warp_lane() < last; i += warp_threads) {
    const Key key = i < last ? pass.pairs.keys[i] : 0;
    const auto digit = static_cast<int>(key >> pass.shift & (digits - 1));
    const LaneMask alike = lanes_alike(digit, i < last);
    const Index place = next[digit] + count_lanes(alike & lanes_below());
    sync_warp();
    if (i < last && alike >> warp_lane() == 1) next[digit] = place + 1;
    sync_warp();
    if (Moves && i < last)
      pass.pairs.spare_keys[place] = key, pass.pairs.spare_values[place] = pass.pairs.values[i];
  }

  // One further on, so that their scan in place is exclusive.
  for (int digit = warp_lane(); !Moves && digit < digits; digit += warp_threads)
    pass.places[digit * pass.pieces + own + 1] = next[digit];
  if (!Moves && own == 0 && warp_lane() == 0) pass.places[0] = 0;
}

template <class Key, class Value>
void run_sort_pairs(const sycl::Executor& exec, SortArgs<Key, Value>& args) {
  const LaunchContext context = launch_context(exec);
  const Index wave = Index{context.multiprocessors} * tuning::loop_resident_blocks * block_warps;
  const Index piece = greater<Index>(ceil_div(args.count, wave), tuning::least_sorted_pairs);
  const Index pieces = ceil_div(args.count, piece), blocks = ceil_div<Index>(pieces, block_warps);
  auto places = scratch<Index>(exec, digits * pieces + 1);
  for (int shift = 0; shift < args.bits; shift += digit_bits) {
    const SortPass<Key, Value> pass{args, shift, piece, pieces, places.data()};
    launch<digits_kernel<false, Key, Value>>("sort", blocks, context.stream, pass);
    run_scan(exec, ScanArgs{places.data(), places.data(), places.size(), 0, false, "sort"});
    launch<digits_kernel<true, Key, Value>>("sort", blocks, context.stream, pass);
    std::swap(args.keys, args.spare_keys);
    std::swap(args.values, args.spare_values);
  }
}

}  // namespace jagged::detail::sycl_backend
