// Id maps, caches, maxima, padding ids and rule groups, in one model.
#pragma once

#include <jagged/storage.hpp>

#include "../0.1/expect.hpp"

namespace compat {

inline constexpr Index first_id = 1'000'000'000'007, second_id = -5;

inline std::vector<TableConfig> online_configs() {
  return {{.name = "raw",
           .rows = 200,
           .dim = 2,
           .init_bound = 0.0f,
           .id_map = IdMapConfig{.eviction = Eviction::lfu,
                                 .min_sightings = 2,
                                 .half_life = 100,
                                 .fail_when_full = true}},
          {.name = "words",
           .rows = 4,
           .dim = 2,
           .pooling = Pooling::max,
           .init_bound = 0.0f,
           .placement = Placement::managed,
           .cache_rows = 3,
           .padding_id = 0},
          {.name = "fixed", .rows = 1, .dim = 2, .init_bound = 0.0f}};
}

using Rules = RuleGroups<Sgd, Adagrad>;

inline Rules online_rules(float rate) {
  Rules rules;
  rules.add({"raw"}, Sgd{.learning_rate = rate});
  rules.add({"fixed"}, Frozen{});
  rules.add_rest(Adagrad{.learning_rate = rate, .epsilon = 0});
  return rules;
}

/// One sample, in which the raw id is seen often enough to get a row.
inline Batch sample_of(Index id, Index word) {
  return Batch::from_lengths({"raw", "words", "fixed"}, {id, id, 0, word, 0}, {2, 2, 1});
}

/// A step with it at a rate of 1 makes the raw id's row 2, 4, and the word's 1, -1.
inline Matrix<float> online_gradient() { return matrix(1, 6, {-1, -2, -3, 3, 9, 9}); }

inline void train(const cpu::Executor& exec, Tables& tables, Optimizer<Rules>& optimizer,
                  const Batch& batch) {
  admit(exec, tables, optimizer, batch, AdmitOptions{.steps_ahead = 0});
  prefetch(exec, tables, optimizer, batch);
  tables.forward(exec, batch);
  optimizer.step(exec, tables, batch, online_gradient());
}

inline bool is_trained(const cpu::Executor& exec, const auto& tables, const Batch& batch) {
  return is(tables.forward(exec, batch).values(), {4, 8, 1, -1, 0, 0});
}

inline void use_online_training(const cpu::Executor& exec) {
  Tables tables(exec, online_configs());
  Optimizer optimizer(exec, tables, online_rules(1));
  train(exec, tables, optimizer, sample_of(first_id, 1));
  grow(exec, tables, optimizer, "raw", 300);
  EXPECT(is_trained(exec, tables, sample_of(first_id, 1)));

  const Index row = map_ids(exec, tables.id_map("raw"), {first_id})[0];
  EXPECT(tables.id_map("raw").ids()[row] == first_id && tables.id_map("raw").tags()[row] != 0);
  EXPECT(tables.tables()[1].has_cache() && tables.read_cache_stats(exec, "words").misses > 0);
  EXPECT(is(optimizer.state(exec, "words", 0), {0, 0, 9, 9, 0, 0, 0, 0}));

  optimizer.set_learning_rate(exec, 2, 0.5f);
  EXPECT(optimizer.read_learning_rate(exec, 2) == 0.5f && optimizer.read_loss_scale(exec) == 1);
  train(exec, tables, optimizer, sample_of(second_id, 2));
  expire(exec, tables, optimizer, "raw", 1);
  const IdMapStats stats = read_id_map_stats(exec, tables, "raw");
  EXPECT(stats.admissions == 2 && stats.expirations == 1 && stats.occupied == 1);
}

}  // namespace compat
