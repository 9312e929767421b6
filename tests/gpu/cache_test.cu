// Caches in a graph, and across streams.
#include "support/cached.hpp"
#include "support/graph.cuh"

namespace gpu_cache_test {

using namespace jagged;
using test::Ids, test::ids_from;

// test_interpreted.py runs this on a device whose memory is smaller than the table.
TEST_CASE("a managed table trains through its cache in a graph", "[capped]") {
  const auto memory = std::make_shared<test::CountingResource>();
  const test::Exec exec = test::make_executor({.results = memory, .scratch = memory});
  constexpr Index count = 40, rows = 40'000, dim = 256;
  const TableConfig config{.name = "t", .rows = rows, .dim = dim, .init_bound = 0};
  test::Trainer<Adagrad, float> own(exec, {test::cached(config, Placement::managed, count)});
  test::Trainer<Adagrad, float> small(exec,
                                      {{.name = "t", .rows = 100, .dim = dim, .init_bound = 0}});
  CHECK(memory->live_bytes < rows * dim / 4);

  auto ids = test::to_backend(exec, Ids(count)), offsets = test::to_backend(exec, Ids(count + 1));
  const KeyedJaggedView<Index, Device> batch({"t"}, JaggedView<Index, Device>(ids, offsets));
  Matrix<float, Device> out(exec, count, dim), grad(exec, count, dim);
  fill(exec, grad, 1);
  const auto step = [&] {
    prefetch(exec, own.tables, own.optimizer, batch);
    own.tables.forward(exec, batch, out);
    own.optimizer.step(exec, own.tables, batch, grad);
  };
  step(), small.train({});
  const Index warm = memory->allocations;
  const test::Graph graph(step);
  CHECK(memory->allocations == warm);

  copy(exec, ids_from(0, count + 1), offsets);
  for (const Index first : {0, 30, 60, 10}) {
    Ids spread = ids_from(first, count);
    for (Index& id : spread) id *= 400;
    copy(exec, spread, ids);
    graph.replay();
    CHECK(test::to_rows(exec, out) == small.look_up(ids_from(first, count)));
    small.train(ids_from(first, count));
  }
  CHECK(test::to_vector(exec, own.tables.weights(exec, "t").row(35 * 400)) ==
        small.weights("t")[35]);
}

TEST_CASE("streams take turns with a cache, and a prefetch leaves the lookup no miss") {
  const test::Exec exec = test::make_executor();
  cudaStream_t side = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking) == cudaSuccess);
  test::Twins twins(exec, {"t", 200, 8}, Placement::managed, 32);
  std::vector<KeyedJaggedTensor<Index, Device>> batches;
  for (Index step = 0; step < 6; ++step)
    batches.push_back(test::one_each({"t"}, ids_from(12 * step, 16)).to(exec));
  Matrix<float, Device> out(exec, 16, 8), grad(exec, 16, 8);
  fill(exec, grad, 1);
  exec.synchronize();
  {
    const gpu::Executor other(side);
    for (Index step = 0; step < 5; ++step) {
      twins.own.tables.forward(exec, batches[step], out);
      prefetch(other, twins.own.tables, twins.own.optimizer, batches[step + 1]);
      twins.own.optimizer.step(exec, twins.own.tables, batches[step], grad);
    }
    other.synchronize();
  }
  REQUIRE(cudaStreamDestroy(side) == cudaSuccess);
  CHECK(twins.stats().misses == 12 * 5 + 16);
  twins.own.tables.forward(exec, batches[5], out);
  CHECK(twins.stats().misses == 12 * 5 + 16);
  for (Index step = 0; step < 5; ++step) twins.plain.train(ids_from(12 * step, 16));
  CHECK(twins.agree());
}

TEST_CASE("they do so in a capture too") {
  const test::Exec exec = test::make_executor();
  cudaStream_t side = nullptr;
  cudaEvent_t event = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking) == cudaSuccess);
  REQUIRE(cudaEventCreateWithFlags(&event, cudaEventDisableTiming) == cudaSuccess);
  test::Twins twins(exec, {"t", 200, 8}, Placement::managed, 16);
  const auto now = test::one_each({"t"}, ids_from(0, 16)).to(exec),
             next = test::one_each({"t"}, ids_from(50, 16)).to(exec);
  Matrix<float, Device> grad(exec, 16, 8);
  fill(exec, grad, 1);
  exec.synchronize();
  {
    const gpu::Executor other(side);
    const auto step = [&] {
      cudaEventRecord(event, test::stream());
      cudaStreamWaitEvent(side, event, 0);
      prefetch(other, twins.own.tables, next);
      twins.own.optimizer.step(exec, twins.own.tables, now, grad);  // which joins the streams
    };
    step();
    const test::Graph graph(step);
    graph.replay();
    exec.synchronize();
  }
  cudaEventDestroy(event), cudaStreamDestroy(side);
  CHECK(twins.stats().misses == 4 * 16);
  for (int step = 0; step < 2; ++step) twins.plain.train(ids_from(0, 16));
  CHECK(twins.agree());
}

}  // namespace gpu_cache_test
