// The gradient of a lookup's output, in whichever layout the lookup had.
#pragma once

#include <jagged/lookup/variable_batch.hpp>
#include <jagged/training/detail/cached_terms.hpp>
#include <jagged/training/detail/grouping.hpp>
#include <jagged/training/rules.hpp>

namespace jagged::detail {

/// A Matrix or MatrixView of float, Half or BFloat16; or a list of them, in the flat layout.
template <class G, class Exec>
concept GradientIn = ArrayIn<G, Exec> && Floating<ValueOf<G>>;

/// The caller's gradient. Its type is a run-time value, so that each rule is compiled once.
struct GivenGradient {
  const std::byte* data;
  Format format;
  Index rows;
  Index cols;
  Index stride;
  bool flat;
};

template <ArrayLike G>
GivenGradient given_gradient(const G& grad) {
  const auto matrix = as_matrix(grad);
  return {bytes_of(matrix.data()), format_of<ValueOf<G>>, matrix.rows(),
          matrix.cols(),           matrix.row_stride(),   !MatrixLike<G>};
}

void store_gradient(const Executor auto& exec, const BackwardArgs& args) {
  if (args.terms.count > 0) run_update(exec, UpdateArgs<StoreGradient>{args, {}, nullptr});
}

/// A gradient that has been checked against a batch's shape, and the scratch that describes it.
template <class Space>
class OutputGradient {
 public:
  /// `winners` are the forward's, if the caller has them; if not, the tables' logs may.
  OutputGradient(std::string_view call, const Grouping<Space>& ids, const GivenGradient& given,
                 Winner* winners = nullptr)
      : ids_(ids), given_(given), winners_(winners) {
    if (!ids.plan) fail<ShapeError>(call, ": the GroupedIds are empty; group_ids() fills them");
    const BoundPlan<Space>& bound = *ids.plan;
    if (!bound.pooled) {
      as_rows(call, given.flat ? given.rows / greater<Index>(bound.widest, 1) : given.rows,
              bound.widest);
    } else if (given.flat) {
      const Index size = FlatLayout(bound, ids.strides).size();
      if (given.rows != size) {
        fail<ShapeError>(call, ": the flat gradient has ", given.rows, " elements, but must have ",
                         size);
      }
    } else if (ids.strides.is_variable() && !ids.samples) {
      fail<ShapeError>(call,
                       ": a variable batch needs inverse indices to take a gradient for each ",
                       "sample; a list in the flat layout has one for each bag");
    } else {
      as_rows(call, ids.samples.value_or(ids.strides.stride()), bound.columns.size());
    }
  }

  const GivenGradient& given() const { return given_; }

  /// Whether it has a row for each entry of the list, which only a kernel can count.
  bool by_entry() const { return !ids_.plan->pooled; }

  /// The most entries that it serves.
  Index entries() const { return by_entry() ? given_.rows : INT64_MAX; }

  /// Where the terms of the ids find their rows. `gate` has been set by work that is queued.
  /// @pre If a feature takes a maximum, there is a CacheTurn for `tables`.
  GradientRows rows(const Executor auto& exec, const TableSet<Space>& tables, Gate* gate,
                    float limit) {
    GradientRows rows = rows_of_bags(exec, gate, limit);
    if (ids_.plan->widest_max > 0) share_out_maxima(exec, tables, gate, rows);
    return rows;
  }

  /// After `rows`: unless the `gate` has closed, the forward no longer waits for its gradient.
  void use_up_forward(const Executor auto& exec, const TableSet<Space>& tables, const Gate* gate,
                      UsedUp when) {
    if (ids_.plan->widest_max > 0) winners_.use_up(exec, *ids_.plan, tables, gate, when);
  }

 private:
  GradientRows rows_of_bags(const Executor auto& exec, const Gate* gate, float limit) {
    const BoundPlan<Space>& bound = *ids_.plan;
    GradientRows rows{given_.data, given_.format, given_.stride, nullptr, ids_.block_bits, limit};
    if (!bound.pooled) return rows;
    rows.blocks = bound.blocks.data();
    if (!given_.flat && !ids_.strides.is_variable()) return rows;

    std::vector<GradientBlock> blocks;
    if (given_.flat) {
      const FlatLayout layout(bound, ids_.strides);
      for_blocks([&](Index f, Index /*key*/, Index rank) {
        blocks.push_back({layout.start(rank, f), bound.columns.width(f)});
      });
    } else {
      const std::vector<Index> starts = sum_samples(exec, rows, gate);
      for_blocks([&](Index f, Index key, Index rank) {
        const Index first = ids_.strides.first_bag(key, rank) - ids_.strides.first_bag(key);
        blocks.push_back(
            {starts[to_size(f)] + first * bound.columns.width(f), bound.columns.width(f)});
      });
      rows = {bytes_of(bag_sums_.data()), Format::fp32, 0, nullptr, ids_.block_bits, 0};
      rows.scaled = false;
    }
    blocks_ = detail::upload(exec, blocks);
    rows.blocks = blocks_.data();
    rows.stride = 0;
    return rows;
  }

