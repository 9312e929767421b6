// Each allocation of an online call fails in turn, and nothing may change.
#include <jagged/storage.hpp>

#include "support/failing_resource.hpp"
#include "support/online.hpp"
#include "support/temp_file.hpp"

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

}  // namespace memory_test
