// Operations with a stated capacity neither wait nor allocate, so they can be captured.
#include "support/graph.cuh"

namespace gpu_ops_test {

using namespace jagged;
using V = std::vector<Index>;

TEST_CASE("a graph from lengths to sums replays with other lengths") {
  const auto counter = std::make_shared<test::CountingResource>();
  const auto exec = test::make_executor({.results = counter, .scratch = counter});
  auto lengths = test::to_backend(exec, V{2, 0, 1, 3});
  const auto ids = test::to_backend(exec, V{1, 2, 3, 4, 5, 6});
  Buffer<Index, Device> offsets(exec, 5), permuted(exec, 6), permuted_offsets(exec, 5),
      local(exec, 6), local_offsets(exec, 9), sums(exec, 8);
  const auto step = [&] {
    lengths_to_offsets(exec, lengths, offsets);
    const KeyedJaggedView batch({"a", "b"}, JaggedView(ids, offsets));
    const auto swapped = permute(exec, batch, {1, 0}, JaggedOut(permuted, permuted_offsets));
    const auto shards = bucketize(exec, swapped, Buckets::cyclic(2), {.keep_ids = true},
                                  JaggedOut(local, local_offsets));
    segment_sum(exec, shards.bags(), sums);
  };
  step();
  CHECK(test::to_vector(exec, sums) == V{0, 10, 2, 0, 3, 5, 1, 0});

  const Index allocations = counter->allocations;
  const test::Graph graph(step);
  CHECK(counter->allocations == allocations);
  copy(exec, V{0, 1, 2, 0}, lengths);
  graph.replay();
  CHECK(test::to_vector(exec, sums) == V{2, 0, 0, 0, 3, 0, 0, 1});
}

TEST_CASE("a permute of a tensor that knows its totals does not wait") {
  const auto exec = test::make_executor();
  const auto batch = KeyedJaggedTensor<Index>::from_lengths({"a", "b"}, {1, 2, 3}, {2, 1}).to(exec);
  CHECK(permute(exec, batch, {1, 1, 0}).offset_per_key() == V{0, 1, 2, 4});
  CHECK(test::Graph([&] { permute(exec, batch, {1, 1, 0}); }).nodes() > 0);
}

TEST_CASE("a permute and each padding of scalars is one launch, and a segment sum two") {
  const auto exec = test::make_executor();
  const auto batch = KeyedJaggedTensor<Index>::from_lengths({"a", "b"}, {1, 2, 3}, {2, 1}).to(exec);
  Buffer<Index, Device> values(exec, 3), offsets(exec, 3), sums(exec, 2);
  Matrix<Index, Device> dense(exec, 2, 3);
  exec.reserve_scratch(1 << 10);
  const auto nodes = [](const auto& call) { return test::Graph(call).nodes(); };
  CHECK(nodes([&] { permute(exec, batch, {1, 0}, JaggedOut(values, offsets)); }) == 1);
  CHECK(nodes([&] { to_padded(exec, batch.bags(), 3, dense); }) == 1);
  CHECK(nodes([&] { from_padded(exec, dense, batch.offsets(), values); }) == 1);
  CHECK(nodes([&] { segment_sum(exec, batch.bags(), sums); }) == 2);
}

}  // namespace gpu_ops_test
