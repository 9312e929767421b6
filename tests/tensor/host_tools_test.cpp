// Nested vectors, equality, printing and the builder.
#include <sstream>

#include "support/backend.hpp"
#include "support/heap_counter.hpp"

namespace host_tools_test {

using namespace jagged;
using Batch = KeyedJaggedTensor<Index>;
using Bags = JaggedTensor<Index>;

TEST_CASE("nested vectors make a round trip") {
  const NestedKeys<Index> ids{{{7, 8}, {}}, {{3}, {4}}};
  const NestedKeys<float> weights{{{1, 2}, {}}, {{3}, {4}}};
  const Batch batch = keyed_from_nested<Index>({"a", "b"}, ids, weights);
  CHECK(to_nested(batch) == ids);
  CHECK(to_nested(weight_bags(batch["b"])) == weights[1]);
  CHECK(keyed_from_nested<Index>({}, {}) == Batch());
  CHECK_ERROR(ShapeError, keyed_from_nested<Index>({"a", "b"}, {{{1}}, {}}), "key 'b' has 0 bags");
  CHECK_ERROR(ShapeError, keyed_from_nested<Index>({"a"}, ids), "2 lists for 1 keys");
  CHECK_ERROR(ShapeError, from_nested<Index>(ids[0], weights[1]),
              "bag 0 has 1 weights for 2 values");
  CHECK_ERROR(ShapeError, weight_bags(Bags()), "no weights");
}

TEST_CASE("equality is exact, and sees everything but the layout") {
  const Bags bags = Bags::from_lengths({1000000, 2}, {1, 1});
  const auto variable = [&](Index first) {
    return Batch({"a"}, Strides::variable({{2}}), bags,
                 Matrix<Index>(Buffer<Index>({first, 0}), 1, 2));
  };
  const std::vector<Batch> all{Batch({"a"}, bags),
                               Batch({"b"}, bags),
                               Batch({"a", "a"}, bags),
                               Batch::from_lengths({"a"}, {1000005, 2}, {1, 1}),
                               Batch::from_lengths({"a"}, {1000000, 2}, {2, 0}),
                               Batch::from_lengths({"a"}, {1000000, 2}, {1, 1}, {1, 1}),
                               Batch::from_lengths({"a"}, {1000000, 2}, {1, 1}, {1, 2}),
                               Batch({"a"}, Strides::variable({{2}}), bags),
                               Batch({"a"}, Strides::variable({{1, 1}}), bags),
                               variable(0),
                               variable(1)};
  for (const Batch& a : all) {
    for (const Batch& b : all) CHECK((a == Batch(b)) == (&a == &b));
  }
  CHECK(all[0] == Batch::from_offsets({"a"}, {9, 1000000, 2, 9}, {1, 2, 3}));

  const Matrix<float> values(Buffer<float>({1, 2}), 1, 2);
  CHECK(KeyedView({{"a"}, {2}}, values) == KeyedTensor<float>({{"a"}, {2}}, values));
  CHECK(KeyedView({{"a", "b"}, {1, 1}}, values) != KeyedView({{"a", "b"}, {2, 0}}, values));
}

TEST_CASE("tensors print for people") {
  std::ostringstream text;
  text << Batch::from_lengths({"user", "item"}, {7, 8, 3}, {2, 0, 1, 0}, {.5f, 1, 2});
  CHECK(text.str() ==
        "KeyedJaggedTensor (keys: 2, stride: 2)\n  user: [[7*0.5, 8*1], []]\n  item: [[3*2], []]");
  CHECK(to_string(Batch({"a"}, Strides::variable({{1, 0}}), Bags::from_lengths({5}, {1}),
                        Matrix<Index>(Buffer<Index>({0, 0}), 1, 2))) ==
        "KeyedJaggedTensor (keys: 1, variable, ranks: 2)\n  a: [[5]]  strides [1, 0]  inverse [0, "
        "0]");
  const Matrix<Half> rows(Buffer<Half>({1, 2, 3, 4.5f}), 2, 2);
  CHECK(to_string(JaggedTensor<Half>::from_lengths(rows, {2})) == "[[[1, 2], [3, 4.5]]]");
  CHECK(to_string(KeyedView({{"a", "b"}, {1, 1}}, rows)) ==
        "KeyedTensor (2 x 2)\n  a: [[1], [3]]\n  b: [[2], [4.5]]");
  const std::vector<Index> many(100), lying{0, 200, 100};
  CHECK(to_string(Bags::from_lengths(many, {100})).ends_with("0, ... 84 more]]"));
  CHECK(to_string(JaggedView(many, lying)) == "[<bad offsets 0 to 200>, <bad offsets 200 to 100>]");
}

TEST_CASE("a builder takes keys in any order, and is reused without allocating") {
  KeyedJaggedBuilder<Index> builder({"user", "item"}, Weighted::yes);
  const Batch expected =
      Batch::from_lengths({"user", "item"}, {7, 8, 9, 3, 4}, {3, 0, 0, 1, 0, 1}, {1, 1, 5, 2, 1});
  CHECK(builder.build().stride() == 0);
  for (int round = 0; round < 3; ++round) {
    const Index before = test::heap_allocations();
    builder.clear();
    builder.add("item", {3}, {2});
    builder.add("user", {7, 8});
    builder.add("user", {9}, {5});
    builder.end_sample();
    builder.end_sample();
    builder.add(1, {4});
    builder.end_sample();
    const auto batch = builder.build();
    const Index allocations = test::heap_allocations() - before;
    CHECK((allocations == 0) == (round > 0));
    CHECK(batch == expected);
  }
  CHECK_ERROR(KeyError, builder.add("other", {1}), "no key 'other'");
  CHECK_ERROR(ShapeError, builder.add("user", {1}, {1, 2}), "2 weights for 1 values");
  CHECK(builder.build() == expected);
  builder.add("user", {1});
  CHECK_ERROR(ShapeError, builder.build(), "end_sample");
  CHECK_ERROR(ShapeError, KeyedJaggedBuilder<Index>({"a"}).add("a", {1}, {1}), "Weighted::yes");

  KeyedJaggedBuilder<Index> no_keys({});
  no_keys.end_sample();
  CHECK(no_keys.build().stride() == 1);
}

}  // namespace host_tools_test
