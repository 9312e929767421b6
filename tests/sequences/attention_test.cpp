// Attention, against a model that stores the whole matrix, in double precision.
#include <cmath>
#include <numeric>

#include <jagged/sequences.hpp>

#include "support/nested_bags.hpp"

namespace attention_test {

using namespace jagged;
using test::Exec, test::Nested, test::Space;
using V = std::vector<Index>;

/// The result, and the gradients of the queries, keys and values.
using Results = std::array<Nested, 4>;

struct Problem {
  Problem(const V& query_lengths, const V& key_lengths, Index key_size, Index value_size,
          const AttentionOptions& given, Index seed)
      : options(given), dim(key_size), value_dim(value_size) {
    reference::Random random(seed);
    q = test::random_bags(query_lengths, dim * options.heads, random);
    k = test::random_bags(key_lengths, dim * options.heads, random);
    v = test::random_bags(key_lengths, value_dim * options.heads, random);
    grad = test::random_bags(query_lengths, value_dim * options.heads, random);
  }

  bool sees(std::size_t b, Index query, Index key) const {
    const Index keys = std::ssize(k[b]), position = keys - std::ssize(q[b]) + query;
    const Index history = keys - (candidates.empty() ? 0 : candidates[b]);
    const Index context = std::min(options.context, history);
    if (key >= history) return key == position;
    if (position >= 0 && position < context) return true;
    const Index at = std::min(position, history),
                distance = at - std::max(key, position < 0 ? 0 : context - 1);
    return (!options.causal || distance >= 0) &&
           std::abs(distance) <= options.window.value_or(1 << 30);
  }

  Results model() const {
    Results all{grad, q, k, v};
    for (Nested& result : all) {
      for (auto& bag : result)
        std::ranges::for_each(bag, [](auto& row) { std::ranges::fill(row, 0); });
    }
    for (std::size_t b = 0; b < q.size(); ++b) {
      for (Index i = 0; i < std::ssize(q[b]) * options.heads; ++i)
        model_one(b, i / options.heads, i % options.heads, all);
    }
    return all;
  }

  void model_one(std::size_t b, Index i, Index head, Results& all) const {
    const double scale = options.scale.value_or(1 / std::sqrt(static_cast<float>(dim)));
    const bool softmax = options.weights == AttentionWeights::softmax;
    const Index c = head * dim, d = head * value_dim;
    struct Pair {
      Index j;
      double score, product;
    };
    std::vector<Pair> pairs;
    double largest = -HUGE_VAL, total = 0, mean = 0;
    for (Index j = 0; j < std::ssize(k[b]); ++j) {
      if (!sees(b, i, j)) continue;
      pairs.push_back(
          {j, scale * std::inner_product(&q[b][i][c], &q[b][i][c] + dim, &k[b][j][c], 0.0),
           std::inner_product(&grad[b][i][d], &grad[b][i][d] + value_dim, &v[b][j][d], 0.0)});
      largest = std::max(largest, pairs.back().score);
    }
    for (const Pair& pair : pairs) total += std::exp(pair.score - largest);
    for (const Pair& pair : pairs) mean += std::exp(pair.score - largest) / total * pair.product;
    for (const auto [j, x, product] : pairs) {
      const double gate = 1 / (1 + std::exp(-x));
      const double weight = softmax ? std::exp(x - largest) / total : x * gate * options.silu_scale;
      const double slope =
          scale * (softmax ? weight * (product - mean)
                           : product * (gate + x * gate * (1 - gate)) * options.silu_scale);
      const auto add = [](double* to, double factor, const double* from, Index size) {
        for (Index n = 0; n < size; ++n) to[n] += factor * from[n];
      };
      add(&all[0][b][i][d], weight, &v[b][j][d], value_dim);
      add(&all[1][b][i][c], slope, &k[b][j][c], dim);
      add(&all[2][b][j][c], slope, &q[b][i][c], dim);
      add(&all[3][b][j][d], weight, &grad[b][i][d], value_dim);
    }
  }

  template <class T = float, class Offset = Index>
  Results run(const Exec& exec) const {
    const Index width = dim * options.heads, value_width = value_dim * options.heads;
    const auto queries = test::tensor_of<T, Offset>(exec, q, width, 1),
               keys = test::tensor_of<T, Offset>(exec, k, width, 2),
               values = test::tensor_of<T, Offset>(exec, v, value_width, 3),
               given = test::tensor_of<T, Offset>(exec, grad, value_width, 1);
    const auto blank = [&](const auto& like) {
      return test::spare_rows<T>(exec, like.capacity(), like.width());
    };
    auto out = blank(given), dq = blank(queries), dk = blank(keys), dv = blank(values);
    const auto counts = test::to_backend(exec, candidates);
    attention(exec, queries, keys, values, out, options, counts);
    attention_backward(exec, queries, keys, values, given.value_rows(), dq, dk, dv, options,
                       counts);
    return {test::nested_like(exec, out, queries), test::nested_like(exec, dq, queries),
            test::nested_like(exec, dk, keys), test::nested_like(exec, dv, values)};
  }

