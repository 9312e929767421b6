// What only the GPU promises: one launch, no wait, no allocation, and so graphs.
#include "support/graph.cuh"
#include "support/tables.hpp"

#include <thrust/device_vector.h>

namespace gpu_lookup_test {

using namespace jagged;
using R = test::Rows<float>;
using V = std::vector<Index>;

TEST_CASE("a lookup is one graph node, which replays with other lengths and fewer ids") {
  const auto counter = std::make_shared<test::CountingResource>();
  const auto exec = test::make_executor({.results = counter, .scratch = counter});
  test::Placed<float> narrow(exec, test::numbered_rows(), 2);
  test::Placed<Half> wide(exec, test::numbered_rows(5, 600), 600);
  auto batch = test::Batch::from_lengths({"a"}, {1, 2, 3}, {2, 0, 1}).to(exec);
  const LookupPlan plan(exec, {narrow.view(), wide.view()}, {{"a", 0}, {"a", 1}}, batch.keys());
  auto out = test::poisoned(exec, 3, 602);

  const Index allocations = counter->allocations;
  const test::Graph graph([&] { pooled_lookup(exec, plan, batch, out); });
  CHECK(graph.nodes() == 1);
  CHECK(counter->allocations == allocations);

  const auto replay = [&](const V& offsets) {
    copy(exec, offsets, batch.mutable_offsets());
    graph.replay();
    return test::to_rows(exec, out.view().block(0, 0, 3, 2));
  };
  CHECK(replay({0, 2, 2, 3}) == R{{32, 34}, {0, 0}, {31, 32}});
  CHECK(replay({0, 0, 1, 3}) == R{{0, 0}, {11, 12}, {52, 54}});
  CHECK_ERROR(OffsetError, replay({0, 0, 1, 4}), "1 to 4");
  CHECK(replay({0, 1, 1, 1}) == R{{11, 12}, {0, 0}, {0, 0}});
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("a variable batch is one graph node, and a skipped id of a shared bag counts once") {
  const auto exec = test::make_executor();
  constexpr Index samples = 2000;
  test::Placed<float> table(exec, test::numbered_rows(5, 128), 128);
  const auto batch = test::Batch({"user"}, Strides::variable({{1}}),
                                 JaggedTensor<Index>::from_lengths({1, 9, 2}, {3}),
                                 Matrix<Index>(Buffer<Index>(V(samples)), 1, samples))
                         .to(exec);
  const test::Plan<> plan(exec, {table.view()}, {{"user", 0}}, batch.keys(), BadIds::skip);
  auto out = test::poisoned(exec, samples, 128);
  const test::Graph graph([&] { pooled_lookup(exec, plan, batch, out); });
  CHECK(graph.nodes() == 1);
  graph.replay();
  CHECK(test::to_rows(exec, out.view().block(0, 0, samples, 2)) == R(samples, {32, 34}));
  CHECK(exec.take_skipped_id_count() == 1);
}

TEST_CASE("an empty batch launches nothing") {
  const auto exec = test::make_executor();
  const EmbeddingBagCollection<float, Device> tables(exec, {{.name = "a", .rows = 5, .dim = 2}});
  const auto batch = test::Batch::from_lengths({"a"}, {}, {}).to(exec);
  CHECK(test::Graph([&] { tables.forward(exec, batch); }).nodes() == 0);
}

TEST_CASE("an error names its key after the plan is gone") {
  const auto exec = test::make_executor();
  EmbeddingBagCollection<float, Device>(exec, {{.name = "gone", .rows = 5, .dim = 2}})
      .forward(exec, test::Batch::from_lengths({"gone"}, {5}, {1}).to(exec));
  CHECK_ERROR(IndexError, exec.synchronize(), "key 'gone'", "id 5");
}

TEST_CASE("Thrust's vectors are views") {
  const auto exec = test::make_executor();
  const thrust::device_vector<Index> ids(V{1, 2, 3}), offsets(V{0, 2, 3});
  thrust::device_vector<float> out(4);
  REQUIRE(cudaDeviceSynchronize() == cudaSuccess);
  test::Placed<float> table(exec, test::numbered_rows(), 2);
  const KeyedJaggedView batch({"a"}, JaggedView(ids, offsets));
  const Span<float, Device> flat = out;
  pooled_lookup(exec, test::Plan<>(exec, {table.view()}, {{"a", 0}}, batch.keys()), batch,
                MatrixView<float, Device>(flat.data(), 2, 2));
  CHECK(test::to_vector(exec, out) == std::vector<float>{32, 34, 31, 32});
}

}  // namespace gpu_lookup_test
