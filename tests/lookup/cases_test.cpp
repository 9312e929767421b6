// Small inputs on which lookups tend to go wrong.
#include <numeric>

#include "support/tables.hpp"

namespace lookup_cases_test {

using namespace jagged;
using test::Batch;
using test::numbered_rows;
using test::Placed;
using test::Plan;
using test::Space;
using R = test::Rows<float>;
using V = std::vector<Index>;

/// Looks every key of `batch` up in one table.
template <class T, class Id, class Offset>
R pool(const test::Exec& exec, const MatrixView<T, Space>& table,
       const KeyedJaggedView<Id, Space, Offset>& batch, Pooling pooling = Pooling::sum,
       BadIds bad_ids = BadIds::error) {
  std::vector<Feature> features;
  for (const std::string& key : batch.keys()) features.push_back({key, 0, pooling});
  const Plan<T> plan(exec, {{table, "A"}}, features, batch.keys(), bad_ids);
  auto out = test::poisoned(exec, batch.stride(), plan.columns().size());
  pooled_lookup(exec, plan, batch, out);
  return test::to_rows(exec, out);
}

struct Fixture {
  test::Exec exec = test::each_executor();
  Placed<float> table{exec, numbered_rows(), 2};

  /// Offsets that no constructor has checked.
  template <class Offset = Index>
  R pool_unchecked(const V& ids, const std::vector<Offset>& offsets) {
    const auto values = test::to_backend(exec, ids);
    const auto bounds = test::to_backend(exec, offsets);
    return pool(exec, table.view(), KeyedJaggedView({"a"}, JaggedView(values, bounds)));
  }
};

TEST_CASE_METHOD(Fixture, "no samples, no features, no tables, no rows") {
  const auto batch = Batch::from_lengths({"a", "b"}, {}, {}).to(exec);
  const Plan<> plan(exec, {table.view()}, {{"a", 0}, {"b", 0}}, batch.keys());
  const auto pooled = pooled_lookup(exec, plan, batch).to_host(exec);
  CHECK(pooled.values().rows() == 0);
  CHECK(pooled.values().cols() == 4);
  CHECK(pooled["b"].cols() == 2);

  const auto empty_bags = Batch::from_lengths({"a"}, {}, {0, 0}).to(exec);
  const auto nothing = pooled_lookup(exec, Plan<>(exec, {}, {}, {"a"}), empty_bags).to_host(exec);
  CHECK(nothing.values().rows() == 2);
  CHECK(nothing.values().cols() == 0);

  const MatrixView<float, Space> no_rows(nullptr, 0, 300);
  CHECK(pool(exec, no_rows, empty_bags) == R(2, std::vector<float>(300)));
  CHECK_ERROR(IndexError, pool(exec, no_rows, Batch::from_lengths({"a"}, {0}, {1}).to(exec)),
              "0 rows");
}

TEST_CASE_METHOD(Fixture, "a mean of empty bags, first, in the middle and last, is zero") {
  const auto batch = Batch::from_lengths({"a"}, {1, 3, 4}, {0, 2, 0, 0, 1, 0}).to(exec);
  CHECK(pool(exec, table.view(), batch, Pooling::mean) ==
        R{{0, 0}, {21, 22}, {0, 0}, {0, 0}, {41, 42}, {0, 0}});
}

TEST_CASE_METHOD(Fixture, "a weighted mean divides by the length") {
  const auto batch = Batch::from_lengths({"a"}, {0, 1}, {2}, {3, 5}).to(exec);
  CHECK(pool(exec, table.view(), batch, Pooling::mean) == R{{29, 33}});
}

TEST_CASE_METHOD(Fixture, "offsets that lie are reported, and spare ids are ignored") {
  const V ids{0, 1, 2, 3, 4};
  CHECK(pool_unchecked(ids, {0, 2, 3}) == R{{12, 14}, {21, 22}});
  CHECK_ERROR(OffsetError, pool_unchecked(ids, {0, 2, 7}), "key 'a'", "sample 1", "2 to 7",
              "5 ids");
  CHECK_ERROR(OffsetError, pool_unchecked(ids, {0, 4, 2, 5}), "sample 1", "4 to 2");
  CHECK_ERROR(OffsetError, pool_unchecked(ids, {-1, 2}), "sample 0", "-1 to 2");
  CHECK_ERROR(OffsetError, pool_unchecked(ids, {0, INT64_MAX, INT64_MIN, 5}), "no range");
  CHECK_ERROR(OffsetError, pool_unchecked({}, {0, 1}), "0 ids");

  V many(20001);
  for (Index i = 0; i < std::ssize(many); ++i) many[i] = i;
  many[12345] = 1 << 30;
  CHECK_ERROR(OffsetError, pool_unchecked(V(20000), many), "1073741824");
}

TEST_CASE_METHOD(Fixture, "one offset that lies is found wherever it is, in 32 bits or 64") {
  constexpr int bags = 139;  // a CPU checks 128 at a time, in blocks of 8 and then singly
  const auto check = [&]<class Offset>(Offset /*type*/) {
    using Limits = std::numeric_limits<Offset>;
    for (const int at : {0, 1, 7, 8, 9, 127, 128, 129, 136, 137, bags}) {
      for (const Offset lie : {Offset{-1}, Offset{bags + 1}, Limits::max(), Limits::min()}) {
        CAPTURE(at, lie);
        std::vector<Offset> offsets(bags + 1);
        std::iota(offsets.begin(), offsets.end(), 0);
        offsets[at] = lie;
        CHECK_ERROR(OffsetError, pool_unchecked(V(bags), offsets), std::to_string(lie));
      }
    }
  };
  check(std::int32_t{});
  check(std::int64_t{});
}

TEST_CASE_METHOD(Fixture, "an id just outside a table never reaches its neighbour") {
  R both = numbered_rows(3);
  for (const auto& row : numbered_rows(3, 2, 100)) both.push_back(row);
  Placed<float> memory(exec, both, 2);
  const auto a = memory.view().block(0, 0, 3, 2);

  for (const Index id : {Index{3}, Index{-1}, Index{1} << 32, INT64_MAX, INT64_MIN}) {
    const auto batch = Batch::from_lengths({"k"}, {0, 1, id}, {1, 2}).to(exec);
    CHECK_ERROR(IndexError, pool(exec, a, batch), "key 'k'", "table 'A'", "sample 1", "position 1",
                "id " + std::to_string(id), "3 rows");
    CHECK(test::to_vector(exec, batch.values()) == V{0, 1, id});
    CHECK(exec.take_skipped_id_count() == 0);

    CHECK(pool(exec, a, batch, Pooling::sum, BadIds::skip) == R{{1, 2}, {11, 12}});
    CHECK(pool(exec, a, batch, Pooling::mean, BadIds::skip) == R{{1, 2}, {5.5, 6}});
    CHECK(exec.take_skipped_id_count() == 2);
  }
  CHECK(test::to_rows(exec, memory.view()) == both);
}

TEST_CASE_METHOD(Fixture, "a skipped id counts once in a wide table, and its weight is not read") {
  Placed<float> wide(exec, numbered_rows(5, 700), 700);
  const auto batch = Batch::from_lengths({"a"}, {9, 1, -1}, {3}, {NAN, 1, INFINITY}).to(exec);
  CHECK(pool(exec, wide.view(), batch, Pooling::sum, BadIds::skip)[0] == numbered_rows(5, 700)[1]);
  CHECK(exec.take_skipped_id_count() == 2);
}

TEST_CASE("a row that starts 2^31 elements into its table") {
  const auto exec = test::each_executor();
  constexpr Index last = 1 << 24;
  Matrix<Half, Space> table(exec, last + 1, 128, uninitialized);  // 4 GiB, nearly all untouched
  fill(exec, table.view().row(0), 0);
  fill(exec, table.view().row(last), 1);
  const R ones{std::vector<float>(128, 1)};
  using Narrow = KeyedJaggedTensor<std::int32_t>;
  CHECK(pool(exec, table.view(), Narrow::from_lengths({"a"}, {0, last}, {2}).to(exec)) == ones);
  CHECK(pool(exec, table.view(), Batch::from_lengths({"a"}, {0, last}, {2}).to(exec)) == ones);
}

TEST_CASE_METHOD(Fixture, "70,000 bags, and 70,000 keys") {
  constexpr Index count = 70000;
  V ids;
  std::vector<std::string> keys;
  std::vector<float> expected;
  for (Index j = 0; j < count; ++j) {
    ids.push_back(j % 5);
    keys.push_back("k" + std::to_string(j));
    expected.insert(expected.end(),
                    {static_cast<float>(j % 5 * 10 + 1), static_cast<float>(j % 5 * 10 + 2)});
  }
  for (const Keys& names : {Keys{"a"}, Keys(keys)}) {
    std::vector<float> actual;
    for (const auto& row :
         pool(exec, table.view(), Batch::from_lengths(names, ids, V(count, 1)).to(exec))) {
      actual.insert(actual.end(), row.begin(), row.end());
    }
    CHECK((actual == expected));
  }
}

TEMPLATE_TEST_CASE("odd widths in buffers that start off a vector boundary", "", float, Half) {
  const auto exec = test::each_executor();
  const auto batch = Batch::from_lengths({"a", "b", "c"}, {1, 2, 4, 0, 0}, {2, 1, 2}).to(exec);
  const auto run = [&](const V& dims) {
    std::vector<Placed<TestType>> tables;
    for (const Index dim : dims) tables.emplace_back(exec, numbered_rows(5, dim), dim, 1);
    const Plan<TestType> plan(exec, {tables[0].view(), tables[1].view(), tables[2].view()},
                              {{"a", 0}, {"b", 1}, {"c", 2}}, batch.keys());
    const Index cols = plan.columns().size();
    Placed<TestType> out(exec, R(2, std::vector<float>(cols, -1)), cols, 1);
    pooled_lookup(exec, plan, batch, out.view().block(0, 0, 1, cols));
    const R rows = test::to_rows(exec, out.view());
    CHECK(out.guards_intact(exec));
    CHECK(rows[1] == std::vector<float>(cols, -1));
    return rows[0];
  };
  CHECK(run({3, 1, 5}) == std::vector<float>{32, 34, 36, 41, 2, 4, 6, 8, 10});
  CHECK(run({4, 4, 4}) == std::vector<float>{32, 34, 36, 38, 41, 42, 43, 44, 2, 4, 6, 8});
}

TEMPLATE_TEST_CASE("long bags of 16-bit rows are summed in fp32", "", Half, BFloat16) {
  const auto exec = test::each_executor();
  Placed<TestType> one(exec, {{1}}, 1);
  const auto batch = Batch::from_lengths({"a"}, V(4096), {4096}).to(exec);
  CHECK(pool(exec, one.view(), batch) == R{{4096}});
  CHECK(pool(exec, one.view(), batch, Pooling::mean) == R{{1}});
}

TEST_CASE("a mean of large fp16 values does not overflow") {
  const auto exec = test::each_executor();
  Placed<Half> table(exec, {{60000}}, 1);
  const Plan<Half> plan(exec, {table.view()}, {{"a", 0, Pooling::mean}}, {"a"});
  const auto batch = Batch::from_lengths({"a"}, {0, 0}, {2}).to(exec);
  CHECK(pooled_lookup<Half>(exec, plan, batch).to_host(exec)["a"](0, 0) == 60000);
}

TEST_CASE_METHOD(Fixture, "the same buffers with new lengths give new results") {
  auto batch = Batch::from_lengths({"a"}, {1, 2, 3}, {2, 0, 1}).to(exec);
  const Plan<> plan(exec, {table.view()}, {{"a", 0}}, batch.keys());
  auto out = test::poisoned(exec, 3, 2);
  pooled_lookup(exec, plan, batch, out);
  CHECK(test::to_rows(exec, out) == R{{32, 34}, {0, 0}, {31, 32}});
  copy(exec, V{0, 0, 1, 3}, batch.mutable_offsets());
  pooled_lookup(exec, plan, batch, out);
  CHECK(test::to_rows(exec, out) == R{{0, 0}, {11, 12}, {52, 54}});
}

TEST_CASE_METHOD(Fixture, "plans and calls that do not fit are refused") {
  const TableView<Space> users(table.view(), "users");
  CHECK_ERROR(KeyError, Plan<>(exec, {users}, {{"a", 0}}, {"b", "c"}),
              "table 'users' needs key 'a'", "['b', 'c']");
  CHECK_ERROR(KeyError, Plan<>(exec, {users}, {{"a", 0}}, {"a", "a"}), "positions 0 and 1");
  CHECK_ERROR(IndexError, Plan<>(exec, {users}, {{"a", 1}}, {"a"}), "table 1 of 1");
  CHECK_ERROR(ShapeError, Plan<Half>(exec, {users}, {{"a", 0}}, {"a"}), "'users' is fp32");
  CHECK_ERROR(ShapeError, Plan<>(exec, {table.view().block(0, 0, 5, 0)}, {{"a", 0}}, {"a"}),
              "width 0");

  const Plan<> plan(exec, {users}, {{"a", 0}}, {"a", "b"});
  auto out = test::poisoned(exec, 1, 2);
  CHECK_ERROR(KeyError,
              pooled_lookup(exec, plan, Batch::from_lengths({"b", "a"}, {}, {0, 0}).to(exec), out),
              "has 'b' at position 0", "bound to 'a'");
  CHECK_ERROR(ShapeError,
              pooled_lookup(exec, plan, Batch::from_lengths({"a", "b"}, {}, V(4)).to(exec), out),
              "is 1 x 2", "must be 2 x 2");
}

template <class Id, class In>
concept CanLookUp = requires(test::Exec exec, Plan<> plan, const KeyedJaggedView<Id, In>& batch) {
  pooled_lookup(exec, plan, batch);
};
static_assert(CanLookUp<Index, Space>);
static_assert(!CanLookUp<float, Space>);
static_assert(!CanLookUp<Index, std::conditional_t<std::same_as<Space, Host>, Device, Host>>);

}  // namespace lookup_cases_test
