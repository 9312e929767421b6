// Shards behind caches, against shards with none.
#include <jagged/storage.hpp>

#include "support/cached.hpp"
#include "support/ranks.hpp"

namespace sharded_cache_test {

using namespace jagged;
using test::Ids, test::rank, test::ranks, test::Space, test::world;

const std::vector<TableConfig> configs{{"plain", 600, 8}, test::mapped("mapped", 400, {}, 8)};

struct Run {
  Run(const ShardingPlan& plan)
      : tables(exec, world(), configs, plan, {.folder = test::scratch_folder()}),
        optimizer(exec, tables, Adam{}) {}

  ShardedBatch<Space> start(Index round) const {
    reference::Random random(round * 100 + rank());
    Ids ids(36 / ranks());
    for (Index& id : ids) id = random.below(600);
    return tables.start(exec, test::one_each(tables.keys(), ids).to(exec));
  }

  /// Returns all that it has looked up.
  std::vector<test::Rows<float>> train(Index first_round) {
    std::vector<test::Rows<float>> results;
    auto next = start(first_round);
    for (Index round = first_round; round < first_round + 3; ++round) {
      auto input = std::exchange(next, start(round + 1));
      admit(exec, tables, optimizer, input);
      const auto pooled = tables.forward(exec, input);
      prefetch(exec, tables, optimizer, next);
      optimizer.step(exec, tables, input, pooled.values());
      results.push_back(test::to_rows(exec, pooled.values()));
    }
    return results;
  }

  test::Exec exec = test::make_executor();
  ShardedEmbeddingBagCollection<float, Space> tables;
  ShardedOptimizer<Adam, Space> optimizer;
};

TEST_CASE("cached shards train, grow and load with the bits of others") {
  const Sharding kind = GENERATE(Sharding::row_wise, Sharding::column_wise);
  ShardingPlan plan = test::make_plan(configs, {kind, kind});
  Run plain(plan);
  for (TablePlan& entry : plan.tables)
    entry.placement = on_host<Space> ? Placement::disk : Placement::managed, entry.cache_rows = 36;
  Run own(plan);
  CHECK(own.train(0) == plain.train(0));

  CHECK(own.tables.read_cache_stats(own.exec, "plain").misses > 0);

  const test::TempFolder folder;
  const std::string path = test::shared_path(own.exec, folder, "c");
  save_checkpoint(own.exec, path, own.tables, own.optimizer);
  CHECK(own.train(3) == plain.train(3));
  for (Run* run : {&own, &plain}) load_checkpoint(run->exec, path, run->tables, run->optimizer);
  CHECK(own.train(6) == plain.train(6));
  for (Run* run : {&own, &plain}) {
    for (const char* table : {"plain", "mapped"})
      grow(run->exec, run->tables, run->optimizer, table, 1000);
  }
  CHECK(own.train(0) == plain.train(0));
  for (const char* table : {"plain", "mapped"}) {
    CHECK(test::to_rows(own.exec, own.tables.weights(own.exec, table)) ==
          test::to_rows(own.exec, plain.tables.weights(table)));
  }
}

TEST_CASE("a cache that is too small on one rank is an error on all, and a replica has none") {
  ShardingPlan plan = test::make_plan(configs, {Sharding::table_wise, Sharding::table_wise});
  plan.tables[0].placement = Placement::managed, plan.tables[0].cache_rows = 3;
  CHECK_ERROR(CapacityError, Run(plan).train(0), "table 'plain': its cache has 3 rows");
  plan.tables[0].sharding = Sharding::replicated, plan.tables[0].ranks = {};
  CHECK_ERROR(ShapeError, Run{plan}, "another sharding for its cache");
}

}  // namespace sharded_cache_test
