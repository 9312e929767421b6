// Bags as ranges, and the calls of sequence models.
#pragma once

#include <jagged/sequences.hpp>

#include "../0.1/expect.hpp"

namespace compat {

inline void use_ranges() {
  const Batch batch = sample();
  std::vector<Index> lengths;
  for (const auto bag : batch["user"]) lengths.push_back(bag.size());
  EXPECT(is(lengths, {2, 0}) && std::ranges::count_if(batch.bags(), std::ranges::empty) == 1);
  EXPECT(is(batch["item"].own_values(), {1, 1}) && batch.slice(1, 1).own_weights().empty());
  EXPECT(batch.keys().first_position("item") == 1);
}

inline void use_joins_and_cuts(const cpu::Executor& exec) {
  const auto a = from_nested<float>({{1, 2, 3}, {4}});
  const std::vector<float> rows{9, 0};
  EXPECT(is(concat_bags(exec, {a, DenseBags(exec, rows)}).values(), {1, 2, 3, 9, 4, 0}));
  const auto [head, tail] = split_bags(exec, a, 1, From::end);
  EXPECT(is(head.values(), {1, 2}) && is(tail.values(), {3, 4}));
  EXPECT(deinterleave_bags(exec, interleave_bags(exec, {a, a}), 1, 2) == a);
  EXPECT(is(repeat_in_bags(exec, a, rows).values(), {9, 9, 9, 0}));

  std::vector<float> grad(4);
  last_in_bags_backward(exec, a, 2, last_in_bags(exec, a, 2).values(), grad);
  EXPECT(is(grad, {0, 2, 3, 4}));
  const auto best = top_k(exec, a, 1);
  top_k_backward(exec, a, best.values, best.positions, rows, grad);
  EXPECT(is(best.positions, {2, 0}) && is(grad, {0, 0, 9, 0}));

  const std::vector<Index> outer{0, 1, 2};
  validate(exec, outer, a);
  const TwoLevels<float> second = select_outer_bags(exec, outer, a, {1});
  select_outer_bags_backward(exec, outer, a, {1}, second.inner.values(), grad);
  EXPECT(is(second.outer, {0, 1}) && is(grad, {0, 0, 0, 4}));

  std::vector<Index> positions(4);
  positions_in_bags(exec, a.offsets(), positions, {.from = From::end, .limit = 2, .context = 0},
                    {1, 0});
  EXPECT(is(positions, {1, 1, 0, 1}));
  const auto times = from_nested<Index>({{1, 9}});
  EXPECT(is(time_buckets(exec, times, {10}, {2, 5}).values(), {2, 0}));
}

inline void use_attention_and_search(const cpu::Executor& exec) {
  const auto zeros = from_nested<float>({{0, 0}}), values = from_nested<float>({{2, 4}});
  const AttentionOptions options{.heads = 1,
                                 .weights = AttentionWeights::softmax,
                                 .scale = 1,
                                 .silu_scale = 1,
                                 .causal = true,
                                 .window = 5,
                                 .context = 0};
  EXPECT(is(attention(exec, zeros, zeros, values, options).values(), {2, 3}));
  EXPECT(
      is(attention_backward(exec, zeros, zeros, values, values.values(), options).values, {4, 2}));

  const Tables tables = make_tables(exec);
  const Matrix<float> query = matrix(1, 2, {1, 0});
  const auto best = search(exec, tables, "users", query, 2, from_nested<Index>({{2}}));
  EXPECT(is(best[0], {1, 0}) && is(best.weights(), {3, 1}));
}

}  // namespace compat
