// What only the CPU promises: the same bits on any threads, the earliest error, and no allocation.
#include <jagged/cpu/detail/locality.hpp>

#include "support/heap_counter.hpp"
#include "support/reference.hpp"
#include "support/tables.hpp"

namespace cpu_lookup_test {

using namespace jagged;

/// Large enough to be shared among threads, and to have its output streamed.
struct Fixture {
  EmbeddingBagCollection<float> tables{
      cpu::Executor(),
      {{.name = "a", .rows = 9000, .dim = 208},
       {.name = "b", .rows = 50, .dim = 16, .pooling = Pooling::mean},
       {.name = "c", .rows = 700, .dim = 320}}};
  test::Batch batch = [] {
    reference::Random random(7);
    std::vector<Index> ids, lengths;
    for (const Index rows : {9000, 50, 700}) {
      for (int sample = 0; sample < 4000; ++sample) {
        lengths.push_back(sample == 1234 ? 3000 : random.below(4));
        for (Index i = 0; i < lengths.back(); ++i) ids.push_back(random.below(rows));
      }
    }
    return test::Batch::from_lengths({"a", "b", "c"}, ids, lengths);
  }();
};

TEST_CASE_METHOD(Fixture, "unweighted sums are those of a plain fp32 loop, on any threads") {
  const auto simd =
      static_cast<cpu::Simd>(GENERATE(range(0, static_cast<int>(cpu::best_simd()) + 1)));
  for (const int threads : {1, 3, 4, 8}) {
    namespace tuning = detail::cpu_backend::tuning;
    const cpu::Executor exec({.threads = test::plain_threads(threads), .simd = simd});
    memory_tuning(exec) = threads == 3   ? tuning::early_zen_memory
                          : threads == 4 ? tuning::late_zen_memory
                                         : tuning::usual_memory;
    const auto pooled = tables.forward(exec, batch);
    Index wrong = 0;
    for (const std::string& key : batch.keys()) {
      const auto weights = tables.weights(key);
      const auto actual = pooled[key];
      const auto bags = batch[key];
      for (Index sample = 0; sample < bags.size(); ++sample) {
        const auto ids = bags[sample];
        for (Index c = 0; c < weights.cols(); ++c) {
          float sum = 0;
          for (const Index id : ids) sum += weights(id, c);
          if (key == "b" && !ids.empty()) sum *= 1 / static_cast<float>(ids.size());
          wrong += actual(sample, c) != sum;
        }
      }
    }
    CHECK(wrong == 0);
  }
}

TEST_CASE_METHOD(Fixture, "a race between the ways of prefetching changes no result") {
  const int threads = GENERATE(1, 3);
  const auto expected =
      test::to_rows(cpu::Executor(), tables.forward(cpu::Executor(), batch).values());
  const cpu::Executor exec({.threads = test::plain_threads(threads)});
  for (int call = 0; call < 4; ++call)
    CHECK(test::to_rows(exec, tables.forward(exec, batch).values()) == expected);

  // The second call on an executor is a race, in each of whose parts a bad id may lie.
  const Index sample = GENERATE(10, 2000, 3990);
  const cpu::Executor fresh;
  tables.forward(fresh, batch);
  const Index position = batch["a"].offsets()[sample];
  batch.mutable_values()[position] = 9000;
  CHECK_ERROR(IndexError, tables.forward(fresh, batch), "id 9000 ");
}

TEST_CASE("a feature's rows count as cached after two races, until two are lost") {
  using detail::cpu_backend::Locality;
  const cpu::Executor exec;
  const auto record = [&](Index feature = 0) { return Locality(exec, &exec, feature); };
  const auto tasks_before_race = [&] {
    unsigned tasks = 0;
    while (!record().takes_turn()) ++tasks;
    return tasks;
  };
  CHECK(tasks_before_race() == 1);
  for (const bool cached : {true, false}) {
    for (int race = 1; race <= 3; ++race) {
      record().vote(cached);
      CHECK(record().is_cached() == (race == 1 ? !cached : cached));
      CHECK_FALSE(record(1).is_cached());
      CHECK(tasks_before_race() == (race < 3 ? 0 : detail::cpu_backend::tuning::race_interval - 1));
    }
  }
}

TEST_CASE_METHOD(Fixture, "of many bad ids, the earliest is reported, on any threads") {
  const auto ids = batch.mutable_values();
  const Index first = batch["a"].offsets()[1234] + 17;
  for (Index i = first; i < ids.size(); i += 5) ids[i] = 10000 + i - first;
  for (const int threads : {1, 3, 8}) {
    const cpu::Executor exec({.threads = test::plain_threads(threads)});
    CHECK_ERROR(IndexError, tables.forward(exec, batch), "sample 1234, position 17", "id 10000 ");
  }
}

TEST_CASE_METHOD(Fixture, "a request with a plan and an output allocates nothing") {
  const auto counter = std::make_shared<test::CountingResource>();
  const cpu::Executor exec({.results = counter, .scratch = counter});
  const auto plan = tables.bind(exec, batch.keys());
  Matrix<float> out(exec, batch.stride(), plan.columns().size());

  const Index before = test::heap_allocations() + counter->allocations;
  const KeyedJaggedView request(plan.batch_keys(),
                                JaggedView<Index>(batch.values(), batch.offsets()));
  pooled_lookup(exec, plan, request, out);
  tables.forward(exec, request, out);
  const Index after = test::heap_allocations() + counter->allocations;
  CHECK(after == before);
  CHECK(out(1234, 0) != 0);
}

TEST_CASE_METHOD(Fixture, "threads share a plan and an executor's copies") {
  const cpu::Executor exec;
  const auto plan = tables.bind(exec, batch.keys());
  const auto expected = test::to_rows(exec, pooled_lookup(exec, plan, batch).values());
  std::atomic<int> agreed = 0;
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 3; ++i) {
      threads.emplace_back([&, exec] {
        agreed += test::to_rows(exec, pooled_lookup(exec, plan, batch).values()) == expected;
      });
    }
  }
  CHECK(agreed == 3);
}

TEST_CASE("memory beyond tables, inputs and outputs is under 1% of theirs") {
  const auto counter = std::make_shared<test::CountingResource>();
  const cpu::Executor exec({.results = counter, .scratch = counter});
  const EmbeddingBagCollection<float> tables(exec, {{.name = "a", .rows = 10000, .dim = 3}});
  const auto pooled = tables.forward(exec, test::Batch::from_lengths({"a"}, {1, 2}, {1, 1}));
  const Index needed = Index{10000 + 2} * 3 * 4;
  CHECK(counter->live_bytes >= needed);
  CHECK(counter->live_bytes < needed + needed / 100);
}

}  // namespace cpu_lookup_test
