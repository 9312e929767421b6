// A deliberately naive model of training, in double precision, and random problems to give it.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "support/reference.hpp"
#include "support/tables.hpp"

namespace reference {

using Vector = std::vector<double>;
using Gradient = std::vector<std::map<Index, Vector>>;  // for each table, by row

inline double squares(const Vector& x) {
  return std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
}
inline double mean_square(const Vector& x) { return squares(x) / static_cast<double>(x.size()); }
inline double norm(const Vector& x) { return std::sqrt(squares(x)); }

/// A row and as much state as any rule has.
struct Row {
  Vector w, m, v;
  double h = 0;
};

inline void update(const jagged::Sgd& o, Row& row, const Vector& g, Index /*t*/) {
  for (std::size_t c = 0; c < g.size(); ++c) row.w[c] -= o.learning_rate * g[c];
}

inline void update(const jagged::Adagrad& o, Row& row, const Vector& g, Index /*t*/) {
  for (std::size_t c = 0; c < g.size(); ++c) {
    row.m[c] += g[c] * g[c];
    row.w[c] -= o.learning_rate * g[c] / (std::sqrt(row.m[c]) + o.epsilon);
  }
}

inline void update(const jagged::RowwiseAdagrad& o, Row& row, const Vector& g, Index /*t*/) {
  const bool l2 = o.decay == jagged::Decay::l2;
  Vector decayed = g;
  for (std::size_t c = 0; l2 && c < g.size(); ++c) decayed[c] += o.weight_decay * row.w[c];
  row.h += mean_square(decayed);
  const double k = o.learning_rate / (std::sqrt(row.h) + o.epsilon);
  for (std::size_t c = 0; c < g.size(); ++c) {
    row.w[c] = (1 - (l2 ? k : o.learning_rate) * o.weight_decay) * row.w[c] - k * g[c];
  }
}

template <class Rule>
Vector adam_direction(const Rule& o, Row& row, const Vector& g, Index t, bool rowwise) {
  const double b1 = o.beta1, b2 = o.beta2;
  row.h = b2 * row.h + (1 - b2) * mean_square(g);
  Vector r(g.size());
  for (std::size_t c = 0; c < g.size(); ++c) {
    row.m[c] = b1 * row.m[c] + (1 - b1) * g[c];
    row.v[c] = b2 * row.v[c] + (1 - b2) * g[c] * g[c];
    const double m = row.m[c] / (1 - std::pow(b1, t));
    const double v = (rowwise ? row.h : row.v[c]) / (1 - std::pow(b2, t));
    r[c] = m / (std::sqrt(v) + o.epsilon) + o.weight_decay * row.w[c];
  }
  return r;
}

inline void update(const jagged::Adam& o, Row& row, const Vector& g, Index t) {
  update(jagged::Sgd{o.learning_rate}, row, adam_direction(o, row, g, t, false), t);
}

inline void update(const jagged::PartialRowwiseAdam& o, Row& row, const Vector& g, Index t) {
  update(jagged::Sgd{o.learning_rate}, row, adam_direction(o, row, g, t, true), t);
}

inline void update(const jagged::Lamb& o, Row& row, const Vector& g, Index t) {
  const Vector r = adam_direction(o, row, g, t, false);
  const double ratio = norm(row.w) > 0 && norm(r) > 0 ? norm(row.w) / norm(r) : 1;
  for (std::size_t c = 0; c < g.size(); ++c) row.w[c] -= o.learning_rate * ratio * r[c];
}

inline void update(const jagged::Lars& o, Row& row, const Vector& g, Index /*t*/) {
  const double w = norm(row.w);
  const double ratio = w > 0 && norm(g) > 0 ? o.trust * w / (norm(g) + o.weight_decay * w) : 1;
  for (std::size_t c = 0; c < g.size(); ++c) {
    row.m[c] = o.momentum * row.m[c] + o.learning_rate * ratio * (g[c] + o.weight_decay * row.w[c]);
    row.w[c] -= row.m[c];
  }
}

}  // namespace reference

namespace test {

/// A batch, and a gradient of its lookup with a row for each sample (or for sequences, each id).
struct Example {
  Batch batch;
  Rows<float> grad;
};

/// Tables, and what the naive model makes of examples for them.
struct Problem {
  std::vector<jagged::TableConfig> configs;
  jagged::Keys keys;
  bool sequences = false;
  bool weighted = false;
  bool variable = false;
  Index samples = 9;
  Index longest = 4;

