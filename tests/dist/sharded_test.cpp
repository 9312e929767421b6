#include "support/ranks.hpp"

namespace sharded_test {

using namespace jagged;
using namespace test;

using Sharded = ShardedEmbeddingBagCollection<float, Space>;
using Whole = EmbeddingBagCollection<float, Space>;

/// Sums are in another order, and 20 steps feed that back.
constexpr float tolerance = 2e-5f;

std::vector<TableConfig> pooled_tables() {
  return {{"a", 11, 8, {"x", "y"}},
          {"b", 4, 5, {"z"}, Pooling::mean},
          {"c", 7, 24, {"x"}, Pooling::mean},
          {"d", 9, 1, {"y"}, Pooling::mean},
          {"e", 5, 3, {"z"}}};
}

/// Each sharding alone, and then all mixed.
std::vector<Sharding> each_mix() {
  const int choice = GENERATE(range(0, 6));
  UNSCOPED_INFO("mix " << choice << " on rank " << rank());
  return choice < 5 ? std::vector{shardings[choice]} : std::vector(shardings, shardings + 5);
}

/// The loss is half the outputs' squares, so each output is its own gradient.
template <class Rule>
void train_both(const ShardingPlan& plan, const Rule& rule, const OptimizerOptions& options,
                Index steps, Format traffic = Format::fp32, float within = tolerance) {
  const Exec exec = make_executor();
  Sharded tables(exec, world(), pooled_tables(), plan, {.seed = 4, .traffic = traffic});
  Whole whole(exec, pooled_tables(), {.seed = 4});
  ShardedOptimizer optimizer(exec, tables, rule, options);
  Optimizer twin(exec, whole, rule, options);
  CHECK(same_shards(exec, tables, optimizer, whole, twin, 0));
  CHECK(tables.columns() == whole.columns());

  const auto batch = [](Index step) {
    return GlobalBatch({"z", "unused", "y", "x"}, 4, step, step % 2 == 1);
  };
  auto next = tables.start(exec, batch(0).of(rank()).to(exec));
  for (Index step = 0; step < steps; ++step) {
    auto input = std::exchange(next, tables.start(exec, batch(step + 1).of(rank()).to(exec)));
    const auto all = batch(step).all().to(exec);
    const auto ours = tables.forward(exec, input), expected = whole.forward(exec, all);
    const auto rows = expected.values().block(batch(step).first(rank()), 0, input.stride(),
                                              whole.columns().size());
    CHECK(close(to_rows(exec, ours.values()), to_rows(exec, rows), within));
    optimizer.step(exec, tables, input, ours.values());
    twin.step(exec, whole, all, expected.values());
  }
  CHECK(same_shards(exec, tables, optimizer, whole, twin, within));
}

TEST_CASE("every sharding trains as the unsharded collection does") {
  train_both(make_plan(pooled_tables(), each_mix()), Adam{.learning_rate = 0.01f, .epsilon = 1e-3f},
             {}, 20);
}

TEST_CASE("rules over whole rows, clipping, a loss scale and 16-bit traffic") {
  const auto plan = make_plan(pooled_tables(),
                              {Sharding::row_wise, Sharding::replicated, Sharding::table_row_wise});
  const RowwiseAdagrad rule{.learning_rate = 0.1f, .epsilon = 0.1f, .weight_decay = 0.1f};
  train_both(plan, rule,
             {.max_gradient = 0.1f, .max_norm = 1, .loss_scale = 2, .check_finite = true}, 5);
  train_both(plan, rule, {}, 3, Format::fp16, 3e-3f);
  train_both(plan, rule, {}, 3, Format::bf16, 3e-2f);
}

TEST_CASE("sequences, under every sharding") {
  const Exec exec = make_executor();
  const std::vector<TableConfig> configs{{"a", 11, 7, {"x", "y"}},
                                         {"b", 4, 7, {"y"}},
                                         {"c", 6, 7, {"x"}},
                                         {"d", 5, 7, {"x"}},
                                         {"e", 4, 7, {"y"}}};
  ShardedEmbeddingCollection<float, Space> tables(
      exec, world(), configs, make_plan(configs, each_mix()), {.bad_ids = BadIds::skip});
  EmbeddingCollection<float, Space> whole(exec, configs, {.bad_ids = BadIds::skip});
  const Adam rule{.epsilon = 1e-3f};
  ShardedOptimizer optimizer(exec, tables, rule);
  Optimizer twin(exec, whole, rule);
  for (Index step = 0; step < (std::same_as<Space, Host> ? 20 : 4); ++step) {
    const GlobalBatch batch({"y", "x"}, 6, step, step % 2 == 0);
    const auto own = batch.of(rank()).to(exec), all = batch.all().to(exec);
    exec.take_skipped_id_count();
    auto input = tables.start(exec, own);
    const Index skipped = exec.take_skipped_id_count();
    const auto ours = tables.forward(exec, input), expected = whole.forward(exec, own);
    CHECK(skipped == exec.take_skipped_id_count());
    CHECK((ours.keys() == expected.keys() && ours.strides() == expected.strides()));
    CHECK(to_vector(exec, ours.offsets()) == to_vector(exec, expected.offsets()));
    CHECK(close(to_rows(exec, ours.bags().value_rows()),
                to_rows(exec, expected.bags().value_rows()), tolerance));
    optimizer.step(exec, tables, input, ours.bags().value_rows());
    const auto rows = whole.forward(exec, all);
    twin.step(exec, whole, all, rows.bags().value_rows());
  }
  CHECK(same_shards(exec, tables, optimizer, whole, twin, tolerance));

  const Batch shared({"x", "y"}, Strides::variable({{1}, {2}}),
                     JaggedTensor<Index>::from_lengths({3, 0, 1}, {1, 2, 0}),
                     Matrix<Index>(Buffer<Index>({0, 0, 0, 1, 0, 1}), 2, 3));
  auto input = tables.start(exec, shared.to(exec));
  const auto ours = tables.forward(exec, input), expected = whole.forward(exec, shared.to(exec));
  CHECK(to_rows(exec, ours.inverse_indices().value()) ==
        to_rows(exec, expected.inverse_indices().value()));
}

TEST_CASE("variable batches, beside uniform ones on other ranks") {
  const Exec exec = make_executor();
  Sharded tables(exec, world(), pooled_tables(),
                 make_plan(pooled_tables(), std::vector(shardings, shardings + 5)));
  Whole whole(exec, pooled_tables());
  ShardedOptimizer optimizer(exec, tables, Adam{.epsilon = 1});
  Optimizer twin(exec, whole, Adam{.epsilon = 1});
  const Batch shared({"x", "y", "z"}, Strides::variable({{1, 0}, {1, 1}, {0, 3}}),
                     JaggedTensor<Index>::from_lengths({1, 2, 3, 0, 0, 1, 3}, {2, 1, 0, 1, 1, 2}),
                     Matrix<Index>(Buffer<Index>({0, 0, 0, 1, 0, 0, 2, 2, 0}), 3, 3));
  const auto batch =
      (rank() % 2 == 0 ? shared : select_samples(cpu::Executor(), shared, {0, 1, 2})).to(exec);
  auto input = tables.start(exec, batch);
  const auto ours = tables.forward(exec, input), expected = whole.forward(exec, batch);
  CHECK(close(to_rows(exec, ours.values()), to_rows(exec, expected.values()), tolerance));
  optimizer.step(exec, tables, input, ours.values(),
                 {.gradient_scale = 1 / static_cast<float>(ranks())});
  twin.step(exec, whole, batch, expected.values());
  CHECK(same_shards(exec, tables, optimizer, whole, twin, tolerance));
}

TEST_CASE("a shared bag whose sum is beyond fp16 traffic skips the step") {
  const Exec exec = make_executor();
  Sharded tables(exec, world(), {{"t", 2, 1}}, {ranks(), 1, {{"t", Sharding::table_wise, {0}}}},
                 {.traffic = Format::fp16});
  ShardedOptimizer optimizer(exec, tables, Sgd{}, {.check_finite = true});
  const Batch shared({"t"}, Strides::variable(1, 1, {1}),
                     JaggedTensor<Index>::from_lengths({1}, {1}),
                     Matrix<Index>(Buffer<Index>({0, 0}), 1, 2));
  auto input = tables.start(exec, shared.to(exec));
  Matrix<float, Space> grad(exec, 2, 1);
  fill(exec, grad, 40000);
  optimizer.step(exec, tables, input, grad);
  CHECK(optimizer.read_progress(exec).last_skipped);
}

TEST_CASE("stochastic rounding does not depend on the plan") {
  const Exec exec = make_executor();
  const std::vector<TableConfig> configs{{"a", 6, 24, {"x"}}};
  ShardedEmbeddingBagCollection<Half, Space> tables(exec, world(), configs,
                                                    make_plan(configs, each_mix()));
  EmbeddingBagCollection<Half, Space> whole(exec, configs);
  const Sgd rule{0x1p-14f};  // whose products are exact
  ShardedOptimizer optimizer(exec, tables, rule, {.seed = 3});
  Optimizer twin(exec, whole, rule, {.seed = 3});
  for (Index step = 0; step < 3; ++step) {
    const GlobalBatch batch({"x"}, 6, step, false);
    auto input = tables.start(exec, batch.of(rank()).to(exec));
    Matrix<float, Space> ones(exec, batch.all().stride(), 24);
    fill(exec, ones, 1);
    optimizer.step(exec, tables, input, ones.view().block(0, 0, input.stride(), 24));
    twin.step(exec, whole, batch.all().to(exec), ones);
  }
  CHECK(same_shards(exec, tables, optimizer, whole, twin, 0));
}

/// Looks `bags` up in one numbered table, and takes a step of SGD with rate 1 and a gradient of
/// ones.
void check_case(const TableConfig& config, const TablePlan& entry, const Rows<Index>& bags,
                const Rows<float>& pooled, const Rows<float>& after) {
  const Exec exec = make_executor();
  Sharded tables(exec, world(), {config}, {ranks(), 1, {entry}});
  ShardedOptimizer optimizer(exec, tables, Sgd{1});
  const Shard own = tables.shard("t").value_or(Shard{rank(), {}, 0, 0});
  const auto first = reference::flatten(numbered_rows(own.rows, 2, 10 * own.origin.row));
  copy(exec, MatrixView(first.data(), own.rows, own.cols), tables.weights("t"));
  auto input = tables.start(
      exec,
      Batch::from_lengths({"t"}, reference::flatten(bags), reference::lengths(bags)).to(exec));
  auto out = poisoned(exec, std::ssize(bags), 2);
  tables.forward(exec, input, out);
  CHECK(to_rows(exec, out) == pooled);
  fill(exec, out, 1);
  optimizer.step(exec, tables, input, out);
  CHECK(to_rows(exec, tables.weights("t")) ==
        Rows<float>(after.begin() + own.origin.row, after.begin() + own.origin.row + own.rows));
}

TEST_CASE("cases 16 and 17: a mean that spans ranks; ranks with no table or no samples") {
  if (ranks() == 2) {
    check_case({"t", 4, 2, {}, Pooling::mean}, {"t", Sharding::row_wise},
               {Rows<Index>{{0, 1, 1, 3}, {2}}[rank()]},
               {Rows<float>{{13.5, 14.5}, {21, 22}}[rank()]},
               {{0.75, 1.75}, {10.5, 11.5}, {20, 21}, {30.75, 31.75}});
  }
  if (ranks() == 3) {
    check_case({"t", 5, 2}, {"t", Sharding::table_wise, {1}},
               std::vector<Rows<Index>>{{{1}, {2, 3}}, {}, {{1, 1}}}[rank()],
               std::vector<Rows<float>>{{{11, 12}, {52, 54}}, {}, {{22, 24}}}[rank()],
               {{1, 2}, {8, 9}, {20, 21}, {30, 31}, {41, 42}});
  }
}

struct CountedWorld final : Communicator {
  Index rank() const override { return world().rank(); }
  Index size() const override { return world().size(); }
  Reach reach() const override { return world().reach(); }

