// Pooled lookup for every feature in one launch.
//
// Mapping: a block owns some consecutive bags of one feature. It stages their ids in shared memory
//          as row addresses, so each id is read and checked once, not once per slice. Then it
//          splits into groups with one thread for each slice of a row, and gives every group an
//          equal share of the ids, wherever the bags begin and end. Empty, short and huge bags,
//          narrow and wide rows, all keep the same number of threads busy.
// Bound:   memory latency. Six rows load before any is added, across bag boundaries, so the pipe
//          stays full even when each bag holds one id. Stay within 80 registers.
// Order:   a group adds in the order of the ids. The group in which a bag begins adds the others'
//          parts of it in order. So the same call gives the same bits on the same GPU.
// Bad ids: add zero, and are recorded or counted.
#pragma once

#include <jagged/backend/pooled_args.hpp>
#include <jagged/gpu/cuda/detail/warp.cuh>
#include <jagged/gpu/detail/row_slice.cuh>

namespace jagged::detail::gpu_backend {

/// Deals blocks to features in proportion to their work, at least one each. A formula, so that one
/// bound plan serves every batch size with no table to upload.
struct BlockMap {
  Index batch_size;
  int shift;  // a block takes at most 2^shift of work x bags

  __host__ __device__ Index first_block(Index feature, Index work_before) const {
    return ((work_before * batch_size) >> shift) + feature;
  }
};

/// An id, ready to be summed.
struct alignas(16) StagedId {
  const std::byte* row;  // null for a bad id
  float weight;          // times a quantized row's scale
  std::int16_t bag;      // in the block
  std::int16_t ends_bag;
};

struct Staging {
  static constexpr int max_slice_width = slice_width<Half>;

  StagedId ids[tuning::staged_ids];
  Index offsets[tuning::max_bags_per_block + 1];
  float scales[tuning::max_bags_per_block];
  // How many ids were bad, and the earliest one's position.
  unsigned long long bad_ids;
  unsigned long long first_bad_id;
  // Each thread's part of a bag that began in an earlier group.
  float heads[max_slice_width][block_threads];
  // The sum so far of a bag that goes on in the next stage.
  float carry[max_slice_width][tuning::max_slices_per_row];
};

/// Each staged id's weight times its row's bias. Only kernels for quantized tables pay for it.
__device__ inline float* staged_biases() {
  __shared__ float biases[tuning::staged_ids];
  return biases;
}

/// What a block works on.
template <class Out>
struct PooledTile {
  BoundFeature feature;
  Index first_bag;
  Index first_sample;
  int bags;
  Out* out;
  Index out_stride;
};

struct FirstBlocks {
  const BoundFeature* features;
  BlockMap map;
  __device__ Index operator[](Index f) const { return map.first_block(f, features[f].work_before); }
};

/// For one warp. The tile has no bags if the block is spare.
template <class Out>
__device__ void find_tile(const PooledArgs& args, BlockMap map, PooledTile<Out>& tile) {
  const Index f =
      warp_first_above(FirstBlocks{args.features, map}, 1, args.num_features, blockIdx.x) - 1;
  const BoundFeature feature = args.features[f];
  const BagRun run = args.run(f);
  const Index first_block = map.first_block(f, feature.work_before);
  const Index blocks = map.first_block(f + 1, feature.work_before + feature.work) - first_block;
  const Index bags_per_block = ceil_div(run.bags, blocks);
  const Index first_bag = (blockIdx.x - first_block) * bags_per_block;
  const auto bags = static_cast<int>(clamped<Index>(run.bags - first_bag, 0, bags_per_block));
  if (warp_lane() > 0) return;
  tile = {
      feature,
      run.first_bag + first_bag,
      run.first_sample + first_bag,
      bags,
      static_cast<Out*>(args.out) + (bags > 0 ? run.out_offset + first_bag * run.out_stride : 0),
      run.out_stride};
}

/// Returns whether they are good. Each of a thread's loads is issued before any is used.
template <class Out>
__device__ bool stage_offsets(const PooledArgs& args, const PooledTile<Out>& tile, Faults faults,
                              Staging& shared) {
  constexpr int per_thread = ceil_div(tuning::max_bags_per_block + 1, block_threads);
  Index loaded[per_thread];
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    const int i = thread() + k * block_threads;
    loaded[k] = i <= tile.bags ? args.offsets[tile.first_bag + i] : 0;
  }
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    const int i = thread() + k * block_threads;
    if (i <= tile.bags) shared.offsets[i] = loaded[k];
  }
  __syncthreads();

  bool good = true;
  for (int bag = thread(); bag < tile.bags; bag += block_threads) {
    const Index begin = shared.offsets[bag], end = shared.offsets[bag + 1];
    shared.scales[bag] = tile.feature.mean ? __frcp_rn(static_cast<float>(end - begin)) : 1.0f;
    if (args.is_bag(begin, end)) continue;
    good = false;
    report_bad_offsets(faults, tile.feature, tile.first_bag + bag, tile.first_sample + bag, begin,
                       end, args.num_ids);
  }
  return __syncthreads_and(good) != 0;
}

