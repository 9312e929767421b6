#include "support/backend.hpp"

namespace tensor_test {

using namespace jagged;
using Batch = KeyedJaggedTensor<Index>;
using Bags = JaggedTensor<Index>;
using V = std::vector<Index>;

static_assert(!std::is_convertible_v<Batch, KeyedJaggedView<Index>>, "a view of a temporary");
static_assert(!std::is_assignable_v<KeyedJaggedView<Index>&, Batch>);
static_assert(!std::is_constructible_v<KeyedJaggedView<Index>, Keys, Bags>);
static_assert(!std::is_copy_constructible_v<KeyedJaggedTensor<Index, Device>>);

Batch example() {
  return Batch::from_lengths({"user", "item"}, {7, 8, 9, 3, 4, 5}, {2, 0, 1, 1, 1, 1},
                             {.1f, .2f, .3f, .4f, .5f, .6f});
}

TEST_CASE("a key is a view of the whole buffers, with absolute offsets") {
  const Batch batch = example();
  CHECK(batch.stride() == 3);
  CHECK(batch.offsets().to_vector() == V{0, 2, 2, 3, 4, 5, 6});
  CHECK(batch.offset_per_key() == V{0, 3, 6});
  CHECK(batch.length_per_key() == V{3, 3});
  CHECK(batch.stride_per_key() == V{3, 3});
  CHECK(batch.stride_per_key_per_rank().empty());

  const auto item = batch["item"];
  CHECK(item.values().data() == batch.values().data());
  CHECK(item.offsets().to_vector() == V{3, 4, 5, 6});
  CHECK(item[1].to_vector() == V{4});
  CHECK(item.weights()[item.offsets()[1]] == .5f);
  CHECK_ERROR(IndexError, item[3], "position 3 of 3");
}

TEST_CASE("lengths and offsets come in any integer type") {
  const std::vector<std::string> keys{"a"};
  const std::vector<std::int32_t> values{4, 5, 6};
  using Narrow = KeyedJaggedTensor<std::int32_t, Host, std::int32_t>;
  const std::vector<std::int32_t> expected{0, 1, 3};
  CHECK(Narrow::from_lengths(keys, values, std::vector<int>{1, 2}).offsets().to_vector() ==
        expected);
  CHECK(Narrow::from_lengths(keys, values, V{1, 2}).offsets().to_vector() == expected);
  CHECK(
      Narrow::from_offsets(keys, values, std::vector<std::size_t>{0, 1, 3}).offsets().to_vector() ==
      expected);
}

TEST_CASE("keys without samples, and no keys at all") {
  const auto batch = Batch::from_lengths({"a", "b"}, {}, {});
  CHECK(batch.stride() == 0);
  CHECK(batch.offset_per_key() == V{0, 0, 0});
  for (const auto& key : batch.keys()) {
    CHECK(batch[key].size() == 0);
    CHECK(batch[key].offsets().to_vector() == V{0});
  }
  for (const Batch& none : {Batch(), Batch::from_lengths({}, {}, {})}) {
    CHECK(none.stride() == 0);
    CHECK(none.offsets().to_vector() == V{0});
    CHECK(none.offset_per_key() == V{0});
    CHECK(none.length_per_key().empty());
  }
  CHECK(Batch::from_lengths({"a"}, {}, {0}, {}).is_weighted());
  CHECK(JaggedView<float>().offsets().to_vector() == V{0});
}

TEST_CASE("malformed lengths are refused with the numbers at fault") {
  CHECK_ERROR(ShapeError, Batch::from_lengths({"a", "b", "c"}, V(7), V(7, 1)), "7 lengths",
              "3 keys");
  CHECK_ERROR(ShapeError, Batch::from_lengths({}, {1}, {1}), "1 lengths", "0 keys");
  CHECK_ERROR(OffsetError, Bags::from_lengths({1}, {2, -1}), "length 1 is negative (-1)");
  CHECK_ERROR(OffsetError, Bags::from_lengths({1, 2, 3}, {1, 1}), "add up to 2", "3 values");
  CHECK_ERROR(OverflowError, Bags::from_lengths({1}, {INT64_MAX, INT64_MAX, 3}), "64 bits");
  CHECK_ERROR(ShapeError, Bags::from_lengths({1, 2}, {2}, {1.0f}), "1 weights for 2 values");
}

TEST_CASE("offsets must rise within the values, and may leave some spare") {
  const V ids{0, 1, 2, 3, 4};
  CHECK(Bags::from_offsets(ids, {0, 2, 3})[1].to_vector() == V{2});
  CHECK(Bags::from_offsets(ids, {3, 5})[0].to_vector() == V{3, 4});
  CHECK_ERROR(OffsetError, Bags::from_offsets(ids, {0, 2, 7}), "is 7", "5 values");
  CHECK_ERROR(OffsetError, Bags::from_offsets(ids, {0, 4, 2, 5}), "position 2");
  CHECK_ERROR(OffsetError, Bags::from_offsets(ids, {-1, 2}), "is -1");
  CHECK_ERROR(ShapeError, Bags::from_offsets(ids, {}), "one offset");

  const V lying{0, 9, 2};
  CHECK_ERROR(OffsetError, JaggedView(ids, lying)[0], "0 to 9");
  CHECK_ERROR(OffsetError, KeyedJaggedView({"a", "b"}, JaggedView(ids, lying)).length_per_key(),
              "key 'a'");
}

TEST_CASE("offsets past 2^31 are exact in 64 bits and an error in 32") {
  const V lengths{1 << 30, 1 << 30, 1};
  const MatrixView<const char> rows_of_nothing(nullptr, 2147483649, 0);
  CHECK(JaggedTensor<char>::from_lengths(rows_of_nothing, lengths).offsets().to_vector() ==
        V{0, 1073741824, 2147483648, 2147483649});
  using Narrow = JaggedTensor<char, Host, std::int32_t>;
  CHECK_ERROR(OverflowError, Narrow::from_lengths(rows_of_nothing, lengths), "2147483648",
              "32 bits");
}

TEST_CASE("keys are positional, and a name must pick out one") {
  const auto batch = Batch::from_lengths({"a", "b", "a"}, {1, 2, 3}, {1, 1, 1});
  CHECK(batch.at(2)[0].to_vector() == V{3});
  CHECK_ERROR(KeyError, batch["a"], "positions 0 and 2");
  CHECK_ERROR(KeyError, batch["c"], "no key 'c'", "['a', 'b', 'a']");
  CHECK(batch.slice(1, 2)["a"][0].to_vector() == V{3});
  CHECK_FALSE(batch.slice(0, 1).keys().contains("b"));
  CHECK_ERROR(IndexError, batch.at(3), "position 3 of 3");
  CHECK_ERROR(IndexError, batch.slice(2, 2), "cannot take 2");
}

TEST_CASE("views outlive a move of their owner, and copies are deep") {
  Batch first = example();
  const KeyedJaggedView<Index> view = first;
  const Batch copy = first;
  Batch second = std::move(first);
  second.mutable_values()[0] = 70;
  CHECK(view["user"][0].to_vector() == V{70, 8});
  CHECK(copy["user"][0].to_vector() == V{7, 8});
  second = copy;
  CHECK(second.values()[0] == 7);
  CHECK(second.values().data() != copy.values().data());
}

TEST_CASE("strides keep their shape and their declared kind") {
  const Strides strides = Strides::variable({{2, 1}, {0, 0}, {1, 3}});
  CHECK(strides.num_bags() == 7);
  CHECK(strides.stride() == 4);
  CHECK(strides.stride(2, 1) == 3);
  CHECK(strides.first_bag(2, 1) == 4);
  CHECK(strides.slice(1, 2) == Strides::variable({{0, 0}, {1, 3}}));
  CHECK(strides.slice(3, 0) == Strides::variable(0, 2, {}));
  CHECK(Strides::variable(0, 6, {}).num_ranks() == 6);
  CHECK(Strides::variable(0, 6, {}).stride() == 0);
  CHECK(Strides::variable({{2}, {2}}) != Strides::uniform(2, 2));
  CHECK(Strides::uniform(2, 5).slice(2, 0).stride() == 5);
  CHECK_ERROR(ShapeError, Strides::variable({{1, 2}, {1}}), "key 1 has 1 ranks");
  CHECK_ERROR(ShapeError, Strides::variable(1, 2, {1, -2}), "negative (-2)");
  CHECK_ERROR(ShapeError, Strides::variable(2, 2, {1}), "1 entries");
  CHECK_ERROR(ShapeError, Strides::variable(2, 0, {}), "0 ranks");
}

TEST_CASE("a variable batch has a stride for each key") {
  const Batch batch({"a", "b", "c"}, Strides::variable({{2}, {0}, {1}}),
                    Bags::from_lengths(V(6), {1, 2, 3}));
  CHECK(batch.stride() == 2);
  CHECK(batch.stride_per_key() == V{2, 0, 1});
  CHECK(batch.length_per_key() == V{3, 0, 3});
  CHECK(batch["b"].offsets().to_vector() == V{3});
  CHECK_ERROR(ShapeError, Batch({"a"}, Strides::variable({{2}}), Bags::from_lengths({1}, {1})),
              "2 bags", "1 bags");
}

TEST_CASE("a keyed tensor names blocks of columns") {
  const KeyedTensor<float> pooled({{"a", "b"}, {1, 2}}, {Buffer<float>({1, 2, 3, 4, 5, 6}), 2, 3});
  CHECK(pooled["b"](1, 0) == 5);
  CHECK(pooled["b"].cols() == 2);
  CHECK(pooled.offset_per_key() == V{0, 1, 3});
  CHECK(KeyedTensor<float>(pooled).values().data() != pooled.values().data());
  CHECK_ERROR(KeyError, pooled["c"], "no key 'c'");
  CHECK_ERROR(ShapeError, KeyedView<float>({{"a"}, {2}}, pooled.values()), "add up to 2",
              "3 columns");
  CHECK_ERROR(ShapeError, KeyedColumns({"a"}, {1, 2}), "2 widths for 1 keys");
}

}  // namespace tensor_test
