// Attention on the GPU, in fp32 on the plain cores.
//
// Mapping: a block owns a tile, and 64 columns of one result. For each block of the other side it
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
enum class Attended : std::uint8_t { result, stats, grad_queries, grad_keys, grad_values };

template <Attended What>
class AttentionBlock {
  static constexpr bool by_key = What == Attended::grad_keys || What == Attended::grad_values;
  static constexpr bool needs_products = What != Attended::result && What != Attended::grad_values;
  /// The weight of what the mask hides, which must let no NaN through. Adding 0 keeps others apart.
  static constexpr float hidden = -0.0f;
  static constexpr bool runs_softmax = What == Attended::result || What == Attended::stats;

 public:
  struct Storage {
    RawStorage<AttentionTile> tile;  // to spare registers
    TileRow staged[tile_side];
    TileRow weights[tile_side];  // [other][own]
  };

  JAGGED_HOST_DEVICE static HeadRows output(const AttentionArgs& args) {
    if constexpr (What == Attended::stats) return {nullptr, 1, Side::queries};
    if constexpr (by_key) return What == Attended::grad_keys ? args.grad_keys : args.grad_values;
    return What == Attended::result ? args.result : args.grad_queries;
  }

  JAGGED_HOST_DEVICE static Index parts(const AttentionArgs& args) {
    return ceil_div<Index>(output(args).dim, tile_side);
  }

  static Index blocks(const AttentionArgs& args) {
    return (by_key ? args.most_key_tiles : args.most_query_tiles) * args.heads * parts(args);
  }

  JAGGED_DEVICE static void run(const AttentionArgs& args, Storage& shared, Faults faults) {
    const Index item = block_index() / parts(args);
    if (item >= (by_key ? args.key_tiles : args.query_tiles)[args.num_bags] * args.heads) return;
    AttentionTile& tile = shared.tile.get();
    if (thread() == 0) tile = args.tile(by_key, item);
    sync_block();
    AttentionBlock block(args, tile, block_index() % parts(args) * tile_side);
    const auto reach = [&] {
      return by_key ? tile.bag.queries_of(tile.own) : tile.bag.keys_of(tile.own);
    };
    for (Index b = 0; b < reach().blocks(); ++b) block.meet(reach().block(b), shared);
    block.write(faults);
  }

 private:
  JAGGED_DEVICE AttentionBlock(const AttentionArgs& args, const AttentionTile& tile,
                               Index first_col)
      : args_(args), tile_(tile), first_col_(first_col) {}

  /// Loads the values of some rows, as `tile_dots` takes them.
  JAGGED_DEVICE auto rows_of(const HeadRows& rows, RowRun run) const {
    const Index first = tile_.bag.first_row(rows.side) + run.first;
    return [data = args_.at(rows, first, tile_.head), stride = args_.heads * rows.dim,
            format = args_.format](int row, Index col) {
      return with_floating(format, [&]<class T>(T /*element*/) -> float {
        return reinterpret_cast<const T*>(data)[row * stride + col];
      });
    };
  }

  JAGGED_DEVICE void dots(const HeadRows& of_queries, const HeadRows& of_keys, RowRun other,
                          Storage& shared, Patch& out) const {
    tile_dots(rows_of(by_key ? of_keys : of_queries, tile_.own), tile_.own.size(),
              rows_of(by_key ? of_queries : of_keys, other), other.size(), of_keys.dim,
              shared.staged, out);
  }

  JAGGED_DEVICE float exponential(float difference) const {
    return exp2f(difference * (args_.scale * log2_of_e));
  }

  JAGGED_DEVICE void meet(RowRun other, Storage& shared) {
    Patch scores, products;
    dots(args_.queries, args_.keys, other, shared, scores);
    if constexpr (needs_products) dots(args_.result, args_.values, other, shared, products);

    // A query at a time, with four keys.
    const RowRun queries = by_key ? other : tile_.own, keys = by_key ? tile_.own : other;
#pragma unroll
    for (int q = 0; q < patch; ++q) {
      const Index query = queries.first + (by_key ? first_other() : first_own()) + q;
      const auto seen = static_cast<unsigned>(
          query < queries.last
              ? tile_.bag.mask(query, keys) >> (by_key ? first_own() : first_other()) & 15
              : 0);
      if (runs_softmax && args_.softmax) {
        advance_softmax(q, seen, scores[q], products[q]);
        continue;
      }
      const SoftmaxStats stats =
          args_.softmax && seen != 0 ? args_.stats_of(tile_, query) : SoftmaxStats{};
#pragma unroll
      for (int k = 0; k < patch; ++k) {
        float& score = by_key ? scores[k][q] : scores[q][k];
        const float product = !needs_products ? 0 : by_key ? products[k][q] : products[q][k];
        score = (seen >> k & 1) != 0 ? weight(score, product, stats) + 0.0f : hidden;
      }
    }
    if constexpr (What != Attended::stats) add(scores, other, shared);
  }

  /// Or if it `needs_products`, the gradient of the scaled score.
  JAGGED_DEVICE float weight(float score, float product, const SoftmaxStats& stats) const {
    if (args_.softmax) {
      return exponential(score - stats.largest) * stats.reciprocal *
             (needs_products ? product - stats.mean_dot : 1);
    }
    const float x = score * args_.scale, gate = 1 / (1 + exponential(-score));
    return (needs_products ? product * (1 + x * (1 - gate)) : x) * gate * args_.silu_scale;
  }

