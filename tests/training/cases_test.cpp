// A step on empty, huge and unaligned input, on bad input, and on 16-bit tables.
#include "support/training_model.hpp"

namespace training_cases_test {

using namespace jagged;
using test::Batch;
using test::Rows;
using test::Space;
using Tables = EmbeddingBagCollection<float, Space>;
using V = std::vector<Index>;

TEST_CASE("a step with no samples, no ids or no tables changes no weight") {
  const auto exec = test::each_executor();
  auto tables = test::numbered_table(exec, Pooling::mean, {"a", "b"});
  Optimizer optimizer(exec, tables, Adam{.weight_decay = 0.5f}, {.check_finite = true});
  optimizer.step(exec, tables, Batch::from_lengths({"a", "b"}, {}, {}).to(exec),
                 MatrixView<float, Space>(nullptr, 0, 4));
  optimizer.step(exec, tables, Batch::from_lengths({"b", "a"}, {}, {0, 0}).to(exec),
                 Matrix<float, Space>(exec, 1, 4));
  const Batch spare({"a", "b"}, Strides::variable(2, 2, {0, 0, 0, 0}),
                    JaggedTensor<Index>::from_offsets({1, 2}, {1}));
  optimizer.step(exec, tables, spare.to(exec), Span<float, Space>());
  optimizer.step(exec, tables, SparseGradient(exec, tables));
  CHECK(test::all_weights(exec, tables) == test::numbered_rows());
  CHECK(optimizer.read_progress(exec).steps == 4);

  Tables none(exec, {});
  Optimizer idle(exec, none, Adam{});
  idle.step(exec, none, Batch::from_lengths({"a"}, {7}, {1}).to(exec),
            Matrix<float, Space>(exec, 1, 0));
  CHECK(idle.read_progress(exec).steps == 1);
}

TEST_CASE("a step beyond 2^31 elements", "[.][huge]") {
  const auto exec = test::make_executor();
  constexpr Index rows = 16'777'217, dim = 128;
  Matrix<Half, Space> table(exec, rows, dim, uninitialized);  // only a few pages are ever touched
  const V watched{0, 1, rows / 2, rows - 2, rows - 1};
  for (const Index row : watched) fill(exec, table.view().row(row), row == rows - 1 ? 1.0f : 0.0f);
  const test::Plan<Half> plan(exec, {table}, {{"a", 0}}, {"a"});
  const auto batch =
      KeyedJaggedTensor<std::int32_t>::from_lengths({"a"}, {0, rows - 1}, {2}).to(exec);
  Optimizer(exec, plan, Sgd{0.5f})
      .step(exec, plan, batch, test::to_matrix(exec, {std::vector<float>(dim, 1)}, dim));
  for (const Index row : watched) {
    const float expected = row == 0 ? -0.5f : row == rows - 1 ? 0.5f : 0;
    CHECK(test::to_rows(exec, table.view().block(row, 0, 1, dim))[0] ==
          std::vector<float>(dim, expected));
  }
}

TEST_CASE("a step over more than 2^32 rows", "[.][huge]") {
  const auto exec = test::make_executor();
  constexpr Index rows = (Index{1} << 32) + 3;
  Matrix<Half, Space> table(exec, rows, 1, uninitialized);
  Matrix<Half, Space> after(exec, 3, 1);
  const V watched{2, rows - 1};  // equal in their low 32 bits
  for (const Index row : watched) fill(exec, table.view().row(row), 0.0f);
  const test::Plan<Half> plan(exec, {table, after}, {{"b", 1}, {"a", 0}}, {"a", "b"});
  const auto batch = Batch::from_lengths({"a", "b"}, {rows - 1, 2, rows - 1, 1}, {3, 1}).to(exec);
  Optimizer(exec, plan, Sgd{1}).step(exec, plan, batch, test::to_matrix(exec, {{5, 1}}, 2));
  CHECK(test::to_vector(exec, table.view().row(2))[0] == -1);
  CHECK(test::to_vector(exec, table.view().row(rows - 1))[0] == -2);
  CHECK(test::to_rows(exec, after) == Rows<float>{{0}, {-5}, {0}});
}

TEST_CASE("bad input changes no weight, state or step count, and later steps apply") {
  const auto exec = test::each_executor();
  auto tables = test::numbered_table(exec, Pooling::sum, {"a", "b"});
  Optimizer optimizer(exec, tables, PartialRowwiseAdam{});
  const auto grad = test::to_matrix(exec, Rows<float>(2, {1, 2, 3, 4}), 4);
  const auto good = Batch::from_lengths({"a", "b"}, {0, 1, 2, 3}, {1, 1, 1, 1}).to(exec);
  optimizer.step(exec, tables, good, grad);
  const auto everything = [&] {
    return std::tuple(test::all_weights(exec, tables), test::to_rows(exec, optimizer.state("t", 0)),
                      test::to_rows(exec, optimizer.state("t", 1)),
                      optimizer.read_progress(exec).steps);
  };
  const auto before = everything();

  for (const Index id : {5, -1}) {
    const auto bad = Batch::from_lengths({"a", "b"}, {0, 1, 2, 3, id}, {1, 1, 1, 2}).to(exec);
    const std::string cause = "key 'b' in table 't': sample 1, position 1 in its bag: id " +
                              std::to_string(id) + " is outside the table's 5 rows";
    CHECK_KERNEL_ERROR(exec, IndexError, optimizer.step(exec, tables, bad, grad), cause);
    CHECK_KERNEL_ERROR(exec, IndexError,
                       optimizer.step(exec, tables, group_ids(exec, tables, bad), grad), cause);
    CHECK_KERNEL_ERROR(exec, IndexError, id_weights_backward(exec, tables, bad, grad), cause);
    SparseGradient gradient(exec, tables);
    const auto accumulate = [&] {
      for (const auto* batch : {&good, &bad, &good}) gradient.add(exec, tables, *batch, grad);
      optimizer.step(exec, tables, gradient);
    };
    CHECK_KERNEL_ERROR(exec, IndexError, accumulate(), cause);

    // Nor does a step that is tried after the error has been seen.
    GroupedIds<Space> grouped = group_ids(exec, tables, good);
    CHECK_KERNEL_ERROR(exec, IndexError, group_ids(exec, tables, bad, grouped), cause);
    CHECK_THROWS((optimizer.step(exec, tables, grouped, grad), exec.synchronize()));
  }
  for (const V& lie :
       {V{0, 3, 2, 3, 4}, V{0, 1, 2, 3, 9}, V{0, 4, 0, 4, 4}, V{INT64_MIN, 1, INT64_MAX, 3, 4}}) {
    const auto offsets = test::to_backend(exec, lie);
    const KeyedJaggedView<Index, Space> bad({"a", "b"}, {good.values(), offsets});
    CHECK_KERNEL_ERROR(exec, OffsetError, optimizer.step(exec, tables, bad, grad),
                       "no range of the 4 ids");
  }
  const Batch inverse({"a", "b"}, Strides::variable({{1}, {2}}),
                      JaggedTensor<Index>::from_lengths({0, 1, 2}, {1, 1, 1}),
                      Matrix<Index>(Buffer<Index>({0, 1, 0, 1}), 2, 2));
  CHECK_KERNEL_ERROR(exec, IndexError, optimizer.step(exec, tables, inverse.to(exec), grad),
                     "inverse index of key 0, sample 1 is 1");
  CHECK(everything() == before);

  optimizer.step(exec, tables, good, grad);
  CHECK(optimizer.read_progress(exec).steps == 2);
  CHECK(test::all_weights(exec, tables) != std::get<0>(before));
}

TEST_CASE("a skipped id trains nothing, least of all the next table") {
  const auto exec = test::each_executor();
  Rows<float> rows = test::numbered_rows(6);
  auto both = test::to_matrix(exec, rows, 2);
  const test::Plan<> plan(exec, {both.view().block(0, 0, 3, 2), both.view().block(3, 0, 3, 2)},
                          {{"b", 1}, {"a", 0, Pooling::mean}}, {"a", "b"}, BadIds::skip);
  V ids{1, 3, -1, 4};
  ids.insert(ids.end(), 3000, 3);  // a run of them, over several chunks
  const auto batch = Batch::from_lengths({"a", "b"}, ids, {4, 3000}).to(exec);
  const auto grad = test::to_matrix(exec, {{1, 1, 4, 8}}, 4);
  CHECK(test::to_vector(exec, backward(exec, plan, batch, grad).rows().offsets()) == V{0, 1, 1});
  std::vector<float> dots(3004);
  dots[0] = 35;
  CHECK(test::to_vector(exec, id_weights_backward(exec, plan, batch, grad)) == dots);
  Optimizer(exec, plan, Sgd{1}).step(exec, plan, batch, grad);
  rows[1] = {10, 10};
  CHECK(test::to_rows(exec, both) == rows);
}

TEMPLATE_TEST_CASE("odd widths in buffers off a vector boundary", "", float, Half) {
  const auto exec = test::each_executor();
  const V dims = GENERATE(V{3, 1, 5}, V{4, 4, 4});
  const Index skew = GENERATE(0, 1);
  std::vector<test::Placed<TestType>> placed;
  std::vector<TableView<Space>> views;
  for (const Index dim : dims)
    views.emplace_back(
        placed.emplace_back(exec, test::numbered_rows(5, dim), dim, skew, skew).view());
  const test::Plan<TestType> plan(exec, views, {{"a", 0}, {"b", 1}, {"c", 2}}, {"a", "b", "c"});
  std::vector<float> ramp(plan.columns().size());
  std::iota(ramp.begin(), ramp.end(), 1.0f);
  test::Placed<TestType> grad(exec, {ramp}, std::ssize(ramp), skew);
  const auto batch = Batch::from_lengths({"a", "b", "c"}, {1, 2, 4, 0, 0}, {2, 1, 2});
  Optimizer(exec, plan, Sgd{1}).step(exec, plan, batch.to(exec), grad.view());

  for (Index t = 0; t < 3; ++t) {
    Rows<float> expected = test::numbered_rows(5, dims[t]);
    for (const Index id : batch.at(t)[0]) {
      for (Index c = 0; c < dims[t]; ++c) expected[id][c] -= ramp[plan.columns().first(t) + c];
    }
    CHECK(test::to_rows(exec, placed[t].view()) == expected);
    CHECK(placed[t].guards_intact(exec));
  }
}

TEMPLATE_TEST_CASE("a long run of 16-bit gradients is summed in fp32", "", Half, BFloat16) {
  const auto exec = test::each_executor();
  EmbeddingBagCollection<TestType, Space> tables(
      exec, {{.name = "a", .rows = 1, .dim = 1, .init_bound = 0}});
  const auto batch = Batch::from_lengths({"a"}, V(4096, 0), {4096}).to(exec);
  Optimizer(exec, tables, Sgd{1})
      .step(exec, tables, batch, test::to_matrix<TestType>(exec, {{1}}, 1));
  CHECK(test::all_weights(exec, tables) == Rows<float>{{-4096}});
}

TEST_CASE("a key with no bags lies between others, under 32-bit offsets") {
  const auto exec = test::each_thread_count();
  const EmbeddingBagCollection<float, test::Space> tables(exec,
                                                          {{"a", 3, 1}, {"b", 3, 1}, {"c", 3, 1}});
  const auto ids = test::to_backend<Index>(exec, {2, 1});
  const auto offsets = test::to_backend<std::int32_t>(exec, {0, 1, 2});
  const KeyedJaggedView batch({"a", "b", "c"}, Strides::variable({{1}, {0}, {1}}),
                              JaggedView(ids, offsets));
  const auto sums = backward(exec, tables, batch, test::to_backend<float>(exec, {5, 7}));
  CHECK(to_nested(sums.rows().to_host(exec)) == NestedKeys<Index>{{{2}}, {{}}, {{1}}});
  CHECK(test::to_rows(exec, sums.values().bags().value_rows().block(0, 0, 2, 1)) ==
        test::Rows<float>{{5}, {7}});
}

TEST_CASE("a repeated id gets one update") {
  const auto exec = test::each_executor();
  const bool two_keys = GENERATE(false, true);
  const std::vector<std::string> keys =
      two_keys ? std::vector<std::string>{"a", "b"} : std::vector<std::string>{"a"};
  const auto batch = Batch::from_lengths(keys, {1, 1, 1}, {1, 2}).to(exec);
  const auto grad = two_keys ? test::to_matrix(exec, {{3, -1, -1, -3}}, 4)
                             : test::to_matrix(exec, {{3, -1}, {-1, -3}}, 2);
  const auto check = [&](auto rule, const reference::Vector& row, const reference::Vector& state) {
    auto tables = test::numbered_table(exec, Pooling::sum, keys);
    Optimizer optimizer(exec, tables, rule);
    optimizer.step(exec, tables, batch, grad);
    test::check_close(test::all_weights(exec, tables)[1], row, 1e-6);
    if (!state.empty()) test::check_close(test::to_rows(exec, optimizer.state("t"))[1], state, 0);
  };
  check(Sgd{1}, {10, 19}, {});
  check(Adagrad{1}, {10, 13}, {1, 49});
  check(RowwiseAdagrad{1}, {10.8, 13.4}, {25});
}

/// A table of `start`, after SGD has added `change` to every weight `steps` times.
template <class T>
std::vector<float> rounded(const test::Exec& exec, float start, float change, int steps = 1,
                           const OptimizerOptions& options = {}, const std::string& name = "t") {
  constexpr Index rows = 50, dim = 277;
  EmbeddingBagCollection<T, Space> tables(exec, {{name, rows, dim, {"a"}}});
  fill(exec, tables.weights(name), start);
  V ids(rows);
  std::iota(ids.begin(), ids.end(), 0);
  const auto batch = Batch::from_lengths({"a"}, ids, {rows}).to(exec);
  const auto grad = test::to_matrix(exec, {std::vector<float>(dim, -change)}, dim);
  Optimizer optimizer(exec, tables, Sgd{1}, options);
  for (int step = 0; step < steps; ++step) optimizer.step(exec, tables, batch, grad);
  return reference::flatten(test::all_weights(exec, tables));
}

template <class T>
void check_unbiased(const test::Exec& exec, float start, float unit, float share) {
  CAPTURE(start, unit, share);
  const std::vector<float> all = rounded<T>(exec, start, share * unit);
  const auto count = static_cast<double>(all.size());
  const auto moved = static_cast<double>(std::ranges::count(all, start + unit));
  CHECK(moved + static_cast<double>(std::ranges::count(all, start)) == count);
  CHECK(std::abs(moved / count - share) <= 4 * std::sqrt(share * (1 - share) / count));
}

TEST_CASE("stochastic rounding is unbiased, among subnormal numbers too") {
  const auto exec = test::make_executor();
  for (const float share : {0.0f, 0.03125f, 0.3f, 0.9f}) {
    check_unbiased<Half>(exec, 1, 0x1p-10f, share);
    check_unbiased<Half>(exec, -1, 0x1p-11f, share);
    check_unbiased<Half>(exec, 0, -0x1p-24f, share);
    check_unbiased<Half>(exec, 0x1p-14f, -0x1p-24f, share);
    check_unbiased<BFloat16>(exec, -3, -0x1p-6f, share);
  }
}

TEST_CASE("stochastic rounding keeps the small updates that nearest rounding loses") {
  const auto exec = test::make_executor();
  const std::vector<float> nearest =
      rounded<Half>(exec, 1, 0x1p-13f, 16, {.stochastic_rounding = false});
  CHECK(nearest == std::vector<float>(nearest.size(), 1));
  // With fresh noise in each step, the number of moves is binomial.
  reference::Vector moves;
  for (const float w : rounded<Half>(exec, 1, 0x1p-13f, 16)) moves.push_back((w - 1) * 1024 - 2);
  CHECK(std::abs(std::accumulate(moves.begin(), moves.end(), 0.0)) <
        0.05 * static_cast<double>(moves.size()));
  CHECK(std::abs(reference::mean_square(moves) - 16.0 / 8 * 7 / 8) < 0.1);
}

TEST_CASE("the noise is the same everywhere, and follows the seed and the table's name") {
  const auto exec = test::each_executor();
  const auto hash = [](const std::vector<float>& all) {
    std::uint64_t state = 0;
    for (const float w : all) state = detail::mix(state, detail::bit_cast<std::int32_t>(w));
    return state;
  };
  // Pinned, since a resumed run depends on it.
  const std::uint64_t halves = hash(rounded<Half>(exec, 0x1p-15f, 0x1.234p-17f, 5));
  CHECK(halves == 0x3bce9755dee30d0);
  CHECK(hash(rounded<BFloat16>(exec, 1, -0.3f, 5)) == 0xee599075173ee5a5);
  CHECK(hash(rounded<Half>(exec, 0x1p-15f, 0x1.234p-17f, 5, {.seed = 1})) != halves);
  CHECK(hash(rounded<Half>(exec, 0x1p-15f, 0x1.234p-17f, 5, {}, "u")) != halves);
}

TEST_CASE("stochastic rounding makes nothing infinite that nearest rounding would not") {
  const auto exec = test::each_executor();
  const auto all_are = [](const std::vector<float>& all, float x) {
    return std::ranges::count(all, x) == std::ssize(all);
  };
  CHECK(all_are(rounded<Half>(exec, 65504, 15), 65504));
  CHECK_ERROR(ValueError, rounded<Half>(exec, -65504, -16), "would not be finite");
  CHECK(all_are(rounded<BFloat16>(exec, 0x1.fep127f, 0x1p118f), 0x1.fep127f));
  CHECK_ERROR(ValueError, rounded<Half>(exec, 1, NAN), "would not be finite");
  CHECK_ERROR(ValueError, rounded<BFloat16>(exec, 1, NAN), "would not be finite");
}

TEST_CASE("a managed table trains like any other, beside them") {
  const auto exec = test::make_executor();
  reference::Random random(7);
  test::Problem problem = test::mixed_problem({8, 1, 3, 21});
  const test::Example example = problem.draw(random);
  const auto train = [&] {
    Tables tables(exec, problem.configs);
    Optimizer(exec, tables, PartialRowwiseAdam{})
        .step(exec, tables, example.batch.to(exec),
              test::to_matrix(exec, example.grad, problem.columns()));
    return test::all_weights(exec, tables);
  };
  const Rows<float> on_device = train();
  problem.configs[1].placement = problem.configs[3].placement = Placement::managed;
  CHECK(train() == on_device);
}

TEST_CASE("a sparse gradient serves any plan of its tables") {
  const auto exec = test::make_executor();
  Tables tables(exec, {{"a", 2, 2, {}, Pooling::sum, 0}, {"b", 2, 8, {}, Pooling::sum, 0}});
  const test::Plan<> narrow(exec, tables.tables(), {{"k", 0}}, {"k"}),
      wide(exec, tables.tables(), {{"k", 1}}, {"k"});
  test::Placed<float> grad(exec, test::numbered_rows(2, 8), 8);
  SparseGradient sums(exec, narrow);
  sums.add(exec, wide, Batch::from_lengths({"k"}, {0, 1}, {1, 1}).to(exec), grad.view());
  Optimizer(exec, narrow, Sgd{1}).step(exec, narrow, sums);
  Rows<float> expected = test::numbered_rows(2, 8);
  for (auto& row : expected) {
    for (float& x : row) x = -x;
  }
  CHECK(test::to_rows(exec, tables.weights("b")) == expected);
}

TEST_CASE("grouped ids do not outlast a batch that lacks a key") {
  const auto exec = test::make_executor();
  Tables tables(exec, {{"a", 2, 2}});
  auto ids = group_ids(exec, tables, Batch::from_lengths({"a"}, {1}, {1}).to(exec));
  CHECK_ERROR(KeyError, group_ids(exec, tables, Batch::from_lengths({"z"}, {1}, {1}).to(exec), ids),
              "needs key 'a'");
  const Matrix<float, Space> grad(exec, 1, 2);
  CHECK_ERROR(ShapeError, Optimizer(exec, tables, Sgd{}).step(exec, tables, ids, grad),
              "are empty");
}

}  // namespace training_cases_test
