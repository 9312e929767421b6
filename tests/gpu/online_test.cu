#include <jagged/storage.hpp>

#include "support/graph.cuh"
#include "support/online.hpp"
#include "support/temp_file.hpp"

namespace gpu_online_test {

using namespace jagged;
using test::Ids;

TEST_CASE("a step with id maps, groups and versions is captured, and replays with other ids") {
  const auto memory = std::make_shared<test::CountingResource>();
  const test::Exec exec = test::make_executor({.results = memory, .scratch = memory});
  const std::vector<TableConfig> configs{
      test::mapped("a", 130, {.eviction = Eviction::lfu, .min_sightings = 2, .half_life = 2}),
      test::mapped("b", 40)};
  RuleGroups<Sgd, RowwiseAdagrad> rules;
  rules.add({"a"}, RowwiseAdagrad{}), rules.add_rest(Sgd{});
  test::Trainer captured(exec, configs, rules, {.track_changes = true}),
      eager(exec, configs, rules);

  constexpr Index count = 90;
  auto ids = test::to_backend(exec, Ids(2 * count)),
       offsets = test::to_backend(exec, Ids(2 * count + 1));
  const KeyedJaggedView<Index, Device> batch({"a", "b"}, JaggedView<Index, Device>(ids, offsets));
  Matrix<float, Device> out(exec, count, 8), grad(exec, count, 8);
  fill(exec, grad, 1);
  const auto step = [&] {
    admit(exec, captured.tables, captured.optimizer, batch);
    captured.tables.forward(exec, batch, out);
    captured.optimizer.step(exec, captured.tables, batch, grad);
  };
  step(), eager.train({});
  const Index warm = memory->allocations;
  const test::Graph graph(step);
  CHECK(memory->allocations == warm);

  const test::TempFolder folder;
  save_checkpoint(exec, folder / "base", captured.tables);
  LiveTables<EmbeddingBagCollection<Formats<float>, Device>> live(exec,
                                                                  Checkpoint(folder / "base"));
  reference::Random random(4);
  copy(exec, test::ids_from(0, 2 * count + 1), offsets);
  for (int round = 0; round < 4; ++round) {
    const Ids own = test::skewed_ids(random, count, 300);
    const test::Batch next = test::one_each({"a", "b"}, own);
    copy(exec, next.values(), ids);
    graph.replay();
    eager.train(own);
    CHECK(captured.owners("a") == eager.owners("a"));
    CHECK(captured.look_up(own) == eager.look_up(own));
    save_delta(exec, folder / "delta", captured.tables, live.version());
    live.apply(exec, folder / "delta");
    CHECK(test::to_rows(exec, live.read()->forward(exec, batch).values()) == eager.look_up(own));
  }
  CHECK(captured.stats("b").evictions > 0);
}

}  // namespace gpu_online_test
