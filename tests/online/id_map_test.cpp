// Which ids get which rows.
#include <cmath>
#include <set>

#include "support/online.hpp"

namespace id_map_test {

using namespace jagged;
using test::Ids, test::ids_from, test::mapped, test::Space, test::Trainer;

const std::vector<float> zeros(4);

TEST_CASE("a map is its model's under every policy, whatever the order of the ids") {
  const test::Exec exec = test::each_executor();
  const std::vector<TableConfig> configs{
      mapped("lru", 300),
      mapped("lfu", 131, {.eviction = Eviction::lfu, .half_life = 3}),
      mapped("never", 260, {.eviction = Eviction::never, .fail_when_full = false}),
      mapped("often", 200, {.min_sightings = 3, .half_life = 4}),
      mapped("one_line", 5),
      mapped("empty", 0, {.min_sightings = 2})};
  Trainer trainer(exec, configs, Sgd{});
  std::vector<test::IdMapModel> models;
  for (const TableConfig& config : configs) models.emplace_back(config.rows, *config.id_map);
  reference::Random random(1);
  for (int round = 0; round < 10; ++round) {
    const Ids ids = test::skewed_ids(random, round == 4 ? 0 : round == 7 ? 900 : 150, 1000);
    trainer.train(ids);
    for (std::size_t t = 0; t < configs.size(); ++t) {
      const std::string& name = configs[t].name;
      CAPTURE(round, name);
      models[t].admit(Ids(ids.rbegin(), ids.rend()));
      models[t].step();
      if (round == 8) expire(exec, trainer.tables, trainer.optimizer, name, 1), models[t].expire(1);
      REQUIRE(trainer.owners(name) == models[t].owners());
      REQUIRE(trainer.stats(name) == models[t].stats);
      Ids rows;
      for (const Index id : ids) rows.push_back(models[t].find(id));
      REQUIRE(trainer.rows_of(name, ids) == rows);
    }
  }
  CHECK(trainer.stats("lru").evictions > 0);
  CHECK(trainer.stats("lfu").expirations + trainer.stats("lru").expirations > 0);
  CHECK(trainer.stats("never").refusals > 0);
  CHECK(trainer.stats("often").deferrals > 0);
}

TEST_CASE("thousands of newcomers of any 64 bits get their model's rows") {
  const std::vector<TableConfig> configs{mapped("a", 4'000, {}, 1), mapped("b", 900, {}, 1)};
  Trainer trainer(test::make_executor(), configs, Sgd{});
  reference::Random random(3);
  Ids ids = test::skewed_ids(random, 2'500, 100'000);
  ids.insert(ids.end(), {0, -1, INT64_MIN, INT64_MAX});
  trainer.train(ids);
  for (const TableConfig& config : configs) {
    test::IdMapModel model(config.rows, *config.id_map);
    model.admit(ids);
    CHECK(trainer.owners(config.name) == model.owners());
    CHECK(trainer.stats(config.name) == model.stats);
  }
}

#ifndef JAGGED_GPU_COMPILER
TEST_CASE("a large map is the same on any threads, and finds its ids at any load") {
  const std::vector<TableConfig> configs{mapped("a", 20'000, {.eviction = Eviction::lfu}, 1),
                                         mapped("b", 3'000, {.min_sightings = 2}, 1)};
  Trainer some(test::each_executor(), configs, Sgd{}), one(test::make_executor(), configs, Sgd{});
  reference::Random random(2);
  for (int round = 0; round < 5; ++round) {
    Ids ids = test::skewed_ids(random, 12'000, 200'000);
    some.train(ids);
    std::sort(ids.begin(), ids.end());
    one.train(ids);
    for (const char* name : {"a", "b"}) {
      const test::Owners owners = one.owners(name);
      REQUIRE(some.owners(name) == owners);
      Ids asked, rows;
      for (Index row = 0; row < std::ssize(owners); ++row) {
        if (owners[row]) asked.push_back(*owners[row]), rows.push_back(row);
      }
      asked.resize(asked.size() + 600, 5), rows.resize(asked.size(), -1);
      map_ids(some.exec, some.tables.id_map(name), asked, asked);
      REQUIRE(asked == rows);
    }
  }
  CHECK(one.stats("a").evictions > 0);
}
#endif

TEST_CASE("no id is reserved, and an unknown one gives zeros and changes nothing") {
  const test::Exec exec = test::each_executor();
  Trainer trainer(exec, {mapped("t", GENERATE(4, 1000))});
  const Ids ids{0, -1, INT64_MIN, INT64_MAX};
  CHECK(trainer.look_up(ids) == test::Rows<float>(4, zeros));
  const auto before = trainer.weights("t");
  trainer.step(ids);
  CHECK(trainer.weights("t") == before);
  CHECK(trainer.stats("t") == IdMapStats{});

  trainer.admit(ids);
  const Ids rows = trainer.rows_of("t", ids);
  CHECK(std::set(rows.begin(), rows.end()).size() == 4);
  const auto found = trainer.look_up({INT64_MAX, 17, 0, -1, INT64_MIN}), all = trainer.weights("t");
  CHECK(found == test::Rows<float>{all[rows[3]], zeros, all[rows[0]], all[rows[1]], all[rows[2]]});
  CHECK(exec.take_skipped_id_count() == 0);
}

TEST_CASE("a new id in several bags and features gets one row, and all its sightings count") {
  const test::Exec exec = test::make_executor();
  TableConfig config = mapped("t", 50, {.min_sightings = 3});
  config.features = {"x", "y"};
  Trainer trainer(exec, {config});
  const auto batch = test::Batch::from_lengths({"y", "x"}, {7, 7, 9, 9, 7}, {1, 2, 2, 0}).to(exec);
  admit(exec, trainer.tables, trainer.optimizer, batch);
  CHECK(trainer.known("t", {7, 9}) == Ids{7});
  CHECK(trainer.stats("t") ==
        IdMapStats{.misses = 5, .admissions = 1, .deferrals = 1, .occupied = 1});
  admit(exec, trainer.tables, trainer.optimizer, batch);
  CHECK(trainer.known("t", {7, 9}) == Ids{7, 9});
}

TEST_CASE("more new ids than rows are refused and counted, however large the batch") {
  Trainer trainer(test::each_thread_count(), {mapped("t", 6)});
  trainer.train({1, 2});
  trainer.admit({1, 2});
  trainer.admit(ids_from(100, 3000));
  CHECK(trainer.known("t", {1, 2}) == Ids{1, 2});
  CHECK(trainer.stats("t") ==
        IdMapStats{.hits = 2, .misses = 3002, .admissions = 6, .refusals = 2996, .occupied = 6});
}

TEST_CASE("a full map that never evicts says so, once the ids that fit have fresh rows") {
  const test::Exec exec = test::make_executor();
  Trainer trainer(exec, {mapped("other", 9), mapped("full", 3, {.eviction = Eviction::never})});
  CHECK_ERROR(CapacityError, trainer.admit({1, 2, 3, 4}), "table 'full'", "3 rows had no room");
  const Ids kept = trainer.known("full", {1, 2, 3, 4});
  Trainer roomy(exec, {mapped("other", 9), mapped("full", 100)});
  roomy.admit(kept);
  CHECK(kept.size() == 3);
  CHECK(trainer.look_up(kept) == roomy.look_up(kept));
}

TEST_CASE("batches that are admitted before a step do not evict each other's rows") {
  Trainer trainer(test::make_executor(), {mapped("t", 6, {.eviction = Eviction::lfu})});
  trainer.train({1, 1, 2, 2});
  trainer.admit({3, 4});
  trainer.admit({5, 6, 7}, {.steps_ahead = 1});
  CHECK(trainer.known("t", ids_from(3, 5)) == ids_from(3, 5));
  trainer.step({3, 4});
  trainer.admit(ids_from(10, 5), {.steps_ahead = 1});
  CHECK(trainer.known("t", ids_from(1, 7)) == Ids{5, 6, 7});
  CHECK_ERROR(ShapeError, trainer.admit({}, {.steps_ahead = -1}), "steps_ahead is -1");
}

TEMPLATE_TEST_CASE("a reused row has fresh weights, state and count, and no other row changes", "",
                   float, Half, BFloat16) {
  const test::Exec exec = test::make_executor();
  const auto configs = [](Index rows) {
    return std::vector{mapped("roomy", 50, {}, 3),
                       mapped("t", rows, {.eviction = Eviction::lfu}, 37)};
  };
  Trainer<PartialRowwiseAdam, TestType> trainer(exec, configs(2)), fresh(exec, configs(500));
  trainer.train({1, 1, 1, 2, 2, 2, 2});
  const auto kept = trainer.look_up({2});
  const Index row = trainer.rows_of("t", {1})[0];
  trainer.admit({3}), fresh.admit({3});
  CHECK(trainer.rows_of("t", {1, 3}) == Ids{-1, row});
  CHECK(trainer.look_up({3}) == fresh.look_up({3}));
  CHECK(trainer.look_up({3})[0][39] != 0);
  CHECK(trainer.look_up({2}) == kept);
  for (const Index which : {0, 1}) {
    const auto state = trainer.state("t", which);
    CHECK(state[row] == std::vector<float>(state[row].size()));
    CHECK(state[1 - row][0] != 0);
  }
  trainer.step({3});
  trainer.train({3, 3});  // 3 sightings, or 6 with those of the row's last id
  trainer.admit({4});
  CHECK(trainer.known("t", {2, 3}) == Ids{2});
}

TEST_CASE("bad offsets change no map, and a skipped step keeps its admissions") {
  const test::Exec exec = test::make_executor();
  Trainer trainer(exec, {mapped("a", 2), mapped("b", 2)});
  const auto ids = test::to_backend(exec, Ids{1, 2, 3}),
             offsets = test::to_backend(exec, Ids{0, 1, 2, 4, 3});
  const KeyedJaggedView<Index, Space> bad({"a", "b"}, JaggedView<Index, Space>(ids, offsets));
  CHECK_KERNEL_ERROR(exec, OffsetError, admit(exec, trainer.tables, trainer.optimizer, bad), "'b'");
  CHECK_KERNEL_ERROR(exec, OffsetError, trainer.tables.forward(exec, bad), "'b'");
  CHECK(trainer.stats("a") == IdMapStats{});

  trainer.admit({1, 2});
  trainer.step({1, 2}, NAN);
  CHECK(trainer.optimizer.read_progress(exec).last_skipped);
  CHECK(trainer.known("a", {1, 2}) == Ids{1, 2});
  trainer.admit({3});  // so it has ended their pins too
  CHECK(trainer.stats("a").evictions == 1);
}

TEST_CASE("a map's clock goes on under another optimizer, and does not wrap") {
  const test::Exec exec = test::make_executor();
  Trainer trainer(exec, {mapped("t", 1)}, Sgd{});
  for (const Index id : {1, 2, 3}) trainer.train({id});
  trainer.optimizer = Optimizer(exec, trainer.tables, Sgd{});
  trainer.train({4});
  CHECK(trainer.known("t", {3, 4}) == Ids{4});
  fill(exec, trainer.optimizer.progress(), Progress{.steps = Index{1} << 32});
  CHECK_ERROR(OverflowError, trainer.admit({5}), "2^32 steps");
  CHECK(trainer.known("t", {4, 5}) == Ids{4});
}

TEST_CASE("a long run of ids that come once does not wear out min_sightings") {
  test::Trainer<Sgd> trainer(test::make_executor(), {mapped("t", 1280, {.min_sightings = 2})});
  constexpr Index batch = 256, steps = 40;
  for (Index step = 0; step < steps; ++step) trainer.train(ids_from(step * batch, batch));
  CHECK(trainer.stats("t").admissions < batch * steps / 20);
  // More than the sketch has room for, but in every batch.
  const Ids regulars = ids_from(-1000, 1000);
  for (int step = 0; step < 3; ++step) trainer.train(regulars);
  CHECK(trainer.known("t", regulars).size() > 990);
}

TEST_CASE("offsets that fall in a key which no table uses are an error") {
  const test::Exec exec = test::make_executor();
  test::Trainer<Sgd> trainer(exec, {mapped("a", 20), mapped("b", 20)});
  trainer.train({1, 2, 3, 4});
  const auto before = trainer.weights("a");
  const auto ids = test::to_backend(exec, Ids{1, 2, 3, 4}),
             offsets = test::to_backend(exec, Ids{0, 4, 0, 1});
  const KeyedJaggedView batch({"a", "unused", "b"}, JaggedView<Index, test::Space>(ids, offsets));
  Matrix<float, test::Space> grad(exec, 1, 8);
  fill(exec, grad, 1);
  CHECK_KERNEL_ERROR(exec, OffsetError, trainer.tables.forward(exec, batch),
                     "key 1 fall from 4 to 0");
  CHECK_KERNEL_ERROR(exec, OffsetError, trainer.optimizer.step(exec, trainer.tables, batch, grad),
                     "key 1");
  CHECK(trainer.weights("a") == before);
}

TEST_CASE("a map takes 13 bytes a row, and 17 under LFU") {
  const auto memory = std::make_shared<test::CountingResource>();
  const test::Exec exec = test::make_executor({.results = memory});
  constexpr Index rows = 1 << 12, fixed = 512;
  const auto bytes_of = [&](const TableConfig& config) {
    const Index before = memory->live_bytes;
    const EmbeddingBagCollection<float, Space> tables(exec, {config});
    return memory->live_bytes - before;
  };
  const Index plain = bytes_of({"t", rows, 4});
  CHECK((bytes_of(mapped("t", rows)) - plain) / fixed == 13 * rows / fixed);
  CHECK((bytes_of(mapped("t", rows, {.eviction = Eviction::lfu})) - plain) / fixed ==
        17 * rows / fixed);
}

TEST_CASE("mistakes with maps are named") {
  const test::Exec exec = test::make_executor();
  Trainer trainer(exec, {mapped("t", 4), {"plain", 3, 2}});
  auto& tables = trainer.tables;
  CHECK_ERROR(ShapeError, tables.id_map("plain"), "'plain' has no id map");
  CHECK_ERROR(ShapeError, expire(exec, tables, trainer.optimizer, "plain", 1), "has no id map");
  CHECK_ERROR(ShapeError, expire(exec, tables, trainer.optimizer, "t", -1), "max_age is -1");
  CHECK_ERROR(KeyError, expire(exec, tables, trainer.optimizer, "x", 1), "no table 'x'");
  CHECK_ERROR(ShapeError, Trainer(exec, {mapped("t", 4, {.min_sightings = 256})}), "min_sightings");
  CHECK_ERROR(ShapeError, Trainer(exec, {mapped("t", 4, {.half_life = 0})}), "half_life");
  CHECK_ERROR(ShapeError, Trainer(exec, {mapped("t", Index{1} << 31)}), "fewer than 2^31 rows");
  Trainer other(exec, {mapped("t", 5), {"plain", 3, 2}});
  const auto batch = test::one_each(tables.keys(), {1}).to(exec);
  CHECK_ERROR(ShapeError, admit(exec, tables, other.optimizer, batch), "admit: table 't' is 4 x 4");
}

}  // namespace id_map_test
