// Pooled lookup for every feature in one launch.
//
// Mapping: a block owns some consecutive bags of one feature (detail/pooled_tile.cuh), and stages
//          their ids. Then it splits into groups with one thread for each slice of a row, and gives
//          every group an equal share of the ids, wherever the bags begin and end. Empty, short and
//          huge bags, narrow and wide rows, all keep the same number of threads busy.
// Bound:   memory latency. A round of rows loads before any is added, across bag boundaries, so the
//          pipe stays full even when each bag holds one id.
// Order:   a group adds in the order of the ids. The group in which a bag begins adds the others'
//          parts of it in order. So the same call gives the same bits on the same GPU.
// Bad ids: add zero, and are recorded or counted.
#pragma once

#include <jagged/gpu/detail/pooled_staging.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// One thread's place in its block's groups, and what it does there.
template <class Row, class Out, int InFlight>
class PooledThread {
  using Sum = SliceSum<Row>;
  static_assert(InFlight % tuning::unaligned_rows_in_flight == 0);

 public:
  JAGGED_DEVICE explicit PooledThread(Staging& shared)
      : shared_(shared),
        slices_(ceil_div(shared.tile.feature.dim, Sum::width)),
        group_(thread() / slices_),
        slice_(thread() % slices_),
        columns_(lesser(shared.tile.feature.dim - slice_ * Sum::width, Sum::width)) {
    constexpr int store_bytes = Sum::template store_bytes<Out>;
    whole_stores_ = columns_ == Sum::width && is_aligned(shared.out, store_bytes) &&
                    shared.tile.run.out_stride * size_of<Out> % store_bytes == 0;
  }

  JAGGED_DEVICE static int whole_rounds(int ids) { return round_up(ids, InFlight); }

  JAGGED_DEVICE void begin() const {
    if (group_ == 0) put(Sum{}, shared_.carry, slice_);
    if (!shared_.any_empty || group_ >= groups()) return;
    for (int bag = group_; bag < shared_.bags; bag += groups()) {
      if (shared_.offsets[bag] == shared_.offsets[bag + 1]) store(Sum{}, bag, 1.0f);
    }
  }

  /// Sums a stage of so many slots. All threads must call it.
  JAGGED_DEVICE void pool(int slots) const {
    const int share = whole_rounds(ceil_div(slots, groups()));
    const int begin = group_ * share, end = lesser(begin + share, slots);
    Sum sum{};
    if (group_ == 0) add(sum, shared_.carry, slice_);
    bool in_head = group_ > 0;
    if (loads_are_aligned(shared_.tile.feature)) {
      sum_share<true, InFlight>(begin, end, sum, in_head);
    } else {
      sum_share<false, tuning::unaligned_rows_in_flight>(begin, end, sum, in_head);
    }
    if (in_head) put_head(sum, StagedWeight::none);
    sync_block();
    if (in_head) return;

    // What is left begins a bag, which later groups go on with.
    for (int next = end, other = thread() + slices_; next < slots;
         next += share, other += slices_) {
      add(sum, shared_.heads, other);
      if (shared_.head_bags[other] != StagedWeight::none)
        return finish(sum, shared_.head_bags[other]);
    }
    put(sum, shared_.carry, slice_);
  }

 private:
  template <bool Aligned, int Round>
  JAGGED_DEVICE_INLINE void sum_share(int begin, int end, Sum& sum, bool& in_head) const {
#pragma unroll 1
    for (int i = begin; i < end; i += Round) {
      SliceWords<Row> rows[Round];
#pragma unroll
      for (int k = 0; k < Round; ++k)
        rows[k] =
            load_slice<Row, Aligned>(shared_.rows[i + k] + slice_ * slice_bytes<Row>, columns_);
#pragma unroll
      for (int k = 0; k < Round; ++k) {
        const StagedWeight id = shared_.weights[i + k];
        sum.add(rows[k], id.weight);
        if constexpr (Quantized<Row>) sum.bias += staged_biases()[i + k];
        if (id.ended_bag == StagedWeight::none) continue;
        in_head ? put_head(sum, id.ended_bag) : finish(sum, id.ended_bag);
        sum = {};
        in_head = false;
      }
    }
  }

  JAGGED_DEVICE_INLINE void put_head(const Sum& sum, int ended_bag) const {
    put(sum, shared_.heads, thread());
    shared_.head_bags[thread()] = ended_bag;
  }

  JAGGED_DEVICE_INLINE void finish(const Sum& sum, int bag) const {
    store(sum, bag, shared_.scales[bag]);
  }

  JAGGED_DEVICE_INLINE void store(const Sum& sum, int bag, float scale) const {
    const int row = shared_.out_rows[bag];
    if (row == no_row) return;
    Out* const out = reinterpret_cast<Out*>(shared_.out);
    JAGGED_ASSUME_GLOBAL(out);
    sum.store(out + row * shared_.tile.run.out_stride + slice_ * Sum::width, scale, columns_,
              whole_stores_);
  }

