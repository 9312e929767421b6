// No step leaves a weight or a state that is not finite.
#include "support/tables.hpp"

namespace finite_test {

using namespace jagged;
using namespace test;

constexpr float nan = std::numeric_limits<float>::quiet_NaN();

/// Table "t", whose every row starts as `row`, after a table of ordinary weights.
template <class Rule, class T = float>
struct Model {
  Model(const Exec& on, const std::vector<float>& row, const Rule& rule,
        const OptimizerOptions& options = {})
      : exec(on),
        dim(std::ssize(row)),
        tables(exec, {{"u", 2, 3}, {"t", 5, dim}}),
        optimizer(exec, tables, rule, options) {
    jagged::copy(exec, Placed<T>(exec, Rows<float>(5, row), dim).view(), tables.weights("t"));
  }

  /// Each sample has row 0 of "u", with a gradient of ones, and row 1 of "t".
  void step(const Rows<float>& grad, float weight = 1, bool sparse = false) {
    const auto samples = grad.size();
    std::vector<Index> ids(samples, 0);
    std::vector<float> weights(samples, 1);
    ids.resize(2 * samples, 1), weights.resize(2 * samples, weight);
    const auto batch =
        Batch::from_lengths({"u", "t"}, ids, std::vector<Index>(ids.size(), 1), weights).to(exec);
    Rows<float> whole = grad;
    for (auto& row : whole) row.insert(row.begin(), 3, 1);
    Placed<float> placed(exec, whole, 3 + dim);
    if (sparse) return optimizer.step(exec, tables, backward(exec, tables, batch, placed.view()));
    optimizer.step(exec, tables, batch, placed.view());
  }

  std::vector<float> row() const { return to_rows(exec, tables.weights("t"))[1]; }

  std::vector<Rows<float>> everything() const {
    std::vector<Rows<float>> all;
    for (const char* table : {"u", "t"}) {
      all.push_back(to_rows(exec, tables.weights(table)));
      for (Index s = 0; s < optimizer.num_states; ++s)
        all.push_back(to_rows(exec, optimizer.state(table, s)));
    }
    return all;
  }

