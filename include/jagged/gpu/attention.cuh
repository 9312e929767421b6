// Attention on the GPU, in fp32 on the plain cores.
//
// Mapping: a block owns a tile, and 64 columns of its results. For each block of the other side it
//          works out the weights, stages them, and adds that side's rows under them.
// Bound:   shared memory and fused multiply-adds.
// Order:   as on the CPU (cpu/simd/products/attention.inl).
#pragma once

#include <cfloat>

#include <jagged/backend/args/attention.hpp>
#include <jagged/gpu/detail/tile_product.cuh>
#include <jagged/gpu/detail/vendor_runtime.cuh>

namespace jagged::detail::JAGGED_GPU_BACKEND {

static_assert(tile_side == attention_tile);

/// What a launch writes.
enum class Attended : std::uint8_t { result, stats, grad_queries, grad_keys_and_values };

struct AttentionStorage {
  // To spare registers.
  RawStorage<AttentionTile> tile;
  RawStorage<Reach> reach;
  TileRow own[tile_side];  // its rows, or their weights
  TileRow others[tile_side];
  // Of the queries in the two blocks that meet.
  std::uint32_t masks[tile_side][2];  // for each half of the keys
  SoftmaxStats stats[tile_side];
};

template <Attended What>
class AttentionBlock {
  static constexpr bool by_key = What == Attended::grad_keys_and_values;
  static constexpr bool is_backward = What != Attended::result;
  static constexpr bool runs_softmax = What == Attended::result || What == Attended::stats;
  /// The weight of what the mask hides, which must let no NaN through. Adding 0 keeps others apart.
  static constexpr float hidden = -0.0f;

 public:
  /// Of 64 columns each.
  JAGGED_HOST_DEVICE static Index parts(const AttentionArgs& args) {
    const Index keys = What == Attended::grad_queries || by_key ? args.keys.dim : 1;
    const Index values = What == Attended::result || by_key ? args.values.dim : 1;
    return ceil_div<Index>(greater(keys, values), tile_side);
  }

  static Index blocks(const AttentionArgs& args) {
    return (by_key ? args.most_key_tiles : args.most_query_tiles) * args.heads * parts(args);
  }

  JAGGED_DEVICE static void run(const AttentionArgs& args, AttentionStorage& shared,
                                Faults faults) {
    const Index item = block_index() / parts(args);
    if (item >= (by_key ? args.key_tiles : args.query_tiles)[args.num_bags] * args.heads) return;
    AttentionTile& tile = shared.tile.get();
    Reach& reach = shared.reach.get();
    if (thread() == 0) {
      tile = args.tile(by_key, item);
      reach = by_key ? tile.bag.queries_of(tile.own) : tile.bag.keys_of(tile.own);
    }
    sync_block();
    AttentionBlock block(args, shared, block_index() % parts(args) * tile_side);
    for (int b = 0; b < reach.blocks(); ++b) block.meet(reach.block(b));
    block.finish(faults);
  }

 private:
  JAGGED_DEVICE AttentionBlock(const AttentionArgs& args, AttentionStorage& shared, Index first_col)
      : args_(args), shared_(shared), tile_(shared.tile.get()), first_col_(first_col) {}

  JAGGED_DEVICE_INLINE TileSource source(const HeadRows& rows, RowRun run, Index first_col) const {
    return {{args_.at(rows, 0, tile_.head), args_.stride_of(rows), args_.format, {}},
            tile_.bag.first_row(rows.side) + run.first,
            first_col,
            run.size(),
            static_cast<int>(lesser<Index>(rows.dim - first_col, tile_side))};
  }

  JAGGED_DEVICE_INLINE bool has_own_rows() const { return team() * patch < tile_.own.size(); }

  JAGGED_DEVICE_INLINE void dots(const HeadRows& of_queries, const HeadRows& of_keys, RowRun other,
                                 Patch& out) const {
    for (Index col = 0; col < of_keys.dim; col += tile_side) {
      const TileSource own = source(by_key ? of_keys : of_queries, tile_.own, col);
      const TileLoad own_rows(own), other_rows(source(by_key ? of_queries : of_keys, other, col));
      sync_block();
      own_rows.put(shared_.own), other_rows.put(shared_.others);
      sync_block();
      constexpr int unrolled = by_key ? 1 : tuning::unrolled_quads;  // two results leave no room
      if (has_own_rows()) add_dots<unrolled>(shared_.own, shared_.others, own.cols, out);
    }
  }