  std::unique_ptr<Pending> start(Span<const Message> sends, Span<const Message> receives,
                                 StreamHandle stream) const override {
    for (const Message& message : sends) bytes_sent += message.bytes;
    return world().start(sends, receives, stream);
  }

  mutable Index bytes_sent = 0;
};

TEST_CASE("no row travels for a bag that has no id in a shard") {
  const Exec exec = make_executor();
  constexpr Index dim = 4096, row_bytes = 4 * dim;
  const CountedWorld comm;
  const std::vector<TableConfig> configs{{"t", ranks(), dim}};
  Sharded tables(exec, comm, configs, {ranks(), 1, {{"t", Sharding::row_wise}}});
  ShardedOptimizer optimizer(exec, tables, Sgd{});
  // Of four bags, one has an id of the next rank's.
  const auto batch =
      Batch::from_lengths({"t"}, {rank(), (rank() + 1) % ranks(), rank()}, {1, 0, 2, 0}).to(exec);
  auto input = tables.start(exec, batch);
  auto out = poisoned(exec, 4, dim);
  comm.bytes_sent = 0;
  tables.forward(exec, input, out);
  optimizer.step(exec, tables, input, out);
  CHECK(comm.bytes_sent / row_bytes == (ranks() > 1 ? 2 : 0));
  CHECK(to_rows(exec, out) == to_rows(exec, Whole(exec, configs).forward(exec, batch).values()));
}

TEST_CASE("a rank allocates only its shards, and no tables are valid") {
  const auto memory = std::make_shared<CountingResource>();
  const Exec exec = make_executor({.results = memory});
  const Sharded tables(exec, world(), {{"t", 6000, 16}}, {ranks(), 1, {{"t", Sharding::row_wise}}});
  CHECK(detail::in_range(memory->live_bytes - 6000 / ranks() * 64, 4096));

  Sharded none(exec, world(), {}, {ranks(), 1, {}});
  ShardedOptimizer optimizer(exec, none, Sgd{});
  auto input = none.start(exec, Batch::from_lengths({"k"}, {1}, {1}).to(exec));
  const auto out = none.forward(exec, input);
  optimizer.step(exec, none, input, out.values());
  CHECK((out.values().rows() == 1 && optimizer.read_progress(exec).steps == 1));
}

TEST_CASE("a fault on one rank is the same error on all, and changes nothing") {
  const Exec exec = make_executor();
  const ShardingPlan plan = make_plan(pooled_tables(), std::vector(shardings, shardings + 5));
  Sharded tables(exec, world(), pooled_tables(), plan);
  Whole whole(exec, pooled_tables());
  ShardedOptimizer optimizer(exec, tables, Adam{}, {.check_finite = true});
  Optimizer twin(exec, whole, Adam{}, {.check_finite = true});
  const bool odd = rank() == ranks() - 1;
  const std::string where = "rank " + std::to_string(ranks() - 1) + ": ";
  const auto batch = [&](Index id, const std::string& key = "z") {
    return Batch::from_lengths({"x", "y", odd ? key : "z"}, {1, 1, 0, odd ? id : 1}, {1, 1, 2})
        .to(exec);
  };
  for (const Index bad : {Index{4}, Index{-1}, Index{1} << 32}) {
    CHECK_ERROR(IndexError, tables.start(exec, batch(bad)), where + "lookup of key 'z'",
                "position 1 in its bag: id " + std::to_string(bad));
  }
  CHECK_ERROR(KeyError, tables.start(exec, batch(1, "w")), where, "needs key 'z'");
  auto lying = batch(1);
  if (odd) fill(exec, lying.mutable_offsets().subspan(1, 1), 99);
  CHECK_ERROR(OffsetError, tables.start(exec, lying), where, "99");

  auto input = tables.start(exec, batch(1)), other = tables.start(exec, batch(2));
  Matrix<float, Space> wrong(exec, odd ? 2 : 1, tables.columns().size()),
      grad(exec, 1, wrong.cols());
  CHECK_ERROR(ShapeError, tables.forward(exec, input, wrong), where, "the output is 2 x");
  CHECK_ERROR(ShapeError, optimizer.step(exec, tables, input, wrong), where, "the gradient is 2 x");
  fill(exec, grad, odd ? std::nanf("") : 1);
  optimizer.step(exec, tables, input, grad);
  twin.step(exec, whole, batch(1), poisoned(exec, 1, grad.cols()));
  CHECK(optimizer.read_progress(exec).last_skipped);

  if (ranks() > 1) {
    CHECK_ERROR(ShapeError, tables.forward(exec, odd ? other : input),
                "differ in their collection or batch");
    optimizer.set_learning_rate(exec, odd ? 1 : 2);
    CHECK_ERROR(ShapeError, optimizer.step(exec, tables, input, grad), "learning rate");
    CHECK_ERROR(ShapeError, ShardedOptimizer(exec, tables, Adam{.beta1 = odd ? 0.5f : 0.9f}),
                "differ in their collection, rule");
    ShardingPlan edited = plan;
    if (odd) edited.tables[0].ranks = {1};
    CHECK_ERROR(ShapeError, Sharded(exec, world(), pooled_tables(), edited),
                "differ in their tables, plans or options");
    CHECK_ERROR(ShapeError, ShardedOptimizer(exec, tables, RowwiseAdagrad{}),
                "table 'c' is split by columns");
    CHECK_ERROR(ShapeError, ShardedOptimizer(exec, tables, Adam{}, {.max_norm = 1}),
                "max_norm needs whole rows");
  }
  CHECK_ERROR(ShapeError, Sharded(exec, world(), pooled_tables(), odd ? ShardingPlan{99} : plan),
              where, "for 99 ranks");
  CHECK(same_shards(exec, tables, optimizer, whole, twin, 0));
  CHECK(close(to_rows(exec, tables.forward(exec, input).values()),
              to_rows(exec, whole.forward(exec, batch(1)).values()), tolerance));
}

}  // namespace sharded_test