  /// Adds the blocks in which the ids of maxima have their own rows.
  template <class Exec>
  JAGGED_NOINLINE void share_out_maxima(const Exec& exec, const TableSet<Space>& tables, Gate* gate,
                                        GradientRows& rows) {
    const BoundPlan<Space>& bound = *ids_.plan;
    const Index count = ids_.num_contenders, ranks = ids_.strides.num_ranks();
    for (Index t = 0; t < tables.size(); ++t) {
      const StoredRows &now = Access::parts(tables[t]),
                       &grouped = Access::parts((*bound.tables)[t]);
      if (now.format == grouped.format && now.scales.scales == grouped.scales.scales) continue;
      fail<ShapeError>(
          "backward: a maximum needs ids that were grouped for these very tables, but '",
          tables.names[t], "' is another");
    }
    if (!tables.caches.empty()) {
      Terms terms = ids_.terms.terms();
      terms.tables = tables.uploaded.data();
      fetch_terms(exec, tables.caches, terms, nullptr, gate);  // those of frozen tables too
    }
    const Index size = element_bytes(rows.format), pitch = round_up<Index>(bound.widest_max, 16);
    own_rows_ = scratch<std::byte>(exec, checked_product("backward", count, pitch * size));
    const Winners recalled =
        winners_.recall(exec, bound, tables, ids_.strides, ids_.fingerprints.data());
    for_rows(exec, count, pitch / ShareOutMaxima<Space>::columns, 256,
             ShareOutMaxima<Space>{ids_.contenders.data(), count, bound.features.data(), ranks,
                                   tables.uploaded.data(), rows, own_rows_.data(), pitch * size,
                                   recalled, winners_.recalls(), gate});
    winners_.check(exec, bound, gate);

    all_blocks_ = scratch<GradientBlock>(exec, Index{1} << rows.block_bits);
    const auto distance = static_cast<Index>(address_of(own_rows_.data()) - address_of(rows.data));
    const Index half = all_blocks_.size() / 2;
    for_each_index(exec, half,
                   AddOwnBlocks{rows.blocks, bound.features.size() * ranks, half, distance / size,
                                pitch, rows.stride, all_blocks_.data()});
    rows.blocks = all_blocks_.data();
  }

  void as_rows(std::string_view call, Index rows, Index cols) {
    if (given_.flat ? given_.rows != rows * cols : given_.rows != rows || given_.cols != cols) {
      fail<ShapeError>(call, ": the gradient is ", given_.rows, " x ", given_.cols,
                       ", but must be ", rows, " x ", cols);
    }
    if (given_.flat) given_ = {given_.data, given_.format, rows, cols, cols, false};
  }

  void for_blocks(const auto& visit) const {
    const Buffer<Index>& keys = ids_.plan->key_positions;
    for (Index f = 0; f < std::ssize(keys); ++f) {
      for (Index rank = 0; rank < ids_.strides.num_ranks(); ++rank) visit(f, keys[f], rank);
    }
  }

  /// Sums the samples' rows into a matrix of bags for each feature, and returns where each starts.
  template <class Exec>
  std::vector<Index> sum_samples(const Exec& exec, GradientRows samples, const Gate* gate) {
    const BoundPlan<Space>& bound = *ids_.plan;
    const Index features = bound.features.size();
    const auto bags = [&](Index f) { return ids_.strides.stride(bound.key_of(f)); };
    std::vector<Index> starts{0};
    for (Index f = 0; f < features; ++f) {
      starts.push_back(round_up<Index>(starts.back() + bags(f) * bound.columns.width(f), 4));
    }
    bag_sums_ = scratch<float>(exec, starts.back());
    jagged::fill(exec, bag_sums_, 0.0f);

    std::vector<BoundTable> tables;
    Index serial = 0;
    for (Index f = 0; f < features; serial += bags(f++) + 1) {
      const Index dim = bound.columns.width(f);
      tables.push_back({bytes_of(bag_sums_.data() + starts[to_size(f)]), bags(f),
                        dim * size_of<float>, serial, static_cast<std::int32_t>(dim),
                        Format::fp32});
    }
    tables.push_back({nullptr, 0, 0, serial, 0, Format::fp32});
    const auto uploaded = detail::upload(exec, tables);

    BackwardArgs args{ids_.sample_terms.terms(), samples, gate};
    args.terms.tables = uploaded.data();
    args.terms.num_tables = features;
    args.terms.widest = bound.widest;

    args.gradient.block_bits = block_bits("backward", features, *ids_.samples);

    store_gradient(exec, args);
    return starts;
  }

  const Grouping<Space>& ids_;
  GivenGradient given_;
  RecalledWinners<Space> winners_;
  Buffer<float, Space> bag_sums_;
  Buffer<GradientBlock, Space> blocks_;
  Buffer<std::byte, Space> own_rows_;
  Buffer<GradientBlock, Space> all_blocks_;
};

struct OpenGate {
  const Gate* input;
  Index gradient_rows;
  Gate* gate;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const {
    *gate = Gate{.closed = !input->admits(gradient_rows, faults)};
  }
};

/// The gate of a backward pass that is no step of an optimizer.
template <class Exec>
Buffer<Gate, SpaceFor<Exec>> open_gate(const Exec& exec, const Gate* input, Index gradient_rows) {
  auto gate = scratch<Gate>(exec, 1);
  for_each_index(exec, 1, OpenGate{input, gradient_rows, gate.data()});
  return gate;
}

}  // namespace jagged::detail