  AttentionOptions options;
  Index dim, value_dim;
  Nested q, k, v, grad;
  V candidates;
};

void expect_close(const Results& actual, const Results& expected, double tolerance = 2e-5) {
  for (std::size_t which = 0; which < 4; ++which) {
    const auto a = reference::flatten(reference::flatten(actual[which])),
               e = reference::flatten(reference::flatten(expected[which]));
    EXPECT_EQUAL(a.size(), e.size());
    for (std::size_t i = 0; i < a.size(); ++i) {
      if (std::isnan(e[i]) ? std::isnan(a[i])
                           : std::abs(a[i] - e[i]) <= tolerance * (1 + std::abs(e[i])))
        continue;
      FAIL("result " << which << ", element " << i << " is " << a[i] << ", not " << e[i]);
    }
  }
}

/// Every mask, as `number` runs from 0 to 31.
void choose_mask(Problem& problem, Index number, Index most, reference::Random& random) {
  AttentionOptions& options = problem.options;
  options.causal = (number & 1) != 0;
  if ((number & 2) != 0) options.window = random.below(most);
  if ((number & 4) != 0) options.context = random.between(1, most);
  for (const auto& bag : (number & 8) != 0 ? problem.k : Nested())
    problem.candidates.push_back(random.between(0, std::ssize(bag)));
  if ((number & 16) != 0) options.weights = AttentionWeights::silu, options.silu_scale = 0.25f;
}

TEST_CASE("attention on every small shape") {
  const Exec exec = test::make_executor();
  reference::Random random(1);
  Index seed = 0;
  for (Index bags = 0; bags <= 2; ++bags) {
    reference::each_list(2 * bags, [&](const V& lengths) {
      for (int repeat = 0; repeat < (on_host<Space> ? 32 : 4); ++repeat, ++seed) {
        CAPTURE(lengths, seed);
        Problem problem({lengths.begin(), lengths.begin() + bags},
                        {lengths.begin() + bags, lengths.end()}, 2, 1, {.heads = 1 + seed % 3 / 2},
                        seed);
        choose_mask(problem, seed % 32, 2, random);
        expect_close(problem.run(exec), problem.model());
      }
    });
  }
}

TEST_CASE("attention across tiles, under every mask") {
  const Exec exec = test::each_executor();
  reference::Random random(2);
  for (Index mask = 0; mask < 32; ++mask) {
    CAPTURE(mask);
    Problem problem({200, 0, 3, 70, 64}, {200, 5, 130, 20, 64}, 2, 1, {}, mask);
    choose_mask(problem, mask, mask % 3 == 0 ? 100 : 9, random);
    expect_close(problem.run(exec), problem.model());
  }
}

TEST_CASE("attention with heads of any size, in 16 bits, and over a long bag") {
  const Exec exec = test::each_executor();
  for (const auto& [dim, value_dim] :
       {std::pair(64, 16), std::pair(7, 85), std::pair(130, 33), std::pair(12, 136)}) {
    const Problem problem({20, 1, 37}, {20, 9, 37}, dim, value_dim, {.heads = 2, .causal = true},
                          dim);
    const Results expected = problem.model();
    expect_close(problem.run(exec), expected);
    expect_close(problem.run<Half, std::int32_t>(exec), expected, 1e-3);
    expect_close(problem.run<BFloat16>(exec), expected, 8e-3);
  }
  const Problem long_bag({5}, {1100}, 4, 4, {.scale = 3}, 1);
  expect_close(long_bag.run(exec), long_bag.model());
}

TEST_CASE("attention's gradient is that of finite differences") {
  const Exec exec = test::make_executor();
  reference::Random random(3);
  Problem problem({4, 1}, {5, 3}, 2, 2, {}, 3);
  choose_mask(problem, GENERATE(0, 15, 16, 29), 2, random);
  const Results found = problem.run(exec);
  const auto loss = [&] {
    const auto out = reference::flatten(reference::flatten(problem.model()[0])),
               weights = reference::flatten(reference::flatten(problem.grad));
    return std::inner_product(out.begin(), out.end(), weights.begin(), 0.0);
  };
  Results expected = found;
  expected[0] = problem.model()[0];
  int which = 0;
  for (Nested* const input : {&problem.q, &problem.k, &problem.v}) {
    ++which;
    for (std::size_t b = 0; b < 2; ++b) {
      for (std::size_t i = 0; i < 2 * (*input)[b].size(); ++i) {
        double& x = (*input)[b][i / 2][i % 2];
        const double above = (x += 0x1p-12, loss()), below = (x -= 0x1p-11, loss());
        x += 0x1p-12;
        expected[which][b][i / 2][i % 2] = (above - below) / 0x1p-11;
      }
    }
  }
  expect_close(found, expected);
}

TEST_CASE("a NaN reaches only those that see it") {
  const Exec exec = test::each_executor();
  for (Nested Problem::* const input : {&Problem::q, &Problem::k, &Problem::v, &Problem::grad}) {
    for (const auto weights : {AttentionWeights::softmax, AttentionWeights::silu}) {
      Problem problem({9}, {9}, 17, 18, {.weights = weights, .causal = true, .window = 2}, 4);
      problem.q[0][5].assign(17, 0);  // whose SiLU weights are 0, and hide nothing
      (problem.*input)[0][4][1] = NAN;
      const Results expected = problem.model();
      CHECK(!std::isnan(expected[0][0][8][1]));
      expect_close(problem.run(exec), expected);
    }
  }
}

TEST_CASE("huge scores do not overflow a softmax") {
  const Problem problem({70}, {70}, 3, 2, {.scale = 1e30f}, 5);
  const Results found = problem.run(test::each_executor());
  Results expected = found;
  expected[0] = problem.model()[0], expected[3] = problem.model()[3];
  expect_close(found, expected);
}

TEST_CASE("a candidate's result is the same alone as among others") {
  const Exec exec = test::make_executor();
  Problem all({80}, {80}, 4, 4, {.causal = GENERATE(false, true), .window = 30, .context = 2}, 6);
  all.candidates = {10};
  const Results together = all.run(exec);
  Problem one = all;
  one.candidates = {1};
  for (Nested* const part : {&one.k, &one.v})
    (*part)[0][70] = (*part)[0][77], (*part)[0].resize(71);
  for (Nested* const part : {&one.q, &one.grad}) (*part)[0] = {(*part)[0][77]};
  expect_close({one.run(exec)[0]}, {Nested{{together[0][0][77]}}}, 1e-6);
}

#ifndef JAGGED_GPU_COMPILER
TEST_CASE("attention has the same bits on any number of threads, and linear scratch") {
  const Problem problem({150, 9, 300}, {150, 70, 300}, 8, 8, {.heads = 3, .causal = true}, 7);
  CHECK(problem.run(Exec()) == problem.run(Exec({.threads = test::plain_threads(3)})));

  const auto memory = std::make_shared<test::CountingResource>();
  const Exec exec({.scratch = memory});
  const Matrix<float> rows(exec, 40000, 1);
  const DenseBags bag(exec, rows, rows.rows());
  attention_backward(exec, bag, bag, bag, rows, {.window = 5});
  CHECK(memory->live_bytes < 8 << 20);
}
#endif

TEST_CASE("attention's errors name the argument or the bag") {
  const Exec exec = test::make_executor();
  reference::Random random(8);
  const auto bags = [&](const V& lengths, Index width) {
    return test::tensor_of(exec, test::random_bags(lengths, width, random), width);
  };
  const auto x = bags({2, 1}, 6);
  CHECK_ERROR(ShapeError, attention(exec, x, x, x, {.heads = 4}), "the queries have width 6",
              "4 heads");
  CHECK_ERROR(ShapeError, attention(exec, x, x, x, {.heads = 0}), "0 heads");
  CHECK_ERROR(ShapeError, attention(exec, x, x, bags({2, 1}, 5), {.heads = 2}),
              "the values have width 5");
  CHECK_ERROR(ShapeError, attention(exec, x, bags({2, 1}, 4), x),
              "keys have width 4, but the queries 6");
  CHECK_ERROR(ShapeError, attention(exec, bags({3}, 6), x, x),
              "the queries have 1 bags, but the keys 2");
  CHECK_ERROR(ShapeError, attention(exec, x, x, x, {.scale = 0}), "scale must be positive");
  CHECK_ERROR(ShapeError, attention(exec, x, x, x, {.silu_scale = 2}),
              "needs AttentionWeights::silu");
  CHECK_ERROR(ShapeError, attention(exec, x, x, x, {.window = -1}), "window");
  CHECK_ERROR(ShapeError, attention(exec, x, x, x, {}, {1}), "1 counts of candidates for 2 bags");
  CHECK_KERNEL_ERROR(exec, IndexError, attention(exec, x, x, x, {}, {1, 2}), "bag 1 has 1 values");
  CHECK_KERNEL_ERROR(exec, OffsetError, attention(exec, x, x, bags({2, 2}, 6)),
                     "bag 1 has 2 values, but 1 keys");
  const auto large = test::tensor_of<Half>(exec, {{{300}}}, 1);
  CHECK_KERNEL_ERROR(exec, OverflowError,
                     attention(exec, large, large, large, {.weights = AttentionWeights::silu}),
                     "row 0");
}

}  // namespace attention_test
