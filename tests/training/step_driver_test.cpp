// One step over groups of tables, each with a rule of its own.
#include "support/tables.hpp"

namespace step_driver_test {

using namespace jagged;
using test::Space;

TEST_CASE("groups with different rules step as their optimizers do, and are refused together") {
  const test::Exec exec = test::each_executor();
  const std::vector<TableConfig> configs{{"a", 9, 5}, {"b", 7, 20}, {"c", 3, 4}};
  EmbeddingBagCollection<float, Space> mixed(exec, configs), by_sgd(exec, configs),
      by_adam(exec, configs);
  const Sgd sgd{.learning_rate = 0.5f};
  const Adam adam{.learning_rate = 0.25f};
  Optimizer only_sgd(exec, by_sgd, sgd);
  Optimizer only_adam(exec, by_adam, adam);

  const auto& plan = detail::Access::plan(mixed);
  const auto state = detail::make_training_state(
      exec, plan->tables, {{0, 1, detail::checked_facts(sgd)}, {1, 3, detail::checked_facts(adam)}},
      {});
  const test::Rows<float> numbers = test::numbered_rows(2, 29);
  test::Placed<float> grad(exec, numbers, 29);
  const auto step = [&](const KeyedJaggedView<Index, Space>& batch) {
    const auto update = [&](Index group, const detail::BackwardArgs& args) {
      group == 0 ? detail::apply_rule(exec, sgd, args) : detail::apply_rule(exec, adam, args);
    };
    detail::step_from_lookup(exec, *state, plan->tables,
                             detail::grouped_by_row(exec, plan, {"backward", batch}),
                             detail::given_gradient(grad.view()), update);
  };
  const auto batch_ending_in = [&](Index id) {
    return test::Batch::from_lengths({"a", "b", "c"}, {8, 0, 8, 6, 6, 1, 0, id}, {2, 1, 1, 2, 1, 1})
        .to(exec);
  };

  const auto good = batch_ending_in(2), bad = batch_ending_in(3);
  for (int round = 0; round < 2; ++round) {
    step(good);
    only_sgd.step(exec, by_sgd, good, grad.view());
    only_adam.step(exec, by_adam, good, grad.view());
    CHECK_KERNEL_ERROR(exec, IndexError, step(bad), "table 'c'");
  }
  CHECK(test::to_rows(exec, mixed.weights("a")) == test::to_rows(exec, by_sgd.weights("a")));
  CHECK(test::to_rows(exec, mixed.weights("a")) != test::to_rows(exec, by_adam.weights("a")));
  for (const char* table : {"b", "c"}) {
    CHECK(test::to_rows(exec, mixed.weights(table)) == test::to_rows(exec, by_adam.weights(table)));
  }
  CHECK(detail::read_and_wait(exec, state->progress().data()).steps == 2);
}

}  // namespace step_driver_test
