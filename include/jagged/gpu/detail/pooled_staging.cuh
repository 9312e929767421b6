// What a block of a pooled lookup keeps in shared memory: some bags, and a stage of their ids as
// addresses of rows. So each id is read and checked once, not once for each slice.
#pragma once

#include <jagged/gpu/detail/row_slice.cuh>
#include <jagged/gpu/detail/shared_bags.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

struct alignas(8) StagedWeight {
  static constexpr int none = -1;

  float weight;   // times a quantized row's scale
  int ended_bag;  // if this is its last id
};

struct Staging {
  static constexpr int max_slice_width = slice_width<Half>;
  /// A stage is padded to whole rounds of loads.
  static constexpr int id_slots =
      tuning::staged_ids + greater(tuning::rows_in_flight, tuning::narrow_rows_in_flight);

  PooledTile tile;
  int bags;  // the first of the tile's
  int any_empty;
  Index offsets[tuning::staged_bags + 1];
  float scales[tuning::staged_bags];
  int out_rows[tuning::staged_bags];
  std::byte* out;  // the tile's first column in row 0

  const std::byte* rows[id_slots];
  StagedWeight weights[id_slots];
  // How many ids were bad, and the earliest one's position.
  unsigned long long bad_ids;
  unsigned long long first_bad_id;

  // Each thread's sum up to the first end of a bag in its group's share, and that bag.
  float heads[max_slice_width][block_threads];
  int head_bags[block_threads];
  // The sum so far of a bag that goes on in the next stage.
  float carry[max_slice_width][tuning::max_slices_per_row];
};

/// Each staged id's weight times its row's bias. Only kernels for quantized tables pay for it.
JAGGED_DEVICE inline float* staged_biases() {
  JAGGED_SHARED(float[Staging::id_slots], biases);
  return biases;
}

/// Stands for the row of a bad id and of padding, so that the sums need test neither.
JAGGED_DEVICE inline const std::byte* row_of_zeros() {
  static const Words4 zeros[tuning::max_slices_per_row] = {};
  return reinterpret_cast<const std::byte*>(zeros);
}

/// Returns whether their offsets are good. Each of a thread's loads is issued before any is used.
JAGGED_DEVICE inline bool stage_bags(const PooledLaunch& args, Index out_bytes, Faults faults,
                                     Staging& shared) {
  const BoundFeature& feature = shared.tile.feature;
  const BagRun& run = shared.tile.run;
  const auto bags = static_cast<int>(lesser<Index>(run.bags, tuning::staged_bags));
  const bool shares = args.shared_bags != nullptr;
  constexpr int per_thread = ceil_div(tuning::staged_bags, block_threads);
  Index ends[per_thread] = {};
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    const int bag = thread() + k * block_threads;
    if (bag < bags) ends[k] = args.offsets[run.first_bag + bag + 1];
  }
  if (thread() == 0) {
    shared.offsets[0] = args.offsets[run.first_bag];
    shared.bags = bags;
    shared.any_empty = 0;
    shared.bad_ids = 0, shared.first_bad_id = ~0ULL;
    shared.out = static_cast<std::byte*>(args.out) + run.out_offset * out_bytes;
  }
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    const int bag = thread() + k * block_threads;
    if (bag < bags) shared.offsets[bag + 1] = ends[k], shared.out_rows[bag] = shares ? no_row : bag;
  }
  sync_block();

  if (shares) find_first_users(args.shared.inverse, shared.tile, bags, shared.out_rows, faults);
  bool good = true;
  for (int bag = thread(); bag < bags; bag += block_threads) {
    const Index begin = shared.offsets[bag], end = shared.offsets[bag + 1];
    shared.scales[bag] = feature.mean ? exact_reciprocal(static_cast<float>(end - begin)) : 1.0f;
    if (begin == end) atomic_or(&shared.any_empty, 1);
    if (args.is_bag(begin, end)) continue;
    good = false;
    report_bad_offsets(faults, feature, run.first_bag + bag, run.first_sample + bag, begin, end,
                       args.num_ids);
  }
  return sync_block_and(good);
}

/// Stages `count` ids from position `first`, and pads them to `slots`.
template <class Row, class Id>
JAGGED_DEVICE void stage_ids(const PooledArgs& args, Index first, int count, int slots,
                             Staging& shared) {
  constexpr int per_thread = ceil_div(tuning::staged_ids, block_threads);
  const BoundFeature& feature = shared.tile.feature;
  // As `ids_of`, whose choice between widths would cost registers.
  const Id* const own_ids =
      (feature.mapped ? args.rows.as<Id>() + feature.use * args.num_ids : args.ids.as<Id>()) +
      first + thread();
  Id ids[per_thread];
  float weights[per_thread];
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    const int i = thread() + k * block_threads;
    ids[k] = i < count ? own_ids[k * block_threads] : 0;
    weights[k] = i < count && args.weights != nullptr ? args.weights[first + i] : 1.0f;
  }

  const auto put = [&](int i, const std::byte* row, float weight, ScaleAndBias scaling) {
    shared.rows[i] = row;
    shared.weights[i] = {Quantized<Row> ? weight * scaling.scale : weight, StagedWeight::none};
    if constexpr (Quantized<Row>) staged_biases()[i] = weight * scaling.bias;
  };
  if (count + thread() < slots) put(count + thread(), row_of_zeros(), 0, {});
#pragma unroll
  for (int k = 0; k < per_thread; ++k) {
    const int i = thread() + k * block_threads;
    if (i >= count) break;
    if (in_range(ids[k], feature.rows)) {
      put(i, feature.table + ids[k] * feature.row_stride, weights[k],
          Quantized<Row> ? feature.scales[ids[k]] : ScaleAndBias{});
    } else {
      put(i, row_of_zeros(), 0, {});
      atomic_add(&shared.bad_ids, 1ULL);
      const Index position = first + i;
      atomic_min(&shared.first_bad_id, static_cast<unsigned long long>(position));
    }
  }
  sync_block();

  for (int bag = thread(); bag < shared.bags; bag += block_threads) {
    const Index end = shared.offsets[bag + 1];
    if (end > shared.offsets[bag] && in_range(end - 1 - first, count))
      shared.weights[end - 1 - first].ended_bag = bag;
  }
  sync_block();
}

/// For one thread, after the sums, whose registers a call would disturb.
JAGGED_DEVICE inline void handle_bad_ids(const PooledArgs& args, Faults faults,
                                         unsigned long long* skipped_ids, const Staging& shared) {
  const PooledTile& tile = shared.tile;
  if (tile.feature.mapped) return;
  if (args.skip_bad_ids) {
    if (tile.feature.first_tile) atomic_add(skipped_ids, shared.bad_ids);
    return;
  }
  const auto position = static_cast<Index>(shared.first_bad_id);
  const int bag = first_above(shared.offsets, 1, shared.bags, position) - 1;
  report_bad_id(faults, tile.feature, tile.run.first_sample + bag, position - shared.offsets[bag],
                position, args.ids[position]);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
