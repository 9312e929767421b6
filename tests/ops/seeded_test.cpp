// Larger shapes and every type: enough to cross tiles, threads and blocks.
#include "support/check_keys.hpp"

#ifndef JAGGED_TEST_MINIMAL_BACKEND
#include "support/check_pooling.hpp"
#endif

namespace seeded_test {

using namespace test;
using reference::Random;

V skewed(Index bags, Index longest, Random& random) {
  V lengths(bags);
  for (Index& length : lengths)
    length = random.below(3) == 0    ? 0
             : random.below(40) == 0 ? random.below(longest)
                                     : random.below(20);
  return lengths;
}

TEMPLATE_TEST_CASE("every operation on bags, in every type", "", jagged::Half, jagged::BFloat16,
                   double, std::int32_t, std::int64_t) {
  const auto exec = make_executor();
  Random random(1);
  for (const Index width : {0, 1, 3, 8, 37}) {
    CAPTURE(width);
    BagChecks<TestType, std::int32_t>(exec, skewed(12, 60, random), width, width % 2 == 1, width)
        .all();
  }
}

TEST_CASE("every operation on many skewed bags") {
  const auto exec = each_thread_count();
  Random random(2);
  BagChecks<float>(exec, skewed(2000, 3000, random), 1, true, 1).all();
  BagChecks<float>(exec, skewed(150, 500, random), 20, false, 2).all();
}

TEST_CASE("reductions of one huge bag, of a desert of empty ones, and of each short length") {
  const auto exec = each_executor();
  V desert(40000), each_length;
  desert[20000] = 5;
  for (Index length = 0; length < 70; ++length) each_length.push_back(length);
  const Index huge = std::same_as<Space, jagged::Host> ? 2500000 : 400000;  // past 128 tiles
  BagChecks<float>(exec, {3, huge, 0, 2}, 1, false, 1).reductions();
  BagChecks<float>(exec, {3, 12000, 0, 2}, 33, false, 2).reductions();
  BagChecks<float>(exec, desert, 1, false, 3).reductions();
  BagChecks<float>(exec, each_length, 1, false, 0).reductions();
}

TEMPLATE_TEST_CASE("scalars off a vector boundary are reduced into a column", "", float,
                   jagged::Half, double, std::int32_t, std::int64_t) {
  const auto exec = make_executor();
  Random random(5);
  V offsets{1};
  for (const Index length : skewed(1500, 2000, random)) offsets.push_back(offsets.back() + length);
  std::vector<TestType> values;
  while (std::ssize(values) <= offsets.back())
    values.push_back(static_cast<TestType>(static_cast<float>(random.below(3) - 1)));
  const auto values_there = to_backend(exec, values);
  const auto offsets_there = to_backend(exec, offsets);
  for (const Index skew : {0, 1}) {
    const jagged::JaggedView bags(values_there.view().subspan(skew, offsets.back()), offsets_there);
    Rows<double> expected;
    for (Index bag = 0; bag < bags.size(); ++bag) {
      const std::vector<double> own(values.begin() + skew + offsets[bag],
                                    values.begin() + skew + offsets[bag + 1]);
      expected.push_back(
          {std::accumulate(own.begin(), own.end(), 0.0), own.empty() ? 0 : std::ranges::min(own)});
    }
    jagged::Matrix<TestType, Space> out(exec, bags.size(), 2);
    jagged::segment_sum(exec, bags, out.view().block(0, 0, bags.size(), 1));
    jagged::segment_reduce(exec, bags, jagged::Reduction::min,
                           out.view().block(0, 1, bags.size(), 1));
    CHECK((to_rows<double>(exec, out) == expected));
  }
}

TEST_CASE("inexact sums have the same bits on any threads") {
  std::vector<float> values(1000000);
  for (std::size_t j = 0; j < values.size(); ++j) values[j] = 1 / static_cast<float>(j + 1);
  const auto host = jagged::JaggedTensor<float>::from_lengths(values, {100000, 7, 899993});
  const auto sums = [&](const Exec& exec) {
    return to_rows(exec, jagged::segment_sum(exec, host.to(exec)));
  };
  const auto first = sums(make_executor());
  CHECK(std::abs(first[0][0] / 12.09015f - 1) < 1e-4f);
  CHECK(sums(each_thread_count()) == first);
}

BatchModel random_batch(Index keys, Index ranks, Index stride, Index rows, Random& random) {
  BatchModel model{{}, true, ranks, ranks > 0 ? 0 : stride};
  if (ranks > 0) model.samples = stride;
  for (Index k = 0; k < keys; ++k) {
    KeyModel& key = model.keys.emplace_back(KeyModel{"key" + std::to_string(k), {}, {}, {}});
    for (Index r = 0; r < ranks; ++r) key.strides.push_back(r == 1 ? 1 : random.below(stride));
    const Index bags = std::accumulate(key.strides.begin(), key.strides.end(), Index{0});
    for (Index s = 0; s < model.samples.value_or(0); ++s) key.inverse.push_back(random.below(bags));
  }
  fill_bags(model, skewed(model.strides().num_bags(), 900, random), rows, random);
  return model;
}

template <class Id, class Offset>
void check_keys(const Exec& exec, Index ranks, Index rows) {
  Random random(ranks);
  const BatchModel model = random_batch(5, ranks, 400, rows, random);
  KeyChecks<Id, Offset> checks(exec, model, rows, ranks);
  checks.accessors();
  checks.permute({4, 0, 0, 2, 3, 4});
  checks.split_and_concat({2, 0, 3});
  checks.select_samples();
  checks.bucketize(7, false);
  checks.bucketize(300, true);
  checks.unique_and_bounds();
}

TEST_CASE("every operation on large batches") {
  const auto exec = each_thread_count();
  check_keys<std::int32_t, std::int32_t>(exec, 0, 1000);
  check_keys<std::int64_t, std::int64_t>(exec, 3, Index{1} << 40);
}

TEST_CASE("a permute has any number of keys") {
  const auto exec = make_executor();
  Random random(7);
  const BatchModel model = random_batch(3, 0, 5, 100, random);
  KeyChecks<std::int32_t, Index> checks(exec, model, 100, 1);
  for (const Index keys : {31, 32, 33, 64, 65}) {
    V order;
    while (std::ssize(order) < keys) order.push_back(random.below(3));
    checks.permute(order);
  }
}

#ifndef JAGGED_TEST_MINIMAL_BACKEND
TEST_CASE("a large variable batch is pooled in wide tables") {
  const auto exec = each_executor();
  Random random(3);
  BatchModel model = random_batch(3, 4, 30, 5, random);
  model.weighted = false;
  const auto batch = model.build(1).to(exec);
  PoolingChecks(exec, batch.keys(), 5, 150).check(model, batch);
}

TEST_CASE("a variable batch is pooled whatever its numbers of keys, bags and samples") {
  const auto exec = make_executor();
  Random random(6);
  for (const V& shape :
       Rows<Index>{{1, 1, 3000}, {1, 4000, 3}, {2, 3, 16385}, {127, 3, 2}, {128, 3, 2}}) {
    CAPTURE(shape);
    const Index keys = shape[0], bags = shape[1], samples = shape[2];
    BatchModel model{{}, false, 1, 0};
    model.samples = samples;
    for (Index k = 0; k < keys; ++k) {
      KeyModel& key = model.keys.emplace_back(KeyModel{"key" + std::to_string(k), {}, {}, {}});
      key.strides = {bags};
      while (std::ssize(key.inverse) < samples) key.inverse.push_back(random.below(bags));
    }
    fill_bags(model, V(keys * bags, 2), 5, random);
    const auto batch = model.build(1).to(exec);
    PoolingChecks(exec, batch.keys(), 5, 8).check(model, batch);
  }
}
#endif

TEST_CASE("scans of a million terms of either sign and width") {
  const auto exec = each_thread_count();
  Random random(4);
  std::vector<std::int32_t> terms(std::same_as<Space, jagged::Host> ? 1000003 : 30011);
  for (std::int32_t& term : terms)
    term = static_cast<std::int32_t>(random.below(5000) == 0 ? -40000 : random.below(20));
  std::vector<std::int32_t> expected(terms.size());
  std::partial_sum(terms.begin(), terms.end(), expected.begin());

  auto in = to_backend(exec, terms);
  jagged::Buffer<Index, Space> wide(exec, in.size());
  jagged::inclusive_cumsum(exec, in, wide);
  CHECK((to_vector(exec, wide) == V(expected.begin(), expected.end())));
  jagged::inclusive_cumsum(exec, in, in);
  CHECK((to_vector(exec, in) == expected));
}

}  // namespace seeded_test
