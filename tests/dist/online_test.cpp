// Id maps, groups, growth and deltas when sharded, against one process with all the samples.
#include <jagged/storage.hpp>

#include "support/online.hpp"
#include "support/ranks.hpp"
#include "support/temp_file.hpp"

namespace sharded_online_test {

using namespace jagged;
using test::Ids, test::shared_path, test::mapped, test::rank, test::ranks, test::Space, test::world;
using Rules = RuleGroups<Adagrad, Sgd>;

constexpr float tolerance = 2e-5f;

/// With `plain` last, which is replicated whenever the others are split by rows.
std::vector<TableConfig> configs(Index rows = 300) {
  return {mapped("lfu", rows, {.eviction = Eviction::lfu, .min_sightings = 2, .half_life = 3}, 8),
          mapped("lru", 131, {}, 8),
          {.name = "plain", .rows = rows, .dim = 8, .init_bound = 1}};
}

ShardingPlan plan_of(Sharding kind) {
  return test::make_plan(configs(),
                         {kind, kind, kind == Sharding::row_wise ? Sharding::replicated : kind});
}

Rules rules() {
  Rules all;
  all.add({"plain", "lfu"}, Adagrad{.learning_rate = 0.5f}), all.add_rest(Sgd{});
  return all;
}

/// The samples of the ranks from `first` to `last`, of which rank 1 has none.
test::Batch batch_of(Index round, Index first, Index last) {
  Ids raw, rows;
  for (Index r = first; r < last; ++r) {
    reference::Random random(round * 100 + r);
    for (const Index id : test::skewed_ids(random, r == 1 ? 0 : 2 * (200 / ranks()), 900))
      raw.push_back(id), rows.push_back(random.below(300));
  }
  Ids all = raw;
  all.insert(all.end(), raw.begin(), raw.end()), all.insert(all.end(), rows.begin(), rows.end());
  return test::Batch::from_lengths({"lfu", "lru", "plain"}, all, Ids(all.size() / 2, 2));
}

struct Run {
  explicit Run(Sharding kind, Index rows = 300, const OptimizerOptions& options = {})
      : tables(exec, world(), configs(rows), plan_of(kind), {.track_changes = true}),
        optimizer(exec, tables, rules(), options) {}

  Matrix<float, Space> gradient(Index samples, float value = 0.25f) const {
    Matrix<float, Space> grad(exec, samples, 24);
    fill(exec, grad, value);
    return grad;
  }

  ShardedBatch<Space> admitted(Index round) {
    auto input = tables.start(exec, batch_of(round, rank(), rank() + 1).to(exec));
    admit(exec, tables, optimizer, input);
    return input;
  }

  void train(Index round) {
    auto input = admitted(round);
    const auto grad = gradient(input.stride());
    optimizer.step(exec, tables, input, grad);
  }

  template <class Whole>
  void check_against(const Whole& whole, Index round) const {
    for (const char* name : {"lfu", "lru"}) {
      const auto shard = tables.shard(name);
      if (!shard) continue;
      const test::Owners all = whole.owners(name);
      const auto first = all.begin() + shard->origin.row;
      CHECK(test::owners_in(exec, *tables.id_map(name)) ==
            test::Owners(first, first + shard->rows));
    }
    const auto own = batch_of(round, rank(), rank() + 1).to(exec);
    CHECK(test::close(test::to_rows(exec, tables.forward(exec, own).values()),
                      test::to_rows(exec, whole.tables.forward(exec, own).values()), tolerance));
  }

  test::Exec exec = test::make_executor();
  ShardedEmbeddingBagCollection<float, Space> tables;
  ShardedOptimizer<Rules, Space> optimizer;
};

struct Whole : test::Trainer<Rules> {
  Whole() : test::Trainer<Rules>(test::make_executor(), configs(), rules()) {}

