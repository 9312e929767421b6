// What a cache moves, what it shows, and what it refuses.
#include "support/cached.hpp"

namespace cache_test {

using namespace jagged;
using test::Ids, test::ids_from, test::Space, test::Twins;

TEST_CASE("it counts what it moves, and lookups write nothing back") {
  const test::Exec exec = test::make_executor();
  Twins twins(exec, {"t", 100, 4}, test::each_backing(), 8);
  twins.own.look_up({1, 2, 2, 3});
  twins.own.look_up({3, 2, 9});
  CHECK((twins.stats().hits == 3 && twins.stats().misses == 4 && twins.stats().bytes_read == 64));
  twins.own.look_up(ids_from(20, 8));
  CHECK((twins.stats().misses == 12 && twins.stats().bytes_written == 0));

  twins.train({20, 21});
  twins.own.look_up(ids_from(22, 6));
  twins.own.look_up({50, 51});  // which take the places of the oldest
  CHECK((twins.stats().misses == 14 && twins.stats().bytes_written == 32));
  CHECK(twins.own.look_up({20, 21}) == twins.plain.look_up({20, 21}));
  CHECK(twins.own.optimizer.read_cache_stats(exec, "t").bytes_read == 2 * 32);
  CHECK(twins.plain.tables.read_cache_stats(exec, "t").misses == 0);
}

TEST_CASE("a prefetch pins nothing, and a row of two batches has one copy") {
  const test::Exec exec = test::make_executor();
  Twins twins(exec, {"t", 100, 4}, test::each_backing(), 4);
  const auto expect = [&](const Ids& ids) {
    prefetch(exec, twins.own.tables, twins.own.optimizer, test::one_each({"t"}, ids).to(exec));
  };
  twins.own.look_up({1, 2});
  expect({2, 3, -1, 100});
  twins.train({1, 2});
  CHECK(twins.own.look_up({2, 3}) == twins.plain.look_up({2, 3}));
  for (Index first = 0; first < 40; first += 4) expect(ids_from(first, 4));
  twins.train({1, 2, 60, 61});
  CHECK(twins.agree());
}

TEST_CASE("a batch that is too large is an error that changes no row") {
  const test::Exec exec = test::make_executor();
  Twins twins(exec, {"t", 100, 4}, test::each_backing(), 40);
  twins.train(ids_from(0, 40));
  const char* const cause =
      "table 't': its cache has 40 rows, but this batch needs 47; raise cache_rows";
  CHECK_ERROR(CapacityError, twins.own.look_up(ids_from(30, 47)), cause);
  CHECK_ERROR(CapacityError, twins.own.step(ids_from(50, 47)), cause);
  CHECK(twins.own.optimizer.read_progress(exec).steps == 1);
  twins.train(ids_from(60, 40));
  CHECK(twins.agree());
}

TEST_CASE("bad ids are named or counted as without a cache, and fetch nothing") {
  const test::Exec exec = test::make_executor();
  const Placement backing = test::each_backing();
  Twins twins(exec, {"t", 100, 4}, backing, 4),
      skipping(exec, {"t", 100, 4}, backing, 4, {.bad_ids = BadIds::skip});
  const char* const cause =
      "sample 1, position 0 in its bag: id 100 is outside the table's 100 rows";
  CHECK_ERROR(IndexError, twins.own.look_up({99, 100}), cause);
  CHECK_ERROR(IndexError, twins.own.look_up({99, 100}), cause);
  CHECK_ERROR(IndexError, twins.own.step({99, 100}), cause);
  CHECK(twins.stats().misses == 1);
  CHECK(twins.agree());

  const auto rows = skipping.own.look_up({-1, 99, 100, 99});
  CHECK(exec.take_skipped_id_count() == 2);
  CHECK(rows == skipping.plain.look_up({-1, 99, 100, 99}));
  skipping.train({-1, 99, 100});
  CHECK((skipping.stats().hits == 1 && skipping.stats().misses == 1));
  CHECK(skipping.agree());
}

TEST_CASE("offsets that lie reach no memory beyond a cache") {
  const test::Exec exec = test::make_executor();
  const Placement backing = test::each_backing();
  const EmbeddingBagCollection<float, Space> tables(
      exec, {test::cached({"a", 900, 4}, backing, 4), test::cached({"b", 900, 4}, backing, 4)},
      {.folder = test::scratch_folder()});
  const auto ids = test::to_backend(exec, std::vector<std::int32_t>{899, 800, 700, 600});
  for (const Ids& lie : {Ids{0, 4, 0, 1}, Ids{0, 9, 2, 4}, Ids{3, 1, 1, 4}, Ids{0, 1, 4, -5}}) {
    const auto offsets = test::to_backend(exec, lie);
    const KeyedJaggedView batch({"a", "unused", "b"},
                                JaggedView<std::int32_t, Space, Index>(ids, offsets));
    CHECK_KERNEL_ERROR(exec, OffsetError, tables.forward(exec, batch), "offsets");
  }
}

TEST_CASE("no view shows stale rows, and what is written through one is seen") {
  const test::Exec exec = test::make_executor();
  Twins<PartialRowwiseAdam> twins(exec, {"t", 100, 4}, test::each_backing(), 8);
  auto& plain = twins.plain;
  auto& own = twins.own;
  twins.train({1, 2});
  CHECK_ERROR(ShapeError, own.tables.weights("t"), "table 't' has a cache", "weights(exec, table)");
  CHECK_ERROR(ShapeError, own.tables.tables()[0].bytes(), "flushed(exec)");
  CHECK_ERROR(ShapeError, own.optimizer.state("t", 0), "state(exec, table, which)");
  CHECK(test::to_rows(exec, own.optimizer.state("t", 1)) == plain.state("t", 1));
  CHECK(twins.agree());
  own.look_up({1, 2});
  CHECK(twins.stats().misses == 2);  // as reading has kept them

  for (auto* trainer : {&own, &plain}) {
    trainer->train({2});
    fill(exec, trainer->tables.weights(exec, "t").row(1), 7);
    fill(exec, trainer->optimizer.state(exec, "t", 0).row(1), 0);
  }
  CHECK(own.look_up({1}) == test::Rows<float>{{7, 7, 7, 7}});
  twins.train({1, 2});
  CHECK(twins.agree());
}

TEST_CASE("a frozen table's rows are neither fetched by a step nor written") {
  RuleGroups<Sgd> rules;
  rules.add({"t"}, Frozen{}), rules.add_rest(Sgd{});
  test::Trainer<RuleGroups<Sgd>, Half> trainer(
      test::make_executor(), {test::cached({"t", 9, 2000}, test::each_backing(), 2)}, rules,
      {.folder = test::scratch_folder()});
  trainer.train({1, 2, 3, 4});
  trainer.step(Ids(40, 5), 40);  // which is large enough for fp16 rows to be looked at
  CHECK(trainer.tables.read_cache_stats(trainer.exec, "t").misses == 0);
}

TEST_CASE("mistakes with caches are named") {
  const test::Exec exec = test::make_executor();
  using Tables = EmbeddingBagCollection<float, Space>;
  const auto table = [](Placement backing, Index rows) {
    return test::cached({"t", 9, 4}, backing, rows);
  };
  CHECK_ERROR(ShapeError, Tables(exec, {table(Placement::device, 4)}), "table 't'",
              "Placement::managed");
  CHECK_ERROR(ShapeError, Tables(exec, {table(Placement::managed, -1)}), "-1 cache_rows");
  CHECK_ERROR(ShapeError, Tables(exec, {table(Placement::disk, 4)}),
              on_host<Space> ? "needs a folder" : "needs a CPU");
  const Tables tables(exec, {table(Placement::managed, 4)});
  const auto view = tables.tables()[0];
  CHECK_ERROR(ShapeError, LookupPlan(exec, {view, view}, {{"a", 0}, {"b", 1}}, {"a", "b"}),
              "list it once");
}

}  // namespace cache_test
