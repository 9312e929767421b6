// A fuzz target for the operators of sequence models, on batches that may lie.
#pragma once

#include <jagged/sequences.hpp>

#include "fuzz/batches.hpp"

namespace fuzz {

/// No operator leaves its buffers, and what it accepts is valid. Returns how many calls were.
template <class Offset, class Exec>
int join_attend_and_search(const Exec& exec, std::string_view bytes) {
  using namespace jagged;
  using Space = typename Exec::space_type;
  Choices choose(bytes);
  const Batch<Exec, Offset> batch(exec, choose);
  const Index bags = batch.strides.num_bags();
  std::vector<Offset> other = batch.offsets;
  for (Offset& offset : other) offset = choose.maybe_lie(offset);
  const auto other_there = Buffer<Offset>(other).to(exec);
  const JaggedView<float, Space, Offset> a(batch.weights_there, batch.offsets_there),
      b(batch.weights_there, other_there);
  const JaggedView<Index, Space, Offset> ids(batch.ids_there, batch.offsets_there);
  const auto each_bag = [&](Index limit) {
    std::vector<Index> all(detail::to_size(bags));
    for (Index& number : all) number = choose.maybe_lie(choose.below(limit));
    return Buffer<Index>(all).to(exec);
  };
  int count = 0;
  const auto attempt = [&](const auto& action) { count += accepted(exec, action) ? 1 : 0; };
  const auto attempt_bags = [&](const auto& make) {
    std::optional<decltype(make())> result;
    if (!accepted(exec, [&] { result.emplace(make()); })) return;
    require(accepted(exec, [&] { validate(exec, *result); }), "a result is not valid");
    ++count;
  };

  const Capacity room{choose.below(256)};
  Buffer<Index, Space> per_id(exec, ids.capacity());
  attempt_bags([&] { return concat_bags(exec, {a, b}, room); });
  attempt_bags([&] { return interleave_bags(exec, {a, b}, room); });
  attempt_bags([&] { return deinterleave_bags(exec, a, 0, 1 + choose.below(2), room); });
  attempt_bags([&] { return split_bags(exec, a, each_bag(1), From::end).head; });
  attempt_bags([&] { return last_in_bags(exec, a, choose.below(4)); });
  attempt_bags([&] { return top_k(exec, a, choose.below(4), room).values; });
  attempt_bags(
      [&] { return select_outer_bags(exec, other_there, a, each_bag(2), room, room).inner; });
  attempt([&] { repeat_in_bags(exec, a, each_bag(9), per_id); });
  attempt([&] { positions_in_bags(exec, a.offsets(), per_id, {.from = From::end}, each_bag(1)); });
  attempt([&] { time_buckets(exec, ids, each_bag(9), {0, 3}, per_id); });

  const AttentionOptions options{.causal = choose.flag(),
                                 .window = choose.maybe_lie(choose.below(80)),
                                 .context = choose.maybe_lie(choose.below(3))};
  Buffer<float, Space> grads[] = {{exec, a.capacity()}, {exec, a.capacity()}, {exec, a.capacity()}};
  attempt([&] { attention(exec, a, b, b, grads[0], options, each_bag(1)); });
  attempt([&] {
    attention_backward(exec, b, a, a, a.values(), grads[0], grads[1], grads[2], options);
  });
  const Matrix<float, Space> table(exec, batch.rows, 2), queries(exec, bags, 2);
  attempt_bags(
      [&] { return search(exec, table, queries, choose.maybe_lie(choose.below(9)), ids); });

  std::vector<TableConfig> configs;
  for (const std::string& key : batch.keys) {
    configs.push_back({.name = key,
                       .rows = batch.rows,
                       .dim = 2,
                       .pooling = choose.flag() ? Pooling::max : Pooling::mean,
                       .padding_id = choose.below(3)});
  }
  EmbeddingBagCollection<float, Space> tables(exec, configs);
  const Matrix<float, Space> grad(exec, batch.samples, tables.columns().size());
  attempt([&] { tables.forward(exec, batch.view()); });
  attempt([&] { Optimizer(exec, tables, Sgd{}).step(exec, tables, batch.view(), grad); });
  return count;
}

}  // namespace fuzz
