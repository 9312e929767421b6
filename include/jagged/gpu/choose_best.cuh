// The best ranks of each run, with no sort of the others.
//
// Mapping: a block has a run. It finds the worst rank that is chosen a digit at a time, by counting
//          those that agree with it so far, and then writes the positions of the winners.
// Bound:   the latency of L2, from which it reads the run four times.
#pragma once

#include <jagged/gpu/detail/vendor_scan.cuh>
#include <jagged/gpu/merge_sort.cuh>
#include <jagged/gpu/search.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

class Chooser {
  static constexpr int digit_bits = 11, digits = 1 << digit_bits;
  static constexpr int per_thread = digits / block_threads;  // digits, and ranks in flight
  static constexpr int tile = per_thread * block_threads;

 public:
  /// The keys under `key` win, and the first `ties` of those that equal it.
  struct Threshold {
    unsigned key;
    int ties;
  };

  struct Storage {
    int counts[digits];
    Threshold found;
    int tile_total;
    BlockScan<int>::Storage scan;
  };

  JAGGED_DEVICE Chooser(const ChoiceArgs& args, Storage& shared)
      : shared_(shared),
        first_(block_index() * args.length),
        ranks_(args.ranks + first_),
        length_(static_cast<int>(args.length)) {}

  JAGGED_DEVICE Threshold find_threshold(int k) const {
    Threshold found{0, k};
    for (int unknown = 32; unknown > 0; unknown -= digit_bits) {
      const int shift = greater(unknown - digit_bits, 0);
      count_digits(found.key, unknown, shift);
      int own = 0;
      for (int d = 0; d < per_thread; ++d) own += shared_.counts[thread() * per_thread + d];
      int before = scan(own) - own;
      for (int digit = thread() * per_thread; before < found.ties && own > 0; ++digit) {
        const int count = shared_.counts[digit];
        if (before + count >= found.ties)
          shared_.found = {found.key | static_cast<unsigned>(digit) << shift, found.ties - before};
        before += count, own -= count;
      }
      sync_block();
      found = shared_.found;
    }
    return found;
  }

  /// In the order of their positions.
  JAGGED_DEVICE void write_winners(Threshold threshold, WordPairs out) const {
    constexpr int tie = 1 << 16;  // so that one scan counts both kinds
    int winners = 0;
    for (int start = 0; start < length_; start += tile) {
      const int first = start + thread() * per_thread;
      unsigned keys[per_thread];
      load(first, 1, keys);
      const auto kind = [&](int k) {
        return first + k >= length_ || keys[k] > threshold.key ? 0
               : keys[k] == threshold.key                      ? tie
                                                               : 1;
      };
      const auto winners_among = [&](int kinds) {
        return kinds % tie + lesser(kinds / tie, threshold.ties);
      };
      int own = 0;
#pragma unroll
      for (int k = 0; k < per_thread; ++k) own += kind(k);
      if (!sync_block_or(winners_among(own) > 0)) continue;
      int before = scan(own) - own;
#pragma unroll
      for (int k = 0; k < per_thread; before += kind(k++)) {
        if (winners_among(before + kind(k)) > winners_among(before))
          out.set(winners + winners_among(before), {keys[k], to_size(first_ + first + k)});
      }
      if (thread() == block_threads - 1) shared_.tile_total = before;
      sync_block();
      winners += winners_among(shared_.tile_total);
      threshold.ties -= lesser(shared_.tile_total / tie, threshold.ties);
    }
  }

 private:
  /// A *key* is the less, the better its rank. Beyond the run it is anything.
  JAGGED_DEVICE_INLINE void load(int first, int step, unsigned (&keys)[per_thread]) const {
#pragma unroll
    for (int k = 0; k < per_thread; ++k)
      keys[k] = INT32_MAX - static_cast<unsigned>(ranks_[lesser(first + k * step, length_ - 1)]);
  }

  /// Of the keys that are `prefix` but for so many low bits.
  JAGGED_DEVICE void count_digits(unsigned prefix, int unknown, int shift) const {
    for (int digit = thread(); digit < digits; digit += block_threads) shared_.counts[digit] = 0;
    sync_block();
    const unsigned most = ~0U >> (32 - unknown);
#pragma unroll 2
    for (int first = thread(); first < length_; first += tile) {
      unsigned keys[per_thread];
      load(first, block_threads, keys);
#pragma unroll
      for (int k = 0; k < per_thread; ++k) {
        if (first + k * block_threads < length_ && keys[k] - prefix <= most)
          atomic_add(&shared_.counts[(keys[k] - prefix) >> shift], 1);
      }
    }
    sync_block();
  }

  JAGGED_DEVICE_INLINE int scan(int own) const {
    return BlockScan<int>::inclusive(shared_.scan, own, [](int a, int b) { return a + b; });
  }

  Storage& shared_;
  Index first_;
  const std::int32_t* ranks_;
  int length_;
};

/// Each winner becomes a pair of its key and its position.
JAGGED_DEFERRED JAGGED_KERNEL(tuning::loop_resident_blocks)
void choose_kernel(const ChoiceArgs args, const WordPairs out) {
  JAGGED_SHARED(Chooser::Storage, shared);
  const Chooser chooser(args, shared);
  chooser.write_winners(chooser.find_threshold(static_cast<int>(args.k)),
                        out + block_index() * args.k);
}

template <class>
void run_choose_best(const gpu::Executor& exec, const ChoiceArgs& args) {
  const Index count = args.runs * args.k, sorted = args.best_first ? count : 0;
  auto words = scratch<std::uint64_t>(exec, count + 2 * sorted);
  const WordPairs result{words.data(), reinterpret_cast<std::uint64_t*>(args.positions)};
  const WordPairs spare{words.data() + count, words.data() + count + sorted};
  // Each pass of the sort goes from the one to the other.
  const bool swaps = args.best_first && merge_passes(args.k) % 2 != 0;
  MergeArgs winners{swaps ? spare : result, swaps ? result : spare, nullptr, count, args.k};
  launch<choose_kernel<>>("search", args.runs, launch_context(exec).stream, args, winners.pairs);
  if (args.best_first) run_merge_sort(exec, winners);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
