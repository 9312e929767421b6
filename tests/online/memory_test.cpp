// Each allocation of an online call fails in turn, and nothing may change.
#include <jagged/storage.hpp>

#include "support/fail_each_allocation.hpp"
#include "support/failing_resource.hpp"
#include "support/online.hpp"
#include "support/temp_file.hpp"
#include "support/thread_world.hpp"

namespace memory_test {

using namespace jagged;
using test::ids_from;
using Trainer = test::Trainer<RowwiseAdagrad>;

Trainer trained(Index rows) {
  Trainer trainer(cpu::Executor(), {test::mapped("m", rows), {"p", 900, 3}}, {},
                  {.track_changes = true});
  trainer.train(ids_from(0, 250));
  return trainer;
}

auto contents(const Trainer& trainer) {
  return std::tuple(trainer.owners("m"), trainer.weights("m"), trainer.state("m", 0),
                    trainer.weights("p"), trainer.stats("m"));
}

/// Calls `job(exec)` until it has the memory. Only then may `look()` change.
void check_atomic(const auto& job, const auto& look) {
  const auto before = look();
  for (Index failures = 0;; ++failures) {
    const auto scarce = std::make_shared<test::FailingResource>();
    scarce->left = failures;
    try {
      job(cpu::Executor({.results = scarce, .scratch = scarce}));
      CHECK(failures > 0);
      CHECK(look() != before);
      return;
    } catch (const OutOfMemory&) {
      REQUIRE(look() == before);
    }
  }
}

TEST_CASE("admitting, growing and loading into a larger map are whole or nothing") {
  Trainer trainer = trained(300), larger = trained(700);
  const test::TempFolder folder;
  const auto batch = test::one_each({"m", "p"}, ids_from(400, 500));
  const auto look = [&] { return contents(trainer); };
  check_atomic([&](const auto& exec) { admit(exec, trainer.tables, trainer.optimizer, batch); },
               look);
  save_checkpoint(trainer.exec, folder / "c", trainer.tables, trainer.optimizer);
  check_atomic([&](const auto& exec) { grow(exec, trainer.tables, trainer.optimizer, "m", 700); },
               look);
  check_atomic(
      [&](const auto& exec) {
        load_checkpoint(exec, folder / "c", larger.tables, larger.optimizer,
                        {.allow_growth = true});
      },
      [&] { return contents(larger); });
  CHECK(larger.owners("m") == trainer.owners("m"));
}

TEST_CASE("a delta that could not be saved loses no change") {
  Trainer trainer = trained(300);
  const test::TempFolder folder;
  save_checkpoint(trainer.exec, folder / "c", trainer.tables);
  LiveTables<EmbeddingBagCollection<Formats<float>>> live(trainer.exec, Checkpoint(folder / "c"));
  trainer.train(ids_from(200, 200));
  check_atomic([&](const auto& exec) { save_delta(exec, folder / "d", trainer.tables, 1); },
               [&] { return std::filesystem::exists(folder / "d"); });
  CHECK(live.apply(trainer.exec, folder / "d"));
  const test::Ids ids = ids_from(0, 500);
  const auto served = live.read()->forward(trainer.exec, test::one_each({"m", "p"}, ids));
  CHECK(test::to_rows(trainer.exec, served.values()) == trainer.look_up(ids));
}

std::vector<TableConfig> of_every_kind() {
  return {test::mapped("m", 20),
          {.name = "c", .rows = 30, .dim = 3, .placement = Placement::managed, .cache_rows = 12},
          {.name = "x", .rows = 30, .dim = 2, .pooling = Pooling::max, .padding_id = 1}};
}

RuleGroups<Sgd, Adagrad> two_rules() {
  RuleGroups<Sgd, Adagrad> rules;
  rules.add({"x"}, Sgd{});
  rules.add_rest(Adagrad{});
  return rules;
}

struct Model : test::Trainer<RuleGroups<Sgd, Adagrad>> {
  Model() : Trainer(cpu::Executor(), of_every_kind(), two_rules(), {.track_changes = true}) {
    train(ids_from(0, 8));
    step(ids_from(0, 4));
  }

