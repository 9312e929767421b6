#include <jagged/sequences.hpp>

#include "support/graph.cuh"

namespace gpu_sequences_test {

using namespace jagged;
using V = std::vector<Index>;

TEST_CASE("a sequence model's calls are captured, and replay with other lengths") {
  const auto memory = std::make_shared<test::CountingResource>();
  const test::Exec exec = test::make_executor({.results = memory, .scratch = memory});
  auto ids = test::to_backend(exec, V{1, 0, 3, 2, 2, 4}),
       offsets = test::to_backend(exec, V{0, 1, 2});
  const KeyedJaggedView<Index, Device> batch({"t"}, JaggedView<Index, Device>(ids, offsets));
  EmbeddingBagCollection<float, Device> tables(exec, {{.name = "t",
                                                       .rows = 5,
                                                       .dim = 2,
                                                       .pooling = Pooling::max,
                                                       .init_bound = 1,
                                                       .padding_id = 0}});
  Optimizer optimizer(exec, tables, Sgd{.learning_rate = 0});
  Matrix<float, Device> pooled(exec, 2, 2), rows(exec, 6, 2), joined(exec, 12, 2), out(exec, 12, 2),
      dq(exec, 12, 2), dk(exec, 12, 2), dv(exec, 12, 2);
  Buffer<Index, Device> joined_offsets(exec, 3), found(exec, 4), found_offsets(exec, 3);
  Buffer<float, Device> scores(exec, 4);
  const auto step = [&] {
    tables.forward(exec, batch, pooled);
    repeat_in_bags(exec, pooled, batch.bags(), rows);
    const JaggedView<float, Device> half(rows, offsets);
    const auto both = concat_bags(exec, {half, half}, JaggedOut(joined.view(), joined_offsets));
    attention(exec, both, both, both, out, {.causal = true});
    attention_backward(exec, both, both, both, out, dq, dk, dv);
    search(exec, tables, "t", pooled, 2, batch.bags(), JaggedOut(found, found_offsets, scores));
    optimizer.step(exec, tables, batch, pooled);
  };
  step();
  const Index warm = memory->allocations;
  const test::Graph graph(step);
  CHECK(memory->allocations == warm);

  copy(exec, V{0, 3, 6}, offsets);
  const auto results = [&] {
    return std::tuple(test::to_rows(exec, dv), test::to_vector(exec, found));
  };
  const auto before = results();
  graph.replay();
  const auto replayed = results();
  step();
  CHECK(replayed == results());
  CHECK(replayed != before);
}

}  // namespace gpu_sequences_test
