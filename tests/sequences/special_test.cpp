// Pooling::max and padding ids, beside other features, against plain loops.
#include <jagged/storage.hpp>

#include "support/batch_model.hpp"
#include "support/cached.hpp"
#include "support/max_model.hpp"

namespace special_test {

using namespace jagged;
using test::Exec, test::Rows, test::Space, test::V;

constexpr Index rows = 7, skipped = 9;

/// Key "a" feeds three tables, with two padding ids.
std::vector<TableConfig> configs(Index dim) {
  return {{.name = "max",
           .rows = rows,
           .dim = dim,
           .features = {"b", "a"},
           .pooling = Pooling::max,
           .padding_id = 3},
          {.name = "plain", .rows = rows, .dim = 3, .features = {"a"}},
          {.name = "mean",
           .rows = rows,
           .dim = 2,
           .features = {"a"},
           .pooling = Pooling::mean,
           .padding_id = 0},
          {.name = "sum", .rows = rows, .dim = 5, .features = {"b"}, .padding_id = 6},
          {.name = "narrow", .rows = rows, .dim = 1, .features = {"b"}, .pooling = Pooling::max}};
}

/// A lookup, and the gradients of the tables and of the ids' weights.
struct Model {
  Model(const std::vector<TableConfig>& configs, const test::BatchModel& batch, Index samples,
        Index seed) {
    reference::Random random(seed);
    out.resize(samples), grad.resize(samples);
    Index ids = 0;
    for (const test::KeyModel& key : batch.keys) {
      for (const V& bag : key.bags)
        firsts[key.name].push_back(std::exchange(ids, ids + std::ssize(bag)));
    }
    weight_grads.resize(ids);
    for (const TableConfig& config : configs) {
      Rows<float>& table = tables.emplace_back(rows, std::vector<float>(config.dim));
      stepped.push_back(table);
      for (Index i = 0; i < rows * config.dim; ++i)
        stepped.back()[i % rows][i / rows] = table[i % rows][i / rows] =
            static_cast<float>(random.between(-2, 2));
      for (const std::string& name : config.features) {
        const test::KeyModel& key = batch.keys[name == "a" ? 0 : 1];
        for (Index i = 0; i < samples * config.dim; ++i) {
          const Index s = i / config.dim, bag = batch.samples ? key.inverse[s] : s;
          grad[s].push_back(random.exact());
          out[s].push_back(pool(config, key.bags[bag], firsts[name][bag], batch.weighted,
                                i % config.dim, grad[s].back()));
        }
      }
    }
  }

  float pool(const TableConfig& config, const V& bag, Index first, bool weighted, Index col,
             float gradient) {
    const auto weight = [&](Index i) { return weighted ? static_cast<float>(bag[i]) / 4 : 1; };
    const auto value = [&](Index i) { return tables.back()[bag[i]][col]; };
    V used;
    float length = 0, result = 0;
    for (Index i = 0; i < std::ssize(bag); ++i) {
      length += bag[i] != config.padding_id ? 1.0f : 0.0f;
      if (bag[i] == config.padding_id || bag[i] == skipped) continue;
      if (config.pooling != Pooling::max || used.empty()) {
        used.push_back(i);
      } else if (weight(i) * value(i) > weight(used[0]) * value(used[0])) {
        used[0] = i;
      }
    }
    const float share = config.pooling == Pooling::mean ? 1 / length : 1;
    for (const Index i : used) {
      result += share * weight(i) * value(i);
      stepped.back()[bag[i]][col] -= share * weight(i) * gradient;
      weight_grads[first + i] += share * value(i) * gradient;
    }
    return result;
  }