template <class Row, class Id, class Out>
__device__ void stage_ids(const PooledArgs& args, const PooledTile<Out>& tile, Index first,
                          int count, Staging& shared) {
  constexpr int per_thread = ceil_div(tuning::staged_ids, block_threads);
  Index ids[per_thread];
  float weights[per_thread];
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    const int i = thread() + k * block_threads;
    ids[k] = i < count ? args.ids.as<Id>()[first + i] : 0;
    weights[k] = i < count && args.weights != nullptr ? args.weights[first + i] : 1.0f;
  }

  const BoundFeature& feature = tile.feature;
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    const int i = thread() + k * block_threads;
    if (i >= count) break;
    const Index position = first + i;
    const int bag = first_above(shared.offsets, 1, tile.bags, position) - 1;
    const bool good = in_range(ids[k], feature.rows);
    if constexpr (Quantized<Row>) {
      const ScaleAndBias own = good ? feature.scales[ids[k]] : ScaleAndBias{};
      staged_biases()[i] = good ? weights[k] * own.bias : 0;
      weights[k] *= own.scale;
    }
    shared.ids[i] = {good ? feature.table + ids[k] * feature.row_stride : nullptr,
                     good ? weights[k] : 0.0f, static_cast<std::int16_t>(bag),
                     position + 1 == shared.offsets[bag + 1]};
    if (good) continue;
    atomicAdd(&shared.bad_ids, 1ULL);
    atomicMin(&shared.first_bad_id, static_cast<unsigned long long>(position));
  }
  __syncthreads();
}

/// For one thread, after the sums, whose registers a call would disturb.
template <class Out>
__device__ void handle_bad_ids(const PooledArgs& args, const PooledTile<Out>& tile, Faults faults,
                               unsigned long long* skipped_ids, const Staging& shared) {
  if (args.skip_bad_ids) {
    if (tile.feature.first_tile) atomicAdd(skipped_ids, shared.bad_ids);
    return;
  }
  const auto position = static_cast<Index>(shared.first_bad_id);
  const int bag = first_above(shared.offsets, 1, tile.bags, position) - 1;
  report_bad_id(faults, tile.feature, tile.first_sample + bag, position - shared.offsets[bag],
                position, args.ids[position]);
}

/// One thread's place in its block's groups, and what it does there.
template <class Row, class Out>
class PooledThread {
  using Sum = SliceSum<Row>;

