// One step over groups of tables, each with a rule of its own.
#include <cmath>

#include "support/online.hpp"

namespace rule_groups_test {

using namespace jagged;
using test::Space, test::Trainer;
using Rules = RuleGroups<Sgd, Adam>;

const std::vector<TableConfig> configs{
    {"a", 9, 5}, {"b", 7, 20}, test::mapped("f", 3), {"c", 8, 4}, {"d", 7, 1}};

Rules mixed_rules() {
  Rules rules;
  rules.add({"c", "a"}, Adam{.learning_rate = 0.25f});
  rules.add_rest(Sgd{.learning_rate = 0.5f});
  rules.add({"d"}, Sgd{.learning_rate = 2});
  rules.add({"f"}, Frozen{});
  return rules;
}

TEST_CASE("groups step as their optimizers do, and are refused together") {
  const test::Exec exec = test::each_executor();
  Trainer mixed(exec, configs, mixed_rules());
  Trainer adam(exec, configs, Adam{.learning_rate = 0.25f});
  Trainer slow(exec, configs, Sgd{.learning_rate = 0.5f}),
      fast(exec, configs, Sgd{.learning_rate = 2});
  const auto frozen = mixed.weights("f");
  for (int round = 0; round < 2; ++round) {
    const test::Ids ids{6, 0, 6, 1};
    mixed.train(ids), adam.train(ids), slow.train(ids), fast.train(ids);
    CHECK_ERROR(IndexError, mixed.step({7}), "id 7 is outside");
    mixed.optimizer.set_learning_rate(exec, 2, 4), fast.optimizer.set_learning_rate(exec, 4);
  }
  CHECK(mixed.optimizer.read_learning_rate(exec, 2) == 4);
  CHECK_ERROR(IndexError, mixed.optimizer.read_learning_rate(exec, 9), "no group 9");
  mixed.step({1}, 1e38f);  // which only the fastest group would not survive
  CHECK(mixed.optimizer.read_progress(exec).steps == 2);
  CHECK(mixed.optimizer.read_progress(exec).skipped_steps == 1);

  for (const char* table : {"a", "c"}) {
    CHECK(mixed.weights(table) == adam.weights(table));
    CHECK(mixed.state(table, 1) == adam.state(table, 1));
  }
  CHECK(mixed.weights("b") == slow.weights("b"));
  CHECK(mixed.weights("d") == fast.weights("d"));
  CHECK(mixed.weights("d") != slow.weights("d"));
  CHECK(mixed.weights("f") == frozen);
  CHECK(mixed.stats("f") == IdMapStats{});
  CHECK(test::to_vector(exec, mixed.optimizer.learning_rate(1)) == std::vector{0.5f});
  CHECK_ERROR(IndexError, mixed.state("b", 0), "the rule has 0");
}

TEST_CASE("a frozen table may be quantized") {
  const test::Exec exec = test::make_executor();
  EmbeddingBagCollection<float, Space> own(exec, {{"a", 3, 4}, {"q", 3, 4}});
  const Table<Space> quantized = quantize(exec, own.tables()[1], {});
  const LookupPlan<AllFormats, Space> plan(exec, {own.tables()[0], quantized}, own.features(),
                                           own.keys());
  Rules rules;
  rules.add({"q"}, Frozen{}), rules.add_rest(Sgd{.learning_rate = 1});
  Optimizer optimizer(exec, plan, rules);
  const float before = test::to_rows(exec, own.weights("a"))[2][0];
  test::Placed<float> grad(exec, test::numbered_rows(1, 8), 8);
  optimizer.step(exec, plan, test::one_each(own.keys(), {2}).to(exec), grad.view());
  CHECK(test::to_rows(exec, own.weights("a"))[2][0] == before - 1);
}

TEST_CASE("each table needs exactly one rule") {
  const test::Exec exec = test::make_executor();
  const auto with = [&](const Keys& tables, bool rest) {
    Rules rules;
    rules.add({"a"}, Sgd{}), rules.add(tables, Adam{});
    if (rest) rules.add_rest(Frozen{});
    return Trainer(exec, configs, rules);
  };
  CHECK_ERROR(KeyError, with({"b"}, false), "table 'f' has no rule");
  CHECK_ERROR(KeyError, with({"b", "a"}, true), "table 'a' is named twice");
  CHECK_ERROR(KeyError, with({"x"}, true), "no table 'x'");
  CHECK_ERROR(ShapeError, mixed_rules().add_rest(Sgd{}), "group 1 already has the rest");
  CHECK_ERROR(IndexError, with({}, true).optimizer.set_learning_rate(exec, 3, 1), "no group 3");
}

}  // namespace rule_groups_test