  std::map<std::string, V> firsts;
  std::vector<Rows<float>> tables, stepped;
  Rows<float> out, grad;
  std::vector<float> weight_grads;
};

void expect_close(const Rows<float>& actual, const Rows<float>& expected) {
  const auto a = reference::flatten(actual), e = reference::flatten(expected);
  if (std::ranges::equal(
          a, e, [](float x, float y) { return std::abs(x - y) <= 1e-5f * (1 + std::abs(y)); }))
    return;
  REQUIRE(actual == expected);
}

/// `seed` chooses weights, variable batches, caches, and the way to the step.
void check(const Exec& exec, const V& lengths, Index dim, Index seed) {
  CAPTURE(lengths, seed);
  reference::Random random(seed);
  const Index bags = std::ssize(lengths) / 2;
  test::BatchModel batch{{{"a", {}, {}, {}}, {"b", {}, {}, {}}}, seed % 2 == 1, 0, bags};
  if (seed % 3 == 2 && bags > 0) batch.ranks = 2, batch.samples = bags + 2;
  for (test::KeyModel& key : batch.keys) {
    key.strides = {bags / 2, bags - bags / 2};
    for (Index s = 0; s < batch.samples.value_or(0); ++s) key.inverse.push_back(random.below(bags));
  }
  test::fill_bags(batch, lengths, rows + 1, random);
  Index bad = 0;
  for (test::KeyModel& key : batch.keys) {
    for (V& bag : key.bags)
      std::ranges::replace(bag, rows, skipped), bad += 3 * std::ranges::count(bag, skipped);
  }

  std::vector<TableConfig> all = configs(dim);
  if (seed % 5 == 4) all[0] = test::cached(all[0], Placement::managed, rows);
  const Model model(all, batch, batch.samples.value_or(bags), seed);
  EmbeddingBagCollection<float, Space> tables(exec, all, {.bad_ids = BadIds::skip});
  for (std::size_t t = 0; t < all.size(); ++t)
    copy(exec, test::Placed<float>(exec, model.tables[t], all[t].dim).view(),
         tables.weights(exec, all[t].name));
  const auto ids = batch.build().to(exec);
  expect_close(test::to_rows(exec, tables.forward(exec, ids).values()), model.out);
  EXPECT_EQUAL(exec.take_skipped_id_count(), bad);

  test::Placed<BFloat16> narrow(exec, model.grad, tables.columns().size(), 1, 3);
  test::Placed<float> grad(exec, model.grad, tables.columns().size(), 1, 3);
  expect_close({test::to_vector(exec, id_weights_backward(exec, tables, ids, grad.view()))},
               {model.weight_grads});
  Optimizer optimizer(exec, tables, Sgd{.learning_rate = 1});
  if (seed % 7 < 3) {
    optimizer.step(exec, tables, ids, grad.view());
  } else if (seed % 7 < 5) {
    optimizer.step(exec, tables, group_ids(exec, tables, ids), narrow.view());
  } else {
    optimizer.step(exec, tables, backward(exec, tables, ids, grad.view()));
  }
  for (std::size_t t = 0; t < all.size(); ++t)
    expect_close(test::to_rows(exec, tables.weights(exec, all[t].name)), model.stepped[t]);
}

TEST_CASE("maxima and padding ids are looked up and trained on every small shape") {
  const Exec exec = test::make_executor();
  Index seed = 0;
  for (Index bags = 0; bags <= 4; bags += 2)
    reference::each_list(bags, [&](const V& lengths) { check(exec, lengths, 2, seed++); });
}

TEST_CASE("and on longer bags and wider rows") {
  const Exec exec = test::each_thread_count();
  reference::Random random(1);
  for (const Index seed : {0, 5, 9, 14, 17}) {
    V lengths(24);
    for (Index& length : lengths) length = random.below(12);
    check(exec, lengths, seed == 0 ? 150 : 20, seed);
  }
}

test::Batch one_bag(const test::Ids& ids) {
  return test::Batch::from_lengths({"t"}, ids, {std::ssize(ids)});
}

TEST_CASE("a maximum keeps a NaN, takes any format, and reports bad ids and fp16's limit") {
  const Exec exec = test::make_executor();
  test::Placed<float> table(
      exec, {{-255, 0, -7, -1}, {-3, -255, 0, -9}, {NAN, 1, 1, 1}, {7e4f, 0, 0, 0}}, 4);
  const auto codes = quantize(exec, table.view().block(0, 0, 2, 4), {Format::int8});
  const LookupPlan<AllFormats, Space> plan(exec, {table.view(), codes}, {{"t", 0, Pooling::max}},
                                           {"t"}),
      quantized(exec, {codes}, {{"t", 0, Pooling::max}}, {"t"});
  CHECK(test::to_rows(exec,
                      pooled_lookup<Half>(exec, quantized, one_bag({0, 1}).to(exec)).values()) ==
        Rows<float>{{-3, 0, 0, -1}});
  CHECK(std::isnan(
      test::to_rows(exec, pooled_lookup(exec, plan, one_bag({0, 2, 3}).to(exec)).values())[0][0]));
  CHECK_KERNEL_ERROR(exec, ValueError, pooled_lookup<Half>(exec, plan, one_bag({3}).to(exec)),
                     "beyond fp16");
  CHECK_KERNEL_ERROR(exec, IndexError, pooled_lookup(exec, plan, one_bag({0, 4}).to(exec)),
                     "position 1 in its bag: id 4 is outside");
}

TEST_CASE("a maximum's step refuses keys that overlap, and ids that were grouped for other rows") {
  const Exec exec = test::make_executor();
  const std::vector<TableConfig> two{{.name = "a", .rows = 2, .dim = 2, .pooling = Pooling::max},
                                     {.name = "c", .rows = 2, .dim = 2, .pooling = Pooling::max}};
  EmbeddingBagCollection<float, Space> tables(exec, two);
  EmbeddingBagCollection<Half, Space> narrow(exec, two);
  const auto ids = test::to_backend(exec, V(10)), offsets = test::to_backend(exec, V{0, 10, 0, 10});
  const KeyedJaggedView<Index, Space> lying({"a", "unused", "c"}, JaggedView(ids, offsets));
  const Matrix<float, Space> grad(exec, 1, 4);
  Optimizer optimizer(exec, tables, Sgd{});
  CHECK_KERNEL_ERROR(exec, OffsetError, optimizer.step(exec, tables, lying, grad), "key 1 fall");
  const auto grouped = group_ids(exec, tables, test::one_each({"a", "c"}, {1}).to(exec));
  CHECK_ERROR(ShapeError, optimizer.step(exec, narrow, grouped, grad), "'a' is another");
}

using test::MaxModel;

/// A collection of the model's table, with a plain one before it.
struct MaxTrainer {
  MaxTrainer(const Exec& executor, const MaxModel& model,
             const TableConfig& config = MaxModel::config())
      : exec(executor),
        tables(exec,
               {{.name = "plain", .rows = MaxModel::rows, .dim = 1, .features = {"t"}}, config}),
        optimizer(exec, tables, Sgd{.learning_rate = 1}) {
    copy(exec, test::Placed<float>(exec, model.table, MaxModel::dim).view(),
         tables.weights(exec, "t"));
  }

