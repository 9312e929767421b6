// One layer of causal attention over a user's items. jagged does all that is jagged or sparse, and
// Eigen the dense products.
//
//     x = items[ids] + places[distance from the end]
//     h = x + attention(x Q, x K, x V)
//
// Each position's `h` is to pick the next item from among some that are drawn at random.
#pragma once

#include <Eigen/Core>
#include <random>

#include <jagged/sequences.hpp>

using jagged::Index;
using Bags = jagged::JaggedView<Index>;
using Dense = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

class Model {
 public:
  static constexpr Index dim = 64, window = 50;

  explicit Model(Index catalog)
      : catalog_(catalog),
        tables_(exec_, {{.name = "items",
                         .rows = catalog,
                         .dim = dim,
                         .features = {"seen", "next", "drawn"},
                         .init_bound = 0.05f},
                        {.name = "places", .rows = window + 1, .dim = dim, .init_bound = 0.05f}}),
        optimizer_(exec_, tables_, jagged::Adagrad{.learning_rate = rate}) {
    for (Projection& projection : projections_)
      projection.weights = Dense::NullaryExpr(dim, dim, [&] { return (uniform() - 0.5f) / 4; });
  }

  /// Learns each item of `windows` from those before it, and returns the mean loss.
  float train(const Bags& windows) {
    const auto seen = jagged::split_bags(exec_, windows, 1, jagged::From::end).head;
    if (seen.capacity() == 0) return 0;
    const auto next = jagged::split_bags(exec_, windows, 1).tail;
    std::vector<Index> drawn(negatives);
    for (Index& item : drawn)
      item = static_cast<Index>(random_() % static_cast<std::uint64_t>(catalog_));
    const Pass pass = forward(seen, next.values().to_vector(), drawn, dropout);

    const Index count = pass.h.rows();
    const auto wanted = pass.rows.middleRows(count, count),
               others = pass.rows.middleRows(2 * count, negatives);
    Dense odds(count, 1 + negatives);
    odds << pass.h.cwiseProduct(wanted).rowwise().sum(), pass.h * others.transpose();
    odds = (odds.colwise() - odds.rowwise().maxCoeff()).array().exp().eval();
    odds.array().colwise() /= odds.rowwise().sum().array().eval();
    const float loss = -odds.col(0).array().log().mean();
    odds.col(0).array() -= 1;

    Dense grad(pass.rows.rows(), dim);
    grad.middleRows(count, count) = odds.col(0).asDiagonal() * pass.h;
    grad.middleRows(2 * count, negatives) = odds.rightCols(negatives).transpose() * pass.h;
    grad.topRows(count) = grad.bottomRows(count) = backward(
        seen, pass, odds.col(0).asDiagonal() * wanted + odds.rightCols(negatives) * others);
    optimizer_.step(exec_, tables_, pass.batch, view_of(grad));
    return loss;
  }

  /// For each history, the `k` likeliest items that it does not have.
  jagged::JaggedTensor<Index> recommend(const Bags& histories, Index k) {
    const auto recent = jagged::last_in_bags(exec_, histories, window);
    const Pass pass = forward(recent, {}, {}, 0);
    const auto users = jagged::last_in_bags(exec_, bags_of(pass.h, recent), 1);
    return jagged::search(exec_, tables_, "items", users.value_rows(), k, histories);
  }

 private:
  static constexpr Index negatives = 256;
  static constexpr float rate = 0.05f, dropout = 0.3f;
  static constexpr jagged::AttentionOptions attending{.heads = 2, .causal = true};

  struct Projection {
    Dense weights;
    Dense squares = Dense::Constant(dim, dim, 1e-8f);  // Adagrad's
  };

  struct Pass {
    jagged::KeyedJaggedTensor<Index> batch;
    Dense rows = {};  // of the seen, next and drawn items, and of the places
    Dense kept = {}, x = {}, q = {}, k = {}, v = {}, h = {};
  };

  static jagged::MatrixView<const float> view_of(const Dense& rows) {
    return {rows.data(), rows.rows(), dim};
  }
  static jagged::JaggedView<float> bags_of(const Dense& rows, const Bags& like) {
    return {view_of(rows), like.offsets()};
  }
  static Dense dense_of(jagged::MatrixView<const float> rows) {
    return Eigen::Map<const Dense>(rows.data(), rows.rows(), dim);
  }

  float uniform() { return static_cast<float>(random_() >> 40) / (1 << 24); }

  Pass forward(const Bags& seen, const std::vector<Index>& next, const std::vector<Index>& drawn,
               float dropped) {
    const Index count = seen.capacity();
    std::vector<Index> ids = seen.values().to_vector(), places(ids.size());
    jagged::positions_in_bags(exec_, seen.offsets(), places, {.from = jagged::From::end});
    for (const auto& more : {next, drawn, places}) ids.insert(ids.end(), more.begin(), more.end());
    Pass pass{jagged::KeyedJaggedTensor<Index>::from_lengths(
        tables_.keys(), ids, {count, std::ssize(next), std::ssize(drawn), count})};
    pass.rows = dense_of(tables_.forward(exec_, pass.batch).bags().value_rows());
    pass.kept =
        Dense::NullaryExpr(count, dim, [&] { return uniform() < dropped ? 0 : 1 / (1 - dropped); });
    pass.x = (pass.rows.topRows(count) + pass.rows.bottomRows(count)).cwiseProduct(pass.kept);
    pass.q = pass.x * projections_[0].weights;
    pass.k = pass.x * projections_[1].weights;
    pass.v = pass.x * projections_[2].weights;
    const auto attended = jagged::attention(exec_, bags_of(pass.q, seen), bags_of(pass.k, seen),
                                            bags_of(pass.v, seen), attending);
    pass.h = pass.x + dense_of(attended.value_rows());
    return pass;
  }

  /// Steps the projections, and returns the gradient of the rows that made `x`.
  Dense backward(const Bags& seen, const Pass& pass, const Dense& grad_h) {
    const auto grads =
        jagged::attention_backward(exec_, bags_of(pass.q, seen), bags_of(pass.k, seen),
                                   bags_of(pass.v, seen), view_of(grad_h), attending);
    Dense grad_x = grad_h;
    Projection* projection = projections_;
    for (const auto* const given : {&grads.queries, &grads.keys, &grads.values}) {
      const Dense grad = dense_of(*given), of_weights = pass.x.transpose() * grad;
      grad_x += grad * projection->weights.transpose();
      projection->squares += of_weights.cwiseAbs2();
      projection->weights -= rate * of_weights.cwiseQuotient(projection->squares.cwiseSqrt());
      ++projection;
    }
    return grad_x.cwiseProduct(pass.kept);
  }

  jagged::cpu::Executor exec_;
  std::mt19937_64 random_;
  Index catalog_;
  jagged::EmbeddingCollection<float> tables_;
  jagged::Optimizer<jagged::Adagrad> optimizer_;
  Projection projections_[3];
};
