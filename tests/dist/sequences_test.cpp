// Maxima, padding ids, deduplication and search when sharded, against one process.
#include <jagged/storage.hpp>

#include "support/max_model.hpp"
#include "support/online.hpp"
#include "support/ranks.hpp"

namespace sharded_sequences_test {

using namespace jagged;
using test::rank, test::ranks, test::Space, test::to_rows, test::world;

constexpr float tolerance = 2e-5f;

Sharding each_sharding() {
  if constexpr (!on_host<Space>) return GENERATE(Sharding::row_wise, Sharding::column_wise);
  return GENERATE(from_range(std::begin(test::shardings), std::end(test::shardings)));
}

/// Rows from `first` of a matrix whose elements are small, and exact in any sum.
Matrix<float, Space> pattern(const test::Exec& exec, Index first, Index rows, Index cols) {
  Matrix<float> matrix(host_allocator(), rows, cols, uninitialized);
  for (Index i = 0; i < rows * cols; ++i)
    matrix.data()[i] = static_cast<float>((first * cols + i) * 7 % 5 - 2) / 4;
  return jagged::detail::after_waiting(exec, matrix.to(exec));
}

TEST_CASE("sharded maxima and padding ids are one process's, ties included") {
  const test::Exec exec = test::make_executor();
  const Sharding kind = each_sharding();
  CAPTURE(kind);
  const std::vector<TableConfig> configs{
      {.name = "tied",
       .rows = 11,
       .dim = 6,
       .features = {"a", "b"},
       .pooling = Pooling::max,
       .init_bound = 0,
       .padding_id = 4},
      {.name = "mean",
       .rows = 12,
       .dim = 8,
       .features = {"a"},
       .pooling = Pooling::mean,
       .padding_id = 0},
      {.name = "max", .rows = 12, .dim = 7, .features = {"b"}, .pooling = Pooling::max}};
  ShardedEmbeddingBagCollection<float, Space> tables(
      exec, world(), configs, test::make_plan(configs, {kind}), {.bad_ids = BadIds::skip});
  EmbeddingBagCollection<float, Space> whole(exec, configs, {.bad_ids = BadIds::skip});
  ShardedOptimizer optimizer(exec, tables, Sgd{.learning_rate = 1});
  Optimizer twin(exec, whole, Sgd{.learning_rate = 1});
  for (Index seed = 1; seed <= 4; ++seed) {
    const test::GlobalBatch batch({"b", "a"}, 12, seed, /*weighted=*/seed % 2 == 0);
    const auto own = batch.of(rank()).to(exec), all = batch.all().to(exec);
    auto input = tables.start(exec, own);
    const Index skipped = exec.take_skipped_id_count();
    CHECK(test::close(to_rows(exec, tables.forward(exec, input).values()),
                      to_rows(exec, whole.forward(exec, own).values()), tolerance));
    CHECK(exec.take_skipped_id_count() == skipped);
    const auto grad = pattern(exec, batch.first(rank()), own.stride(), 27);
    CHECK(test::close({test::to_vector(exec, id_weights_backward(exec, tables, input, grad))},
                      {test::to_vector(exec, id_weights_backward(exec, whole, own, grad))},
                      tolerance));
    optimizer.step(exec, tables, input, grad);
    twin.step(exec, whole, all, pattern(exec, 0, all.stride(), 27));
    CHECK(test::same_shards(exec, tables, optimizer, whole, twin, tolerance));
  }

  const test::TempFolder folder;
  const std::string path = test::shared_path(exec, folder, "saved");
  save_checkpoint(exec, path, tables);
  on_every_rank(exec, world(), [&] {
    whole = EmbeddingBagCollection<float, Space>(exec, Checkpoint(path).configs(),
                                                 {.bad_ids = BadIds::skip});
    load_checkpoint(exec, path, whole);
  });

  // Samples that share bags.
  const auto ids = JaggedTensor<Index>::from_lengths({9, 1, 4, 4, 10, 0, 2}, {3, 1, 3});
  const auto shared =
      KeyedJaggedTensor<Index>({"a", "b"}, Strides::variable(2, 1, {2, 1}), ids,
                               Matrix<Index>(Buffer<Index>({1, 0, 0, 0, 0, 0}), 2, 3))
          .to(exec);
  auto input = tables.start(exec, shared);
  const auto grad = pattern(exec, 0, 3, 27);
  if (kind == Sharding::row_wise && ranks() > 1)
    CHECK_ERROR(ShapeError, optimizer.step(exec, tables, input, grad), "needs the batch's forward");
  CHECK(test::close(to_rows(exec, tables.forward(exec, input).values()),
                    to_rows(exec, whole.forward(exec, shared).values()), tolerance));
  optimizer.step(exec, tables, input, grad, {.gradient_scale = 1 / static_cast<float>(ranks())});
  twin.step(exec, whole, shared, grad);
  CHECK(test::same_shards(exec, tables, optimizer, whole, twin, tolerance));
}

TEST_CASE("a sharded maximum's gradient goes to its forward's winners under every plan") {
  const test::Exec exec = test::make_executor();
  const Sharding kind = each_sharding();
  const bool accumulates = GENERATE(false, true);
  CAPTURE(kind, accumulates);
  const std::vector<TableConfig> configs{test::MaxModel::config()};
  ShardedEmbeddingBagCollection<float, Space> tables(exec, world(), configs,
                                                     test::make_plan(configs, {kind}));
  ShardedOptimizer optimizer(exec, tables, Sgd{.learning_rate = 1});
  test::MaxModel model;
  auto each_row = tables.start(exec, test::one_each({"t"}, test::ids_from(0, model.rows)).to(exec));
  const auto table = [&] { return to_rows(exec, tables.forward(exec, each_row).values()); };
  test::Placed<float> start(exec, model.table, model.dim);
  table();
  optimizer.step(exec, tables, each_row, start.view(),
                 {.gradient_scale = rank() == 0 ? -1.0f : 0.0f});
  REQUIRE(table() == model.table);

  std::vector<test::MaxModel::Pass> as, bs;
  for (Index r = 0; r < ranks(); ++r)
    as.push_back(model.forward(2 * r + 1, 4)),
        bs.push_back(model.forward(2 * r + 2, 9 - r % 3, true));
  const auto &a = as[rank()], &b = bs[rank()];
  auto first = tables.start(exec, a.batch().to(exec)),
       second = tables.start(exec, b.batch().to(exec));
  tables.forward(exec, first), tables.forward(exec, second);
  const auto first_grad = a.gradient(exec);
  optimizer.step(exec, tables, first, first_grad);
  for (const auto& pass : as) model.step(pass);

  const auto grad = b.gradient(exec);
  CHECK(test::to_vector(exec, id_weights_backward(exec, tables, second, grad)) ==
        model.weight_gradients(b));
  if (accumulates) {
    ShardedGradient sums(exec, tables);
    sums.add(exec, tables, second, grad);
    optimizer.step(exec, tables, sums);
  } else {
    optimizer.step(exec, tables, second, grad);
  }
  for (const auto& pass : bs) model.step(pass);
  CHECK(table() == model.table);
}

TEST_CASE("a sharded maximum over an id map takes an unknown id for zeros, and drops padding") {
  const test::Exec exec = test::make_executor();
  std::vector<TableConfig> configs{test::mapped("t", 400)};
  configs[0].pooling = Pooling::max, configs[0].padding_id = -1;
  ShardedEmbeddingBagCollection<float, Space> tables(
      exec, world(), configs, test::make_plan(configs, {Sharding::row_wise}));
  ShardedOptimizer optimizer(exec, tables, Sgd{});
  auto input = tables.start(exec, test::one_each({"t"}, {-1, 5, 6, 7}).to(exec));
  admit(exec, tables, optimizer, input);
  CHECK(read_id_map_stats(exec, tables, "t").occupied == 3);
  fill(exec, tables.weights("t"), -2);
  const auto batch = test::Batch::from_lengths({"t"}, {5, -1, 7, 6, 99, -1}, {3, 2, 1}).to(exec);
  CHECK(to_rows(exec, tables.forward(exec, batch).values().block(0, 0, 3, 1)) ==
        test::Rows<float>{{-2}, {0}, {0}});
}

TEST_CASE("deduplication keeps a sequence's bits, its clamped gradient, and an id map's counts") {
  const test::Exec exec = test::make_executor();
  const Sharding kind = each_sharding();
  CAPTURE(kind);
  std::vector<TableConfig> configs{
      {.name = "items", .rows = 5, .dim = 8, .features = {"a", "b"}, .padding_id = 1},
      test::mapped("c", 130, {.eviction = Eviction::lfu, .min_sightings = 3}, 8)};
  if (kind == Sharding::replicated) configs[1].id_map.reset();
  using Tables = ShardedEmbeddingCollection<float, Space>;
  const ShardingPlan plan = test::make_plan(configs, {kind});
  Tables plain(exec, world(), configs, plan, {.bad_ids = BadIds::skip}),
      once(exec, world(), configs, plan, {.bad_ids = BadIds::skip, .deduplicate = true});
  const OptimizerOptions options{.max_gradient = 0.3f};
  ShardedOptimizer first(exec, plain, Adagrad{}, options), second(exec, once, Adagrad{}, options);
  for (Index seed = 1; seed <= 4; ++seed) {
    const auto own = test::GlobalBatch({"c", "b", "a"}, 6, seed, seed == 2).of(rank()).to(exec);
    const auto train = [&](Tables& tables, auto& optimizer) {
      auto input = tables.start(exec, own);
      const Index skipped = exec.take_skipped_id_count();
      admit(exec, tables, optimizer, input);
      const auto rows = tables.forward(exec, input).to_host(exec);
      const auto grad = pattern(exec, rank(), rows.bags().capacity(), 8);
      optimizer.step(exec, tables, input, grad);
      return std::tuple(rows.offsets().to_vector(), skipped,
                        test::Rows<float>{rows.values().to_vector()});
    };
    const auto [offsets, skipped, rows] = train(plain, first);
    const auto [same_offsets, same_skipped, same_rows] = train(once, second);
    CHECK((offsets == same_offsets && skipped == same_skipped));
    CHECK(test::close(rows, same_rows, seed == 1 ? 0 : tolerance));
  }
  for (const char* name : {"items", "c"})
    CHECK(test::close(to_rows(exec, plain.weights(name)), to_rows(exec, once.weights(name)),
                      tolerance));
  if (configs[1].id_map)
    CHECK(read_id_map_stats(exec, plain, "c") == read_id_map_stats(exec, once, "c"));

  const Tables strict(exec, world(), configs, plan, {.deduplicate = true});
  const auto bad =
      test::Batch::from_lengths({"a", "b", "c"}, {0, 0, rank() == 0 ? 5 : 0}, {1, 2, 0}).to(exec);
  CHECK_ERROR(IndexError, strict.start(exec, bad), "key 'b'", "position 1 in its bag: id 5");
  using Pooled = ShardedEmbeddingBagCollection<float, Space>;
  CHECK_ERROR(ShapeError, Pooled(exec, world(), configs, plan, {.deduplicate = true}),
              "is for sequences");
}

TEST_CASE("a sharded search finds what one process does") {
  const test::Exec exec = test::make_executor();
  const Sharding kind = each_sharding();
  CAPTURE(kind);
  std::vector<TableConfig> configs{
      {.name = "plain", .rows = 300, .dim = 8, .padding_id = 170},
      {.name = "tied", .rows = 300, .dim = 8, .init_bound = 0, .padding_id = 1},
      test::mapped("raw", 400, {}, 8)};
  if (kind == Sharding::replicated) configs.pop_back();
  ShardedEmbeddingBagCollection<Half, Space> tables(exec, world(), configs,
                                                    test::make_plan(configs, {kind}));
  EmbeddingBagCollection<Half, Space> whole(exec, configs);
  ShardedOptimizer optimizer(exec, tables, Sgd{});
  Optimizer twin(exec, whole, Sgd{});
  const auto batch = test::one_each({"plain", "tied", "raw"}, test::ids_from(0, 20)).to(exec);
  auto input = tables.start(exec, batch);
  admit(exec, tables, optimizer, input), admit(exec, whole, twin, batch);

  const Index count = (rank() + 2) % 3;
  const auto queries = pattern(exec, rank(), count, 8);
  const auto seen =
      JaggedTensor<Index>::from_lengths(test::ids_from(0, 5 * count), test::Ids(count, 5)).to(exec);
  for (const TableConfig& config : configs) {
    for (const Index k : {4, 500}) {
      const auto found = search(exec, tables, config.name, queries, k, seen).to_host(exec),
                 expected = search(exec, whole, config.name, queries, k, seen).to_host(exec);
      CHECK(found.offsets().to_vector() == expected.offsets().to_vector());
      CHECK(found.values().to_vector() == expected.values().to_vector());
      CHECK(
          test::close({found.weights().to_vector()}, {expected.weights().to_vector()}, tolerance));
    }
  }
  CHECK(search(exec, tables, "plain", queries, 0).size() == count);
  const auto bad = JaggedTensor<Index>::from_lengths({300}, {1}).to(exec);
  const auto one = pattern(exec, 0, 1, 8);
  CHECK_ERROR(IndexError, search(exec, tables, "plain", one, 1, bad), "query 0 excludes id 300");
  CHECK_ERROR(KeyError, search(exec, tables, "other", one, 1), "no table 'other'");
}

}  // namespace sharded_sequences_test