  /// A barrier must lie between this and any reading of them.
  JAGGED_DEVICE_INLINE void stage_queries(RowRun queries, RowRun keys) const {
    if (thread() >= tile_side) return;
    const Index query = queries.first + thread();
    const std::uint64_t mask = query < queries.last ? tile_.bag.mask(query, keys) : 0;
    shared_.masks[thread()][0] = static_cast<std::uint32_t>(mask);
    shared_.masks[thread()][1] = static_cast<std::uint32_t>(mask >> half_tile);
    if (!runs_softmax && args_.softmax)
      shared_.stats[thread()] = mask != 0 ? args_.stats_of(tile_, query) : SoftmaxStats{};
  }

  JAGGED_DEVICE_INLINE static int query_of(int i, int j) {
    return by_key ? other_row(j) : team() * patch + i;
  }

  JAGGED_DEVICE_INLINE bool is_seen(int i, int j) const {
    const int half = by_key ? team() * patch / half_tile : team_half();
    const int first_key = by_key ? team() * patch % half_tile : row_in_half(0);
    const std::uint32_t bit = 1U << (by_key ? i : j * half_team);
    return (shared_.masks[query_of(i, j)][half] >> first_key & bit) != 0;
  }

  JAGGED_DEVICE_INLINE float exponential(float difference) const {
    return exp2f(difference * (args_.scale * log2_of_e));
  }

  JAGGED_DEVICE_INLINE void meet(RowRun other) {
    stage_queries(by_key ? other : tile_.own, by_key ? tile_.own : other);
    Patch scores = {}, products = {};
    dots(args_.queries, args_.keys, other, scores);
    if constexpr (is_backward) dots(args_.result, args_.values, other, products);

    if (runs_softmax && args_.softmax) {
#pragma unroll
      for (int i = 0; i < patch; ++i) advance_softmax(i, scores[i], products[i]);
    } else {
#pragma unroll
      for (int e = 0; e < patch * patch; ++e) {
        const int i = e / patch, j = e % patch;
        weigh(scores[i][j], products[i][j], shared_.stats[query_of(i, j)]);
        scores[i][j] = is_seen(i, j) ? scores[i][j] + 0.0f : hidden;
        products[i][j] = is_seen(i, j) ? products[i][j] + 0.0f : hidden;
      }
    }
    if constexpr (What == Attended::result) add(scores, args_.values, other, sums_);
    // Only after a barrier, such as `add` has, may the next masks be staged.
    if constexpr (What == Attended::stats) sync_block();
    if constexpr (What == Attended::grad_queries) add(products, args_.keys, other, sums_);
    if constexpr (by_key) {
      add(products, args_.queries, other, sums_);
      add(scores, args_.result, other, value_sums_);
    }
  }

  /// Turns a score into its weight, and the product of a gradient with a value into the gradient of
  /// the scaled score.
  JAGGED_DEVICE_INLINE void weigh(float& score, float& product, const SoftmaxStats& stats) const {
    if (!runs_softmax && args_.softmax) {
      score = exponential(score - stats.largest) * stats.reciprocal;
      product = score * (product - stats.mean_dot);
      return;
    }
    const float x = score * args_.scale, gate = 1 / (1 + exponential(-score));
    score = x * gate * args_.silu_scale;
    product = product * (1 + x * (1 - gate)) * gate * args_.silu_scale;
  }

  /// Each thread sums its own keys, under the largest score of all.
  JAGGED_DEVICE_INLINE void advance_softmax(int i, float (&scores)[patch],
                                            [[maybe_unused]] const float (&products)[patch]) {
    float largest = largest_[i];
#pragma unroll
    for (int j = 0; j < patch; ++j) largest = is_seen(i, j) ? fmaxf(largest, scores[j]) : largest;
    largest = over_team(largest, [](float a, float b) { return fmaxf(a, b); });
    const float kept = exponential(largest_[i] - largest);
    largest_[i] = largest;
    totals_[i] *= kept;
#pragma unroll
    for (int j = 0; j < patch; ++j) {
      scores[j] = is_seen(i, j) ? exponential(scores[j] - largest) : hidden;
      totals_[i] += scores[j];
      sums_[i][j] *= kept;
      if constexpr (What == Attended::stats)
        sums_[i][j] += is_seen(i, j) ? scores[j] * products[j] : 0;
    }
  }

