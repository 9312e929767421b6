// Numbers that go wrong on one rank are refused on all; and the gradient of per-id weights.
#include "support/ranks.hpp"

namespace dist_numbers_test {

using namespace jagged;
using namespace test;

/// Table "t", with the usual numbered rows.
template <class Tables = ShardedEmbeddingBagCollection<float, Space>>
struct Model {
  Model(Sharding sharding, Format traffic)
      : tables(exec, world(), configs, make_plan(configs, {sharding}), {.traffic = traffic}) {
    const auto shard = tables.shard("t");
    if (!shard) return;
    Placed<float> all(exec, numbered_rows(), 2);
    copy(exec, all.view().block(shard->origin.row, shard->origin.col, shard->rows, shard->cols),
         tables.weights("t"));
  }

  auto start(const std::vector<Index>& bag, float weight = 1) const {
    return tables.start(
        exec, Batch::from_lengths({"t"}, bag, {std::ssize(bag)}, std::vector(bag.size(), weight))
                  .to(exec));
  }
  auto weights() const { return to_rows(exec, tables.weights("t")); }

  Exec exec = make_executor();
  std::vector<TableConfig> configs{{"t", 5, 2}};
  Tables tables;
};

TEST_CASE("a value beyond fp16 traffic is one error on all ranks") {
  for (const Sharding sharding : shardings) {
    CAPTURE(to_string(sharding));
    Model model(sharding, Format::fp16);
    const Exec& exec = model.exec;
    auto large = model.start({4}, rank() == 0 ? 2000 : 1);
    CHECK_ERROR(ValueError, model.tables.forward(exec, large), "beyond fp16");

    const auto before = model.weights();
    Placed<float> grad(exec, {{rank() == 0 ? 100000.0f : 1, 1}}, 2);
    auto input = model.start({1});
    CHECK_ERROR(ValueError,
                ShardedOptimizer(exec, model.tables, Sgd{1e-5f})
                    .step(exec, model.tables, input, grad.view()),
                "rank 0", "beyond fp16");
    CHECK(model.weights() == before);

    Model<ShardedEmbeddingCollection<float, Space>> sequences(sharding, Format::fp16);
    fill(exec, sequences.tables.weights("t"), 1e5f);
    auto ids = sequences.start({0});
    CHECK_ERROR(ValueError, sequences.tables.forward(exec, ids), "beyond fp16");
  }
}

TEST_CASE("a node's sum that is beyond fp16, of parts that are not, is refused",
          "[several_ranks]") {
  Model model(Sharding::table_row_wise, Format::fp16);
  fill(model.exec, model.tables.weights("t"), 40000);
  auto input = model.start({0, 4});
  CHECK_ERROR(ValueError, model.tables.forward(model.exec, input), "beyond fp16");
}

TEST_CASE("a step that would spoil a row on any rank changes none", "[several_ranks]") {
  for (const Sharding sharding : shardings) {
    for (const bool check_finite : {false, true}) {
      CAPTURE(to_string(sharding), check_finite);
      Model model(sharding, Format::fp32);
      const Exec& exec = model.exec;
      ShardedOptimizer optimizer(exec, model.tables, Adagrad{1}, {.check_finite = check_finite});
      const auto before = model.weights();
      const auto step = [&](float first) {
        auto input = model.start({rank() < 2 ? 4 : 0});
        optimizer.step(exec, model.tables, input,
                       Placed<float>(exec, {{rank() < 2 ? first : 1, 1}}, 2).view());
      };
      // Each rank's square is finite, but not that of their sum.
      if (check_finite) {
        step(1.5e19f);
      } else {
        CHECK_ERROR(ValueError, step(1.5e19f), "table 't'", "row 4 ");
      }
      CHECK(model.weights() == before);
      step(1);
      CHECK(optimizer.read_progress(exec).steps == 1);
      CHECK(optimizer.read_progress(exec).skipped_steps == (check_finite ? 1 : 0));
    }
  }
}

TEST_CASE("per-id weights have the gradient that they have without sharding") {
  const Exec exec = make_executor();
  const std::vector<TableConfig> configs{
      {"a", 11, 8, {"x", "y"}}, {"b", 11, 5, {"x"}, Pooling::mean}, {"c", 11, 3, {"y"}}};
  const EmbeddingBagCollection<float, Space> whole(exec, configs);
  for (Index first = 0; first < 5; ++first) {
    const ShardedEmbeddingBagCollection<float, Space> tables(
        exec, world(), configs, make_plan(configs, {shardings[first], shardings[(first + 2) % 5]}));
    for (Index seed = first; seed < first + 3; ++seed) {
      const auto batch =
          GlobalBatch({"unused", "y", "x"}, 11, seed, seed % 2 == 0).of(rank()).to(exec);
      Placed<float> grad(exec, numbered_rows(batch.stride(), 24), 24);
      auto input = tables.start(exec, batch);
      const auto ours = to_vector(exec, id_weights_backward(exec, tables, input, grad.view()));
      CHECK(close({ours}, {to_vector(exec, id_weights_backward(exec, whole, batch, grad.view()))},
                  1e-4f));
    }
  }
}

}  // namespace dist_numbers_test
