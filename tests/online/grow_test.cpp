// Tables that grow, in a running trainer and on loading.
#include <jagged/storage.hpp>

#include "support/online.hpp"
#include "support/temp_file.hpp"

namespace grow_test {

using namespace jagged;
using test::Ids, test::ids_from, test::mapped, test::Trainer;

template <class Trainer>
auto states_of(const Trainer& trainer, const Ids& ids) {
  test::Rows<float> own;
  for (const Index which : {0, 1}) {
    const auto all = trainer.state("m", which);
    for (const Index row : trainer.rows_of("m", ids)) own.push_back(all.at(row));
  }
  return own;
}

TEST_CASE("a table that grows trains on as one that was always so large") {
  const test::Exec exec = test::each_thread_count();
  const auto configs = [](Index plain, Index map) {
    return std::vector<TableConfig>{{.name = "p", .rows = plain, .dim = 21, .init_bound = 1},
                                    mapped("m", map, {.eviction = Eviction::lfu}, 9)};
  };
  Trainer grown(exec, configs(200, 300)), large(exec, configs(400, 1000));
  grown.train(ids_from(0, 200)), large.train(ids_from(0, 200));
  const auto plan = grown.tables.bind(exec, grown.tables.keys());
  grow(exec, grown.tables, grown.optimizer, "m", 1000);
  grow(exec, grown.tables, grown.optimizer, "p", 400);
  grow(exec, grown.tables, grown.optimizer, "p", 400);
  CHECK(grown.tables.configs()[1].rows == 1000);

  const Ids all = ids_from(0, 400);
  grown.train(ids_from(150, 250)), large.train(ids_from(150, 250));
  CHECK(grown.look_up(all) == large.look_up(all));
  CHECK(states_of(grown, all) == states_of(large, all));
  CHECK(grown.state("p", 1) == large.state("p", 1));
  CHECK(grown.stats("m") == large.stats("m"));

  const auto batch = test::one_each({"p", "m"}, {}).to(exec);
  const Matrix<float, test::Space> grad(exec, 0, 30);
  CHECK_ERROR(ShapeError, grown.optimizer.step(exec, plan, batch, grad), "'p' is 200 x 21");
  CHECK_ERROR(ShapeError, grow(exec, grown.tables, grown.optimizer, "p", 3), "cannot shrink");
  CHECK_ERROR(KeyError, grow(exec, grown.tables, grown.optimizer, "x", 3), "no table 'x'");
}

TEST_CASE("loading into a larger map gives what growing does, which drops only the lowest scores") {
  const test::Exec exec = test::make_executor();
  const Index rows = GENERATE(513, 600, 1024);
  const IdMapConfig policy{.eviction = Eviction::lfu, .min_sightings = 2};
  Trainer grown(exec, {mapped("m", 512, policy)}), loaded(exec, {mapped("m", rows, policy)});
  const Ids all = ids_from(0, 900);
  for (int i = 0; i < 2; ++i) grown.train(all);
  const Ids held = grown.known("m", all), often(held.begin(), held.begin() + 200);
  grown.train(often);
  const auto before = grown.look_up(often);
  const test::TempFolder folder;
  save_checkpoint(exec, folder / "small", grown.tables, grown.optimizer);
  loaded.train({-1, -1});

  CHECK_ERROR(ShapeError, load_checkpoint(exec, folder / "small", loaded.tables), "allow_growth");
  load_checkpoint(exec, folder / "small", loaded.tables, loaded.optimizer, {.allow_growth = true});
  grow(exec, grown.tables, grown.optimizer, "m", rows);
  const IdMapStats stats = loaded.stats("m");
  CHECK(stats.occupied + stats.evictions == 512);
  CHECK((stats.evictions == 0) == (rows == 1024 || grown.known("m", held) == held));
  CHECK(loaded.look_up(often) == before);
  for (int i = 0; i < 2; ++i) {
    CHECK(loaded.owners("m") == grown.owners("m"));
    CHECK(loaded.look_up(all) == grown.look_up(all));
    CHECK(loaded.state("m", 0) == grown.state("m", 0));
    loaded.train(ids_from(700, 600)), grown.train(ids_from(700, 600));
  }
}

TEST_CASE("a map that never evicts does not grow to a size at which it would have to") {
  const test::Exec exec = test::make_executor();
  Trainer trainer(exec,
                  {mapped("m", 1024, {.eviction = Eviction::never, .fail_when_full = false})});
  // One call would keep each bucket's lowest hashes, which leaves gaps between the buckets.
  for (Index first = 0; first < 1500; first += 50) trainer.train(ids_from(first, 50));
  const Ids all = ids_from(0, 1500);
  const auto before = trainer.look_up(all);
  CHECK_ERROR(CapacityError, grow(exec, trainer.tables, trainer.optimizer, "m", 1032), "table 'm'",
              "a multiple of 1024 rows");
  CHECK(trainer.look_up(all) == before);
  grow(exec, trainer.tables, trainer.optimizer, "m", 2048);
  CHECK(trainer.look_up(all) == before);
}

TEST_CASE("an empty map grows") {
  Trainer trainer(test::make_executor(), {mapped("m", 0)});
  trainer.train({1});
  grow(trainer.exec, trainer.tables, trainer.optimizer, "m", 1);
  trainer.train({2});
  CHECK(trainer.owners("m") == test::Owners{2});
}

}  // namespace grow_test