  Matrix<float, Space> grad(const MaxModel::Pass& pass) const { return pass.gradient(exec, 1); }
  void forward(const MaxModel::Pass& pass) { tables.forward(exec, pass.batch().to(exec)); }
  void step(const MaxModel::Pass& pass) {
    optimizer.step(exec, tables, pass.batch().to(exec), grad(pass));
  }
  Rows<float> table() {
    return test::to_rows(exec,
                         tables.weights(exec, "t").block(0, 0, MaxModel::rows, MaxModel::dim));
  }

  Exec exec;
  EmbeddingBagCollection<float, Space> tables;
  Optimizer<Sgd, Space> optimizer;
};

TEST_CASE("a maximum's gradient goes to its forward's winners, though another step came between") {
  const Exec exec = test::each_thread_count();
  const std::string way = GENERATE("batch", "grouped ahead", "sparse", "plans", "cached", "grown");
  CAPTURE(way);
  MaxModel model;
  MaxTrainer own(exec, model,
                 way == "cached"
                     ? test::cached(MaxModel::config(), Placement::managed, MaxModel::rows)
                     : MaxModel::config());
  const auto a = model.forward(1, 4), b = model.forward(2, 9, /*weighted=*/true);
  const auto ids = b.batch().to(exec);
  const auto grouped = group_ids(exec, own.tables, ids);
  own.forward(a);
  if (way == "plans") {
    pooled_lookup(exec, std::as_const(own.tables).bind(exec, {"t"}), ids);
  } else {
    own.forward(b);
  }
  own.step(a), model.step(a);
  REQUIRE(model.forward(2, 9, true).winners != b.winners);

  if (way == "grown") grow(exec, own.tables, own.optimizer, "t", 50);
  if (way == "grouped ahead") {
    own.optimizer.step(exec, own.tables, grouped, own.grad(b));
  } else if (way == "sparse") {
    backward(exec, own.tables, ids, own.grad(b));  // which leaves the winners for another
    own.optimizer.step(exec, own.tables, backward(exec, own.tables, ids, own.grad(b)));
  } else if (way == "plans") {
    own.optimizer.step(exec, own.tables.bind(exec, {"t"}), ids, own.grad(b));
  } else {
    own.step(b);
  }
  model.step(b);
  CHECK(own.table() == model.table);

  // That used the forward up, so the next step finds its own.
  const auto again = model.forward(2, 9, true);
  own.step(b), model.step(again);
  CHECK(own.table() == model.table);
}

TEST_CASE("plans over the same memory share its winners, whatever the batch's layout") {
  const Exec exec = test::make_executor();
  MaxModel model;
  test::Placed<float> table(exec, model.table, MaxModel::dim);
  const LookupPlan<Formats<float>, Space> first(exec, {table.view()}, {{"t", 0, Pooling::max}},
                                                {"unused", "t"}),
      second(exec, {table.view()}, {{"t", 0, Pooling::max}}, {"t"});
  Optimizer optimizer(exec, second, Sgd{.learning_rate = 1});
  const auto a = model.forward(1, 4), b = model.forward(2, 9);
  V ids{7}, lengths{1};
  for (const V& bag : b.bags)
    ids.insert(ids.end(), bag.begin(), bag.end()), lengths.push_back(std::ssize(bag));
  const KeyedJaggedTensor<Index> variable({"unused", "t"}, Strides::variable(2, 2, {1, 0, 4, 5}),
                                          JaggedTensor<Index>::from_lengths(ids, lengths));
  pooled_lookup_flat(exec, first, variable.to(exec));
  for (const auto& pass : {a, b})
    optimizer.step(exec, second, pass.batch().to(exec), pass.gradient(exec)), model.step(pass);
  CHECK(test::to_rows(exec, table.view()) == model.table);
}

TEST_CASE("the gradient of a maximum's weights goes to its forward's winners") {
  const Exec exec = test::make_executor();
  MaxModel model;
  MaxTrainer own(exec, model);
  const auto a = model.forward(1, 4), b = model.forward(2, 9, /*weighted=*/true);
  own.forward(a), own.forward(b);
  own.step(a), model.step(a);
  CHECK(test::to_vector(exec, id_weights_backward(exec, own.tables, b.batch().to(exec),
                                                  own.grad(b))) == model.weight_gradients(b));
  own.step(b), model.step(b);
  CHECK(own.table() == model.table);
}

TEST_CASE("each forward of a batch serves one step, and a refused step uses none") {
  const Exec exec = test::make_executor();
  MaxModel model;
  MaxTrainer own(exec, model);
  const auto a = model.forward(1, 4), b = model.forward(2, 9);
  own.forward(b), own.forward(a), own.forward(b);
  auto infinite = own.grad(b);
  fill(exec, infinite, INFINITY);
  CHECK_KERNEL_ERROR(exec, ValueError,
                     own.optimizer.step(exec, own.tables, b.batch().to(exec), infinite),
                     "not be finite");
  for (const auto& pass : {a, b, b}) own.step(pass), model.step(pass);
  CHECK(own.table() == model.table);
}

TEST_CASE(
    "a step whose winners were dropped, and are others now, is an error that changes nothing") {
  const Exec exec = test::make_executor();
  const Index later = GENERATE(7, 8, 20);
  CAPTURE(later);
  MaxModel model;
  MaxTrainer own(exec, model);
  const auto a = model.forward(1, 4), b = model.forward(2, 9);
  own.forward(a), own.forward(b);
  for (Index i = 0; i < later; ++i) own.forward(model.forward(10 + i, 5 + i));
  own.step(a), model.step(a);  // whose winners are still those of the table
  if (later == 7) {
    own.step(b), model.step(b);
  } else {
    CHECK_KERNEL_ERROR(exec, CapacityError, own.step(b), "key 't' in table 't'", "last 8 forwards");
    CHECK(own.table() == model.table);
    CHECK(own.optimizer.read_progress(exec).steps == 1);
    own.forward(b), own.step(b), model.step(model.forward(2, 9));
  }
  CHECK(own.table() == model.table);
}

TEST_CASE("forwards with no step take no more memory, and leave later training right") {
  const auto memory = std::make_shared<test::CountingResource>();
  const Exec exec = test::make_executor({.results = memory, .scratch = memory});
  MaxModel model;
  MaxTrainer own(exec, model);
  own.forward(model.forward(2, 9));
  own.step(model.forward(1, 4)), model.step(model.forward(1, 4));
  const Index warm = memory->live_bytes;
  for (Index i = 0; i < (on_host<Space> ? 5000 : 12); ++i) own.forward(model.forward(10 + i, 9));
  CHECK(memory->live_bytes == warm);
  const auto a = model.forward(10, 9), b = model.forward(2, 9);
  own.forward(a), own.forward(b);
  for (const auto& pass : {a, b}) own.step(pass), model.step(pass);
  CHECK(own.table() == model.table);
}

TEST_CASE("a maximum over a read-only table keeps nothing") {
  const auto memory = std::make_shared<test::CountingResource>();
  const Exec exec = test::make_executor({.results = memory, .scratch = memory});
  const Matrix<float, Space> table(exec, MaxModel::rows, MaxModel::dim);
  const LookupPlan<Formats<float>, Space> plan(exec, {table}, {{"t", 0, Pooling::max}}, {"t"});
  const auto batch = MaxModel().forward(1, 4).batch().to(exec);
  Matrix<float, Space> out(exec, 4, MaxModel::dim);
  const Index before = memory->allocations;
  pooled_lookup(exec, plan, batch, out);
  CHECK(memory->allocations == before);
}

TEST_CASE("a padding row starts as zeros, gives a sequence zeros, and keeps no state") {
  const Exec exec = test::make_executor();
  EmbeddingCollection<float, Space> tables(exec,
                                           {{.name = "t", .rows = 3, .dim = 2, .padding_id = 1}});
  CHECK(test::to_rows(exec, tables.weights("t"))[1] == std::vector<float>{0, 0});
  fill(exec, tables.weights("t"), 5);
  const auto batch = one_bag({1, 2, 1}).to(exec);
  const auto found = tables.forward(exec, batch);
  CHECK(test::to_rows(exec, found.bags().value_rows()) == Rows<float>{{0, 0}, {5, 5}, {0, 0}});
  Optimizer optimizer(exec, tables, Adagrad{});
  Matrix<float, Space> grad(exec, 3, 2);
  fill(exec, grad, 2);
  optimizer.step(exec, tables, batch, grad);
  CHECK(test::to_rows(exec, optimizer.state("t")) == Rows<float>{{0, 0}, {0, 0}, {4, 4}});
  CHECK(test::to_rows(exec, tables.weights("t"))[1] == std::vector<float>{5, 5});

  using Bags = EmbeddingBagCollection<float, Space>;
  CHECK_ERROR(ShapeError, Bags(exec, {{.name = "t", .rows = 3, .dim = 2, .padding_id = -1}}),
              "table 't' has padding_id -1, which is outside its 3 rows");
  CHECK_ERROR(ShapeError,
              decltype(tables)(exec, {{.name = "t", .rows = 3, .dim = 2, .pooling = Pooling::max}}),
              "Pooling::max needs an EmbeddingBagCollection");
}

TEST_CASE("a raw padding id is never admitted, and survives a checkpoint with its pooling") {
  const Exec exec = test::make_executor();
  TableConfig config = test::mapped("t", 20);
  config.pooling = Pooling::max, config.padding_id = -1;
  test::Trainer<Sgd> trainer(exec, {config});
  trainer.train({-1, 8, -1});
  const IdMapStats stats = trainer.stats("t");
  CHECK((stats.occupied == 1 && stats.misses == 1 && stats.hits == 0));
  fill(exec, trainer.tables.weights("t"), -2);

  const test::TempFolder folder;
  save_checkpoint(exec, folder / "saved", trainer.tables);
  const Checkpoint saved(folder / "saved");
  const cpu::Executor host;
  CHECK(saved.tables(host)[0].to(exec).padding_id() == -1);
  save_state_dict(exec, folder / "exported", trainer.tables);
  CHECK(state_dict_tables(open_safetensors(folder / "exported"), {config})[0].padding_id() == -1);
  grow(exec, trainer.tables, trainer.optimizer, "t", 200);
  trainer.train({-1});
  CHECK(trainer.stats("t").occupied == 1);
  const EmbeddingBagCollection<Formats<float>> served(host, saved.configs(), saved.tables(host));
  CHECK(served.forward(host, one_bag({-1, 8, 8})).values()(0, 0) == -2);
  CHECK(served.forward(host, one_bag({8, 12345})).values()(0, 0) == 0);  // an unknown id's zeros
}

}  // namespace special_test
