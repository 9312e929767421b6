// Small inputs on which the operations tend to go wrong, and their errors.
#include "support/check_bags.hpp"

namespace cases_test {

using namespace jagged;
using test::Rows;
using test::Space;
using test::to_backend;
using test::to_rows;
using test::to_vector;
using test::V;
using Batch = KeyedJaggedTensor<Index>;
using F = std::vector<float>;

struct Fixture {
  test::Exec exec = test::make_executor();
  KeyedJaggedTensor<Index, Space> abc =
      Batch::from_lengths({"a", "b", "c"}, {10, 30, 31, 32}, {1, 0, 0, 0, 2, 1}, {.5f, 1, 2, 3})
          .to(exec);
  JaggedTensor<float, Space> bags =
      JaggedTensor<float>::from_lengths({1, 2, 3, 4}, {3, 0, 1}).to(exec);

  Matrix<float, Space> matrix(const F& items, Index rows, Index cols) const {
    return {to_backend(exec, items), rows, cols};
  }
};

TEST_CASE_METHOD(Fixture, "keys without samples are permuted") {
  const auto swapped =
      permute(exec, Batch::from_lengths({"a", "b"}, {}, {}).to(exec), {1, 0}).to_host(exec);
  CHECK(swapped.keys() == Keys{"b", "a"});
  CHECK(swapped.offsets().to_vector() == V{0});
  CHECK(permute(exec, Batch().to(exec), {}).keys().empty());
  CHECK(permute(exec, abc, {}).stride() == 2);
  CHECK(concat(exec, std::vector<KeyedJaggedView<Index, Space>>()).to_host(exec) == Batch());
  const auto nothing = Batch().to(exec);
  CHECK(equal(exec, concat(exec, {nothing, abc}, Capacity{9}), abc));
}

TEST_CASE_METHOD(Fixture, "a permutation that repeats or drops keys") {
  const auto result = permute(exec, abc, {2, 0, 2, 1, 2});
  CHECK(to_vector(exec, lengths(exec, result.bags())) == V{2, 1, 1, 0, 2, 1, 0, 0, 2, 1});
  CHECK(to_vector(exec, result.values()) == V{30, 31, 32, 10, 30, 31, 32, 30, 31, 32});
  CHECK(to_vector(exec, result.weights()) == F{1, 2, 3, .5f, 1, 2, 3, 1, 2, 3});
  CHECK(result.offset_per_key() == V{0, 3, 4, 7, 7, 10});
  CHECK(permute(exec, abc, {2, 2, 2}).values().size() == 9);
  CHECK(equal(exec, permute(exec, abc, {2, 0, 2, 1, 2}, Capacity{20}), result));

  auto values = to_backend(exec, V(12, -1)), offsets = to_backend(exec, V(11));
  auto weights = to_backend(exec, F(12));
  const JaggedOut small(values.view().subspan(0, 4), offsets, weights);
  CHECK_KERNEL_ERROR(exec, CapacityError, permute(exec, abc, {2, 0, 2, 1, 2}, small), "room for 10",
                     "room for 4");
  CHECK(to_vector(exec, values.view().subspan(4, 8)) == V(8, -1));
  const auto in_place = permute(exec, abc, {2, 0, 2, 1, 2}, JaggedOut(values, offsets, weights));
  CHECK(in_place.values().data() == values.data());
  CHECK(equal(exec, in_place, result));

  abc.mutable_offsets();  // so that a device must wait for the size
  CHECK(equal(exec, permute(exec, abc, {2, 0, 2, 1, 2}), result));
  CHECK_ERROR(CapacityError, permute(exec, abc, {0}, JaggedOut(values, offsets)), "12 weights");
  CHECK_ERROR(CapacityError, permute(exec, abc, V(6), JaggedOut(values, offsets, weights)),
              "13 offsets");
  CHECK_ERROR(IndexError, permute(exec, abc, {0, 3}), "entry 1 is 3", "3 keys");
  CHECK_ERROR(ShapeError, split(abc, {1, 1}), "add up to 2", "3 keys");
}

TEST_CASE_METHOD(Fixture, "batch sizes per key survive a permutation") {
  const Batch batch({"u", "i"}, Strides::variable({{1}, {3}}),
                    JaggedTensor<Index>::from_lengths({0, 1, 2, 3}, {2, 1, 0, 1}),
                    Matrix<Index>(Buffer<Index>({0, 0, 0, 2, 0, 1}), 2, 3));
  const auto swapped = permute(exec, batch.to(exec), {1, 0});
  CHECK(swapped.stride_per_key() == V{3, 1});
  CHECK(to_nested(swapped.to_host(exec)) == NestedKeys<Index>{{{2}, {}, {3}}, {{0, 1}}});
  CHECK(to_rows<Index>(exec, *swapped.inverse_indices()) == Rows<Index>{{2, 0, 1}, {0, 0, 0}});
  CHECK_ERROR(ShapeError, concat(exec, {abc, swapped}), "part 1", "having weights");

  const auto lying = to_backend(exec, V{2, 0, 3, 0, 0, 0});
  const auto bad = swapped.with_inverse_indices({lying.data(), 2, 3});
  CHECK_KERNEL_ERROR(exec, IndexError, validate(exec, bad), "key 0, sample 2 is 3", "3 bags");
  CHECK_KERNEL_ERROR(exec, IndexError, select_samples(exec, bad, {2}), "key 0, sample 2 is 3");
#ifndef JAGGED_TEST_MINIMAL_BACKEND
  const auto table = matrix({1, 2, 11, 12, 21, 22, 31, 32, 41, 42}, 5, 2);
  const LookupPlan<Formats<float>, Space> plan(exec, {table}, {{"i", 0}, {"u", 0}}, swapped.keys());
  CHECK(to_rows(exec, pooled_lookup(exec, plan, swapped).values()) ==
        Rows<float>{{31, 32, 12, 14}, {21, 22, 12, 14}, {0, 0, 12, 14}});
  CHECK_KERNEL_ERROR(exec, IndexError, pooled_lookup(exec, plan, bad), "key 0, sample 2 is 3");
  const KeyedJaggedView no_inverse(swapped.keys(), swapped.strides(), swapped.bags());
  CHECK_ERROR(ShapeError, pooled_lookup(exec, plan, no_inverse), "needs inverse indices");
#endif
}

TEST_CASE_METHOD(Fixture, "70,000 keys are reversed") {
  V ids, order;
  std::vector<std::string> keys;
  for (Index j = 0; j < 70000; ++j)
    ids.push_back(j % 5), order.push_back(69999 - j), keys.push_back(std::to_string(j));
  const auto reversed = permute(exec, Batch::from_lengths(keys, ids, V(70000, 1)).to(exec), order);
  CHECK((to_vector(exec, reversed.values()) == V(ids.rbegin(), ids.rend())));
  CHECK((to_vector(exec, permute(exec, Batch::from_lengths({"a"}, ids, V(70000, 1)).to(exec), {0})
                             .values()) == ids));
}

TEST_CASE_METHOD(Fixture, "134,217,729 bags are permuted", "[.huge]") {
  constexpr Index count = 134217729;
  Buffer<std::int32_t> zeros(cpu::Executor(), count + 1);
  zeros[count] = 1;
  const auto offsets = zeros.to(exec);
  const auto values = to_backend(exec, V{4});
  const auto result =
      permute(exec, KeyedJaggedView({"a"}, JaggedView(values, offsets)), {0}).to_host(exec);
  CHECK(result.values().to_vector() == V{4});
  CHECK(std::equal(zeros.begin(), zeros.end(), result.offsets().begin(), result.offsets().end()));
}

TEST_CASE_METHOD(Fixture, "sums that their type cannot hold") {
  const auto big = to_backend(exec, std::vector<std::int32_t>{1 << 30, 1 << 30, 1});
  CHECK(to_vector(exec, lengths_to_offsets(exec, big)) == V{0, 1073741824, 2147483648, 2147483649});
  CHECK_KERNEL_ERROR(exec, OverflowError, lengths_to_offsets<std::int32_t>(exec, big),
                     "too large for 32 bits");
  CHECK_KERNEL_ERROR(
      exec, OverflowError,
      lengths_to_offsets<std::int32_t>(exec, to_backend(exec, std::vector(40, 1 << 27))),
      "32 bits");
  CHECK_KERNEL_ERROR(exec, OverflowError, lengths_to_offsets(exec, {INT64_MAX, 1}), "entry 1",
                     "64 bits");
  CHECK_KERNEL_ERROR(exec, OffsetError, lengths_to_offsets(exec, {1, -2}),
                     "length 1 is negative (-2)");
  const auto whole = to_backend(exec, V{0, 3});
  CHECK_KERNEL_ERROR(exec, OverflowError, segment_sum(exec, JaggedView(big, whole)), "2147483649");

  // Values of no width, so that a result too large for its offsets takes no memory.
  const auto halves = to_backend(exec, std::vector<std::int32_t>{0, 1 << 30});
  const KeyedJaggedView half(
      {"a"}, JaggedView(MatrixView<const char, Space>(nullptr, 1 << 30, 0), halves));
  CHECK_KERNEL_ERROR(exec, OverflowError, permute(exec, half, {0, 0}), "2147483648", "32 bits");
  CHECK_KERNEL_ERROR(exec, OverflowError, select_bags(exec, half.bags(), {0, 0}), "2147483648",
                     "32 bits");
}

TEST_CASE_METHOD(Fixture, "each row of a matrix is scanned") {
  const Matrix<Index, Space> in(to_backend(exec, V{1, 2, 3, 4, -5, 6}), 2, 3);
  Matrix<std::int32_t, Space> out(exec, 2, 4);
  complete_cumsum(exec, in, out);
  CHECK(to_rows<int>(exec, out) == Rows<int>{{0, 1, 3, 6}, {0, 4, -1, 5}});
}

TEST_CASE_METHOD(Fixture, "ids are split among ranks") {
  const auto split_up = [&](const NestedBags<Index>& ids, const Buckets& buckets) {
    return to_nested(
        bucketize(exec, keyed_from_nested<Index>({"a"}, {ids}).to(exec), buckets).to_host(exec));
  };
  using N = NestedKeys<Index>;
  CHECK(split_up({{9, 0, 4}, {7, 3}}, Buckets::block(3, {10})) ==
        N{{{0}, {3}}, {{0}, {3}}, {{1}, {}}});
  CHECK(split_up({{13, -2}}, Buckets::block(3, {10}).wrapping()) ==
        N{{{}}, {{4}}, {{6148914691236517204}}});
  CHECK(split_up({{9, 0, 4}}, Buckets::uneven(3, {{0, 1, 1, 10}})) == N{{{0}}, {{}}, {{8, 3}}});
  CHECK(split_up({{5, 6, 9}}, Buckets::block(2, {10}, 4)) == N{{{5}}, {{0, 3}}});
  CHECK(split_up({{4999, 5003, 4999}}, Buckets::cyclic(5000))[4999] == NestedBags<Index>{{0, 0}});
  CHECK(split_up({{2147483645, 715827882, 715827881}}, Buckets::block(3, {2147483646})) ==
        N{{{715827881}}, {{0}}, {{715827881}}});
  CHECK_ERROR(IndexError, split_up({{}, {1, 10}}, Buckets::block(3, {10})), "key 'a'",
              "sample 1, position 1", "id 10", "10 rows");
  CHECK_ERROR(IndexError, split_up({{-2}}, Buckets::block(3, {10})), "id -2");
  CHECK_ERROR(IndexError, split_up({{0}}, Buckets::block(3, {0})), "0 rows");
  CHECK_ERROR(ShapeError, split_up({{0}}, Buckets::block(3, {1, 1})), "2 table sizes for 1 keys");
  CHECK_ERROR(ShapeError, Buckets::cyclic(0), "count (0)");
  CHECK_ERROR(ShapeError, Buckets::block(3, {10}, 4), "blocks (4)");
  CHECK_ERROR(ShapeError, Buckets::uneven(2, {{0, 5, 3}}), "rise from 0");
  CHECK_KERNEL_ERROR(exec, CapacityError, bucketize(exec, abc, Buckets::cyclic(2), {}, Capacity{3}),
                     "room for 4");
  CHECK_KERNEL_ERROR(exec, IndexError, check_ids(exec, abc, {11, 0, 32}), "key 'c'", "sample 1",
                     "id 32");
}

TEST_CASE_METHOD(Fixture, "what padding cuts off has no gradient") {
  CHECK(to_rows(exec, to_padded(exec, bags, 2, -1)) == Rows<float>{{1, 2}, {-1, -1}, {4, -1}});
  CHECK(to_rows(exec, to_padded(exec, bags)) == Rows<float>{{1, 2, 3}, {0, 0, 0}, {4, 0, 0}});
  auto out = test::poisoned(exec, 4, 1);
  from_padded(exec, matrix({10, 20, 30, 40, 50, 60}, 3, 2), bags.offsets(), out);
  CHECK(to_vector(exec, out.flat()) == F{10, 20, 0, 50});

  auto wide = matrix(F(12, 9), 3, 4);
  to_padded(exec, bags, 2, wide.view().block(0, 1, 3, 2));
  CHECK(to_rows(exec, wide) == Rows<float>{{9, 1, 2, 9}, {9, 0, 0, 9}, {9, 4, 0, 9}});
  const Index exact = (Index{1} << 60) + 1;  // which would not survive a double
  CHECK(to_rows<Index>(exec, to_padded(exec, abc["a"], 1, exact)) == Rows<Index>{{10}, {exact}});
  CHECK(to_rows(exec, to_padded(exec, weight_bags(abc["c"]), 2)) == Rows<float>{{1, 2}, {3, 0}});
  CHECK_ERROR(ShapeError, to_padded(exec, bags, -1), "max_length is -1");
  CHECK_ERROR(ShapeError, from_padded(exec, matrix(F(4), 2, 2), bags.offsets()), "2 x 2", "3 rows");
}

TEST_CASE_METHOD(Fixture, "nested levels are padded and cut") {
  // [[[1, 2, 3], []], [], [[4]]], and that again in [[first two], [last]].
  const auto middle = to_backend(exec, V{0, 2, 2, 3}), top = to_backend(exec, V{0, 2, 3});
  const auto dense = to_padded(exec, bags, 2, -1, {{middle, 2}});
  CHECK(to_rows(exec, dense) == Rows<float>{{1, 2, -1, -1}, {-1, -1, -1, -1}, {4, -1, -1, -1}});
  CHECK(to_vector(exec, from_padded(exec, dense, bags.offsets(), 1, {{middle, 2}}).values()) ==
        F{1, 2, 0, 4});
  CHECK(to_rows(exec, to_padded(exec, bags, 1, 0, {{top, 2}, {middle, 1}})) ==
        Rows<float>{{1, 0}, {4, 0}});
  CHECK(to_vector(exec,
                  from_padded(exec, matrix({}, 3, 0), bags.offsets(), 1, {{middle, 0}}).values()) ==
        F(4));

  CHECK(to_vector(exec, add_dense(exec, bags, dense, {{middle, 2}}).values()) == F{2, 4, 3, 8});
  CHECK_KERNEL_ERROR(exec, OffsetError,
                     to_padded(exec, bags, 1, 0, {{to_backend(exec, V{0, 4}), 2}}), "level 0",
                     "3 items");
}

TEST_CASE_METHOD(Fixture, "reductions meet NaN, infinity and a scale") {
  const auto odd = JaggedTensor<float>::from_lengths({1, NAN, 2, -INFINITY, 5}, {3, 1, 1}).to(exec);
  const F most = to_vector(exec, segment_reduce(exec, odd, Reduction::max).flat());
  CHECK(std::isnan(most[0]));
  CHECK(F(most.begin() + 1, most.end()) == F{-INFINITY, 5});
  CHECK(to_vector(exec, segment_sum(exec, odd).flat())[2] == 5);
  CHECK(to_vector(exec, softmax(exec, JaggedTensor<float>::from_lengths({1000, 1000}, {2}).to(exec))
                            .values()) == F{.5f, .5f});

  auto out = to_backend(exec, F(3));
  segment_sum_csr(exec, 2, {0, 1, 1, 2}, bags.values(), out);
  CHECK(to_vector(exec, out) == F{3, 0, 7});
  CHECK_KERNEL_ERROR(exec, OffsetError, segment_sum_csr(exec, 2, {0, 1, 1, 3}, bags.values(), out),
                     "offset 3 is 3");
}

TEST_CASE_METHOD(Fixture, "rows are gathered, and permutations inverted") {
  const auto rows = matrix({1, 2, 3, 4, 5, 6}, 3, 2);
  const auto chosen = index_select(exec, rows, {2, 0, 2});
  CHECK(to_rows(exec, chosen) == Rows<float>{{5, 6}, {1, 2}, {5, 6}});
  auto grad = test::poisoned(exec, 3, 2);
  index_select_backward(exec, {2, 0, 2}, rows, grad);
  CHECK(to_rows(exec, grad) == Rows<float>{{3, 4}, {0, 0}, {6, 8}});
  index_select_backward(exec, {}, matrix({}, 0, 2), grad);
  CHECK(to_vector(exec, grad.flat()) == F(6));

  auto inverse = to_backend(exec, V(3));
  invert_permutation(exec, {2, 0, 1}, inverse);
  CHECK(to_vector(exec, inverse) == V{1, 2, 0});
  CHECK_KERNEL_ERROR(exec, IndexError, invert_permutation(exec, {2, 0, 2}, inverse),
                     "entries 0 and 2 are both 2");
  CHECK_KERNEL_ERROR(exec, IndexError, invert_permutation(exec, {2, 0, 3}, inverse),
                     "index 2 is 3");
  CHECK_KERNEL_ERROR(exec, IndexError, index_select(exec, rows, {0, -1}), "index 1 is -1",
                     "only 3");
  CHECK_KERNEL_ERROR(exec, IndexError, index_select_backward(exec, {0, 3, 0}, rows, grad),
                     "index 1 is 3");
  CHECK_KERNEL_ERROR(exec, IndexError, select_bags(exec, bags, {3}), "select_bags: index 0 is 3");
  CHECK_KERNEL_ERROR(exec, IndexError, slice_bags(exec, bags, {0, 1, 0}, 2), "bag 1 has 0 values");
}

TEST_CASE_METHOD(Fixture, "samples of rows are selected into a matrix, and their gradients add") {
  const auto batch =
      keyed_from_nested<float>({"a", "b"}, {{{1, 2}, {3, 4}}, {{}, {5, 6}}}, std::nullopt, 2)
          .to(exec);
  auto rows = test::poisoned(exec, 4, 2), grad = test::poisoned(exec, 3, 2);
  auto offsets = to_backend(exec, V(5));
  const auto twice = select_samples(exec, batch, {1, 1}, JaggedOut(rows, offsets)).to_host(exec);
  CHECK(twice == keyed_from_nested<float>({"a", "b"}, {{{3, 4}, {3, 4}}, {{5, 6}, {5, 6}}},
                                          std::nullopt, 2));
  select_samples_backward(exec, batch, {1, 1}, rows, grad);
  CHECK(to_rows(exec, grad) == Rows<float>{{0, 0}, {6, 8}, {10, 12}});
  CHECK_ERROR(ShapeError, from_nested<float>({{1, 2, 3}}, std::nullopt, 2), "3 elements",
              "width 2");
}

TEST_CASE_METHOD(Fixture, "columns are regrouped, skipped and repeated, and gradients add") {
  for (const Index rows : {0, 2}) {
    const auto take = [&](F all, Index cols) {
      all.resize(rows * cols);
      return matrix(all, rows, cols);
    };
    const auto want = [&](const Rows<float>& all) { return rows > 0 ? all : Rows<float>{}; };
    const KeyedTensor<float, Space> x({{"a", "none", "b"}, {1, 0, 2}}, take({1, 2, 3, 4, 5, 6}, 3));
    const KeyedTensor<float, Space> y({{"c", "d"}, {1, 1}}, take({7, 8, 9, 10}, 2));
    const std::vector<Keys> groups{{"c", "b", "none"}, {}, {"b", "a", "b"}};
    const auto parts = regroup<float>(exec, {x, y}, groups);
    REQUIRE(parts.size() == 3);
    CHECK(parts[0].keys() == groups[0]);
    CHECK(to_rows(exec, parts[0].values()) == want({{7, 2, 3}, {9, 5, 6}}));
    CHECK(to_rows(exec, parts[1].values()) == want({{}, {}}));
    CHECK(to_rows(exec, parts[2].values()) == want({{2, 3, 1, 2, 3}, {5, 6, 4, 5, 6}}));

    CHECK(to_rows(exec, regroup(exec, parts, {{"a", "c"}})[0].values()) == want({{1, 7}, {4, 9}}));

    const RegroupPlan plan({x.columns(), y.columns()}, groups);
    auto grad_x = test::poisoned(exec, rows, 3), grad_y = test::poisoned(exec, rows, 2);
    regroup_backward<float>(exec, plan, {parts[0].values(), parts[1].values(), parts[2].values()},
                            {grad_x, grad_y});
    CHECK(to_rows(exec, grad_x) == want({{1, 6, 9}, {4, 15, 18}}));
    CHECK(to_rows(exec, grad_y) == want({{7, 0}, {9, 0}}));
    CHECK_ERROR(KeyError, regroup<float>(exec, {x, y}, {{"e"}}), "no key 'e'");
    CHECK_ERROR(KeyError, regroup<float>(exec, {x, x}, {{"a"}}), "positions 0 and 3");
    CHECK_ERROR(ShapeError, regroup<float>(exec, plan, {x.values(), x.values()}, {}), "input 1");
  }
  CHECK(regroup<float>(exec, {}, {}).empty());
}

TEST_CASE_METHOD(Fixture, "offsets that lie are reported by every operation, and do no harm") {
  const auto values = to_backend(exec, F(50, 1));
  const auto ids = to_backend(exec, V(50, 1));
  const auto dense = matrix(F(3, 1), 3, 1);
  for (const V& lies : {V{0, 40, 20, 50}, V{0, 20, 40, 51}, V{-1, 20, 40, 50},
                        V{0, INT64_MAX, INT64_MIN, 50}, V{50, 40, 20, 0}}) {
    CAPTURE(lies);
    const auto offsets = to_backend(exec, lies);
    const JaggedView x(values, offsets);
    const KeyedJaggedView batch({"a"}, JaggedView(ids, offsets));
    auto out = to_backend(exec, F(50));
    auto positions = to_backend(exec, V(50));
    const Capacity room{200};
#define CHECK_REPORTED(...) CHECK_KERNEL_ERROR(exec, OffsetError, (__VA_ARGS__), "offsets")
    CHECK_REPORTED(validate(exec, batch));
    CHECK_REPORTED(lengths(exec, x));
    CHECK_REPORTED(permute(exec, batch, {0, 0}, room));
    CHECK_REPORTED(select_samples(exec, batch, {0, 1, 2}, room));
    CHECK_REPORTED(truncate_bags(exec, x, 30, room));
    CHECK_REPORTED(select_values(exec, x, ids, room));
    CHECK_REPORTED(select_bags_backward(exec, x, {0, 1, 2}, matrix(F(200), 200, 1), out));
    CHECK_REPORTED(positions_in_bags(exec, offsets, positions));
    CHECK_REPORTED(segment_sum(exec, x));
    CHECK_REPORTED(segment_reduce_backward(exec, x, Reduction::max, dense, out));
    CHECK_REPORTED(to_padded(exec, x, 30));
    CHECK_REPORTED(from_padded(exec, dense, offsets, out));
    CHECK_REPORTED(add_dense(exec, x, dense, out));
    CHECK_REPORTED(add_to_padded(exec, x, dense));
    CHECK_REPORTED(softmax(exec, x, out));
    CHECK_REPORTED(jagged_dense_bmm(exec, x, dense, out));
    CHECK_REPORTED(jagged_jagged_bmm(exec, x, values));
    CHECK_REPORTED(bucketize(exec, batch, Buckets::cyclic(3)));
    CHECK_REPORTED(unique(exec, batch, {0}, {9}, positions, room));
    CHECK_REPORTED(check_ids(exec, batch, {9}));
#undef CHECK_REPORTED
  }
  if constexpr (!std::same_as<Space, Host>) {
    CHECK_KERNEL_ERROR(exec, OffsetError, validate(exec, abc.with_totals({0, 2, 2, 4})),
                       "was told 2");
  }
}

}  // namespace cases_test