  void train(Index round) {
    const auto batch = batch_of(round, 0, ranks()).to(exec);
    Matrix<float, Space> grad(exec, batch.stride(), 24);
    fill(exec, grad, 0.25f);
    jagged::admit(exec, tables, optimizer, batch);
    optimizer.step(exec, tables, batch, grad);
  }
};

#ifdef JAGGED_GPU_COMPILER
#define EACH_SHARDING Sharding::row_wise, Sharding::column_wise
#else
#define EACH_SHARDING \
  Sharding::table_wise, Sharding::row_wise, Sharding::column_wise, Sharding::table_row_wise
#endif

TEST_CASE("sharded maps are one process's, as they train, expire, grow and resume elsewhere") {
  const Sharding kind = GENERATE(EACH_SHARDING);
  CAPTURE(kind);
  Run run(kind);
  Whole whole;
  const test::Exec& exec = run.exec;
  for (Index round = 0; round < 3; ++round) run.train(round), whole.train(round);
  expire(exec, run.tables, run.optimizer, "lfu", 2),
      expire(exec, whole.tables, whole.optimizer, "lfu", 2);
  run.check_against(whole, 1);
  for (const char* name : {"lfu", "lru"})
    CHECK(read_id_map_stats(exec, run.tables, name) == whole.stats(name));
  CHECK(whole.stats("lru").evictions > 0);

  const test::TempFolder folder;
  const std::string path = shared_path(exec, folder, "saved");
  save_checkpoint(exec, path, run.tables, run.optimizer);
  const Sharding other = kind == Sharding::row_wise ? Sharding::column_wise : Sharding::row_wise;
  Run same(other), larger(other, 700);
  load_checkpoint(exec, path, same.tables, same.optimizer);
  load_checkpoint(exec, path, larger.tables, larger.optimizer, {.allow_growth = true});
  Whole alone, unbroken;
  load_checkpoint(exec, path, alone.tables, alone.optimizer);
  for (Index round = 0; round < 3; ++round) unbroken.train(round);
  expire(exec, unbroken.tables, unbroken.optimizer, "lfu", 2);
  same.train(3), alone.train(3), unbroken.train(3);
  same.check_against(unbroken, 3);
  CHECK(alone.owners("lfu") == unbroken.owners("lfu"));

  auto started = run.tables.start(exec, batch_of(0, 0, 1).to(exec));
  for (const char* name : {"lfu", "plain"}) {
    grow(exec, run.tables, run.optimizer, name, 700);
    grow(exec, whole.tables, whole.optimizer, name, 700);
  }
  CHECK_ERROR(ShapeError, run.tables.forward(exec, started), "before a table grew");
  for (Index round = 3; round < 5; ++round)
    run.train(round), larger.train(round), whole.train(round);
  run.check_against(whole, 4);
  larger.check_against(whole, 2);
}

TEST_CASE("a sharded checkpoint and its deltas serve what the ranks have") {
  Run run(GENERATE(EACH_SHARDING));
  const test::Exec& exec = run.exec;
  const test::TempFolder folder;
  const std::string base = shared_path(exec, folder, "base"),
                    delta = shared_path(exec, folder, "delta");
  run.train(0);
  save_checkpoint(exec, base, run.tables);
  using Live = LiveTables<EmbeddingBagCollection<Formats<float, Int8>, Space>>;
  Live live(exec, Checkpoint(base), {Quantization{}});
  for (Index round = 1; round < 3; ++round) {
    run.train(round);
    CHECK(save_delta(exec, delta, run.tables, live.version(), {{Quantization{}}}) == round + 1);
    on_every_rank(exec, world(), [&] { live.apply(exec, delta); });
  }
  save_checkpoint(exec, base, run.tables);
  on_every_rank(exec, world(), [&] {
    save_state_dict(exec, folder / "patched", *live.read());
    save_state_dict(exec, folder / "exported",
                    *Live(exec, Checkpoint(base), {Quantization{}}).read());
  });
  CHECK(test::contents_of(folder / "patched") == test::contents_of(folder / "exported"));

  Run loaded(Sharding::row_wise);
  load_state_dict(exec, open_safetensors(folder / "patched"), loaded.tables);
  const auto batch = batch_of(2, 0, 1).to(exec);
  CHECK(test::close(test::to_rows(exec, loaded.tables.forward(exec, batch).values()),
                    test::to_rows(exec, live.read()->forward(exec, batch).values()), tolerance));
}

TEST_CASE("a sharded step from micro-batches is one from a SparseGradient") {
  const OptimizerOptions options{.max_gradient = 0.6f, .check_finite = true};
  Run run(GENERATE(EACH_SHARDING), 300, options);
  Whole whole;
  const test::Exec& exec = run.exec;
  whole.optimizer = Optimizer(exec, whole.tables, rules(), options);
  ShardedGradient sums(exec, run.tables);
  SparseGradient twin(exec, whole.tables);
  const auto add = [&](Index round, float value) {
    auto input = run.admitted(round);
    const auto grad = run.gradient(input.stride(), value);
    sums.add(exec, run.tables, input, grad, {.gradient_scale = 0.5f});
    const auto batch = batch_of(round, 0, ranks()).to(exec);
    admit(exec, whole.tables, whole.optimizer, batch);
    twin.add(exec, whole.tables, batch, run.gradient(batch.stride(), value / 2));
  };
  for (const float value : {0.5f, NAN, -0.25f}) {
    add(0, 0.5f), add(value < 0 ? 1 : 2, value);
    if (std::isnan(value)) {
      ShardedOptimizer strict(exec, run.tables, Sgd{});
      CHECK_ERROR(ValueError, strict.step(exec, run.tables, sums), "not finite");
    }
    run.optimizer.step(exec, run.tables, sums), whole.optimizer.step(exec, whole.tables, twin);
    sums.clear(exec), twin.clear(exec);
  }
  run.check_against(whole, 1);
  CHECK(run.optimizer.read_progress(exec).steps == 2);
  CHECK(run.optimizer.read_progress(exec).skipped_steps == 1);
}

TEST_CASE("sharded sequences take raw ids, and multiples of the world size spread evenly") {
  const test::Exec exec = test::make_executor();
  const std::vector<TableConfig> one{mapped("t", 256 * ranks())};
  ShardedEmbeddingCollection<float, Space> tables(exec, world(), one,
                                                  test::make_plan(one, {Sharding::row_wise}));
  EmbeddingCollection<float, Space> whole(exec, one);
  ShardedOptimizer optimizer(exec, tables, Sgd{});
  Optimizer twin(exec, whole, Sgd{});
  Ids ids = test::ids_from(0, 100 * ranks());
  for (Index& id : ids) id *= ranks() << 32;
  const auto batch = test::one_each({"t"}, ids).to(exec);
  auto input = tables.start(exec, batch);
  admit(exec, tables, optimizer, input), admit(exec, whole, twin, batch);
  CHECK(std::abs(read_id_map_stats(exec, *tables.id_map("t")).occupied - 100) < 35);
  const auto asked = test::one_each({"t"}, {ids[rank() + 1], 1, 0}).to(exec);
  const auto ours = tables.forward(exec, asked), theirs = whole.forward(exec, asked);
  CHECK(test::to_vector(exec, ours.values()) == test::to_vector(exec, theirs.values()));
}

TEST_CASE("bad offsets on one rank change no map, and a map is never replicated") {
  Run run(Sharding::row_wise);
  const test::Exec& exec = run.exec;
  const auto ids = test::to_backend(exec, Ids{1, 2, 3});
  const auto offsets = test::to_backend(exec, Ids{0, 1, rank() + 1 == ranks() ? 9 : 2, 3});
  const KeyedJaggedView<Index, Space> batch(run.tables.keys(),
                                            JaggedView<Index, Space>(ids, offsets));
  CHECK_ERROR(OffsetError, run.tables.start(exec, batch), "offsets");
  CHECK(read_id_map_stats(exec, run.tables, "lru") == IdMapStats{});
  CHECK_ERROR(ShapeError, read_id_map_stats(exec, run.tables, "plain"), "has no id map");
  CHECK_ERROR(ShapeError, Run(Sharding::replicated), "'lfu' is replicated", "id map");
}

}  // namespace sharded_online_test
