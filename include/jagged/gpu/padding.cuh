// To and from a padded matrix, for values of a few words.
//
// Mapping: padding goes flat over the matrix, and finds each bag by a multiplication. Unpadding
//          walks the bags (detail/bag_walk.cuh) through windows of the output: it marks where each
//          begins, and a scan gives every word the last mark before it.
// Bound:   memory. All of a thread's loads are issued before any store.
#pragma once

#include <jagged/backend/optional_calls.hpp>
#include <jagged/gpu/detail/bag_walk.cuh>
#include <jagged/gpu/detail/vendor_runtime.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

using PaddedWord = PaddingArgs::Word;

/// Divides numbers below 2^31 by a multiplication and a shift.
class Divisor {
 public:
  explicit Divisor(unsigned value)
      : shift_(31 + static_cast<int>(std::bit_width(value - 1))),
        factor_(static_cast<unsigned>(((std::uint64_t{1} << shift_) + value - 1) / value)) {}

  JAGGED_DEVICE friend unsigned operator/(unsigned x, Divisor by) {
    return static_cast<unsigned>(std::uint64_t{x} * by.factor_ >> by.shift_);
  }

 private:
  int shift_;
  unsigned factor_;
};

template <int Words>
inline constexpr int padded_in_flight = Words == 1 ? 8 : tuning::padded_vectors_in_flight;

/// A thread stores pieces of so many words, of which a slot has `pieces`.
template <class Offset, int Words>
JAGGED_KERNEL(tuning::loop_resident_blocks)
void pad_kernel(JAGGED_IN_PLACE(PaddingArgs) args, unsigned pieces, Divisor by_pieces,
                Faults faults) {
  constexpr int in_flight = padded_in_flight<Words>;
  struct alignas(Words * sizeof(PaddedWord)) Piece {
    PaddedWord words[Words];
  };
  const Index first = Index{block_index()} * (in_flight * block_threads);
  const Index first_bag = quotient(first, pieces);
  const auto own = static_cast<unsigned>(first - first_bag * pieces) + thread_index();
  const auto bags = static_cast<unsigned>(lesser<Index>(args.bags.bags - first_bag, INT32_MAX));
  const Offset* const offsets = args.bags.offsets.as<Offset>() + first_bag;
  const auto bag_of = [&](int k) { return (own + k * block_threads) / by_pieces; };
  const auto word_of = [&](int k) {
    return static_cast<int>(own + k * block_threads - bag_of(k) * pieces) * Words;
  };

  using Unsigned = std::make_unsigned_t<Offset>;
  const auto most = static_cast<Unsigned>(lesser<Index>(args.bags.capacity, ~Unsigned{0} >> 1));
  Unsigned begins[in_flight], ends[in_flight];
#pragma unroll
  for (int k = 0; k < in_flight; ++k) {
    const Offset* const at = offsets + lesser(bag_of(k), bags - 1);
    begins[k] = at[0], ends[k] = at[1];
  }

  // An element has one word or two.
  const auto padding = [&](int word) {
    return static_cast<PaddedWord>(args.padding.low >> word % 2 * 32);
  };
  Piece loaded[in_flight];
  unsigned lie = bags;
#pragma unroll
  for (int k = 0; k < in_flight; ++k) {
    const bool good = begins[k] <= ends[k] && ends[k] <= most;
    if (!good) lie = lesser(bag_of(k), bags - 1);
    const auto length = static_cast<int>(lesser<Unsigned>(ends[k] - begins[k], args.max_length));
    const int left = good && bag_of(k) < bags ? length * args.value_words - word_of(k) : 0;
    const PaddedWord* const from =
        args.from + (Index{args.value_words} * static_cast<Index>(begins[k]) + word_of(k));
#pragma unroll
    for (int i = 0; i < Words; ++i)
      loaded[k].words[i] =
          i < left ? load_read_only(from + i) : padding(Words == 1 ? word_of(k) : i);
  }
  PaddedWord* const to = args.to + first_bag * args.row_stride;
#pragma unroll
  for (int k = 0; k < in_flight; ++k) {
    if (bag_of(k) >= bags) break;
    *reinterpret_cast<Piece*>(to + (Index{bag_of(k)} * args.row_stride + word_of(k))) = loaded[k];
  }
  if (lie < bags) args.bags.check(first_bag + lie, faults);
}

template <int Words>
void pad_in_pieces(const LaunchContext& context, const PaddingArgs& args) {
  const auto pieces = static_cast<unsigned>(args.slot_words() / Words);
  const auto blocks =
      ceil_div<Index>(args.bags.bags * pieces, padded_in_flight<Words> * block_threads);
  const auto launch_for = [&]<class Offset>(Offset /*offset*/) {
    launch<pad_kernel<Offset, Words>>("to_padded", blocks, context.stream, args, pieces,
                                      Divisor(pieces), context.faults);
  };
  args.bags.offsets.is_wide() ? launch_for(std::int64_t{}) : launch_for(std::int32_t{});
}