  Example draw(reference::Random& random) const {
    std::vector<Index> ids, lengths, strides;
    std::vector<float> weights;
    jagged::Matrix<Index> inverse(jagged::cpu::Executor(), keys.size(), samples);
    for (Index k = 0; k < keys.size(); ++k) {
      Index rows = 1000, bags = samples;
      for (const auto& config : configs) {
        if (std::ranges::count(config.features, keys[k]) > 0) rows = std::min(rows, config.rows);
      }
      if (variable) {
        strides.insert(strides.end(), {random.below(4), 0, random.between(1, 3)});
        bags = std::accumulate(strides.end() - 3, strides.end(), Index{0});
        for (Index b = 0; b < samples; ++b) inverse(k, b) = random.below(bags);
      }
      for (Index b = 0; b < bags; ++b) {
        lengths.push_back(rows == 0 ? 0 : random.below(longest + 1));
        for (Index i = 0; i < lengths.back(); ++i) {
          ids.push_back(random.below(random.between(1, rows)));
          weights.push_back(random.exact());
        }
      }
    }
    using Bags = jagged::JaggedTensor<Index>;
    Bags bags =
        weighted ? Bags::from_lengths(ids, lengths, weights) : Bags::from_lengths(ids, lengths);
    Example example{variable ? Batch(keys, jagged::Strides::variable(keys.size(), 3, strides),
                                     std::move(bags), inverse)
                             : Batch(keys, std::move(bags)),
                    {}};
    Index rows = 0;
    for_terms(example.batch, [&](const Term& term) { rows = term.grad_row + 1; });
    example.grad.assign(sequences ? rows : samples, std::vector<float>(columns()));
    for (auto& row : example.grad) std::ranges::generate(row, [&] { return random.exact(); });
    return example;
  }

  Index columns() const {
    Index count = 0;
    for (const auto& config : configs) count += config.dim * std::ssize(config.features);
    return sequences ? configs[0].dim : count;
  }

  struct Term {
    Index table, position, grad_row, grad_col;
    double share;  // of a mean
  };

  template <class Visit>
  void for_terms(const Batch& batch, const Visit& visit) const {
    Index column = 0, entry = 0;
    for (Index t = 0; t < std::ssize(configs); ++t) {
      for (const std::string& key : configs[t].features) {
        const auto bags = batch[key];
        for (Index b = 0; b < (sequences ? bags.size() : samples); ++b) {
          const bool direct = sequences || !variable;
          const auto bag =
              bags.extent(direct ? b : (*batch.inverse_indices())(keys.position(key), b));
          const bool mean = configs[t].pooling == jagged::Pooling::mean;
          for (Index i = bag.first; i < bag.last; ++i) {
            visit(Term{t, i, sequences ? entry++ : b, column,
                       mean ? 1 / static_cast<double>(bag.size()) : 1});
          }
        }
        column += sequences ? 0 : configs[t].dim;
      }
    }
  }

  void add_gradient(const Example& example, reference::Gradient& gradient,
                    double limit = HUGE_VAL) const {
    gradient.resize(configs.size());
    for (std::size_t t = 0; t < configs.size();
         ++t) {  // even a bag that no sample uses touches its rows
      for (const std::string& key : configs[t].features) {
        for (const Index id : reference::flatten(to_nested(example.batch[key])))
          gradient[t][id].resize(configs[t].dim);
      }
    }
    for_terms(example.batch, [&](const Term& term) {
      reference::Vector& g = gradient[term.table][example.batch.values()[term.position]];

      const double weight = weighted && !sequences ? example.batch.weights()[term.position] : 1;
      for (Index c = 0; c < std::ssize(g); ++c) {
        g[c] += term.share * weight *
                std::clamp<double>(example.grad[term.grad_row][term.grad_col + c], -limit, limit);
      }
    });
  }
};

/// Shared tables, a shared key, an unused key, a table with no rows, and both poolings.
inline Problem mixed_problem(const std::vector<Index>& dims) {
  using jagged::Pooling;
  const auto dim = [&](std::size_t i) { return dims[i % dims.size()]; };
  return {{{"t0", 30, dim(0), {"c", "a"}, Pooling::sum, 1},
           {"t1", 0, dim(1), {"none"}, Pooling::sum, 1},
           {"t2", 3, dim(2), {"b"}, Pooling::mean, 1},
           {"t3", 40, dim(3), {"a", "d"}, Pooling::mean, 1}},
          {"a", "unused", "b", "none", "c", "d"}};
}

template <class T = float>
jagged::Matrix<T, Space> to_matrix(const Exec& exec, const Rows<float>& rows, Index cols) {
  const std::vector<float> flat = reference::flatten(rows);
  return {to_backend(exec, std::vector<T>(flat.begin(), flat.end())), std::ssize(rows), cols};
}

template <class Actual, class Expected>
void check_close(const Actual& actual, const Expected& expected, double tolerance) {
  CAPTURE(actual, expected);
  CHECK(std::ranges::equal(actual, expected, [&](double a, double b) {
    return std::abs(a - b) <= tolerance * (1 + std::abs(b));
  }));
}

/// The weights of all tables, one after another.
template <class Tables>
Rows<float> all_weights(const Exec& exec, const Tables& tables) {
  Rows<float> all;
  for (const auto& config : tables.configs()) {
    for (auto& row : to_rows(exec, tables.weights(exec, config.name)))
      all.push_back(std::move(row));
  }
  return all;
}

/// A collection of one table `t` for key `a`, holding `numbered_rows()`.
template <class Tables = jagged::EmbeddingBagCollection<float, Space>>
Tables numbered_table(const Exec& exec, jagged::Pooling pooling = jagged::Pooling::sum,
                      const std::vector<std::string>& features = {"a"},
                      const jagged::CollectionOptions& options = {}) {
  Tables tables(exec, {{"t", 5, 2, features, pooling}}, options);
  copy(exec, to_matrix(exec, numbered_rows(), 2), tables.weights("t"));
  return tables;
}

}  // namespace test
