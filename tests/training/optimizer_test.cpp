// The rules, and an optimizer's options.
#include "support/training_model.hpp"

namespace optimizer_test {

using namespace jagged;
using test::Batch;
using test::Rows;
using test::Space;
using Tables = EmbeddingBagCollection<float, Space>;
using V = std::vector<Index>;

/// Every rule's own state, and every function of jagged::math.
struct Custom {
  float learning_rate;
  static constexpr int element_states = 1, row_states = 2;

  template <class Row>
  JAGGED_HOST_DEVICE void operator()(Row& row, const Step& step) const {
    row.state(0) += 1;
    row.state(1) = row.sum([](auto w, auto g, auto /*m*/) { return math::max(math::abs(w), g); });
    row.each([&](auto& w, auto& g, auto& m) {
      m = math::min(-g, 0.5f) / 2 + m;
      w -= step.learning_rate * math::sign(g) / row.state(0);
    });
    row.each([&](float& w, float /*g*/, float m) {
      if (m > 0) w += row.state(1) / (row.size() * static_cast<float>(step.count));
    });
  }
};

void update(const Custom& o, reference::Row& row, const reference::Vector& g, Index t) {
  row.h += 1;
  double total = 0;
  for (std::size_t c = 0; c < g.size(); ++c) total += std::max(std::abs(row.w[c]), g[c]);
  for (std::size_t c = 0; c < g.size(); ++c) {
    row.m[c] += std::min(-g[c], 0.5) / 2;
    row.w[c] -= o.learning_rate * (g[c] == 0 ? 0 : std::copysign(1.0, g[c])) / row.h;
    if (row.m[c] > 0) row.w[c] += total / static_cast<double>(std::ssize(g) * t);
  }
}

/// Six steps, two by each way in, with a learning rate that falls.
template <class Rule>
void check_rule(const test::Exec& exec, Rule rule, const OptimizerOptions& options = {}) {
  reference::Random random(5);
  test::Problem problem = test::mixed_problem({22, 1, 3, 261});
  problem.configs[2].pooling = problem.configs[3].pooling = Pooling::sum;  // so that sums are exact
  problem.weighted = true;
  problem.samples = 4;
  Tables tables(exec, problem.configs);
  fill(exec, tables.weights("t2").row(0), 0);  // a norm of zero
  Optimizer optimizer(exec, tables, rule, options);

  std::vector<std::vector<reference::Row>> model;
  for (const auto& config : problem.configs) {
    model.emplace_back();
    for (const auto& w : test::to_rows(exec, tables.weights(config.name))) {
      model.back().push_back(
          {{w.begin(), w.end()}, reference::Vector(w.size()), reference::Vector(w.size())});
    }
  }
  GroupedIds<Space> grouped;
  for (Index t = 1; t <= 6; ++t) {
    problem.variable = t > 3;
    test::Example example = problem.draw(random);
    const bool sparse = t % 3 == 2;
    const double limit = options.max_gradient.value_or(INFINITY);
    reference::Gradient gradient;
    problem.add_gradient(example, gradient, sparse ? HUGE_VAL : limit);
    for (std::size_t table = 0; table < model.size(); ++table) {
      for (auto& [r, g] : gradient[table]) {
        reference::Row& row = model[table][r];
        for (double& x : g) x = sparse ? std::clamp(x, -limit, limit) : x;
        update(rule, row, g, t);
        const double shrink =
            std::min(1.0, options.max_norm.value_or(INFINITY) / reference::norm(row.w));
        for (double& w : row.w) w *= shrink;
      }
    }

    for (auto& row : example.grad) {
      for (float& g : row) g *= options.loss_scale;
    }
    const auto batch = example.batch.to(exec);
    const auto grad = test::to_matrix<Half>(exec, example.grad, problem.columns());
    if (t % 3 == 0) optimizer.step(exec, tables, batch, grad);
    if (t % 3 == 1)
      group_ids(exec, tables, batch, grouped), optimizer.step(exec, tables, grouped, grad);
    if (sparse) optimizer.step(exec, tables, backward(exec, tables, batch, grad));
    optimizer.set_learning_rate(exec, rule.learning_rate *= 0.75f);
  }

  CHECK(optimizer.read_progress(exec).steps == 6);
  CHECK(optimizer.read_learning_rate(exec) == rule.learning_rate);
  CHECK(optimizer.read_loss_scale(exec) == options.loss_scale);
  for (std::size_t table = 0; table < model.size(); ++table) {
    const std::string& name = problem.configs[table].name;
    const auto weights = test::to_rows(exec, tables.weights(name));
    for (std::size_t r = 0; r < weights.size(); ++r) {
      CAPTURE(name, r);
      const reference::Row& row = model[table][r];
      test::check_close(weights[r], row.w, 2e-5);
      constexpr int elements = detail::element_states<Rule>;
      const auto state = [&](Index which) {
        return test::to_vector(exec, optimizer.state(name, which).row(r));
      };
      if (elements > 0) test::check_close(state(0), row.m, 2e-5);
      if (elements > 1) test::check_close(state(1), row.v, 2e-5);
      if (detail::row_states<Rule> > 0)
        test::check_close(state(elements), reference::Vector{row.h}, 2e-5);
    }
  }
}

TEST_CASE("each rule follows its formula in double precision") {
  const auto exec = test::each_executor();
  SECTION("SGD") { check_rule(exec, Sgd{0.1f}); }
  SECTION("Adagrad") { check_rule(exec, Adagrad{0.1f, 0.01f}); }
  SECTION("row-wise") { check_rule(exec, RowwiseAdagrad{0.1f}); }
  SECTION("L2") { check_rule(exec, RowwiseAdagrad{0.1f, 0.01f, 0.3f}); }
  SECTION("decoupled") { check_rule(exec, RowwiseAdagrad{0.1f, 0.01f, 0.3f, Decay::decoupled}); }
  SECTION("Adam") { check_rule(exec, Adam{0.1f, 0.8f, 0.95f, 0.01f, 0.2f}); }
  SECTION("partial Adam") { check_rule(exec, PartialRowwiseAdam{0.1f, 0.8f, 0.95f, 0.01f, 0.2f}); }
  SECTION("LAMB") { check_rule(exec, Lamb{0.1f, 0.8f, 0.95f, 0.01f, 0.2f}); }
  SECTION("LARS") { check_rule(exec, Lars{0.1f, 0.7f, 0.5f, 0.2f}); }
  SECTION("a user's") { check_rule(exec, Custom{0.1f}); }
  SECTION("clipping") { check_rule(exec, Sgd{0.1f}, {.max_gradient = 1.5f}); }
  SECTION("max norm") { check_rule(exec, Adam{0.1f, 0.8f, 0.95f, 0.01f}, {.max_norm = 2.5f}); }
  SECTION("loss scale") {
    check_rule(exec, Adagrad{0.1f, 0.01f},
               {.max_gradient = 1.5f, .loss_scale = 1024, .check_finite = true});
  }
}

TEST_CASE("the three ways in give the same bits") {
  const auto exec = test::each_executor();
  reference::Random random(6);
  test::Problem problem = test::mixed_problem({16, 1, 5, 40});
  problem.samples = 300;
  const test::Example example = problem.draw(random);
  const auto batch = example.batch.to(exec);
  const auto grad = test::to_matrix(exec, example.grad, problem.columns());
  std::set<Rows<float>> results;
  for (const int way : {0, 1, 2}) {
    EmbeddingBagCollection<BFloat16, Space> tables(exec, problem.configs);
    Optimizer optimizer(exec, tables, RowwiseAdagrad{});
    if (way == 0) optimizer.step(exec, tables.bind(exec, batch.keys()), batch, grad);
    if (way == 1) optimizer.step(exec, tables, group_ids(exec, tables, batch), grad);
    if (way == 2) optimizer.step(exec, tables, backward(exec, tables, batch, grad));
    results.insert(test::all_weights(exec, tables));
  }
  CHECK(results.size() == 1);
}

TEST_CASE("a row and a gradient of zero stay zero under LAMB and LARS") {
  const auto exec = test::make_executor();
  Tables tables(exec, {{.name = "a", .rows = 1, .dim = 2, .init_bound = 0}});
  const auto batch = Batch::from_lengths({"a"}, {0}, {1}).to(exec);
  Optimizer(exec, tables, Lamb{}).step(exec, tables, batch, Matrix<float, Space>(exec, 1, 2));
  Optimizer(exec, tables, Lars{}).step(exec, tables, batch, Matrix<float, Space>(exec, 1, 2));
  CHECK(test::all_weights(exec, tables) == Rows<float>{{0, 0}});
}

TEMPLATE_TEST_CASE("a gradient that is not finite skips the step, on request", "", float, Half,
                   BFloat16) {
  const auto exec = test::each_thread_count();
  Tables tables(exec, {{"a", 5, 70}});
  const Rows<float> before = test::all_weights(exec, tables);
  Optimizer optimizer(exec, tables, Adagrad{}, {.max_gradient = 1, .check_finite = true});
  const auto batch = Batch::from_lengths({"a"}, {1, 2}, {1, 1}).to(exec);
  Index skipped = 0;
  for (const float bad : {INFINITY, -INFINITY, NAN}) {
    for (const Index column : {0, 40, 69}) {
      Rows<float> rows(2, std::vector<float>(70, 1));
      rows[1][column] = bad;
      const auto grad = test::to_matrix<TestType>(exec, rows, 70);
      optimizer.step(exec, tables, batch, grad);
      optimizer.step(exec, tables, batch, grad.flat());
      optimizer.step(exec, tables, backward(exec, tables, batch, grad));
      skipped += 3;
    }
  }
  const auto ones = test::to_matrix<TestType>(exec, Rows<float>(2, std::vector<float>(70, 1)), 70);
  optimizer.step(exec, tables, Batch::from_lengths({"a"}, {1, 2}, {1, 1}, {1, NAN}).to(exec), ones);
  Progress progress = optimizer.read_progress(exec);
  CHECK(std::tuple(progress.steps, progress.skipped_steps, progress.last_skipped) ==
        std::tuple(0, skipped + 1, true));
  CHECK(test::all_weights(exec, tables) == before);
  CHECK(test::to_rows(exec, optimizer.state("a")) == Rows<float>(5, std::vector<float>(70)));

  optimizer.step(exec, tables, batch, ones);
  progress = optimizer.read_progress(exec);
  CHECK(std::tuple(progress.steps, progress.skipped_steps, progress.last_skipped) ==
        std::tuple(1, skipped + 1, false));
  CHECK(test::all_weights(exec, tables) != before);
}

TEST_CASE("the check ignores a sequence gradient's spare rows, and the loss scale can change") {
  const auto exec = test::make_executor();
  auto tables = test::numbered_table<EmbeddingCollection<float, Space>>(exec);
  Optimizer optimizer(exec, tables, Sgd{1}, {.check_finite = true});
  optimizer.set_loss_scale(exec, 4);
  optimizer.step(exec, tables, Batch::from_offsets({"a"}, {0, 1}, {0, 1}).to(exec),
                 test::to_matrix(exec, {{4, 8}, {NAN, NAN}}, 2));
  CHECK(test::all_weights(exec, tables)[0] == std::vector<float>{0, 0});
}

TEST_CASE("bad settings and the wrong tables are refused") {
  const auto exec = test::make_executor();
  auto tables = test::numbered_table(exec);
  CHECK_ERROR(ShapeError, Optimizer(exec, tables, Sgd{-1}), "learning_rate is -1");
  CHECK_ERROR(ShapeError, Optimizer(exec, tables, Sgd{NAN}), "learning_rate is nan");
  CHECK_ERROR(ShapeError, Optimizer(exec, tables, Adam{.beta2 = 1}), "beta2 is 1");
  CHECK_ERROR(ShapeError, Optimizer(exec, tables, Adagrad{.epsilon = -0.5f}), "epsilon is -0.5");
  CHECK_ERROR(ShapeError, Optimizer(exec, tables, Sgd{}, {.max_norm = 0}), "max_norm is 0");
  CHECK_ERROR(ShapeError, Optimizer(exec, tables, Sgd{}, {.max_gradient = -1}),
              "max_gradient is -1");
  Optimizer optimizer(exec, tables, Sgd{});
  CHECK_ERROR(ShapeError, optimizer.set_loss_scale(exec, 0), "loss_scale is 0");
  CHECK_ERROR(ShapeError, optimizer.set_learning_rate(exec, INFINITY), "learning_rate is inf");
  CHECK_ERROR(IndexError, optimizer.state("t"), "no state 0");
  CHECK_ERROR(KeyError, optimizer.state("u"), "no table 'u'");

  const auto batch = Batch::from_lengths({"a"}, {1}, {1}).to(exec);
  const Matrix<float, Space> grad(exec, 1, 2);
  Tables longer(exec, {{"t", 6, 2, {"a"}}}), renamed(exec, {{"u", 5, 2, {"a"}}});
  CHECK_ERROR(ShapeError, optimizer.step(exec, longer, batch, grad), "'t' is 6 x 2, but was 5 x 2");
  CHECK_ERROR(ShapeError, optimizer.step(exec, renamed, batch, grad), "for tables ['t']",
              "given ['u']");
  CHECK_ERROR(ShapeError, optimizer.step(exec, tables, group_ids(exec, longer, batch), grad),
              "6 x 2");
  CHECK_ERROR(ShapeError, optimizer.step(exec, tables, SparseGradient(exec, longer)), "6 x 2");
  CHECK_ERROR(ShapeError,
              optimizer.step(exec, std::as_const(tables).bind(exec, {"a"}), batch, grad),
              "'t' is read-only");
  static_assert(!detail::WritableTables<const Tables&, Space>);

  const test::Plan<> twice(exec, {tables.weights("t"), tables.weights("t")}, {{"a", 0}, {"a", 1}},
                           {"a"});
  CHECK_ERROR(
      ShapeError,
      Optimizer(exec, twice, Sgd{}).step(exec, twice, batch, Matrix<float, Space>(exec, 1, 4)),
      "the same memory");
  CHECK(optimizer.read_progress(exec).steps == 0);
}

}  // namespace optimizer_test
