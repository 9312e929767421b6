// A step's threads and memory on the CPU.
#include "support/failing_resource.hpp"
#include "support/heap_counter.hpp"
#include "support/training_model.hpp"

namespace cpu_training_test {

using namespace jagged;
using test::Rows;

test::Problem large_problem() {
  test::Problem problem = test::mixed_problem({32, 1, 7, 20});
  problem.samples = 6000;
  problem.weighted = true;
  return problem;
}

TEST_CASE("steps give the same bits on any number of threads, tuned for any processor") {
  namespace tuning = detail::cpu_backend::tuning;
  const test::Problem problem = large_problem();
  std::set<Rows<float>> results;
  for (const int threads : {1, 2, 3, 5, 8}) {
    const cpu::Executor exec({.threads = test::plain_threads(threads)});
    memory_tuning(exec) = threads % 2 == 0 ? tuning::usual_memory
                          : threads == 5   ? tuning::late_zen_memory
                                           : tuning::early_zen_memory;
    reference::Random random(1);
    EmbeddingBagCollection<float> tables(exec, problem.configs);
    Optimizer optimizer(exec, tables, Lamb{});
    for (int step = 0; step < 2; ++step) {
      const test::Example example = problem.draw(random);
      optimizer.step(exec, tables, example.batch,
                     test::to_matrix(exec, example.grad, problem.columns()));
    }
    results.insert(test::all_weights(exec, tables));
  }
  CHECK(results.size() == 1);
}

TEST_CASE("a warm step allocates nothing, by any way in") {
  const cpu::Executor exec;
  reference::Random random(2);
  const test::Problem problem = large_problem();
  EmbeddingBagCollection<Half> tables(exec, problem.configs);
  const auto plan = tables.bind(exec, problem.keys);
  Optimizer optimizer(exec, plan, Adam{}, {.check_finite = true});
  const test::Example example = problem.draw(random);
  const auto grad = test::to_matrix(exec, example.grad, problem.columns());
  GroupedIds grouped;
  SparseGradient gradient(exec, plan);
  const auto steps = [&] {
    optimizer.step(exec, plan, example.batch, grad);
    group_ids(exec, plan, example.batch, grouped);
    optimizer.step(exec, plan, grouped, grad);
    gradient.clear(exec);
    gradient.add(exec, grouped, grad);
    gradient.add(exec, plan, example.batch, grad);
    optimizer.step(exec, plan, gradient);
  };
  steps(), steps();
  const auto before = test::heap_allocations();
  steps();
  CHECK(test::heap_allocations() == before);
}

TEST_CASE("scratch follows the ids, and not the rows") {
  const auto scratch_for = [](Index rows, Index count) {
    const auto scratch = std::make_shared<test::CountingResource>();
    const cpu::Executor exec({.scratch = scratch});
    EmbeddingBagCollection<float> tables(exec, {{"a", rows, 4}});
    std::vector<Index> ids;
    for (Index i = 0; i < count; ++i) ids.push_back(i * 7919 % rows);
    Optimizer(exec, tables, Sgd{})
        .step(exec, tables, test::Batch::from_lengths({"a"}, ids, {count}),
              Matrix<float>(exec, 1, 4));
    return scratch->live_bytes.load();
  };
  CHECK(scratch_for(2'000'000, 10'000) == scratch_for(100, 10'000));
  CHECK(scratch_for(100, 100'000) <= 64 * 100'000);
}

TEST_CASE("a step that runs out of scratch changes nothing") {
  const cpu::Executor exec;
  reference::Random random(3);
  test::Problem problem = test::mixed_problem({3000});
  problem.variable = true;
  EmbeddingBagCollection<float> tables(exec, problem.configs);
  const Rows<float> before = test::all_weights(exec, tables);
  Optimizer optimizer(exec, tables, Sgd{});
  const test::Example example = problem.draw(random);
  const auto grad = test::to_matrix(exec, example.grad, problem.columns());
  Index failures = 0;
  while (optimizer.read_progress(exec).steps == 0) {
    const auto scratch = std::make_shared<test::FailingResource>();
    scratch->left = failures;
    try {
      optimizer.step(cpu::Executor({.scratch = scratch}), tables, example.batch, grad);
    } catch (const OutOfMemory&) {
      ++failures;
      REQUIRE(optimizer.read_progress(exec).steps == 0);
      REQUIRE(test::all_weights(exec, tables) == before);
    }
  }
  CHECK(failures > 2);
}

TEST_CASE("a sequence's rows that are too many for the cache") {
  const cpu::Executor exec({.threads = test::plain_threads(2)});
  const Index dim = GENERATE(48, 112, 208);
  const Index count = detail::cpu_backend::tuning::streaming_bytes / (4 * dim) + 1;
  const EmbeddingCollection<float> tables(exec, {{"t", 97, dim}});
  std::vector<Index> ids(count);
  for (Index i = 0; i < count; ++i) ids[i] = i * i % 97;
  const auto result =
      tables.forward(exec, KeyedJaggedTensor<Index>::from_lengths({"t"}, ids, {count}));
  const auto rows = result.bags().value_rows(), weights = tables.weights("t");
  Index right = 0;
  for (Index i = 0; i < count; ++i) {
    right += std::equal(&rows(i, 0), &rows(i, 0) + dim, &weights(ids[i], 0)) ? 1 : 0;
  }
  CHECK(right == count);
}

}  // namespace cpu_training_test