  Exec exec;
  Index dim;
  EmbeddingBagCollection<T, Space> tables;
  Optimizer<Rule, Space> optimizer;
};

/// It is an error, or with `check_finite` a skip; and then the next step applies.
template <class T = float, class Rule>
void check_refused(const Exec& exec, const std::vector<float>& row, const Rule& rule,
                   const Rows<float>& grad, float weight = 1, float loss_scale = 1) {
  for (const bool check_finite : {false, true}) {
    for (const bool sparse : {false, true}) {
      CAPTURE(detail::rule_name<Rule>(), row.size(), check_finite, sparse);
      Model<Rule, T> model(exec, row, rule,
                           {.loss_scale = loss_scale, .check_finite = check_finite});
      const auto before = model.everything();
      if (check_finite) {
        model.step(grad, weight, sparse);
      } else {
        CHECK_KERNEL_ERROR(exec, ValueError, model.step(grad, weight, sparse), "table 't'",
                           "row 1 ");
      }
      CHECK(model.everything() == before);
      const Progress progress = model.optimizer.read_progress(exec);
      CHECK(progress.steps == 0);
      CHECK(progress.skipped_steps == (check_finite ? 1 : 0));
      CHECK(progress.last_skipped == check_finite);
      model.step({std::vector<float>(row.size(), 1)});
      CHECK(model.optimizer.read_progress(exec).steps == 1);
      CHECK(model.everything() != before);
    }
  }
}

TEST_CASE("a NaN in a gradient changes nothing, under every rule and width") {
  const Exec exec = each_thread_count();
  for (const std::size_t dim : {2, 37, 600}) {
    std::vector<float> row(dim, 1), grad(dim, 1);
    grad[dim / 2] = nan;
    const auto check = [&](const auto&... rules) {
      (check_refused(exec, row, rules, {grad}), ...);
    };
    check(Sgd{}, Adagrad{}, RowwiseAdagrad{}, Adam{}, PartialRowwiseAdam{}, Lamb{}, Lars{});
  }
}

TEST_CASE(
    "a finite gradient that overflows once it is summed, weighted or unscaled changes nothing") {
  const Exec exec = each_executor();
  const Adagrad rule{.learning_rate = 1};
  check_refused(exec, {11, 12}, rule, {{3e38f, 1}, {3e38f, 1}});
  check_refused(exec, {11, 12}, rule, {{1e38f, 1}}, 1, 0.125f);
  check_refused(exec, {11, 12}, rule, {{1e20f, 0}}, 1e20f);
  check_refused(exec, {11, 12}, Sgd{}, {{1e20f, 0}}, 1e20f);
}

TEST_CASE("a finite sum that spoils a weight or a state changes nothing") {
  const Exec exec = each_executor();
  const auto all = [](float value) { return std::vector<float>(128, value); };
  check_refused<Half>(exec, all(1), Sgd{}, {all(1e7f)});
  check_refused(exec, all(1), RowwiseAdagrad{}, {all(2e18f)});
  check_refused(exec, all(1), Adagrad{}, {all(2e19f)});
  check_refused(exec, all(1), Adam{}, {all(2e19f)});
  check_refused(exec, {3.4e38f, 1}, Sgd{1}, {{-1e37f, 1}});
  check_refused<BFloat16>(exec, {3.38e38f, 1}, Sgd{1}, {{-2.5e36f, 1}});
  check_refused<Half>(exec, {65504, 1}, Sgd{1}, {{-16, 1}});
  check_refused<Half>(exec, {65504, 1}, Adagrad{20}, {{-1, 1}});
}

TEST_CASE("small terms of a frequent id are refused only if they take fp16 past its end") {
  const Exec exec = each_thread_count();
  for (const std::size_t count : {100, 1500}) {
    const Rows<float> grad(count, {-0.25f, 0});
    check_refused<Half>(exec, {65504, 1}, Sgd{1}, grad);
    Model<Sgd, Half> model(exec, {1, 1}, Sgd{1});
    model.step(grad);
    CHECK(model.row() == std::vector<float>{1 + static_cast<float>(count) / 4, 1});
  }
}

TEST_CASE("a suspect step that stays finite applies, once") {
  const Exec exec = each_executor();
  for (const std::size_t dim : {2, 600}) {
    Model model(exec, std::vector<float>(dim, 1), Adagrad{0.5f});
    model.step({std::vector<float>(dim, 0x1p60f)});
    CHECK(model.row() == std::vector<float>(dim, 0.5f));
    CHECK(to_rows(exec, model.optimizer.state("t"))[1] == std::vector<float>(dim, 0x1p120f));
  }
}

TEST_CASE("an epsilon of 0 is valid, and a gradient of zero then moves nothing") {
  const Exec exec = each_executor();
  const auto check = [&](auto rule) {
    rule.epsilon = 0;
    Model model(exec, {1, 1}, rule);
    model.step({{0, 0}});
    CHECK(model.row() == std::vector<float>{1, 1});
    model.step({{1e-30f, 1}});
    CHECK(model.row()[0] == Approx(1));
    CHECK(model.row()[1] < 0.995f);
  };
  check(Adagrad{}), check(RowwiseAdagrad{}), check(Adam{}), check(PartialRowwiseAdam{}),
      check(Lamb{});
}

TEST_CASE("the norm of a very large or small row is right") {
  const Exec exec = each_executor();
  const auto after = [&](float weight, const auto& rule, float grad,
                         OptimizerOptions options = {}) {
    Model model(exec, std::vector<float>(4, weight), rule, options);
    model.step({std::vector<float>(4, grad)});
    return model.row()[3];
  };
  CHECK(after(1e19f, Sgd{}, 0, {.max_norm = 1}) == Approx(0.5));
  CHECK(after(3e38f, Sgd{}, 0, {.max_norm = 1}) == Approx(0.5));
  CHECK(after(1e19f, Lars{}, 1) == Approx(9.9999e18).epsilon(1e-6));
  CHECK(after(1e19f, Lamb{}, 1) == Approx(9.9e18));
  CHECK(after(1e-25f, Lamb{}, 1) * 1e25 == Approx(0.99));
}

TEST_CASE("a direction that is nearly 0 moves a row as far as any other") {
  const auto exec = each_executor();
  Model<Lamb> lamb(exec, {3e6f, 4e6f}, Lamb{.learning_rate = 0.1f, .epsilon = 1});
  lamb.step({{1e-32f, 0}});
  CHECK(lamb.row()[0] == Approx(2.5e6f));
  Model<Lars> lars(exec, {3e6f, 4e6f}, Lars{.learning_rate = 0.1f, .trust = 1});
  lars.step({{1e-32f, 0}});
  CHECK(lars.row()[0] == Approx(2.5e6f));
  lars.step({{1e-42f, 0}});  // which counts as 0
  CHECK(lars.row()[0] == Approx(2.05e6f));
}

TEST_CASE("moments that the user wrote are not trusted") {
  const auto exec = each_executor();
  Model<Adam, Half> model(exec, {1, 1}, Adam{});
  jagged::fill(exec, model.optimizer.state("t", 0), 0.1f);
  CHECK_KERNEL_ERROR(exec, ValueError, model.step({{0, 0}}), "table 't'");
  CHECK(model.row() == std::vector<float>{1, 1});
}

TEST_CASE("borrowed moments are not trusted either") {
  const auto exec = each_executor();
  Model<Adam, Half> model(exec, {1, 1}, Adam{});
  Matrix<float, Space> of_u(exec, 4, 3), m(exec, 5, 2), v(exec, 5, 2);
  jagged::fill(exec, m, 0.1f);
  model.optimizer =
      Optimizer(exec, model.tables, Adam{}, {},
                {of_u.view().block(0, 0, 2, 3), of_u.view().block(2, 0, 2, 3), m.view(), v.view()});
  CHECK_KERNEL_ERROR(exec, ValueError, model.step({{0, 0}}), "table 't'");
}

TEMPLATE_TEST_CASE("borrowed states give the bits of owned ones, wherever they lie", "", Adam,
                   PartialRowwiseAdam) {
  const auto exec = each_executor();
  const Index dim = GENERATE(1, 8, 7, 600), gap = GENERATE(0, 1);
  const std::vector<float> row(dim, 1);
  Model<TestType> owning(exec, row, {}), borrowing(exec, row, {});
  std::vector<Placed<float>> memory;
  std::vector<MatrixView<float, Space>> states;
  for (const char* table : {"u", "t"}) {
    for (const Index which : {0, 1}) {
      const auto like = std::as_const(owning.optimizer).state(table, which);
      const bool by_row = which >= detail::element_states<TestType>;
      memory.emplace_back(exec, to_rows(exec, like), like.cols(), which * gap, by_row ? 0 : gap);
      states.push_back(memory.back().view());
    }
  }
  borrowing.optimizer = Optimizer(exec, borrowing.tables, TestType{}, {}, states);
  for (const float grad : {1.0f, -3.0f}) {
    for (auto* model : {&owning, &borrowing}) model->step({std::vector<float>(dim, grad)});
  }
  CHECK(borrowing.everything() == owning.everything());
  CHECK(to_rows(exec, states[2]) == to_rows(exec, owning.optimizer.state("t")));
  for (const auto& placed : memory) CHECK(placed.guards_intact(exec));

  std::swap(states[0], states[2]);
  CHECK_ERROR(ShapeError, Optimizer(exec, owning.tables, TestType{}, {}, states),
              "state 0 of table 'u'");
  states.pop_back();
  CHECK_ERROR(ShapeError, Optimizer(exec, owning.tables, TestType{}, {}, states), "3 states");
}

TEMPLATE_TEST_CASE("a sum of squares that the user made negative counts as zero", "", Adagrad,
                   RowwiseAdagrad) {
  Model model(each_executor(), {1, 1}, TestType{0.5f});
  jagged::fill(model.exec, model.optimizer.state("t"), -100.0f);
  model.step({{4, -4}});
  CHECK(model.row() == std::vector<float>{0.5f, 1.5f});
}

}  // namespace finite_test