 public:
  __device__ PooledThread(const PooledTile<Out>& tile, Staging& shared)
      : tile_(tile),
        shared_(shared),
        slices_(ceil_div(tile.feature.dim, Sum::width)),
        group_(thread() / slices_),
        slice_(thread() % slices_),
        columns_(lesser(tile.feature.dim - slice_ * Sum::width, Sum::width)) {
    constexpr int store_bytes = Sum::template store_bytes<Out>;
    whole_stores_ = columns_ == Sum::width && is_aligned(tile.out, store_bytes) &&
                    tile.out_stride * size_of<Out> % store_bytes == 0;
  }

  __device__ void zero_empty_bags(int bags) const {
    if (group_ >= groups()) return;
    for (int bag = group_; bag < bags; bag += groups()) {
      if (shared_.offsets[bag] == shared_.offsets[bag + 1]) store(Sum{}, bag, 1.0f);
    }
  }

  /// Sums the `count` staged ids, which start at position `first`. All threads must call it.
  __device__ void pool(Index first, int count, bool aligned) const {
    const int share = ceil_div(count, groups());
    const int begin = lesser(group_ * share, count);
    const int end = lesser(begin + share, count);

    Sum sum{};
    int open_bag = -1;  // one that began here and goes on beyond
    if (begin < end) {
      const bool continued = shared_.offsets[shared_.ids[begin].bag] < first + begin;
      if (continued && group_ == 0) add(sum, shared_.carry, slice_);
      bool in_head = continued && group_ > 0;
      if (aligned) {
        sum_share<true, Quantized<Row> ? tuning::quantized_rows_in_flight : tuning::rows_in_flight>(
            begin, end, sum, in_head);
      } else {
        sum_share<false, tuning::unaligned_rows_in_flight>(begin, end, sum, in_head);
      }
      if (in_head) {
        put(sum, shared_.heads, thread());
      } else if (!shared_.ids[end - 1].ends_bag) {
        open_bag = shared_.ids[end - 1].bag;
      }
    }
    __syncthreads();
    if (open_bag < 0) return;

    const Index bag_end = shared_.offsets[open_bag + 1] - first;
    const auto reach = static_cast<int>(lesser<Index>(bag_end, count));
    for (int next = end, other = thread() + slices_; next < reach;
         next += share, other += slices_) {
      add(sum, shared_.heads, other);
    }
    if (bag_end <= count) {
      finish(sum, open_bag);
    } else {
      put(sum, shared_.carry, slice_);
    }
  }

 private:
  template <bool Aligned, int InFlight>
  __device__ __forceinline__ void sum_share(int begin, int end, Sum& sum, bool& in_head) const {
    for (int i = begin; i < end; i += InFlight) {
      SliceWords<Row> rows[InFlight];
#pragma unroll
      for (int k = 0; k < InFlight; ++k) {
        const std::byte* const row = i + k < end ? shared_.ids[i + k].row : nullptr;
        rows[k] = row ? load_slice<Row, Aligned>(row + slice_ * slice_bytes<Row>, columns_)
                      : SliceWords<Row>{};
      }
#pragma unroll
      for (int k = 0; k < InFlight; ++k) {
        if (i + k >= end) break;
        const StagedId& id = shared_.ids[i + k];
        sum.add(rows[k], id.weight);
        if constexpr (Quantized<Row>) sum.bias += staged_biases()[i + k];
        if (!id.ends_bag) continue;
        if (in_head) {
          put(sum, shared_.heads, thread());
        } else {
          finish(sum, id.bag);
        }
        sum = {};
        in_head = false;
      }
    }
  }

  __device__ __forceinline__ void finish(const Sum& sum, int bag) const {
    store(sum, bag, shared_.scales[bag]);
  }

  __device__ __forceinline__ void store(const Sum& sum, int bag, float scale) const {
    sum.store(tile_.out + bag * tile_.out_stride + slice_ * Sum::width, scale, columns_,
              whole_stores_);
  }

  __device__ __forceinline__ static void put(const Sum& sum, auto& slots, int slot) {
#pragma unroll
    for (int i = 0; i < Sum::width; ++i) slots[i][slot] = sum[i];
  }