  JAGGED_DEVICE_INLINE void add(const Patch& weights, const HeadRows& rows, RowRun other,
                                Patch& sums) const {
    if (first_col_ >= rows.dim) return;
    const TileLoad other_rows(source(rows, other, first_col_));
    sync_block();
#pragma unroll
    for (int e = 0; e < patch * patch; ++e)
      shared_.own[team() * patch + e / patch][other_row(e % patch)] = weights[e / patch][e % patch];
    const bool all_finite = sync_block_and(other_rows.put(shared_.others));
    if (!has_own_rows()) return;
    const auto any = [](float /*weight*/) { return true; };
    const auto seen = [](float weight) { return bits_of_float(weight) != bits_of_float(hidden); };
    all_finite ? add_weighted_rows(shared_.own, shared_.others, other.size(), any, sums)
               : add_weighted_rows(shared_.own, shared_.others, other.size(), seen, sums);
  }

  JAGGED_DEVICE_INLINE void finish(Faults faults) const {
    const auto plus = [](float a, float b) { return a + b; };
    Index lost = -1;
#pragma unroll
    for (int i = 0; i < patch; ++i) {
      const Index own = tile_.own.first + team() * patch + i;
      float factor = is_backward ? args_.scale : 1;
      if (runs_softmax && args_.softmax) {
        const float total = over_team(totals_[i], plus);
        factor = total == 0 ? 0 : 1 / total;
      }
      if constexpr (What == Attended::stats) {
        const float dot = over_team(sums_[i][0] + sums_[i][1] + sums_[i][2] + sums_[i][3], plus);
        if (own < tile_.own.last && team_member() == 0)
          args_.stats_of(tile_, own) = {largest_[i], factor, dot * factor};
      } else if (own < tile_.own.last) {
        const HeadRows& rows = by_key        ? args_.grad_keys
                               : is_backward ? args_.grad_queries
                                             : args_.result;
        write(rows, own, sums_[i], factor, lost);
        if constexpr (by_key) write(args_.grad_values, own, value_sums_[i], 1, lost);
      }
    }
    if (lost >= 0) args_.report_overflow(faults, lost);
  }

  /// Sets `lost` to the row if its type cannot hold it.
  JAGGED_DEVICE_INLINE void write(const HeadRows& rows, Index own, const float (&sums)[patch],
                                  float factor, Index& lost) const {
    const Index row = tile_.bag.first_row(rows.side) + own, col = first_col_ + 4 * team_member();
    if (col >= rows.dim) return;
    const auto count = static_cast<int>(lesser<Index>(rows.dim - col, 4));
    const Quad quad{{sums[0] * factor, sums[1] * factor, sums[2] * factor, sums[3] * factor}};
    with_floating(args_.format, [&]<class T>(T /*element*/) {
      store_quad<false>(reinterpret_cast<T*>(args_.at(rows, row, tile_.head)) + col, count, quad);
#pragma unroll
      for (const float value : quad.values) lost = overflows<T>(value) ? row : lost;
    });
  }

  const AttentionArgs& args_;
  AttentionStorage& shared_;
  const AttentionTile& tile_;
  Index first_col_;
  Patch sums_ = {};
  Patch value_sums_ = {};
  float largest_[patch] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
  float totals_[patch] = {};
};

template <Attended What>
JAGGED_KERNEL(tuning::attention_blocks)
void attention_kernel(JAGGED_IN_PLACE(AttentionArgs) args, Faults faults) {
  JAGGED_SHARED(AttentionStorage, shared);
  AttentionBlock<What>::run(args, shared, faults);
}

template <Attended What>
void launch_attention(const gpu::Executor& exec, const AttentionArgs& args) {
  const LaunchContext context = launch_context(exec);
  launch<attention_kernel<What>>(args.label, AttentionBlock<What>::blocks(args), context.stream,
                                 args, context.faults);
}

JAGGED_DEFERRED void run_attention(const gpu::Executor& exec, const AttentionArgs& args) {
  launch_attention<Attended::result>(exec, args);
}

JAGGED_DEFERRED void run_attention_backward(const gpu::Executor& exec, const AttentionArgs& args) {
  if (args.softmax) launch_attention<Attended::stats>(exec, args);
  launch_attention<Attended::grad_queries>(exec, args);
  launch_attention<Attended::grad_keys_and_values>(exec, args);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