  /// Each thread sums its own keys, under the largest score of all.
  JAGGED_DEVICE void advance_softmax(int q, unsigned seen, float (&scores)[patch],
                                     [[maybe_unused]] const float (&products)[patch]) {
    float largest = largest_[q];
#pragma unroll
    for (int k = 0; k < patch; ++k)
      largest = (seen >> k & 1) != 0 ? fmaxf(largest, scores[k]) : largest;
    largest =
        over_neighbours<patches_per_side>(largest, [](float a, float b) { return fmaxf(a, b); });
    const float kept = exponential(largest_[q] - largest);
    largest_[q] = largest;
    totals_[q] *= kept;
#pragma unroll
    for (int k = 0; k < patch; ++k) {
      const bool counts = (seen >> k & 1) != 0;
      scores[k] = counts ? exponential(scores[k] - largest) : hidden;
      totals_[q] += scores[k];
      sums_[q][k] *= kept;
      if constexpr (What == Attended::stats) sums_[q][k] += counts ? scores[k] * products[k] : 0;
    }
  }

  /// A thread's sums are of its own rows, and four columns.
  JAGGED_DEVICE void add(const Patch& weights, RowRun other, Storage& shared) {
    const HeadRows& rows = What == Attended::result         ? args_.values
                           : What == Attended::grad_queries ? args_.keys
                           : What == Attended::grad_keys    ? args_.queries
                                                            : args_.result;
    const auto load = rows_of(rows, other);
    const auto cols = static_cast<int>(lesser<Index>(rows.dim - first_col_, tile_side));
    sync_block();
#pragma unroll
    for (int j = 0; j < patch; ++j) {
      *reinterpret_cast<Floats4*>(shared.weights[first_other() + j].at + first_own()) = {
          weights[0][j], weights[1][j], weights[2][j], weights[3][j]};
    }
    const int col = thread() % tile_side;
    for (int row = thread() / tile_side; col < round_up(cols, patch) && row < other.size();
         row += block_threads / tile_side)
      shared.staged[row].at[col] = col < cols ? load(row, first_col_ + col) : 0;
    sync_block();
    if (first_own() >= tile_.own.size() || first_other() >= cols) return;
#pragma unroll 4
    for (int row = 0; row < other.size(); ++row) {
      const Floats4 a = shared.weights[row].four_from(first_own()),
                    b = shared.staged[row].four_from(first_other());
      const float left[] = {a.x, a.y, a.z, a.w}, right[] = {b.x, b.y, b.z, b.w};
#pragma unroll
      for (int i = 0; i < patch * patch; ++i) {
        float& sum = sums_[i / patch][i % patch];
        if (bits_of_float(left[i / patch]) != bits_of_float(hidden))
          sum = fmaf(left[i / patch], right[i % patch], sum);
      }
    }
  }

  JAGGED_DEVICE void write(Faults faults) const {
    const auto plus = [](float a, float b) { return a + b; };
    const HeadRows rows = output(args_);
    Index lost = -1;
#pragma unroll
    for (int i = 0; i < patch; ++i) {
      const Index own = tile_.own.first + first_own() + i;
      float factor = needs_products ? args_.scale : 1;
      if (runs_softmax && args_.softmax) {
        const float total = over_neighbours<patches_per_side>(totals_[i], plus);
        factor = total == 0 ? 0 : 1 / total;
      }
      if constexpr (What == Attended::stats) {
        const float dot = over_neighbours<patches_per_side>(
            sums_[i][0] + sums_[i][1] + sums_[i][2] + sums_[i][3], plus);
        if (own < tile_.own.last && first_other() == 0)
          args_.stats_of(tile_, own) = {largest_[i], factor, dot * factor};
      } else if (own < tile_.own.last) {
        const Index row = tile_.bag.first_row(rows.side) + own;
        with_floating(args_.format, [&]<class T>(T /*element*/) {
          T* const out = reinterpret_cast<T*>(args_.at(rows, row, tile_.head));
#pragma unroll
          for (int k = 0; k < patch; ++k) {
            const Index col = first_col_ + first_other() + k;
            if (col >= rows.dim) break;
            out[col] = sums_[i][k] * factor;
            if (overflows<T>(sums_[i][k] * factor)) lost = row;
          }
        });
      }
    }
    if (lost >= 0) args_.report_overflow(faults, lost);
  }

  const AttentionArgs& args_;
  const AttentionTile& tile_;
  Index first_col_;
  Patch sums_ = {};
  float largest_[patch] = {-FLT_MAX, -FLT_MAX, -FLT_MAX, -FLT_MAX};
  float totals_[patch] = {};
};

template <Attended What>
JAGGED_KERNEL(tuning::product_blocks)
void attention_kernel(JAGGED_IN_PLACE(AttentionArgs) args, Faults faults) {
  JAGGED_SHARED(typename AttentionBlock<What>::Storage, shared);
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
  launch_attention<Attended::grad_keys>(exec, args);
  launch_attention<Attended::grad_values>(exec, args);
}

}  // namespace jagged::detail::JAGGED_GPU_BACKEND
