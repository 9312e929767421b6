// Id maps and groups in checkpoints and state_dicts.
#include <jagged/storage.hpp>

#include "support/online.hpp"
#include "support/temp_file.hpp"

namespace online_files_test {

using namespace jagged;
using test::Ids, test::ids_from, test::mapped, test::Space, test::Trainer;
using Rules = RuleGroups<Sgd, RowwiseAdagrad, Adam>;

const std::vector<TableConfig> configs{
    mapped("lru", 140),
    mapped(
        "lfu", 60,
        {.eviction = Eviction::lfu, .min_sightings = 2, .half_life = 2, .fail_when_full = false}),
    mapped("third", 9)};

Rules rules(const auto& third) {
  Rules all;
  all.add({"lru"}, Adam{}), all.add({"lfu"}, RowwiseAdagrad{}), all.add({"third"}, third);
  return all;
}

TEST_CASE("a run that resumes from a checkpoint is the unbroken run") {
  const test::Exec exec = test::make_executor();
  const test::TempFolder folder;
  Trainer unbroken(exec, configs, rules(Sgd{}));
  reference::Random random(3);
  for (int i = 0; i < 3; ++i) unbroken.train(test::skewed_ids(random, 100, 500));
  unbroken.optimizer.set_learning_rate(exec, 1, 0.5f);
  save_checkpoint(exec, folder / "first", unbroken.tables, unbroken.optimizer);

  const Checkpoint saved(folder / "first");
  saved.verify();
  CHECK(saved.configs()[1].id_map == configs[1].id_map);
  CHECK_FALSE(saved.version());
  Trainer resumed(exec, saved.configs(), rules(Sgd{}));
  resumed.train({1, 2, 3});
  load_checkpoint(exec, saved, resumed.tables, resumed.optimizer);
  for (int i = 0; i < 3; ++i) {
    const Ids ids = test::skewed_ids(random, 100, 500);
    unbroken.train(ids), resumed.train(ids);
  }
  save_checkpoint(exec, folder / "a", unbroken.tables, unbroken.optimizer);
  save_checkpoint(exec, folder / "b", resumed.tables, resumed.optimizer);
  CHECK(test::contents_of(folder / "a") == test::contents_of(folder / "b"));
  CHECK(resumed.stats("lru").evictions > 0);
}

TEST_CASE(
    "a load may freeze or thaw a table, and change a policy, but not a rule or its ids' kind") {
  const test::Exec exec = test::make_executor();
  const test::TempFolder folder;
  const std::string path = folder / "saved";
  const auto load = [&](auto&& into) { load_checkpoint(exec, path, into.tables, into.optimizer); };
  Trainer trained(exec, configs, rules(Adam{})), frozen(exec, configs, rules(Frozen{}));
  trained.train({1, 1, 2});
  save_checkpoint(exec, path, trained.tables, trained.optimizer);
  CHECK_ERROR(ShapeError, load(Trainer(exec, configs, rules(Sgd{}))),
              "'third' has the state of 'adam'");
  load(frozen);
  save_checkpoint(exec, path, frozen.tables, frozen.optimizer);
  load(trained);
  CHECK(trained.look_up({1, 2}) == frozen.look_up({1, 2}));
  CHECK(trained.state("third", 0) == test::Rows<float>(9, std::vector<float>(4)));

  auto changed = configs;
  std::swap(changed[0].id_map, changed[1].id_map);
  Trainer swapped(exec, changed, rules(Sgd{}));
  load(swapped);
  CHECK(swapped.look_up({1, 2}) == frozen.look_up({1, 2}));
  changed[0].id_map.reset();
  CHECK_ERROR(ShapeError, load(Trainer(exec, changed, rules(Sgd{}))), "saved with an id map");

  Rules two_rates;
  two_rates.add({"lru"}, Sgd{.learning_rate = 1}), two_rates.add_rest(Sgd{});
  const Trainer two(exec, configs, two_rates);
  save_checkpoint(exec, path, two.tables, two.optimizer);
  CHECK_ERROR(ShapeError, load(Trainer(exec, configs, Sgd{})), "'lfu' had another learning rate");
}

TEST_CASE("a server takes maps from a checkpoint or a state_dict, and a trainer from either") {
  const test::Exec exec = test::make_executor();
  const cpu::Executor host;
  const test::TempFolder folder;
  Trainer trainer(exec, configs), other(exec, configs);
  const Ids ids = ids_from(-20, 50), asked = ids_from(-25, 60);
  for (int i = 0; i < 2; ++i) trainer.train(ids), other.train({99, 99});
  save_checkpoint(exec, folder / "checkpoint", trainer.tables);
  save_state_dict(exec, folder / "dict", trainer.tables, "model.");
  const ArrayFile file = open_safetensors(folder / "dict");
  for (const auto& stored :
       {Checkpoint(folder / "checkpoint").tables(host), state_dict_tables(file, configs),
        state_dict_tables(open_safetensors(folder / "checkpoint"), configs)}) {
    std::vector<Table<Space>> tables;
    for (const Table<>& table : stored) tables.push_back(table.to(exec));
    const EmbeddingBagCollection<Formats<float>, Space> served(exec, configs, tables);
    const auto batch = test::one_each(served.keys(), asked).to(exec);
    CHECK(test::to_rows(exec, served.forward(exec, batch).values()) == trainer.look_up(asked));
  }
  CHECK(state_dict_tables(file, configs)[0].id_map().ids().data() ==
        file["model.embedding_bags.lru.id_map.ids"].flat<Index>().data());

  load_state_dict(exec, file, other.tables);
  CHECK(other.look_up(asked) == trainer.look_up(asked));
  other.admit({1000});
  CHECK(other.stats("third").evictions == 1);
  CHECK_ERROR(ShapeError, state_dict_tables(file, {{"lru", 140, 4}}), "its configuration has none");
}

TEST_CASE("tables that are loaded without their optimizer do not age by its steps") {
  const test::Exec exec = test::make_executor();
  const test::TempFolder folder;
  Trainer trainer(exec, {mapped("t", 200)});
  trainer.train({1, 2, 3});
  save_checkpoint(exec, folder / "c", trainer.tables, trainer.optimizer);
  for (int step = 0; step < 6; ++step) trainer.train({});
  load_checkpoint(exec, folder / "c", trainer.tables);
  expire(exec, trainer.tables, trainer.optimizer, "t", 3);
  CHECK(trainer.stats("t").occupied == 3);
}

TEST_CASE("a file with an id twice or out of place does not load, and stays in bounds if served") {
  const test::Exec exec = test::make_executor();
  const cpu::Executor host;
  const test::TempFolder folder;
  Trainer trainer(exec, {mapped("t", 200)});
  trainer.train({5});
  save_checkpoint(exec, folder / "good", trainer.tables);
  const ArrayFile good = open_safetensors(folder / "good");
  const Index row = trainer.rows_of("t", {5})[0];
  const auto [second, cause] = GENERATE_COPY(table<Index, std::string>(
      {{row ^ 1, "has two rows"}, {row ^ 128, "cannot be in row"}, {255, "cannot be in row"}}));

  const std::string name = "embedding_bags.t.id_map.";
  auto ids = detail::clone(host, host_allocator(), good[name + "ids"].matrix<Index>());
  auto tags = detail::clone(host, host_allocator(), good[name + "tags"].matrix<std::uint8_t>());
  ids(second, 0) = 5, tags(second, 0) = tags(row, 0);
  detail::write_safetensors(
      host, folder / "bad",
      {{"embedding_bags.t.weight", good["embedding_bags.t.weight"].matrix<float>()},
       {name + "ids", ids},
       {name + "tags", tags},
       {name + "stamps", good[name + "stamps"].matrix<std::uint32_t>()}},
      good.metadata(), /*with_checksums=*/true);
  const Checkpoint bad(folder / "bad");
  CHECK_ERROR(ParseError, bad.verify(), folder / "bad", cause);
  CHECK_ERROR(ParseError, load_checkpoint(exec, bad, trainer.tables), cause);
  CHECK_ERROR(ParseError, load_state_dict(exec, bad.file(), trainer.tables), cause);
  CHECK(trainer.stats("t").occupied == 1);
  const EmbeddingBagCollection<Formats<float>> served(host, bad.configs(), bad.tables(host));
  const auto pooled = served.forward(host, test::one_each({"t"}, {5, 6}));
  CHECK(pooled.values()(1, 0) == 0);
}

}  // namespace online_files_test