  JAGGED_DEVICE_INLINE static void put(const Sum& sum, auto& slots, int slot) {
#pragma unroll
    for (int i = 0; i < Sum::width; ++i) slots[i][slot] = sum[i];
  }

  JAGGED_DEVICE_INLINE static void add(Sum& sum, const auto& slots, int slot) {
#pragma unroll
    for (int i = 0; i < Sum::width; ++i) sum.values[i] += slots[i][slot];
  }

  JAGGED_DEVICE int groups() const { return block_threads / slices_; }

  Staging& shared_;
  int slices_;
  int group_;
  int slice_;
  int columns_;
  bool whole_stores_;
};

template <class Row, class Id, class Out, int InFlight>
JAGGED_DEVICE void pool_staged_bags(const PooledArgs& args, Staging& shared) {
  const PooledThread<Row, Out, InFlight> own(shared);
  own.begin();
  for (Index first = shared.offsets[0]; first < shared.offsets[shared.bags];
       first += tuning::staged_ids) {
    const auto count =
        static_cast<int>(lesser<Index>(shared.offsets[shared.bags] - first, tuning::staged_ids));
    stage_ids<Row, Id>(args, first, count, own.whole_rounds(count), shared);
    own.pool(own.whole_rounds(count));
  }
}

/// Floats use all the registers, and would spill with the quantized formats inlined beside them.
template <class Row, class Id, class Out>
JAGGED_DEVICE_CALL void pool_apart(const PooledArgs& args, Staging& shared) {
  JAGGED_ASSUME_SHARED(&shared);
  pool_staged_bags<Row, Id, Out, tuning::narrow_rows_in_flight>(args, shared);
}

/// Returns whether the tile is of this format, so that no register is kept for the others.
template <class Row, class Id, class Out, class... Rows>
JAGGED_DEVICE bool pool_if_of(const PooledArgs& args, Staging& shared) {
  if (shared.tile.feature.format != format_of<Row>) return false;
  constexpr bool mixed = (Floating<Rows> || ...) && (Quantized<Rows> || ...);
  if constexpr (mixed && Quantized<Row>) {
    pool_apart<Row, Id, Out>(args, shared);
  } else if constexpr (mixed || std::same_as<Row, float>) {
    pool_staged_bags<Row, Id, Out, tuning::rows_in_flight>(args, shared);
  } else {
    pool_staged_bags<Row, Id, Out, tuning::narrow_rows_in_flight>(args, shared);
  }
  return true;
}

/// What needs the staged bags' rows to be whole.
template <class Out>
JAGGED_DEVICE void after_sums(const PooledLaunch& args, Faults faults, const Staging& shared) {
  const PooledTile& tile = shared.tile;
  const Index stride = tile.run.out_stride * size_of<Out>;
  if (args.shared_bags != nullptr) {
    copy_to_other_users(args.shared.inverse, tile, shared.bags, shared.out_rows, shared.out, stride,
                        tile.feature.dim * int{sizeof(Out)});
  }
  if constexpr (std::same_as<Out, Half>) {
    for (int bag = block_warp(); bag < shared.bags; bag += block_warps) {
      if (shared.out_rows[bag] == no_row) continue;
      check_fp16_row(faults, tile.feature, tile.run.first_sample + bag,
                     reinterpret_cast<const Half*>(shared.out + shared.out_rows[bag] * stride),
                     warp_lane(), warp_threads);
    }
  }
}

template <class Out, class... Rows>
inline constexpr int pooling_blocks =
    std::same_as<Out, float> && (std::same_as<Rows, float> && ...) ? tuning::fp32_pooling_blocks
                                                                   : tuning::other_pooling_blocks;

template <class Id, class Out, class... Rows>
JAGGED_KERNEL(pooling_blocks<Out, Rows...>)
void pooled_kernel(JAGGED_IN_PLACE(PooledLaunch) args, Faults faults,
                   unsigned long long* skipped_ids) {
  JAGGED_SHARED(RawStorage<Staging>, storage);
  Staging& shared = storage.get();
  if (block_warp() == 0) find_tile(args, shared.tile);
  sync_block();

  while (shared.tile.run.bags > 0 && stage_bags(args, size_of<Out>, faults, shared)) {
    static_cast<void>((pool_if_of<Rows, Id, Out, Rows...>(args, shared) || ...));
    sync_block();
    if (thread() == 0 && shared.bad_ids > 0) handle_bad_ids(args, faults, skipped_ids, shared);
    after_sums<Out>(args, faults, shared);
    if (shared.tile.run.bags == shared.bags) return;
    sync_block();
    if (thread() == 0) shared.tile.run = args.without_first(shared.tile.run, shared.bags);
    sync_block();
  }
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