template <int Vector = 4>  // a template, as JAGGED_DEFERRED is
void run_pad_words(const gpu::Executor& exec, const PaddingArgs& args) {
  const bool vectors = is_aligned(args.to, Vector * size_of<PaddedWord>) &&
                       (args.slot_words() | args.row_stride) % Vector == 0;
  (vectors ? pad_in_pieces<Vector> : pad_in_pieces<Vector / 4>)(launch_context(exec), args);
}

/// One warp's part of shared memory.
class Unpadder {
 public:
  BagWalker<tuning::walked_bags> walker;

  /// Fills the staged bags.
  JAGGED_DEVICE_INLINE void fill(const PaddingArgs& args, Index first_bag, int count) {
    int* const bounds = walker.bounds;
    const int first = bounds[0], last = bounds[count];
    const auto slot_words = static_cast<unsigned>(args.slot_words());
    sync_warp();
    if (warp_lane() == 0) {  // the share may begin inside a bag
      const Index begin =
          (args.bags.clamped_at(first_bag) - walker.share.origin) * args.value_words;
      bounds[0] = static_cast<int>(clamped<Index>(begin, first - Index{slot_words}, first));
    }
    const PaddedWord* const from = args.from + first_bag * args.row_stride;
    PaddedWord* const to = args.to + walker.share.origin * args.value_words + warp_lane();
#pragma unroll 1
    for (int start = first & -warp_threads, next = 1; start < last; start += window) {
      find_bags(start, count, next);
      const int own = start + warp_lane();
      // Words beyond the batch may be loaded too, but only from inside a slot.
      PaddedWord words[rows];
#pragma unroll
      for (int k = 0; k < rows; ++k) {
        const int bag = bag_at(k * warp_threads + warp_lane());
        const auto word = static_cast<unsigned>(own + k * warp_threads - bounds[bag]);
        words[k] =
            word < slot_words
                ? load_read_only(from + (static_cast<unsigned>(bag * args.row_stride) + word))
                : 0;
      }
#pragma unroll
      for (int k = 0; k < rows; ++k) {
        if ((k > 0 || own >= first) && k * warp_threads < last - own)
          (to + start)[k * warp_threads] = words[k];
      }
      sync_warp();
    }
  }

 private:
  static constexpr int rows = tuning::unpadded_words_in_flight, window = rows * warp_threads;
  static_assert(Index{PaddingArgs::most_row_words} * tuning::walked_bags <= INT32_MAX);

  struct alignas(16) Lane {
    int bags[rows];
  };

  JAGGED_DEVICE int& bag_at(int word) { return reinterpret_cast<int*>(lanes_)[word]; }

  /// Finds the bag of each word from `start`. `next` is the first bag that begins there or later.
  JAGGED_DEVICE_INLINE void find_bags(int start, int count, int& next) {
    int open = next - 1;
    lanes_[warp_lane()] = {};
    sync_warp();
    for (LaneMask inside = whole_warp; inside == whole_warp; next += count_lanes(inside)) {
      const int bag = next + warp_lane(), at = walker.bounds[bag] - start;
      const bool begins = bag < count && at < window;
      if (begins && walker.bounds[bag + 1] - start > at) bag_at(at) = bag;
      inside = ballot(begins);
    }
    sync_warp();

    Lane own = lanes_[warp_lane()];
    int last = 0;
#pragma unroll
    for (const int bag : own.bags) last = greater(last, bag);
    const LaneMask below = ballot(last > 0) & lanes_below();
    const int marked = from_lane(last, warp_threads - 1 - lanes_above(below));
    if (below != 0) open = marked;
#pragma unroll
    for (int& bag : own.bags) bag = open = greater(open, bag);
    lanes_[warp_lane()] = own;
    sync_warp();
  }

  Lane lanes_[warp_threads];
};

JAGGED_DEFERRED JAGGED_KERNEL(tuning::unpadding_blocks)
void unpad_kernel(JAGGED_IN_PLACE(PaddingArgs) args, JAGGED_IN_PLACE(BagWalk) walk, Faults faults) {
  JAGGED_SHARED(Unpadder[block_warps], unpadders);
  Unpadder& own = unpadders[block_warp()];
  if (!own.walker.find_share(walk)) return;
  own.walker.walk_bags(walk, args.value_words, faults,
                       [&](Index first_bag, int count) { own.fill(args, first_bag, count); });
}

JAGGED_DEFERRED void run_unpad_words(const gpu::Executor& exec, const PaddingArgs& args) {
  const LaunchContext context = launch_context(exec);
  const BagWalk walk(args.bags, Index{context.multiprocessors} * tuning::unpadding_blocks,
                     args.value_words);
  launch<unpad_kernel<>>("from_padded", walk.blocks(), context.stream, args, walk, context.faults);
}

static_assert(HasWordPadding<gpu::Executor>);

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
