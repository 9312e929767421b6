// The gradients of tables and of per-id weights.
#include "support/training_model.hpp"

namespace backward_test {

using namespace jagged;
using test::Batch;
using test::Rows;
using test::Space;
using Tables = EmbeddingBagCollection<float, Space>;
using V = std::vector<Index>;

reference::Gradient read(const test::Exec& exec, const SparseGradient<Space>& gradient,
                         const std::vector<TableConfig>& configs) {
  const auto rows = gradient.rows().to_host(exec);
  const auto values = gradient.values().to_host(exec);
  reference::Gradient result(configs.size());
  for (Index t = 0; t < std::ssize(configs); ++t) {
    const auto own = rows[configs[t].name][0];
    CHECK(std::ranges::adjacent_find(own, std::greater_equal()) == own.end());
    for (Index i = 0; i < own.size(); ++i) {
      const auto row = values.bags().value_rows().row(rows.offsets()[t] + i);
      CHECK(std::all_of(row.begin() + configs[t].dim, row.end(), [](float x) { return x == 0; }));
      result[t][own[i]].assign(row.begin(), row.begin() + configs[t].dim);
    }
  }
  return result;
}

void check_gradient(const reference::Gradient& actual, const reference::Gradient& expected,
                    double tolerance = 1e-5) {
  for (std::size_t t = 0; t < expected.size(); ++t) {
    REQUIRE(actual[t].size() == expected[t].size());
    for (const auto& [row, g] : expected[t]) {
      CAPTURE(t, row);
      test::check_close(actual[t].at(row), g, tolerance);
    }
  }
}

template <class Collection>
void check_against_model(const test::Exec& exec, const test::Problem& problem,
                         double tolerance = 1e-5) {
  reference::Random random(problem.samples);
  const Collection tables(exec, problem.configs);
  SparseGradient gradient(exec, tables);
  reference::Gradient expected;
  for (int part = 0; part < 3; ++part) {
    const test::Example example = problem.draw(random);
    const auto batch = example.batch.to(exec);
    const Index cols = problem.columns();
    problem.add_gradient(example, expected);
    if (part == 0) gradient.add(exec, tables, batch, test::to_matrix(exec, example.grad, cols));
    if (part == 1)
      gradient.add(exec, group_ids(exec, tables, batch),
                   test::to_matrix<Half>(exec, example.grad, cols));
    if (part == 2)
      gradient.add(
          exec, backward(exec, tables, batch, test::to_matrix<BFloat16>(exec, example.grad, cols)));
    check_gradient(read(exec, gradient, problem.configs), expected, tolerance);
  }
}

TEST_CASE("gradients agree with the naive model, and add up over micro-batches") {
  const auto exec = test::each_executor();
  for (const V& dims : {V{4}, V{1, 2, 3, 5}, V{128, 8, 20, 67}, V{256, 1, 257, 700}}) {
    for (const int kind : {0, 1, 2, 3}) {
      CAPTURE(dims, kind);
      test::Problem problem = test::mixed_problem(dims);
      problem.weighted = kind % 2 == 1;
      problem.variable = kind >= 2;
      check_against_model<Tables>(exec, problem);
    }
  }
}

TEST_CASE("so do those of sequences") {
  const auto exec = test::each_executor();
  for (const Index dim : {3, 64, 300}) {
    test::Problem problem = test::mixed_problem({dim});
    for (auto& config : problem.configs) config.pooling = Pooling::none;
    problem.sequences = problem.weighted = true;
    problem.variable = dim == 64;
    check_against_model<EmbeddingCollection<float, Space>>(exec, problem);
  }
}

TEST_CASE("runs of every length are summed whole, wherever the chunks end") {
  const auto exec = test::each_thread_count();
  V ids;
  const V counts{1, 31, 32, 33, 64, 1, 862, 1024, 1025, 1023, 5, 3000, 2, 4096, 97};
  for (Index row = 0; row < std::ssize(counts); ++row) ids.insert(ids.end(), counts[row], row);
  std::reverse(ids.begin(), ids.end());
  const Index count = std::ssize(ids);
  for (const Index dim : {1, 4, 9, 24, 128, 260}) {
    const Tables tables(exec, {{"a", 15, dim}});
    Rows<float> grad(count, std::vector<float>(dim));
    reference::Gradient expected(1);
    for (Index i = 0; i < count; ++i) {
      expected[0][ids[i]].resize(dim);
      for (Index c = 0; c < dim; ++c)
        expected[0][ids[i]][c] += grad[i][c] = static_cast<float>((i + c) % 7 + 1);
    }
    const auto batch = Batch::from_lengths({"a"}, ids, V(count, 1)).to(exec);
    check_gradient(read(exec, backward(exec, tables, batch, test::to_matrix(exec, grad, dim)),
                        tables.configs()),
                   expected, 0);
  }
}

TEST_CASE("large batches with short and long runs agree with the model") {
  test::Problem problem = test::mixed_problem({4, 3, 16, 1});
  problem.configs[0].rows = problem.configs[3].rows = 900;
  problem.samples = 2500;
  problem.weighted = true;
  check_against_model<Tables>(test::each_thread_count(), problem, 1e-3);
}

TEST_CASE("a flat gradient is that of the flat lookup") {
  const auto exec = test::each_executor();
  reference::Random random(2);
  test::Problem problem = test::mixed_problem({4, 2, 7, 12});
  problem.variable = problem.weighted = true;
  const Tables tables(exec, problem.configs);
  const test::Example example = problem.draw(random);
  const auto batch = example.batch.to(exec);
  const auto plan = tables.bind(exec, batch.keys());
  const FlatLayout layout(plan, batch.strides());

  std::vector<float> flat(layout.size());
  const V keys{4, 0, 3, 2, 0, 5};
  for (Index f = 0; f < std::ssize(keys); ++f) {
    for (Index b = 0; b < problem.samples; ++b) {
      Index bag = (*example.batch.inverse_indices())(keys[f], b), rank = 0;
      for (; bag >= batch.strides().stride(keys[f], rank); ++rank)
        bag -= batch.strides().stride(keys[f], rank);
      for (Index c = 0; c < plan.columns().width(f); ++c) {
        flat[layout.start(rank, f) + bag * plan.columns().width(f) + c] +=
            example.grad[b][plan.columns().first(f) + c];
      }
    }
  }
  reference::Gradient expected;
  problem.add_gradient(example, expected);
  check_gradient(
      read(exec, backward(exec, plan, batch, test::to_backend(exec, flat)), problem.configs),
      expected);
}

TEST_CASE("gradients agree with finite differences of the lookup") {
  const auto exec = test::make_executor();
  reference::Random random(3);
  test::Problem problem = test::mixed_problem({2, 1, 3, 1});
  problem.configs[0].rows = problem.configs[3].rows = 4;
  problem.samples = 3;
  problem.weighted = true;
  problem.variable = GENERATE(false, true);
  Tables tables(exec, problem.configs);
  const test::Example example = problem.draw(random);
  auto batch = example.batch.to(exec);
  const auto grad = test::to_matrix(exec, example.grad, problem.columns());

  // The loss is linear in each parameter, so a wide step is exact.
  const auto slope = [&](Span<float, Space> parameter) {
    const float before = test::to_vector(exec, parameter)[0];
    double difference = 0;
    for (const float step : {0.5f, -0.5f}) {
      fill(exec, parameter, before + step);
      const auto out =
          reference::flatten(test::to_rows(exec, tables.forward(exec, batch).values()));
      difference +=
          2 * step *
          std::inner_product(out.begin(), out.end(), reference::flatten(example.grad).begin(), 0.0);
    }
    fill(exec, parameter, before);
    return difference;
  };

  reference::Gradient actual = read(exec, backward(exec, tables, batch, grad), problem.configs);
  for (std::size_t t = 0; t < actual.size(); ++t) {
    const auto weights = tables.weights(problem.configs[t].name);
    for (Index row = 0; row < weights.rows(); ++row) {
      reference::Vector slopes;
      for (Index c = 0; c < weights.cols(); ++c)
        slopes.push_back(slope(weights.row(row).subspan(c, 1)));
      actual[t][row].resize(slopes.size());
      test::check_close(actual[t][row], slopes, 1e-4);
    }
  }
  reference::Vector slopes;
  for (Index i = 0; i < batch.values().size(); ++i)
    slopes.push_back(slope(batch.mutable_weights().subspan(i, 1)));
  test::check_close(test::to_vector(exec, id_weights_backward(exec, tables, batch, grad)), slopes,
                    1e-4);
}

TEST_CASE("the gradient of per-id weights agrees with the model") {
  const auto exec = test::each_executor();
  reference::Random random(4);
  for (const V& dims : {V{4}, V{33, 1, 128, 300}}) {
    test::Problem problem = test::mixed_problem(dims);
    problem.weighted = true;
    const EmbeddingBagCollection<Half, Space> tables(exec, problem.configs);
    const test::Example example = problem.draw(random);
    std::vector<Rows<float>> weights;
    for (const auto& config : problem.configs)
      weights.push_back(test::to_rows(exec, tables.weights(config.name)));
    reference::Vector expected(example.batch.values().size());
    problem.for_terms(example.batch, [&](const auto& term) {
      const auto& row = weights[term.table][example.batch.values()[term.position]];
      expected[term.position] +=
          term.share * std::inner_product(row.begin(), row.end(),
                                          example.grad[term.grad_row].begin() + term.grad_col, 0.0);
    });
    auto out = test::poisoned(exec, std::ssize(expected), 1);
    id_weights_backward(exec, tables, example.batch.to(exec),
                        test::to_matrix<BFloat16>(exec, example.grad, problem.columns()), out);
    test::check_close(test::to_vector(exec, out.flat()), expected, 1e-4);
  }
}

TEST_CASE("empty bags under a mean have no gradient") {
  const auto exec = test::each_executor();
  const auto tables = test::numbered_table(exec, Pooling::mean);
  const auto batch = Batch::from_lengths({"a"}, {1, 3, 4}, {0, 2, 0, 0, 1, 0}).to(exec);
  const auto gradient =
      backward(exec, tables, batch, test::to_matrix(exec, Rows<float>(6, {1, 1}), 2));
  CHECK(read(exec, gradient, tables.configs()) ==
        reference::Gradient{{{1, {0.5, 0.5}}, {3, {0.5, 0.5}}, {4, {1, 1}}}});
}

TEST_CASE("a very frequent id has the same bits every time") {
  constexpr Index bags = 100'000;
  Rows<float> rows;
  for (Index j = 0; j < bags; ++j) rows.emplace_back(2, 1 / static_cast<float>(j + 1));
  const auto sum = [&](const test::Exec& exec) {
    const auto tables = test::numbered_table(exec);
    const auto batch = Batch::from_lengths({"a"}, V(bags, 2), V(bags, 1)).to(exec);
    return read(exec, backward(exec, tables, batch, test::to_matrix(exec, rows, 2)),
                tables.configs())[0]
        .at(2);
  };
  const reference::Vector first = sum(test::make_executor());
  test::check_close(first, reference::Vector{12.090146, 12.090146}, 1e-5);
#ifdef JAGGED_GPU_COMPILER
  CHECK(sum(test::make_executor()) ==
        first);  // test_interpreted.py tries other orders of execution
#else
  for (int run = 0; run < 20; ++run) {
    CHECK(sum(test::make_executor(
              {.threads = test::plain_threads(std::array{1, 3, 8}[run % 3])})) == first);
  }
#endif
}

TEST_CASE("a sparse gradient can be cleared, added to itself, and made of nothing") {
  const auto exec = test::make_executor();
  const auto tables = test::numbered_table(exec);
  SparseGradient gradient(exec, tables);
  const auto now = [&] { return read(exec, gradient, tables.configs()); };
  CHECK(now() == reference::Gradient(1));
  gradient.add(exec, gradient);
  gradient.add(exec, tables, Batch::from_lengths({"a"}, {}, {}).to(exec),
               Matrix<float, Space>(exec, 0, 2));
  CHECK(now() == reference::Gradient(1));
  gradient.add(exec, tables, Batch::from_lengths({"a"}, {3, 0}, {2}).to(exec),
               test::to_matrix(exec, {{1, 2}}, 2));
  gradient.add(exec, gradient);
  gradient.add(exec, tables, Batch::from_lengths({"a"}, {}, {0}).to(exec),
               test::to_matrix(exec, {{1, 2}}, 2));
  CHECK(now() == reference::Gradient{{{0, {2, 4}}, {3, {2, 4}}}});
  gradient.clear(exec);
  CHECK(now() == reference::Gradient(1));

  const Tables no_tables(exec, {});
  CHECK(backward(exec, no_tables, Batch().to(exec), Matrix<float, Space>(exec, 0, 0))
            .rows()
            .to_host(exec)
            .keys()
            .empty());
  CHECK_ERROR(ShapeError, gradient.add(exec, SparseGradient(exec, Tables(exec, {{"t", 6, 2}}))),
              "'t' is 6 x 2, but was 5 x 2");
}

TEST_CASE("a gradient of the wrong shape is refused") {
  const auto exec = test::make_executor();
  const auto tables = test::numbered_table(exec);
  const auto batch = Batch::from_lengths({"a"}, {1, 2, 3}, {1, 2}).to(exec);
  const auto zeros = [&](Index rows, Index cols) { return Matrix<float, Space>(exec, rows, cols); };
  CHECK_ERROR(ShapeError, backward(exec, tables, batch, zeros(3, 2)),
              "is 3 x 2, but must be 2 x 2");
  CHECK_ERROR(ShapeError, backward(exec, tables, batch, Buffer<float, Space>(exec, 3)),
              "3 elements, but must have 4");
  const Batch variable({"a"}, Strides::variable({{1, 1}}),
                       JaggedTensor<Index>::from_lengths({1}, {1, 0}));
  CHECK_ERROR(ShapeError, backward(exec, tables, variable.to(exec), zeros(2, 2)),
              "needs inverse indices");
  CHECK_ERROR(ShapeError, SparseGradient(exec, tables).add(exec, GroupedIds<Space>(), zeros(2, 2)),
              "group_ids");

  const auto sequences = test::numbered_table<EmbeddingCollection<float, Space>>(exec);
  CHECK_ERROR(ShapeError, backward(exec, sequences, batch, zeros(3, 3)),
              "is 3 x 3, but must be 3 x 2");
  CHECK_KERNEL_ERROR(exec, CapacityError, backward(exec, sequences, batch, zeros(2, 2)),
                     "has 2 rows", "have 3 ids");
}

}  // namespace backward_test
