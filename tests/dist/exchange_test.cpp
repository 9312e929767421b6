#include "support/ranks.hpp"

namespace dist_exchange_test {

using namespace jagged;
using namespace test;

/// Each id names its rank, key and place. Rank 1 has no samples.
Batch batch_of(Index r, bool variable) {
  std::vector<Index> strides, lengths, ids;
  for (Index key = 0; key < 3; ++key) {
    strides.push_back(r == 1 ? 0 : variable ? (r + key) % 3 : 1 + r % 3);
    for (Index bag = 0; bag < strides.back(); ++bag) {
      lengths.push_back((r + key + bag + 1) % 3);
      for (Index i = 0; i < lengths.back(); ++i) ids.push_back(40 * r + 10 * key + 2 * bag + i);
    }
  }
  return {
      {"a", "b", "c"},
      variable ? Strides::variable(3, 1, strides) : Strides::uniform(3, strides[0]),
      JaggedTensor<Index>::from_lengths(ids, lengths, std::vector<float>(ids.begin(), ids.end()))};
}

TEST_CASE("keys go to their owners, and rows come back to their samples") {
  const Exec exec = make_executor();
  const bool variable = GENERATE(false, true);
  const Format traffic = GENERATE(Format::fp32, Format::fp16);
  const Index stagger = ranks() == 6 ? 2 : 1;
  std::vector<Index> splits(ranks());
  splits.front() += 1, splits.back() += 2;
  const Batch own = batch_of(rank(), variable);
  const auto sent = own.to(exec);
  auto first = start_keyed_all_to_all(exec, world(), sent, splits, stagger);
  auto second = start_keyed_all_to_all(exec, world(), sent, splits, stagger);  // both are under way
  const auto [received, route] = second.wait(exec);
  CHECK(equal(exec, first.wait(exec).batch, received));

  const auto host = received.to_host(exec);
  CHECK(host.keys().size() == splits[rank()]);
  CHECK(std::equal(host.values().begin(), host.values().end(), host.weights().begin(),
                   [](Index id, float weight) { return static_cast<float>(id) == weight; }));
  for (const std::string& key : host.keys()) {
    Rows<Index> expected;
    for (const Index r : stagger_order(ranks(), stagger)) {
      const Batch theirs = batch_of(r, variable);
      for (const auto& bag : to_nested(theirs[key])) expected.push_back(bag);
    }
    CHECK(to_nested(host[key]) == expected);
  }

  // Row `i` of every table is [i, -i], and pooling it here must give what comes back.
  Rows<float> table;
  for (int i = 0; i < 240; ++i)
    table.push_back({static_cast<float>(i % 31), static_cast<float>(-i % 5)});
  Placed<float> weights(exec, table, 2);
  const auto bind = [&](const Keys& keys, Pooling pooling) {
    std::vector<Feature> features;
    for (const std::string& key : keys) features.push_back({key, 0, pooling});
    return Plan<>(exec, {weights.view()}, features, keys);
  };
  const auto unweighted = [](const auto& batch) {
    return KeyedJaggedView<Index, Space>(batch.keys(), batch.strides(),
                                         JaggedView<Index, Space>(batch.values(), batch.offsets()));
  };
  const auto pool = [&](const auto& batch) {
    const auto plan = bind(batch.keys(), Pooling::sum);
    const Index size = FlatLayout(plan, batch.strides()).size();
    if (variable)
      return Matrix<float, Space>(pooled_lookup_flat(exec, plan, unweighted(batch)), size, 1);
    Matrix<float, Space> out(exec, batch.stride(), plan.columns().size());
    pooled_lookup(exec, plan, unweighted(batch), out);
    return out;
  };
  const auto there = pool(received), here = pool(sent);
  auto out = poisoned(exec, here.rows(), here.cols()),
       back = poisoned(exec, there.rows(), there.cols());
  start_pooled_all_to_all(exec, world(), route, {2, 2, 2}, there, out, traffic).wait(exec);
  CHECK(to_rows(exec, out) == to_rows(exec, here));
  start_pooled_all_to_all_backward(exec, world(), route, {2, 2, 2}, out, back, traffic).wait(exec);
  CHECK(to_rows(exec, back) == to_rows(exec, there));

  const auto rows_of = [&](const auto& batch) {
    return index_select(exec, weights.view(), batch.values());
  };
  const auto rows_there = rows_of(received), rows_here = rows_of(sent);
  out = poisoned(exec, rows_here.rows(), 2), back = poisoned(exec, rows_there.rows(), 2);
  start_sequence_all_to_all(exec, world(), route, rows_there, out, traffic).wait(exec);
  CHECK(to_rows(exec, out) == to_rows(exec, rows_here));
  start_sequence_all_to_all_backward(exec, world(), route, out, back, traffic).wait(exec);
  CHECK(to_rows(exec, back) == to_rows(exec, rows_there));
}

TEST_CASE("reduce-scatter, its backward, and all-reduce") {
  const Exec exec = make_executor();
  const Format traffic = GENERATE(Format::fp32, Format::bf16);
  std::vector<Index> counts;
  Index first = 0, total = 0;
  for (Index r = 0; r < ranks(); ++r)
    first = r == rank() ? total : first, total += counts.emplace_back((r + 2) % 3);
  Placed<float> partial(exec, numbered_rows(total, 19, rank()), 19, 1, 2);
  auto own = poisoned(exec, counts[rank()], 19), all = poisoned(exec, total, 19);
  start_reduce_scatter(exec, world(), counts, partial.view(), own, traffic).wait(exec);
  Rows<float> sums = numbered_rows(total, 19);
  for (auto& row : sums) {
    for (float& x : row)
      x = x * static_cast<float>(ranks()) + static_cast<float>(ranks() * (ranks() - 1)) / 2;
  }
  CHECK(to_rows(exec, own) ==
        Rows<float>(sums.begin() + first, sums.begin() + first + counts[rank()]));
  start_all_gather(exec, world(), counts, own, all).wait(exec);
  CHECK(to_rows(exec, all) == sums);

  auto dense = to_backend(exec, reference::flatten(numbered_rows(total, 19, rank())));
  all_reduce(exec, world(), dense);
  CHECK(to_vector(exec, dense) == reference::flatten(sums));
}

TEST_CASE("ranks that disagree all throw", "[several_ranks]") {
  REQUIRE(ranks() > 1);
  const Exec exec = make_executor();
  const bool odd = rank() == ranks() - 1;
  const std::string last = std::to_string(ranks() - 1);
  std::vector<Index> splits(ranks());
  splits[odd ? 1 : 0] = 3;
  const auto batch = batch_of(0, false).to(exec);
  CHECK_ERROR(ShapeError, start_keyed_all_to_all(exec, world(), batch, splits),
              "ranks 0 and " + last + " differ in their keys, splits");
  Buffer<float, Space> values(exec, odd ? 1 : 2);
  CHECK_ERROR(ShapeError, all_reduce(exec, world(), values), "differ in their counts");
  CHECK_ERROR(ShapeError,
              odd ? all_reduce(exec, world(), values) : on_every_rank(exec, world(), [] {}),
              "different calls");
  CHECK_ERROR(ParseError,
              on_every_rank(exec, world(),
                            [&] {
                              if (odd) throw ParseError("line 3");
                            }),
              "rank " + last + ": line 3");
}

#ifdef __CUDACC__
TEST_CASE("NCCL carries messages of odd sizes from a rank to itself, in order", "[.to_itself]") {
  const Exec exec = make_executor();
  std::vector<std::uint8_t> bytes(1 + 7 + 4099);
  std::iota(bytes.begin(), bytes.end(), std::uint8_t{1});
  auto from = to_backend(exec, bytes);
  Buffer<std::uint8_t, Space> to(exec, from.size());
  const auto pieces = [](std::uint8_t* at) {
    return std::vector<Message>{{rank(), at, 1}, {rank(), at + 1, 7}, {rank(), at + 8, 4099}};
  };
  const auto sends = pieces(from.data()), receives = pieces(to.data());
  world().start(sends, receives, stream())->wait(stream());
  CHECK(to_vector(exec, to) == bytes);
}
#endif

}  // namespace dist_exchange_test
