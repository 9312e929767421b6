// A cache changes no bit.
#include <jagged/storage.hpp>

#include "support/cached.hpp"
#include "support/training_model.hpp"

namespace same_bits_test {

using namespace jagged;
using test::Ids, test::ids_from, test::Space;

/// One table is tiny, one has no rows, and one no cache.
std::vector<TableConfig> with_caches(std::vector<TableConfig> configs, Placement backing,
                                     Index slots) {
  for (const int t : {0, 1, 2}) configs[t] = test::cached(configs[t], backing, slots);
  return configs;
}

test::Problem problem_of(const std::vector<Index>& dims) {
  test::Problem problem = test::mixed_problem(dims);
  problem.configs[0].rows = problem.configs[3].rows = 400;
  problem.samples = 8, problem.longest = 3;
  return problem;
}

template <class Tables, class Rule>
void compare(const test::Exec& exec, const test::Problem& problem, const Rule& rule, Index slots,
             Index depth) {
  Tables plain(exec, problem.configs),
      own(exec, with_caches(problem.configs, test::each_backing(), slots),
          {.folder = test::scratch_folder()});
  Optimizer plain_optimizer(exec, plain, rule), optimizer(exec, own, rule);
  reference::Random random(slots);
  std::vector<test::Example> examples;
  for (int step = 0; step < 5; ++step) examples.push_back(problem.draw(random));
  for (Index step = 0; step < std::ssize(examples); ++step) {
    const auto batch = examples[step].batch.to(exec);
    const auto grad = test::to_matrix(exec, examples[step].grad, problem.columns());
    const auto result = [&](const Tables& tables) {
      const auto out = tables.forward(exec, batch);
      if constexpr (requires { out.bags(); }) {
        return test::to_rows(exec, out.bags().value_rows());
      } else {
        auto rows = test::to_rows(exec, out.values());
        rows.push_back(test::to_vector(exec, id_weights_backward(exec, tables, batch, grad)));
        return rows;
      }
    };
    CHECK(result(own) == result(plain));
    if (depth > 0) prefetch(exec, own, optimizer, examples[(step + depth) % 5].batch.to(exec));
    optimizer.step(exec, own, batch, grad);
    plain_optimizer.step(exec, plain, batch, grad);
  }
  CHECK((own.read_cache_stats(exec, "t0").bytes_written > 0) == (slots < 400));
  CHECK(test::all_weights(exec, own) == test::all_weights(exec, plain));
  for (Index s = 0; s < optimizer.num_states; ++s)
    CHECK(test::to_rows(exec, optimizer.state(exec, "t0", s)) ==
          test::to_rows(exec, plain_optimizer.state("t0", s)));
}

TEMPLATE_TEST_CASE("any rule gives the uncached bits", "", Sgd, Adagrad, RowwiseAdagrad, Adam,
                   PartialRowwiseAdam, Lamb, Lars) {
  compare<EmbeddingBagCollection<float, Space>>(test::each_thread_count(),
                                                problem_of({18, 1, 3, 8}), TestType{}, 48, 1);
}

TEMPLATE_TEST_CASE("so does any format, size and depth of prefetch", "", float, Half, BFloat16) {
  const auto [slots, depth] = GENERATE(table<Index, Index>({{48, 0}, {70, 3}, {5000, 1}}));
  test::Problem problem = problem_of({slots == 70 ? 3 : 40, 4});
  problem.weighted = depth == 0, problem.variable = depth == 1;
  compare<EmbeddingBagCollection<TestType, Space>>(test::make_executor(), problem, Adam{}, slots,
                                                   depth);
}

TEST_CASE("and so do sequences") {
  test::Problem problem = problem_of({6});
  problem.sequences = true;
  for (TableConfig& config : problem.configs) config.pooling = Pooling::none;
  compare<EmbeddingCollection<float, Space>>(test::make_executor(), problem, Adagrad{}, 48, 2);
}

TEST_CASE("many threads fill a cache to its last slot") {
  const Index slots = on_host<Space> ? 6001 : 601;
  test::Twins twins(test::each_thread_count(), {"t", 3 * slots, 4}, test::each_backing(), slots);
  for (const Index first : {Index{0}, slots / 2, 2 * slots, slots + 7}) {
    Ids ids = ids_from(first, slots);
    for (Index i = 0; i < slots; i += 3) ids.push_back(ids[i]);
    CHECK(twins.own.look_up(ids) == twins.plain.look_up(ids));
    twins.train(ids);
  }
  CHECK(twins.agree());
}

TEST_CASE("grouped ids and sparse gradients fetch their rows again") {
  const test::Exec exec = test::make_executor();
  test::Twins twins(exec, {"t", 100, 5}, test::each_backing(), 10);
  for (test::Trainer<Adam>* trainer : {&twins.plain, &twins.own}) {
    const auto batch = test::one_each({"t"}, {3, 4, 5, 3}).to(exec);
    Matrix<float, Space> grad(exec, 4, 5);
    fill(exec, grad, 0.5f);
    const auto grouped = group_ids(exec, trainer->tables, batch);
    const auto sums = backward(exec, trainer->tables, batch, grad);
    trainer->train(ids_from(20, 10));
    trainer->optimizer.step(exec, trainer->tables, grouped, grad);
    trainer->train(ids_from(30, 10));
    trainer->optimizer.step(exec, trainer->tables, sums);
  }
  CHECK(twins.agree());
}

TEST_CASE("id maps, deltas, checkpoints, exports and growth see the cached rows") {
  const test::Exec exec = test::make_executor();
  const test::TempFolder folder;
  const bool has_map = GENERATE(false, true);
  const TableConfig config = has_map ? test::mapped("t", 60, {}, 6) : TableConfig{"t", 200, 6};
  test::Twins twins(exec, config, test::each_backing(), 30, {.track_changes = true});
  auto& [plain, own] = twins;
  reference::Random random(1);
  const auto train = [&] {
    for (int step = 0; step < 3; ++step) {
      Ids ids(30);
      for (Index& id : ids) id = random.below(200);
      twins.train(ids);
    }
  };
  const auto exported = [&](const auto& tables) {
    save_state_dict(exec, folder / "export", tables);
    return test::contents_of(folder / "export");
  };

  train();
  save_checkpoint(exec, folder / "own", own.tables, own.optimizer);
  save_checkpoint(exec, folder / "plain", plain.tables, plain.optimizer);
  CHECK(Checkpoint(folder / "own").configs()[0].cache_rows == 30);
  LiveTables<EmbeddingBagCollection<Formats<float>, Space>> live(exec, Checkpoint(folder / "own"));
  train();
  save_delta(exec, folder / "delta", own.tables, 1);
  live.apply(exec, folder / "delta");
  CHECK(exported(*live.read()) == exported(plain.tables));
  train();
  CHECK(exported(own.tables) == exported(plain.tables));
  train();
  const auto quantized = [&](const auto& tables) {
    return test::to_rows(exec,
                         dequantize(exec, quantize(exec, tables.tables()[0], {Format::int8})));
  };
  CHECK(quantized(own.tables) == quantized(plain.tables));

  // Each loads the other's, over rows that are cached and dirty.
  train();
  load_checkpoint(exec, folder / "plain", own.tables, own.optimizer);
  load_checkpoint(exec, folder / "own", plain.tables, plain.optimizer);
  train();
  for (auto* trainer : {&own, &plain})
    load_state_dict(exec, open_safetensors(folder / "export"), trainer->tables);
  train();
  for (auto* trainer : {&own, &plain}) grow(exec, trainer->tables, trainer->optimizer, "t", 256);
  train();
  for (auto* trainer : {&own, &plain})
    load_checkpoint(exec, folder / "own", trainer->tables, trainer->optimizer,
                    {.allow_growth = true});
  train();
  CHECK(twins.agree());
}

}  // namespace same_bits_test