  __device__ __forceinline__ static void add(Sum& sum, const auto& slots, int slot) {
#pragma unroll
    for (int i = 0; i < Sum::width; ++i) sum.values[i] += slots[i][slot];
  }

  __device__ int groups() const { return block_threads / slices_; }

  const PooledTile<Out>& tile_;
  Staging& shared_;
  int slices_;
  int group_;
  int slice_;
  int columns_;
  bool whole_stores_;
};

__device__ inline bool loads_are_aligned(const BoundFeature& feature) {
  const int bytes = slice_bytes_of(feature.format);
  return is_aligned(feature.table, bytes) && feature.row_stride % bytes == 0 &&
         (feature.padded || feature.dim % slice_width_of(feature.format) == 0);
}

/// Returns whether the tile is of this format, so that no register is kept for the others.
template <class Row, class Id, class Out>
__device__ bool pool_tile(const PooledArgs& args, const PooledTile<Out>& tile, Staging& shared) {
  if (tile.feature.format != format_of<Row>) return false;
  const PooledThread<Row, Out> own(tile, shared);
  own.zero_empty_bags(tile.bags);
  for (Index first = shared.offsets[0]; first < shared.offsets[tile.bags];
       first += tuning::staged_ids) {
    const auto count =
        static_cast<int>(lesser<Index>(shared.offsets[tile.bags] - first, tuning::staged_ids));
    stage_ids<Row, Id>(args, tile, first, count, shared);
    own.pool(first, count, loads_are_aligned(tile.feature));
  }
  return true;
}

/// Floats use all the registers, and would spill with the quantized formats inlined beside them.
template <class Row, class Id, class Out>
__device__ __noinline__ bool pool_tile_apart(const PooledArgs& args, const PooledTile<Out>& tile,
                                             Staging& shared) {
  __builtin_assume(__isShared(&tile));
  __builtin_assume(__isShared(&shared));
  return pool_tile<Row, Id>(args, tile, shared);
}

template <class Row, class Id, bool AnyFloats, class Out>
__device__ bool pool_if_of(const PooledArgs& args, const PooledTile<Out>& tile, Staging& shared) {
  if constexpr (Quantized<Row> && AnyFloats) {
    return tile.feature.format == format_of<Row> && pool_tile_apart<Row, Id>(args, tile, shared);
  } else {
    return pool_tile<Row, Id>(args, tile, shared);
  }
}

template <class Id, class Out, class... Rows>
__global__ __launch_bounds__(block_threads, tuning::blocks_per_multiprocessor) void pooled_kernel(
    const __grid_constant__ PooledArgs args, BlockMap map, Faults faults,
    unsigned long long* skipped_ids) {
  __shared__ Staging shared;

  // In shared memory: it would hold registers all through the sums, or cost each warp a trip.
  alignas(PooledTile<Out>) __shared__ std::byte storage[sizeof(PooledTile<Out>)];
  auto& tile = *reinterpret_cast<PooledTile<Out>*>(storage);
  if (block_warp() == 0) find_tile(args, map, tile);
  if (thread() == 0) shared.bad_ids = 0, shared.first_bad_id = ~0ULL;
  __syncthreads();
  if (tile.bags == 0) return;
  if (!stage_offsets(args, tile, faults, shared)) return;
  constexpr bool any_floats = (Floating<Rows> || ...);
  static_cast<void>((pool_if_of<Rows, Id, any_floats>(args, tile, shared) || ...));
  if (thread() == 0 && shared.bad_ids > 0) handle_bad_ids(args, tile, faults, skipped_ids, shared);
  if constexpr (std::same_as<Out, Half>) {
    __syncthreads();
    for (int bag = block_warp(); bag < tile.bags; bag += block_warps) {
      check_fp16_row(faults, tile.feature, tile.first_sample + bag,
                     tile.out + bag * tile.out_stride, warp_lane(), warp_threads);
    }
  }
}

}  // namespace jagged::detail::gpu_backend
