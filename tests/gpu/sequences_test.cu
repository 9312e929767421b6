#include <jagged/sequences.hpp>

#include "support/graph.cuh"
#include "support/max_model.hpp"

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
    repeat_in_bags(exec, batch.bags(), pooled, rows);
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

/// Buffers that a graph keeps, and that are filled anew for each replay.
struct Tower {
  static constexpr Index bags = 6;

  explicit Tower(const test::Exec& exec)
      : ids(exec, bags * test::MaxModel::longest),
        offsets(exec, bags + 1),
        out(exec, bags, test::MaxModel::dim),
        grad(exec, bags, test::MaxModel::dim) {}

  void refill(const test::Exec& exec, const test::MaxModel::Pass& pass) {
    const auto given = pass.batch();
    copy(exec, given.values(), ids.view().subspan(0, given.values().size()));
    copy(exec, given.offsets(), offsets);
    copy(exec, pass.gradient(exec), grad);
    exec.synchronize();
  }

  KeyedJaggedView<Index, Device> batch() const {
    return {{"t"}, JaggedView<Index, Device>(ids, offsets)};
  }

  Buffer<Index, Device> ids, offsets;
  Matrix<float, Device> out, grad;
};

TEST_CASE("a maximum's steps find their forwards' winners when graphs replay with other ids") {
  const test::Exec exec = test::make_executor();
  test::MaxModel model;
  EmbeddingBagCollection<float, Device> tables(exec, {test::MaxModel::config()});
  copy(exec, test::Placed<float>(exec, model.table, model.dim).view(), tables.weights("t"));
  Optimizer optimizer(exec, tables, Sgd{.learning_rate = 1});
  exec.reserve_scratch(1 << 20);
  Tower first(exec), second(exec);
  const auto look_up = [&] {
    for (Tower* tower : {&first, &second}) tables.forward(exec, tower->batch(), tower->out);
  };
  CHECK_ERROR(DeviceError, test::Graph(look_up).nodes(), "run this lookup once before");
  look_up();
  const test::Graph forwards(look_up), steps([&] {
    for (Tower* tower : {&first, &second})
      optimizer.step(exec, tables, tower->batch(), tower->grad);
  });
  for (Index round = 0; round < 5; ++round) {
    const auto a = model.forward(2 * round, Tower::bags),
               b = model.forward(2 * round + 1, Tower::bags);
    first.refill(exec, a), second.refill(exec, b);
    forwards.replay();
    if (round == 1)
      tables.forward(exec, model.forward(99, 40).batch().to(exec));  // needs more room
    steps.replay();
    model.step(a), model.step(b);
    CHECK(test::to_rows(exec, tables.weights("t")) == model.table);
  }
}

TEST_CASE("a maximum's step finds the winners of a forward on a stream that is gone") {
  const test::Exec exec = test::make_executor();
  test::MaxModel model;
  EmbeddingBagCollection<float, Device> tables(exec, {test::MaxModel::config()});
  copy(exec, test::Placed<float>(exec, model.table, model.dim).view(), tables.weights("t"));
  Optimizer optimizer(exec, tables, Sgd{.learning_rate = 1});
  exec.synchronize();
  const auto a = model.forward(1, 4), b = model.forward(2, 9);
  cudaStream_t side = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking) == cudaSuccess);
  {
    const test::Exec other(side);
    tables.forward(other, b.batch().to(other));
  }
  REQUIRE(cudaStreamDestroy(side) == cudaSuccess);
  for (const auto& pass : {a, b})
    optimizer.step(exec, tables, pass.batch().to(exec), pass.gradient(exec)), model.step(pass);
  CHECK(test::to_rows(exec, tables.weights("t")) == model.table);
}

}  // namespace gpu_sequences_test