  auto everything() const {
    return std::tuple(owners("m"), stats("m"), weights("m"), weights("c"), weights("x"),
                      state("m", 0), state("c", 0), optimizer.read_progress(exec).steps);
  }
};

TEST_CASE("the heap may fail in any call on maps, caches, maxima and rule groups") {
  const auto fail_each = test::fail_each_allocation<Model>;
  const cpu::Executor exec;
  const auto batch = test::one_each({"x", "c", "m"}, ids_from(6, 11));
  Matrix<float> grad(exec, 11, 9);
  fill(exec, grad, 1);
  const auto cold = [] { return cpu::Executor(); };  // whose scratch has yet to grow
  fail_each([](Model& /*m*/) { Model(); });
  fail_each([&](Model& m) { admit(cold(), m.tables, m.optimizer, batch); });
  fail_each([&](Model& m) { expire(cold(), m.tables, m.optimizer, "m", 0); });
  fail_each([&](Model& m) { read_id_map_stats(cold(), m.tables, "m"); });
  fail_each([&](Model& m) { prefetch(cold(), m.tables, m.optimizer, batch); });
  fail_each([&](Model& m) { m.tables.forward(cold(), batch); });
  fail_each([&](Model& m) {
    m.tables.forward(cold(), batch);
    m.optimizer.step(cold(), m.tables, batch, grad);
  });
  fail_each([&](Model& m) { grow(cold(), m.tables, m.optimizer, "m", 200); });
  fail_each([&](Model& m) { grow(cold(), m.tables, m.optimizer, "c", 40); });
}

TEST_CASE("a server whose heap fails keeps one whole version, and then takes the delta") {
  static const test::TempFolder folder;
  Model trainer;
  save_checkpoint(trainer.exec, folder / "c", trainer.tables);
  trainer.train(ids_from(6, 11));
  save_delta(trainer.exec, folder / "d", trainer.tables, 1);

  struct Server {
    auto everything() const {
      const auto tables = live.read();
      const auto pooled = tables->forward(exec, test::one_each(tables->keys(), ids_from(0, 20)));
      return std::pair(tables.version(), test::to_rows(exec, pooled.values()));
    }

    cpu::Executor exec;
    LiveTables<EmbeddingBagCollection<Formats<Int8>>> live{
        exec, Checkpoint(folder / "c"), {{Format::int8}}};
  };
  test::fail_each_allocation<Server>([](Server& s) { s.live.apply(s.exec, folder / "d"); });
}

struct Ranked {
  static constexpr Sharding by_rows = Sharding::row_wise;

  explicit Ranked(const Communicator& comm)
      : tables(exec, comm, of_every_kind(),
               {2, 2, {{"m", by_rows}, {"c", by_rows}, {"x", by_rows}}}, {.track_changes = true}),
        optimizer(exec, tables, two_rules()),
        input(tables.start(exec, test::one_each(tables.keys(), ids_from(comm.rank() * 3, 5)))) {
    fill(exec, grad, 1);
  }

  auto everything() const {
    std::vector<test::Rows<float>> all;
    for (const char* name : {"m", "c", "x"})
      all.push_back(test::to_rows(exec, tables.weights(exec, name)));
    return all;
  }

  cpu::Executor exec;
  ShardedEmbeddingBagCollection<float> tables;
  ShardedOptimizer<RuleGroups<Sgd, Adagrad>> optimizer;
  ShardedBatch<> input;
  Matrix<float> grad{exec, 5, 9};
};

TEST_CASE("each allocation of such a call that fails on one rank is an OutOfMemory on both") {
  using Call = void (*)(const cpu::Executor&, Ranked&);
  const Call calls[] = {
      [](const auto& exec, Ranked& r) { prefetch(exec, r.tables, r.optimizer, r.input); },
      [](const auto& exec, Ranked& r) { admit(exec, r.tables, r.optimizer, r.input); },
      [](const auto& exec, Ranked& r) { grow(exec, r.tables, r.optimizer, "m", 300); },
      [](const auto& exec, Ranked& r) {
        search(exec, r.tables, "x", r.grad.view().block(0, 0, 1, 2), 3);
      },
      [](const auto& exec, Ranked& r) {
        r.tables.forward(exec, r.input);
        ShardedGradient gradient(exec, r.tables);
        gradient.add(exec, r.tables, r.input, r.grad);
        r.optimizer.step(exec, r.tables, gradient);
      }};
  const int call = GENERATE(range(0, 5));
  for (Index failures = 0;; ++failures) {
    std::string outcomes[2];
    test::on_threads(2, [&](const Communicator& comm) {
      Ranked own(comm);
      const auto before = own.everything();
      const auto scarce = std::make_shared<test::FailingResource>();
      const cpu::Executor exec({.results = scarce, .scratch = scarce});
      scarce->left = comm.rank() == 0 ? failures : -1;
      try {
        calls[call](exec, own);
      } catch (const OutOfMemory& error) {
        outcomes[comm.rank()] = own.everything() == before ? error.what() : "changed";
      }
    });
    CAPTURE(call, failures);
    REQUIRE(outcomes[0] == outcomes[1]);
    if (outcomes[0].empty()) {
      CHECK(failures > 0);
      break;
    }
    REQUIRE((outcomes[0].starts_with("rank 0: ") && outcomes[0].ends_with("scarce")));
  }
}

}  // namespace memory_test
