// The input all-to-all, with memory for a network.
#include <cstdio>

#include "support/batch_model.hpp"

namespace exchange_test {

using namespace test;
using jagged::ShapeError;

enum class Batches { equal, uneven, variable };

/// Not by the library's formula: every (world / stagger)-th rank from 0, then from 1, and so on.
V sources(Index world, Index stagger) {
  V order;
  for (Index first = 0; first < world / stagger; ++first) {
    for (Index rank = first; rank < world; rank += world / stagger) order.push_back(rank);
  }
  return order;
}

std::vector<BatchModel> senders(Index world, Index keys, Batches kind, bool weighted,
                                reference::Random& random) {
  std::vector<BatchModel> models;
  const Index common = random.below(3);
  for (Index rank = 0; rank < world; ++rank) {
    BatchModel& model =
        models.emplace_back(BatchModel{{}, weighted, kind == Batches::variable ? 1 : 0});
    model.stride = kind == Batches::equal ? common : kind == Batches::uneven ? random.below(4) : 0;
    for (Index k = 0; k < keys; ++k)
      model.keys.push_back({"k" + std::to_string(k), {}, V(model.ranks, random.below(3)), {}});
    V lengths(model.strides().num_bags());
    for (Index& length : lengths) length = random.below(3);
    fill_bags(model, lengths, 1000000, random);
  }
  return models;
}

template <class T>
void deliver(const std::vector<T>& sent, const V& splits, std::vector<std::vector<T>>& inboxes) {
  auto first = sent.begin();
  for (std::size_t rank = 0; rank < splits.size(); first += splits[rank++]) {
    inboxes[rank].insert(inboxes[rank].end(), first, first + splits[rank]);
  }
  EXPECT_EQUAL(first, sent.end());
}

void exchange(const Exec& exec, Index stagger, const V& key_splits, Batches kind, bool weighted,
              reference::Random& random) {
  const Index world = std::ssize(key_splits);
  const bool variable = kind == Batches::variable;
  const auto models =
      senders(world, std::accumulate(key_splits.begin(), key_splits.end(), Index{0}), kind,
              weighted, random);
  Rows<Index> lengths(world), values(world), strides(world);
  Rows<float> weights(world);
  V stride_per_rank;
  for (const BatchModel& model : models) {
    const auto batch = model.build(1).to(exec);
    const auto splits = jagged::dist_splits(batch, key_splits);
    const auto tensors = jagged::dist_tensors(exec, batch);
    EXPECT_EQUAL(std::ssize(jagged::dist_labels(batch)), 2 + variable + weighted);
    EXPECT_EQUAL(tensors.strides.has_value(), variable);
    EXPECT_EQUAL(tensors.weights.has_value(), weighted);
    deliver(to_vector(exec, tensors.lengths), splits.lengths, lengths);
    deliver(to_vector(exec, tensors.values), splits.values, values);
    if (variable) deliver(*tensors.strides, splits.strides, strides);
    if (weighted) deliver(to_vector(exec, *tensors.weights), splits.weights, weights);
    stride_per_rank.push_back(batch.stride());
  }

  for (Index rank = 0, first_key = 0; rank < world; first_key += key_splits[rank++]) {
    BatchModel expected{{}, weighted, variable ? world : 0};
    if (!variable)
      expected.stride = std::accumulate(stride_per_rank.begin(), stride_per_rank.end(), Index{0});
    std::vector<std::string> names;
    for (Index k = first_key; k < first_key + key_splits[rank]; ++k) {
      KeyModel& key = expected.keys.emplace_back(
          KeyModel{names.emplace_back("k" + std::to_string(k)), {}, {}, {}});
      for (const Index source : sources(world, stagger)) {
        const Rows<Index>& bags = models[source].keys[k].bags;
        key.bags.insert(key.bags.end(), bags.begin(), bags.end());
        if (variable) key.strides.push_back(std::ssize(bags));
      }
    }
    const auto got_lengths = to_backend(exec, lengths[rank]),
               got_values = to_backend(exec, values[rank]);
    const auto got_weights = to_backend(exec, weights[rank]);
    jagged::DistReceived<Index, Space> received{
        .world_size = world, .lengths = got_lengths, .values = got_values};
    if (variable) received.strides = strides[rank];
    if (!variable) received.stride_per_rank = stride_per_rank;
    if (weighted) received.weights = got_weights;
    EXPECT(expected.matches(exec, jagged::dist_init(exec, names, received, stagger)));

    if (variable) continue;
    V gathered, wanted;
    for (const Index bag : jagged::recat(key_splits[rank], world, stagger, stride_per_rank))
      gathered.push_back(lengths[rank][bag]);
    for (const KeyModel& key : expected.keys) {
      for (const V& bag : key.bags) wanted.push_back(std::ssize(bag));
    }
    EXPECT_EQUAL(gathered, wanted);
  }
}

TEST_CASE("an exchange, for every world size, stagger and kind of batch") {
  const auto exec = make_executor();
  reference::Random random(1);
  Index exchanges = 0;
  for (Index world = 1; world <= 12; ++world) {
#ifdef JAGGED_GPU_COMPILER
    if (world != 6) continue;
#endif
    V all_on_last(world), some(world);
    all_on_last.back() = 3;
    for (Index rank = 0; rank < world; ++rank) some[rank] = (rank + 2) % 3;
    for (Index stagger = 1; stagger <= world; ++stagger) {
      if (world % stagger != 0) {
        CHECK_ERROR(ShapeError, jagged::recat(1, world, stagger), "must divide");
        continue;
      }
      for (const V& key_splits : {V(world, 0), V(world, 2), all_on_last, some}) {
        for (const Batches kind : {Batches::equal, Batches::uneven, Batches::variable}) {
          CAPTURE(world, stagger, key_splits, kind);
          for (const bool weighted : {false, true})
            exchange(exec, stagger, key_splits, kind, weighted, random), ++exchanges;
        }
      }
    }
  }
  CHECK(exchanges >= 96);
  std::printf("covered %d exchanges\n", static_cast<int>(exchanges));
}

TEST_CASE("the stagger order is not its inverse") {
  CHECK(jagged::stagger_order(6, 2) == V{0, 3, 1, 4, 2, 5});
  CHECK(jagged::stagger_order(6, 3) == V{0, 2, 4, 1, 3, 5});
  CHECK(jagged::recat(2, 6, 2) == V{0, 6, 2, 8, 4, 10, 1, 7, 3, 9, 5, 11});
  CHECK(jagged::recat(2, 4, 2, {2, 1, 3, 0}) == V{0, 1, 6, 7, 8, 4, 2, 3, 9, 10, 11, 5});
  CHECK(jagged::recat(0, 6, 2).empty());
  CHECK_ERROR(ShapeError, jagged::stagger_order(0, 1), "world size (0)");
  CHECK_ERROR(ShapeError, jagged::stagger_order(4, 0), "stagger (0)");
  CHECK_ERROR(ShapeError, jagged::recat(1, 2, 1, {1}), "1 strides for 2 ranks");
}

TEST_CASE("what arrives is checked") {
  const auto exec = make_executor();
  const auto init = [&](const V& lengths, const V& stride_per_rank, Index stagger = 1) {
    const auto got = to_backend(exec, lengths), values = to_backend(exec, V{5, 6, 7});
    const jagged::DistReceived<Index, Space> received{
        .world_size = 2, .lengths = got, .values = values, .stride_per_rank = stride_per_rank};
    return jagged::dist_init(exec, {"a"}, received, stagger).to_host(exec);
  };
  CHECK(init({1, 2}, {1, 1}).stride() == 2);
  CHECK_ERROR(jagged::OffsetError, init({1, 3}, {1, 1}), "add up to 4", "3 values");
  CHECK_ERROR(jagged::OffsetError, init({4, -1}, {1, 1}), "length 1 is negative");
  CHECK_ERROR(ShapeError, init({1, 2}, {1, 2}), "3 bags", "2 lengths");
  CHECK_ERROR(ShapeError, init({1, 2}, {2}), "1 entries for 2 ranks");
  CHECK_ERROR(ShapeError, init({1, 2}, {1, 1}, 3), "must divide");
}

}  // namespace exchange_test
