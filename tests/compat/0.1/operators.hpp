// The operators.
#pragma once

#include <string>

#include "expect.hpp"

namespace compat {

inline void use_key_operators(const cpu::Executor& exec) {
  const Batch batch = sample();
  const auto parts = split(batch, {1, 1});
  EXPECT(concat(exec, parts) == batch &&
         concat(exec, {parts[1], parts[0]}) == permute(exec, batch, {1, 0}));
  std::vector<Index> ids(4), offsets(5);
  const JaggedOut room(ids, offsets);
  EXPECT(permute(exec, batch, {1}, room) == parts[1] && room.values.size() == 4 &&
         room.offsets.size() == 5 && room.weights.empty() && room.inverse_indices.empty());
  EXPECT_THROW(CapacityError, permute(exec, batch, {0, 1}, Capacity{.values = 3}));
  EXPECT(is(select_samples(exec, batch, {1}).values(), {1}));
  validate(exec, batch);
  EXPECT_THROW(IndexError, check_ids(exec, batch, {2, 2}));
  replace_bad_ids(exec, batch, {2, 2}, ids, -1);
  EXPECT(is(ids, {-1, 0, 1, 1}));
  EXPECT(is(unique(exec, batch, {0, 0}, {3}, ids).values(), {0, 1, 2}) && is(ids, {2, 0, 1, 1}));

  hash_ids(exec, batch, {1000, 1000}, ids, 7);
  EXPECT(ids[0] == hash_to_row(2, 1000, 7));
  const auto strings = JaggedTensor<char>::from_lengths({'a'}, {1, 0, 0, 0});
  hash_strings(exec, strings, 1000, ids);
  EXPECT(ids[0] == hash_to_row("a", 1000) && ids[1] == hash_bytes_to_row("", 0, 1000));
  EXPECT(ids[1] == Index{0xef46db3751d8e999 % 1000});

  const KeyedTensor<float> ab({{"a", "b"}, {1, 2}}, matrix(1, 3, {1, 2, 3}));
  const auto groups = regroup<float>(exec, {ab}, {{"b", "a"}});
  EXPECT(is(groups[0].values(), {2, 3, 1}) && regroup(exec, groups, {ab.keys()})[0] == ab);
  const RegroupPlan plan({ab.columns()}, {Keys{"b", "b"}});
  Matrix<float> out(exec, 1, plan.outputs()[0].size()), grad(exec, 1, plan.inputs()[0].size());
  regroup<float>(exec, plan, {ab.values()}, {out});
  regroup_backward<float>(exec, plan, {out}, {grad});
  EXPECT(is(out, {2, 3, 2, 3}) && is(grad, {0, 4, 6}));
}

inline void use_the_exchange(const cpu::Executor& exec) {
  EXPECT(is(stagger_order(6, 2), {0, 3, 1, 4, 2, 5}) && is(recat(2, 2), {0, 2, 1, 3}) &&
         is(recat(2, 2, 1, {1, 0}), {0, 1}));
  const Batch batch = sample();
  const DistSplits splits = dist_splits(batch, {1, 1});
  EXPECT(is(splits.lengths, {2, 2}) && is(splits.values, {2, 2}) && splits.strides.empty() &&
         splits.weights.empty());
  const DistTensors<Index> sent = dist_tensors(exec, batch);
  EXPECT(dist_labels(batch) == std::vector<std::string>{"lengths", "values"} && !sent.strides &&
         !sent.weights);
  const DistReceived<Index> received{.world_size = 1,
                                     .lengths = sent.lengths,
                                     .values = sent.values,
                                     .strides = std::nullopt,
                                     .weights = std::nullopt,
                                     .stride_per_rank = {2},
                                     .width = 1};
  EXPECT(dist_init(exec, batch.keys(), received, 1) == batch);

  const Buckets blocks = Buckets::block(2, {4, 2}, 2);
  std::vector<Index> places(4), positions(4);
  const BucketizeOptions<Host> options{
      .keep_ids = true, .unbucketize_permute = places, .positions = positions};
  EXPECT(is(bucketize(exec, batch, blocks, options).values(), {0, 2, 1, 1}) &&
         is(places, {1, 0, 2, 3}) && is(positions, {1, 0, 0, 0}));
  EXPECT(bucketize(exec, batch, blocks.wrapping()) ==
         bucketize(exec, batch, Buckets::uneven(2, {{0, 2, 4}, {0, 1, 2}})));
  EXPECT(is(bucketize(exec, batch, Buckets::cyclic(2)).values(), {1, 0, 0, 0}));
  EXPECT(blocks.count() == 2 && blocks.total_blocks() == 2 && !blocks.wraps() &&
         is(*blocks.rows_per_key(), {4, 2}) && blocks.boundaries().empty());
}

inline void use_list_operators(const cpu::Executor& exec) {
  std::vector<Index> three(3), four(4);
  complete_cumsum(exec, {1, 2, 3}, four);
  exclusive_cumsum(exec, {1, 2, 3}, three);
  EXPECT(is(four, {0, 1, 3, 6}) && is(three, {0, 1, 3}));
  inclusive_cumsum(exec, three, three);
  EXPECT(is(three, {0, 1, 4}) && is(lengths_to_offsets<int>(exec, {2, 1}), {0, 2, 3}));
  complete_cumsum(exec, MatrixView(three.data() + 1, 2, 1), MatrixView(four.data(), 2, 2));
  EXPECT(is(four, {0, 1, 0, 4}));
  lengths_to_offsets(exec, {1, 1}, three);
  EXPECT(is(three, {0, 1, 2}));
  invert_permutation(exec, {2, 0, 1}, three);
  EXPECT(is(three, {1, 2, 0}));

  const std::vector<Index> offsets{0, 2, 3};
  positions_in_bags(exec, offsets, three);
  EXPECT(is(three, {0, 1, 0}) && is(expand_permutation(exec, offsets, {1, 0}).values(), {2, 0, 1}));
  const Matrix<float> rows = matrix(2, 1, {5, 6});
  Matrix<float> grad(exec, 2, 1);
  index_select_backward(exec, {1, 1}, rows, grad);
  EXPECT(is(index_select(exec, rows, {1, 1}), {6, 6}) && is(grad, {0, 11}));
}

inline void use_bag_operators(const cpu::Executor& exec) {
  const auto bags = JaggedTensor<float>::from_lengths({1, 2, 3}, {2, 1});
  const std::vector<float> two{10, 20};
  std::vector<float> out(2), grad(3);
  EXPECT(is(lengths(exec, bags), {2, 1}) && longest_bag(exec, bags) == 2 &&
         is(segment_sum(exec, bags), {3, 3}));
  EXPECT(is(segment_reduce(exec, bags, Reduction::mean), {1.5, 3}) &&
         is(segment_reduce(exec, bags, Reduction::min), {1, 3}));
  segment_sum_csr(exec, 1, {0, 1, 3}, bags.values(), out);
  segment_reduce_backward(exec, bags, Reduction::max, two, grad);
  EXPECT(is(out, {1, 5}) && is(grad, {0, 10, 20}));
  segment_reduce(exec, bags, Reduction::sum, out);
  EXPECT(is(out, {3, 3}));

  select_bags_backward(exec, bags, {1, 1}, two, grad);
  EXPECT(is(select_bags(exec, bags, {1, 1}).values(), {3, 3}) && is(grad, {0, 0, 30}));
  slice_bags_backward(exec, bags, {1, 0}, 1, two, grad);
  EXPECT(is(slice_bags(exec, bags, {1, 0}, 1).values(), {2, 3}) && is(grad, {0, 10, 20}));
  select_samples_backward(exec, KeyedJaggedView({"a"}, bags.view()), {0}, two, grad);
  EXPECT(is(grad, {10, 20, 0}) && is(truncate_bags(exec, bags, 1).values(), {1, 3}));
  EXPECT(is(select_values(exec, bags, std::vector{0, 1, 0}).offsets(), {0, 1, 1}));

  const Matrix<float> dense = to_padded(exec, bags, 2, -1);
  const std::vector<Index> sessions{0, 2};
  EXPECT(is(dense, {1, 2, 3, -1}) && is(to_padded(exec, bags), {1, 2, 3, 0}) &&
         from_padded(exec, dense, bags.offsets()) == bags);
  EXPECT(is(to_padded(exec, bags, 1, 0, {Level<Host>(sessions, 3)}), {1, 3, 0}));
  EXPECT(is(add_dense(exec, bags, dense).values(), {2, 4, 6}) &&
         is(add_to_padded(exec, bags, dense), {2, 4, 6, -1}));
  Matrix<float> grad_dense(exec, 2, 2);
  multiply_dense_backward(exec, bags, dense, bags.values(), grad, grad_dense);
  EXPECT(is(multiply_dense(exec, bags, dense).values(), {1, 4, 9}) && is(grad, {1, 4, 9}) &&
         is(grad_dense, {1, 4, 9, 0}));

  const auto shares = softmax(exec, bags, 1);
  softmax_backward(exec, shares, bags.values(), grad);
  EXPECT(is(shares.values(), {1, 0, 1}) && is(grad, {0, 0, 0}));
  jagged_dense_bmm_backward(exec, bags, two, bags.values(), grad, out);
  EXPECT(is(jagged_dense_bmm(exec, bags, two, 1).values(), {10, 20, 60}) &&
         is(grad, {10, 20, 60}) && is(out, {5, 9}));
  std::vector<float> grad_y(3);
  jagged_jagged_bmm_backward(exec, bags, bags.values(), two, grad, grad_y);
  EXPECT(is(jagged_jagged_bmm(exec, bags, bags.values()), {5, 9}) && is(grad, {10, 20, 60}) &&
         grad == grad_y);
}

}  // namespace compat
