// Which bags a block of a pooled lookup takes.
//
// Only the device knows how many ids each feature has, and a block cannot afford to ask thousands
// of features. So the host deals blocks to *cohorts* of up to a warp of features, by their widths
// alone, and each block deals those of its cohort by their ids too: a lane asks each feature.
#pragma once

#include <jagged/backend/args/pooled.hpp>
#include <jagged/backend/math.hpp>
#include <jagged/gpu/detail/warp.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

/// A formula, so that one bound plan serves every batch with no table to upload. Each feature gets
/// one block, and its share of the spare ones.
struct BlockMap {
  static constexpr int fraction_bits = 20;

  Index spare_per_work;  // in fixed point
  int cohort_features;
  int cohorts;

  JAGGED_HOST_DEVICE Index first_block(Index feature, Index work_before) const {
    return (work_before * spare_per_work >> fraction_bits) + feature;
  }
};

/// A kernel's parameters.
struct PooledLaunch : PooledArgs {
  BlockMap map;
  SharedBags shared;  // if `shared_bags`, which a kernel cannot follow, is not null

  Index blocks() const { return map.first_block(num_features, total_work); }

  JAGGED_DEVICE BagRun bags_of(Index feature) const {
    if (shared_bags == nullptr) return run(feature);
    const std::int32_t* const first = shared.first_bags + features[feature].key;
    return {first[0], first[1] - first[0], 0, features[feature].column, out_stride};
  }

  JAGGED_DEVICE BagRun without_first(const BagRun& all, Index bags) const {
    const Index rows = shared_bags == nullptr ? bags : 0;  // or they go by sample
    return {all.first_bag + bags, all.bags - bags, all.first_sample + bags,
            all.out_offset + rows * all.out_stride, all.out_stride};
  }
};

struct PooledTile {
  BoundFeature feature;
  BagRun run;  // the block's own part of the feature's
  // With shared bags: how many the key has, and the samples that this block serves.
  int key_bags;
  int first_user;
  int last_user;
};

struct CohortStarts {
  const PooledLaunch& args;

  JAGGED_DEVICE Index operator[](Index cohort) const {
    const Index f = cohort * args.map.cohort_features;
    return args.map.first_block(f, args.features[f].work_before);
  }
};

/// Block `block` of the `blocks` that share a feature's `run`.
JAGGED_DEVICE inline void cut_tile(const PooledLaunch& args, BagRun run, int block, int blocks,
                                   PooledTile& tile) {
  if (args.shared_bags != nullptr) {
    // Blocks beyond one for each bag sum the bags again, for other samples.
    tile.key_bags = static_cast<int>(run.bags);
    const int copies = greater(blocks / tile.key_bags, 1);
    blocks = copies > 1 ? tile.key_bags : blocks;
    const auto samples = static_cast<int>(args.shared.inverse.samples);
    const int copy = block / blocks, users = ceil_div(samples, copies);
    tile.first_user = lesser(copy * users, samples);
    tile.last_user = lesser(tile.first_user + users, samples);
    tile.feature.first_tile &= copy == 0;
    block = copy < copies ? block % blocks : blocks;
  }
  const Index each = quotient(run.bags, blocks), larger = run.bags - each * blocks;
  tile.run = args.without_first(run, block * each + lesser<Index>(block, larger));
  tile.run.bags = block == blocks ? 0 : block < larger ? each + 1 : each;
}

/// For one warp. The tile has no bags if the block is spare.
JAGGED_DEVICE inline void find_tile(const PooledLaunch& args, PooledTile& tile) {
  const BlockMap& map = args.map;
  const Index cohort = warp_first_above(CohortStarts{args}, 1, map.cohorts, block_index()) - 1;
  const Index first = cohort * map.cohort_features;
  const auto count =
      static_cast<int>(lesser<Index>(args.num_features - first, map.cohort_features));
  const Index f = first + lesser(warp_lane(), count - 1);
  const BoundFeature feature = args.features[f];
  const BagRun run = args.bags_of(f);
  const auto offset = [&](Index bag) { return clamped<Index>(args.offsets[bag], 0, args.num_ids); };
  const Index ids = greater<Index>(offset(run.first_bag + run.bags) - offset(run.first_bag), 0);
  const Index rows_out = args.shared_bags != nullptr ? args.shared.inverse.samples : run.bags;
  const Index cost = warp_lane() < count ? (ids + rows_out) * feature.work : 0;

  const Index first_block = map.first_block(first, from_lane(feature.work_before, 0));
  const Index last_block =
      map.first_block(first + count, from_lane(feature.work_before + feature.work, count - 1));
  const auto spare = static_cast<int>(last_block - first_block) - count;
  const Index through = warp_inclusive_sum(cost);
  const Index total = from_lane(through, count - 1);
  // Exact, so that it rises with `through`.
  const float share = exact_quotient(static_cast<float>(through), static_cast<float>(total));
  const int dealt = lesser(static_cast<int>(share * static_cast<float>(spare)), spare);
  const int end = warp_lane() + 1 + (through < total ? dealt : spare);
  const int before = from_lane_below(end, 1), begin = warp_lane() > 0 ? before : 0;

  const auto block = static_cast<int>(block_index() - first_block);
  if (block < begin || block >= end) return;
  tile.feature = feature;
  // Only a CPU reads these. To carry them here would spill registers.
  tile.feature.last_byte = 0, tile.feature.row_cost = 0;
  cut_tile(args, run, block - begin, end - begin, tile);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
