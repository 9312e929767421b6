#include <cmath>

#include "support/tables.hpp"

namespace collection_test {

using namespace jagged;
using test::Batch;
using test::Space;
using R = test::Rows<float>;
using Collection = EmbeddingBagCollection<float, Space>;

TEST_CASE("features share tables, tables share features, and keys come in any order") {
  const auto exec = test::each_executor();
  Collection made(exec,
                  {{.name = "t", .rows = 5, .dim = 2, .features = {"a", "b"}},
                   {.name = "u", .rows = 5, .dim = 5, .features = {"b"}, .pooling = Pooling::mean},
                   {.name = "own", .rows = 5, .dim = 1}});
  for (const TableConfig& config : made.configs()) {
    test::Placed<float> rows(exec, test::numbered_rows(5, config.dim), config.dim);
    copy(exec, rows.view(), made.weights(config.name));
  }
  const Collection tables = std::move(made);
  CHECK(tables.keys() == Keys{"a", "b", "own"});

  const R expected{{1, 2, 32, 34, 16, 17, 18, 19, 20, 41}};
  for (const Batch& batch :
       {Batch::from_lengths({"a", "b", "own"}, {0, 1, 2, 4}, {1, 2, 1}),
        Batch::from_lengths({"own", "extra", "b", "a"}, {4, 99, 1, 2, 0}, {1, 1, 2, 1})}) {
    const auto pooled = tables.forward(exec, batch.to(exec));
    CHECK(pooled.keys() == Keys{"a", "b@t", "b@u", "own"});
    CHECK(test::to_rows(exec, pooled.values()) == expected);

    auto out = test::poisoned<Half>(exec, 1, 10);
    tables.forward(exec, batch.to(exec), out);
    CHECK(test::to_rows(exec, out) == expected);
  }
  CHECK_ERROR(KeyError, tables.forward(exec, Batch::from_lengths({"a", "own"}, {}, {}).to(exec)),
              "table 't' needs key 'b'");
  CHECK_ERROR(KeyError, tables.weights("v"), "no table 'v'");
}

TEST_CASE("initial weights depend on seed, name, row and column alone") {
  const auto exec = test::each_thread_count();
  const TableConfig config{.name = "t", .rows = 2500, .dim = 21};
  const auto weights = [&](const std::vector<TableConfig>& configs, const char* name,
                           std::uint64_t seed) {
    return test::to_rows(exec, Collection(exec, configs, {.seed = seed}).weights(name));
  };
  const R first = weights({config}, "t", 0);
  const cpu::Executor host;
  const EmbeddingBagCollection<float> on_host(host, {config});
  Index different = 0;
  double sum = 0, squares = 0, largest = 0;
  for (Index r = 0; r < config.rows; ++r) {
    for (Index c = 0; c < config.dim; ++c) {
      const double x = first[r][c];
      different += on_host.weights("t")(r, c) != x;
      sum += x, squares += x * x, largest = std::max(largest, std::abs(x));
    }
  }
  CHECK(different == 0);
  const double count = 2500 * 21, bound = 0.02;
  CHECK(largest < bound);
  CHECK(std::abs(sum / count) < bound / 100);
  CHECK(std::abs(squares / count / (bound * bound / 3) - 1) < 0.02);

  const TableConfig other{.name = "other", .rows = 2500, .dim = 21};
  CHECK((weights({other, config}, "t", 0) == first));
  CHECK(weights({other, config}, "other", 0)[0] != first[0]);
  CHECK(weights({config}, "t", 1)[0] != first[0]);
  CHECK(weights({{.name = "t", .rows = 2, .dim = 3, .init_bound = 0.02f}}, "t", 0)[1][2] ==
        first[1][2]);
  CHECK(weights({{.name = "t", .rows = 1, .dim = 2, .init_bound = 0.0f}}, "t", 0) == R{{0, 0}});
}

TEST_CASE("16-bit collections of odd widths look up their own rows") {
  const auto exec = test::each_executor();
  const EmbeddingBagCollection<Half, Space> tables(
      exec, {{.name = "a", .rows = 4, .dim = 13}, {.name = "b", .rows = 4, .dim = 3}},
      {.bad_ids = BadIds::skip});
  const auto pooled =
      tables.forward(exec, Batch::from_lengths({"a", "b"}, {3, 4, 3}, {2, 1}).to(exec));
  for (const char* name : {"a", "b"}) {
    CHECK(test::to_rows(exec, pooled[name])[0] == test::to_rows(exec, tables.weights(name))[3]);
  }
  CHECK(exec.take_skipped_id_count() == 1);
}

TEST_CASE("a collection of no tables pools to no columns") {
  const auto exec = test::make_executor();
  const auto pooled =
      Collection(exec, {}).forward(exec, Batch::from_lengths({"a"}, {1}, {1, 0}).to(exec));
  CHECK(pooled.values().rows() == 2);
  CHECK(pooled.keys().empty());
}

TEST_CASE("bad configurations are refused by table") {
  const auto exec = test::make_executor();
  const auto make = [&](const std::vector<TableConfig>& configs) { Collection(exec, configs); };
  CHECK_ERROR(ShapeError, make({{"t", 5, 0}}), "table 't' is 5 x 0");
  CHECK_ERROR(ShapeError, make({{"t", -5, 1}}), "table 't' is -5 x 1");
  CHECK_ERROR(ShapeError, make({{"", 5, 1}}), "needs a name");
  CHECK_ERROR(ShapeError, make({{"t", 5, 1, {}, Pooling::sum, NAN}}), "init_bound");
  CHECK_ERROR(KeyError, make({{"t", 5, 1}, {"t", 5, 1}}), "two tables are named 't'");
  CHECK_ERROR(KeyError, make({{"t", 5, 1, {"a", "a"}}}), "feature 'a' twice");
  CHECK_ERROR(OverflowError, make({{"t", INT64_MAX, 64}}), "table 't'", "64 bits");
#ifndef __SANITIZE_ADDRESS__  // which aborts instead
  CHECK_ERROR(OutOfMemory, make({{"t", Index{1} << 50, 64}}), "table 't'", "288230376151711744");
#endif
}

}  // namespace collection_test
