// How a SparseGradient grows.
#include <map>
#include <numeric>

#include "support/tables.hpp"

namespace sparse_gradient_test {

using namespace jagged;
using namespace test;

TEST_CASE("any number of additions give each row's sum, whenever they are read") {
  const Exec exec = each_thread_count();
  const Index other_dim = GENERATE(4, 6);
  EmbeddingBagCollection<float, Space> tables(
      exec, {{.name = "a", .rows = 40, .dim = 4, .init_bound = 0},
             {.name = "b", .rows = 9, .dim = other_dim, .init_bound = 0}});
  SparseGradient sum(exec, tables);
  reference::Random random(5);
  std::map<Index, float> expected[2];
  const auto check = [&] {
    std::vector<Index> rows;
    Rows<float> values;
    for (const Index t : {0, 1}) {
      for (const auto& [row, total] : expected[t]) {
        rows.push_back(row);
        values.emplace_back(t == 0 ? 4 : other_dim, total).resize(other_dim);
      }
    }
    const auto offsets = to_vector(exec, sum.rows().offsets());
    REQUIRE(offsets == std::vector<Index>{0, std::ssize(expected[0]), std::ssize(rows)});
    CHECK(to_vector(exec, sum.rows().values().subspan(0, offsets[2])) == rows);
    CHECK(to_rows(exec, sum.values().bags().value_rows().block(0, 0, offsets[2], other_dim)) ==
          values);
  };
  for (int batch = 1; batch <= 23; ++batch) {
    const std::vector<Index> ids{random.below(40), random.below(40), random.below(9)};
    const auto g = static_cast<float>(batch);
    sum.add(exec, tables, Batch::from_lengths({"a", "b"}, ids, {2, 1}).to(exec),
            Placed<float>(exec, {std::vector(4 + other_dim, g)}, 4 + other_dim).view());
    expected[0][ids[0]] += g, expected[0][ids[1]] += g, expected[1][ids[2]] += g;
    if (batch % 3 != 0) check();
  }
  sum.add(exec, sum);
  for (auto& table : expected) {
    for (auto& entry : table) entry.second *= 2;
  }
  check();
  Optimizer(exec, tables, Sgd{1}).step(exec, tables, sum);
  for (const auto& [row, total] : expected[1])
    CHECK(to_rows(exec, tables.weights("b"))[row] == std::vector(other_dim, -total));
}

TEST_CASE("n additions merge rows in proportion to n") {
  const Exec exec = make_executor();
  const EmbeddingBagCollection<float, Space> tables(exec, {{"a", 1000, 1}});
  SparseGradient sum(exec, tables);
  const auto& parts = detail::Access::parts(sum);
  Index merged = 0;
  for (Index row = 0; row < 100; ++row) {
    sum.add(exec, tables, Batch::from_lengths({"a"}, {row}, {1}).to(exec),
            Matrix<float, Space>(exec, 1, 1));
    merged += parts.used == 1 ? parts.parts.front().count : 0;
  }
  CHECK(merged >= 64);
  CHECK(merged <= 200);
}

TEST_CASE("a wide table that is not used costs a gradient no memory") {
  const auto bytes_beside = [](Index dim) {
    const auto memory = std::make_shared<CountingResource>();
    Options options;
    options.results = options.scratch = memory;
    const Exec exec = make_executor(options);
    EmbeddingBagCollection<float, Space> tables(exec, {{"a", 20000, 8}, {"unused", 1, dim}});
    Optimizer optimizer(exec, tables, Sgd{});
    std::vector<Index> ids(20000);
    std::iota(ids.begin(), ids.end(), 0);
    const auto batch = Batch::from_lengths({"a", "unused"}, ids, {20000, 0}).to(exec);
    const Index before = memory->live_bytes;
    const auto gradient = backward(exec, tables, batch, Matrix<float, Space>(exec, 1, 8 + dim));
    optimizer.step(exec, tables, gradient);
    return memory->live_bytes - before;
  };
  CHECK(bytes_beside(512) <= 4 * bytes_beside(8));
}

}  // namespace sparse_gradient_test
