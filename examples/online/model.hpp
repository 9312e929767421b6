// A factorization of ratings, which learns from each batch after predicting it.
#pragma once

#include <span>
#include <vector>

#include <jagged/storage.hpp>

#include "../dlrm/metrics.hpp"
#include "../ratings.hpp"

namespace online {

using jagged::Index;
using Batch = jagged::KeyedJaggedTensor<Index>;

/// A row is some factors, and then a bias.
inline constexpr Index factors = 15, width = factors + 1;

struct Capacity {
  Index users;
  Index movies;
};

inline Batch batch_of(std::span<const Rating> ratings) {
  std::vector<Index> ids;
  for (const Rating& rating : ratings) ids.push_back(rating.user);
  for (const Rating& rating : ratings) ids.push_back(rating.movie);
  return Batch::from_lengths({"user", "movie"}, ids, std::vector<Index>(ids.size(), 1));
}

class Model {
 public:
  /// Without an `id_map`, ids are hashed to the rows, which they may share.
  Model(Capacity rows, const std::optional<jagged::IdMapConfig>& id_map)
      : tables(exec,
               {{.name = "user",
                 .rows = rows.users,
                 .dim = width,
                 .init_bound = 0.05f,
                 .id_map = id_map},
                {.name = "movie",
                 .rows = rows.movies,
                 .dim = width,
                 .init_bound = 0.05f,
                 .id_map = id_map}},
               {.track_changes = id_map.has_value()}),
        optimizer_(exec, tables, rules()),
        hashes_(!id_map) {}

  void learn(std::span<const Rating> ratings) {
    const Batch batch = hashes_ ? batch_of(hashed(ratings)) : batch_of(ratings);
    jagged::admit(exec, tables, optimizer_, batch);
    const auto rows = tables.forward(exec, batch);
    const auto user = rows["user"], movie = rows["movie"];
    jagged::Matrix<float> grad(exec, batch.stride(), 2 * width);
    for (Index i = 0; const Rating& rating : ratings) {
      float logit = user(i, factors) + movie(i, factors);
      for (Index k = 0; k < factors; ++k) logit += user(i, k) * movie(i, k);
      const int liked = rating.stars >= 4 ? 1 : 0;
      metrics.add(logit, liked);
      const float error = sigmoid(logit) - static_cast<float>(liked);
      for (Index k = 0; k < factors; ++k)
        grad(i, k) = error * movie(i, k), grad(i, width + k) = error * user(i, k);
      grad(i, factors) = grad(i, width + factors) = error;
      ++i;
    }
    optimizer_.step(exec, tables, batch, grad);
  }

  const jagged::cpu::Executor exec;
  jagged::EmbeddingBagCollection<float> tables;
  Metrics metrics;

 private:
  using Rules = jagged::RuleGroups<jagged::RowwiseAdagrad, jagged::Sgd>;

  /// A user's ratings come in bursts, and a movie's few at a time.
  static Rules rules() {
    Rules all;
    all.add({"user"}, jagged::RowwiseAdagrad{.learning_rate = 0.1f});
    all.add({"movie"}, jagged::Sgd{.learning_rate = 0.2f});
    return all;
  }

  std::vector<Rating> hashed(std::span<const Rating> ratings) const {
    std::vector<Rating> all(ratings.begin(), ratings.end());
    for (Rating& rating : all) {
      rating.user = jagged::hash_to_row(rating.user, tables.configs()[0].rows);
      rating.movie = jagged::hash_to_row(rating.movie, tables.configs()[1].rows);
    }
    return all;
  }

  jagged::Optimizer<Rules> optimizer_;
  bool hashes_;
};

}  // namespace online
