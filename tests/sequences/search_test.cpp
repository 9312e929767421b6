// The search of a table, against a sort of all products. Those are exact, and often tie.
#include <numeric>

#include <jagged/sequences.hpp>

#include "support/cached.hpp"
#include "support/nested_bags.hpp"

namespace search_test {

using namespace jagged;
using test::Exec, test::Rows, test::Space;
using V = std::vector<Index>;
using Found = Rows<std::pair<Index, float>>;

Found found_in(const Exec& exec, const JaggedView<Index, Space>& result) {
  const auto host = result.to_host(exec);
  Found found(host.size());
  for (Index q = 0; q < host.size(); ++q) {
    for (Index i = host.extent(q).first; i < host.extent(q).last; ++i)
      found[q].emplace_back(host.values()[i], host.weights()[i]);
  }
  return found;
}

Found model(const Rows<float>& table, const Rows<float>& queries, Index k,
            const Rows<Index>& excluded) {
  Found found(queries.size());
  for (std::size_t q = 0; q < queries.size(); ++q) {
    for (Index row = 0; row < std::ssize(table); ++row) {
      if (!excluded.empty() && std::ranges::count(excluded[q], row) > 0) continue;
      found[q].emplace_back(
          row, std::inner_product(table[row].begin(), table[row].end(), queries[q].begin(), 0.0f));
    }
    std::ranges::stable_sort(found[q], std::greater(), &std::pair<Index, float>::second);
    found[q].resize(std::min(found[q].size(), static_cast<std::size_t>(k)));
  }
  return found;
}

/// From -1 to `top - 1`, both of which each row has: quantized to as many codes, it loses nothing.
Rows<float> random_rows(Index rows, Index dim, Index top, reference::Random& random) {
  Rows<float> table(rows, std::vector<float>(dim));
  for (auto& row : table) {
    for (float& x : row) x = static_cast<float>(random.between(0, top) - 1);
    if (dim > 2) row[0] = -1, row[dim - 1] = static_cast<float>(top - 1);
  }
  return table;
}

void check(const Exec& exec, Index rows, Index dim, Index count, Index k, Format format,
           Index seed) {
  CAPTURE(rows, dim, count, k, format, seed);
  reference::Random random(seed);
  const Rows<float> table = random_rows(
                        rows, dim, is_quantized(format) ? (1 << bits_per_value(format)) - 1 : 3,
                        random),
                    queries = random_rows(count, dim, 2, random);
  test::Placed<float> weights(exec, table, dim, 1, 3), asked(exec, queries, dim, 3, 1);
  const Table<Space> stored = format == Format::fp32 ? Table<Space>(weights.view(), nullptr)
                                                     : quantize(exec, weights.view(), {format});
  const Found expected = model(table, queries, k, {});
  EXPECT_EQUAL(found_in(exec, search(exec, stored, asked.view(), k)), expected);

  Rows<Index> excluded(count);
  for (Index q = 0; q < count; ++q) {
    for (const auto& [id, score] : expected[q])
      excluded[q].insert(excluded[q].end(), random.below(3), id);
  }
  const auto seen =
      JaggedTensor<Index>::from_lengths(reference::flatten(excluded), reference::lengths(excluded));
  EXPECT_EQUAL(
      found_in(exec, search(exec, stored, asked.view(), k, seen.to(exec), Capacity{count * k})),
      model(table, queries, k, excluded));
}

TEST_CASE("every small table is searched") {
  const Exec exec = test::make_executor();
  reference::each_list(
      3, [&](const V& sizes) { check(exec, sizes[0], 2, sizes[1], sizes[2], Format::fp32, 1); });
}

TEST_CASE("a table of any format and width is searched, by few queries and by many") {
  const Exec exec = test::each_executor();
  Index seed = 0;
  for (const Format format :
       {Format::fp32, Format::fp16, Format::bf16, Format::int8, Format::int4, Format::int2}) {
    const Index dim = 36 + (bits_per_value(format) < 4 ? 0 : bits_per_value(format) == 4 ? 2 : 3);
    check(exec, 333, dim, 2, 5, format, ++seed);
    check(exec, 200, dim, 7, 3, format, ++seed);
  }
  check(exec, 130, 3, 70, 2, Format::fp32, ++seed);
  check(exec, 70, 64, 1, 1000, Format::fp32, ++seed);
}

TEST_CASE("thousands of rows are found among many that tie, at any width") {
  const Exec exec = test::make_executor();
  check(exec, 70'000, 3, 2, 40, Format::fp32, 1);
  check(exec, 5'000, 4, 1, 2'100, Format::fp16, 2);
  for (const Format format : {Format::fp32, Format::bf16, Format::int4})
    check(exec, 300, 132, 17, 65, format, 3);
}

TEST_CASE("scores that differ in only their last bits are told apart") {
  const Exec exec = test::each_executor();
  reference::Random random(1);
  Rows<float> rows(3'000, {1, 0, 0, 0});
  for (auto& row : rows) row[0] += std::ldexp(static_cast<float>(random.below(5'000)), -23);
  const Rows<float> queries{{1, 0, 0, 0}, {-1, 0, 0, 0}};
  test::Placed<float> table(exec, rows, 4), asked(exec, queries, 4);
  EXPECT_EQUAL(found_in(exec, search(exec, table.view(), asked.view(), 70)),
               model(rows, queries, 70, {}));
}

TEST_CASE("the best of fewer are the first of more, even where the order of a sum matters") {
  const Exec exec = test::each_executor();
  Rows<float> rows(33, {0, 0, 0, 0});
  rows[0] = {1e8f, 1, -1e8f, 1}, rows[32] = {1.5f, 0, 0, 0};
  test::Placed<float> table(exec, rows, 4),
      queries(exec, Rows<float>(GENERATE(1, 5), {1, 1, 1, 1}), 4);
  const auto best = [&](Index k) {
    return found_in(exec, search(exec, table.view(), queries.view(), k))[0][0];
  };
  CHECK(best(1) == best(2));
}

#ifndef JAGGED_GPU_COMPILER
TEST_CASE("more queries and rows than are ranked at a time") {
  const Exec exec = test::each_thread_count();
  Matrix<float> table(exec, 4'200'000, 1), queries(exec, 65, 1);
  table(4'199'999, 0) = table(4'199'998, 0) = table(9, 0) = 1, table(7, 0) = -1;
  queries(0, 0) = 1, queries(64, 0) = -2;
  V lengths(65);
  lengths[0] = 1;
  const auto seen = JaggedTensor<Index>::from_lengths({4'199'998}, lengths);
  const Found found = found_in(exec, search(exec, table, queries, 3, seen));
  CHECK(found[0] == Found::value_type{{9, 1}, {4'199'999, 1}, {0, 0}});
  CHECK(found[64] == Found::value_type{{7, 2}, {0, 0}, {1, 0}});
}
#endif

TEST_CASE("a search ranks NaN after minus infinity, and never finds the padding id") {
  const Exec exec = test::each_executor();
  Rows<float> rows(70, {NAN});
  rows[40] = {-INFINITY}, rows[69] = {-5}, rows[1] = {9};
  test::Placed<float> table(exec, rows, 1), queries(exec, Rows<float>(GENERATE(1, 5), {1}), 1);
  const auto found = found_in(
      exec, search(exec, TableView(table.view()).with_padding_id(1), queries.view(), 4))[0];
  REQUIRE(found.size() == 4);
  CHECK(V{found[0].first, found[1].first, found[2].first, found[3].first} == V{69, 40, 0, 2});
  CHECK((found[1].second == -INFINITY && std::isnan(found[2].second)));
}

TEST_CASE("a search finds and excludes raw ids, skips empty rows, and sees a cache's rows") {
  const Exec exec = test::make_executor();
  test::Trainer<Sgd> trainer(exec, {test::cached(test::mapped("t", 300), Placement::managed, 16)});
  const test::Ids ids{-7, INT64_MAX, 1'000'000'007, 0};
  trainer.train(ids), trainer.train({-7});
  const Rows<float> rows = trainer.look_up(ids), query{{1, 0, 0, 0}};
  test::Placed<float> asked(exec, query, 4);
  Found expected = model(rows, query, 9, {{2}});
  for (auto& [id, score] : expected[0]) id = ids[id];
  const auto seen = JaggedTensor<Index>::from_lengths({1'000'000'007, 55}, {2}).to(exec);
  CHECK(found_in(exec, search(exec, trainer.tables, "t", asked.view(), 9, seen)) == expected);
  const auto padded = trainer.tables.tables()[0].with_padding_id(1'000'000'007);
  CHECK(found_in(exec, search(exec, padded, asked.view(), 9)) == expected);
}

TEST_CASE("a search's errors name the argument or the query") {
  const Exec exec = test::make_executor();
  const Matrix<float, Space> table(exec, 5, 2), queries(exec, 2, 2), wide(exec, 2, 3);
  const auto seen = JaggedTensor<Index>::from_lengths({1, 5}, {1, 1}).to(exec);
  CHECK_ERROR(ShapeError, search(exec, table, wide, 1), "queries have width 3, but the table 2");
  CHECK_ERROR(ShapeError, search(exec, table, queries, -1), "search: k");
  CHECK_ERROR(ShapeError, search(exec, table, table, 1, seen), "2 bags to exclude for 5 queries");
  CHECK_KERNEL_ERROR(exec, IndexError, search(exec, table, queries, 1, seen),
                     "query 1 excludes id 5");
  CHECK_KERNEL_ERROR(exec, CapacityError, search(exec, table, queries, 3, Capacity{5}),
                     "room for 6");
}

}  // namespace search_test
