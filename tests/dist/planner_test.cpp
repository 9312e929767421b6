#include <jagged/storage.hpp>

#include "support/backend.hpp"
#include "support/reference.hpp"
#include "support/temp_file.hpp"

namespace planner_test {

using namespace jagged;
using namespace test;

double slowest(const std::vector<RankLoad>& loads) {
  double seconds = 0;
  for (const RankLoad& load : loads) seconds = std::max(seconds, load.seconds);
  return seconds;
}

TEST_CASE("plans fit their memory, and beat the plain ones") {
  const Index seed = GENERATE(range(0, 30));
  reference::Random random(seed);
  const Index node = random.between(1, 4), world = node * random.between(1, 4);
  std::vector<TableConfig> tables;
  TrainingJob work{.pooling_factors = {},
                   .optimizer = seed % 2 == 0 ? needs_of<Adam> : needs_of<RowwiseAdagrad>};
  double bytes = 0;
  for (Index t = random.between(1, 30); t > 0; --t) {
    tables.push_back(
        {std::to_string(t), random.below(Index{1} << random.between(1, 24)), 4 << random.below(7)});
    work.pooling_factors.push_back(static_cast<double>(1 << random.below(7)));
    bytes += static_cast<double>(tables.back().rows *
                                 (tables.back().dim * (seed % 2 == 0 ? 12 : 4) + 4));
  }
  const double each = bytes / static_cast<double>(world) / 0.85 + 1e5;
  const bool roomy = seed % 3 != 0;
  const Topology machines{world, node, (roomy ? 1.1 : 0.4) * each, roomy ? 0 : 1.1 * bytes};
  const ShardingPlan plan = plan_sharding(tables, machines, work);
  INFO(to_string(plan));
  const std::vector<RankLoad> loads = estimate_loads(plan, tables, machines, work);
  std::vector<double> host(world / node);
  for (Index r = 0; r < world; ++r) {
    CHECK(loads[r].device_bytes <= 0.85 * machines.device_memory);
    CHECK((host[r / node] += loads[r].host_bytes) <= machines.host_memory);
  }
  ShardingPlan by_rows = plan;
  for (TablePlan& table : by_rows.tables) {
    CHECK((seed % 2 == 0 || table.sharding != Sharding::column_wise));
    table.sharding = Sharding::row_wise, table.ranks = {};
  }
  if (roomy)
    CHECK(slowest(loads) <= 1.01 * slowest(estimate_loads(by_rows, tables, machines, work)));
}

TEST_CASE("equal tables are dealt evenly, tiny ones replicated, and the coldest sent to the host") {
  std::vector<TableConfig> tables{{"tiny", 3, 16}};
  for (const char* name : {"a", "b", "c", "d"}) tables.push_back({name, 1'000'000, 16});
  const ShardingPlan plan = plan_sharding(tables, {4, 4});
  CHECK(plan.tables[0].sharding == Sharding::replicated);
  for (Index r = 0; r < 4; ++r)
    CHECK(plan.tables[1 + r] == TablePlan{tables[1 + r].name, Sharding::table_wise, {r}});

  const TrainingJob work{.pooling_factors = {1, 9, 9, 1, 9}, .reserved = 0};
  for (const TablePlan& table : plan_sharding(tables, {1, 1, 200e6, 1e9}, work).tables) {
    CHECK((table.placement == Placement::managed) == (table.name == "c"));
  }
  CHECK_ERROR(OutOfMemory,
              plan_sharding({{"huge", 100'000'000, 100}}, {2, 2, 10e9},
                            {.optimizer = needs_of<Adagrad>, .reserved = 0}),
              "table 'huge' does not fit, by 60 GB", "takes 80 GB");
  const std::vector<TableConfig> tight{{"a", 700, 25}, {"b", 500, 25}, {"c", 450, 25}};
  CHECK(plan_sharding(tight, {1, 1, 71e3, 100e3}, {.batch_size = 1, .reserved = 0})
            .tables[0]
            .placement == Placement::device);
  CHECK(plan_sharding({}, {8, 4}).tables.empty());
  CHECK_ERROR(ShapeError, plan_sharding(tables, {6, 4}), "6 ranks cannot make nodes of 4");
  CHECK_ERROR(ShapeError, plan_sharding(tables, {}, {.pooling_factors = {1, 2}}),
              "pooling_factors");
}

TEST_CASE("a table with an id map is not replicated, and its map and its own rule are counted") {
  std::vector<TableConfig> tables{{"plain", 3, 16}, {.name = "mapped", .rows = 3, .dim = 16}};
  tables[1].id_map.emplace();
  const ShardingPlan plan = plan_sharding(tables, {4, 4});
  CHECK(plan.tables[0].sharding == Sharding::replicated);
  CHECK(plan.tables[1].sharding != Sharding::replicated);

  constexpr double rows = 1280;
  tables[0].rows = tables[1].rows = 1280;
  const auto bytes = [&](const TrainingJob& work) {
    return estimate_loads(plan_sharding(tables, {}, work), tables, {}, work)[0].device_bytes;
  };
  const double lru = bytes({.optimizer = needs_of<Sgd>});
  CHECK(bytes({.optimizer = needs_of<Sgd>, .track_changes = true}) == lru + 2 * 4 * rows);
  CHECK(bytes({.optimizer_per_table = {needs_of<Adagrad>, needs_of<Sgd>}}) == lru + 64 * rows);
  tables[1].id_map.reset();
  CHECK(bytes({.optimizer = needs_of<Sgd>}) == lru - 13 * rows);
  CHECK_ERROR(ShapeError, bytes({.optimizer_per_table = {needs_of<Sgd>}}), "one for each table");
}

TEST_CASE("caches are counted, and chosen only if a hit rate is given") {
  std::vector<TableConfig> tables{{"large", 10'000'000, 32}, {"small", 1000, 32}};
  const Topology machines{2, 2, 200e6, 10e9};
  TrainingJob work{.optimizer = needs_of<Adagrad>, .reserved = 0};
  const ShardingPlan plain = plan_sharding(tables, machines, work);
  CHECK((plain.tables[0].placement == Placement::managed && plain.tables[0].cache_rows == 0));

  work.cache_hit_rate = 0.9;
  const ShardingPlan plan = plan_sharding(tables, machines, work);
  const Index slots = plan.tables[0].cache_rows;
  CHECK((slots >= 4 * 2048 && plan.tables[1].cache_rows == 0));
  CHECK(to_string(plan).find("each caches " + std::to_string(slots) + " rows") !=
        std::string::npos);
  const RankLoad with = estimate_loads(plan, tables, machines, work)[0],
                 without = estimate_loads(plain, tables, machines, work)[0];
  CHECK(with.device_bytes - without.device_bytes ==
        2 * 4 * 5e6 + static_cast<double>(slots) * 2 * (128 + 16));
  CHECK((with.device_bytes <= 200e6 && with.device_bytes > 0.9 * 200e6));
  CHECK(with.seconds < without.seconds);
  const TempFolder folder;
  save_plan(folder / "p", plan);
  CHECK(load_plan(folder / "p") == plan);

  tables[0].placement = Placement::disk, tables[0].cache_rows = 9000;
  const ShardingPlan on_disk = plan_sharding(tables, {2, 2, 200e6}, work);
  CHECK((on_disk.tables[0].placement == Placement::disk && on_disk.tables[0].cache_rows == 9000));
  CHECK_ERROR(OutOfMemory, plan_sharding(tables, {2, 2, 20e6}, work), "table 'large' does not fit");
}

TEST_CASE("a plan is printed, saved, edited and checked") {
  const ShardingPlan plan{4,
                          2,
                          {{"users", Sharding::row_wise, {}, Placement::managed},
                           {"ads", Sharding::column_wise, {0, 1, 3}}}};
  CHECK(to_string(plan) ==
        "ShardingPlan (ranks: 4, per node: 2)\n"
        "table  sharding        memory   ranks\n"
        "users  row_wise        managed  all\n"
        "ads    column_wise     device   0-1,3\n");
  const TempFolder folder;
  save_plan(folder / "p", plan);
  CHECK(load_plan(folder / "p") == plan);
  const std::string text = contents_of(folder / "p");
  CHECK(load_plan(TempFile(edited(text, "\"placement\": \"managed\", ", "")).path())
            .tables[0]
            .placement == Placement::device);
  CHECK_ERROR(ParseError, load_plan(TempFile(edited(text, "row_wise", "rowwise")).path()),
              "tables[0]: sharding", "one of table_wise");
  CHECK_ERROR(ParseError, load_plan(TempFile(edited(text, "placement", "place")).path()),
              "'place' is none of");

  const auto shards = shards_of(plan, plan.tables[1], {"ads", 5, 16});
  CHECK((shards[2].rank == 3 && shards[2].origin.col == 8 && shards[2].cols == 8 &&
         shards[0].cols == 4));
  CHECK(shards_of(plan, plan.tables[0], {"users", 5, 1}).back().rows == 0);
  const auto refused = [&](Sharding sharding, const std::vector<Index>& ranks,
                           const std::string& cause) {
    CHECK_ERROR(ShapeError, shards_of(plan, {"t", sharding, ranks}, {"t", 9, 2}), "table 't'",
                cause);
  };
  refused(Sharding::table_wise, {}, "one rank");
  refused(Sharding::row_wise, {1, 1}, "distinct ranks below 4");
  refused(Sharding::row_wise, {4}, "distinct ranks below 4");
  refused(Sharding::column_wise, {0, 1, 2}, "a column for each");
  refused(Sharding::table_row_wise, {1, 2}, "the 2 ranks of one node");
  refused(Sharding::replicated, {0}, "all ranks");
  CHECK(detail::entries_for({1, 1, {{"t"}}}, {{.name = "t", .placement = Placement::managed}})[0]
            .placement == Placement::managed);
  CHECK_ERROR(KeyError, detail::entries_for(plan, {{"users", 1, 1}}), "no table 'ads'");
  CHECK_ERROR(KeyError, detail::entries_for(plan, {{"shops", 1, 1}}), "lacks table 'shops'");
}

TEST_CASE("there is a plan whenever some division between device and host has room") {
  const auto table = [](const char* name, double gigabytes) {
    return TableConfig{name, static_cast<Index>(gigabytes * 2.5e6), 100};
  };
  const ShardingPlan plan = plan_sharding({table("a", 40), table("b", 33), table("c", 33)},
                                          {.host_memory = 48e9}, {.pooling_factors = {10, 1, 1}});
  for (const TablePlan& entry : plan.tables)
    CHECK((entry.placement == Placement::managed) == (entry.name == "a"));

  const std::vector tables{table("a", 50), table("b", 45), table("c", 41),
                           table("d", 30), table("e", 22), table("f", 18.9)};
  const TrainingJob job{.pooling_factors = {1, 1, 50, 50, 1, 1}};
  const Topology tight{.world_size = 2, .ranks_per_node = 2, .host_memory = 71.5e9};
  double host = 0;
  for (const RankLoad& load :
       estimate_loads(plan_sharding(tables, tight, job), tables, tight, job)) {
    CHECK(load.device_bytes <= 68e9);
    host += load.host_bytes;
  }
  CHECK(host == Approx(70.9e9));
  CHECK_ERROR(
      OutOfMemory,
      plan_sharding(tables, {.world_size = 2, .ranks_per_node = 2, .host_memory = 70.5e9}, job),
      "does not fit");
}

TEST_CASE("the planner splits by columns only when it may") {
  const auto sharding = [](bool may, double ids_in_a_bag = 4) {
    return plan_sharding({{"t", 100000, 64}}, {.world_size = 2, .ranks_per_node = 2},
                         {.pooling_factors = {ids_in_a_bag},
                          .optimizer = needs_of<Adagrad>,
                          .split_columns = may})
        .tables[0]
        .sharding;
  };
  CHECK(sharding(true) == Sharding::column_wise);
  CHECK(sharding(false) != Sharding::column_wise);
  // One id brings one row back however the table is split, and by rows it goes to only one shard.
  CHECK(sharding(true, 1) == Sharding::row_wise);
}

}  // namespace planner_test
