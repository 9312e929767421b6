// A trainer of tables with id maps, for tests that differ in what they then do.
#pragma once

#include <numeric>

#include "support/id_map_model.hpp"
#include "support/reference.hpp"
#include "support/tables.hpp"

namespace test {

using Ids = std::vector<Index>;

inline jagged::TableConfig mapped(std::string name, Index rows, jagged::IdMapConfig map = {},
                                  Index dim = 4) {
  return {.name = std::move(name), .rows = rows, .dim = dim, .init_bound = 0.5f, .id_map = map};
}

inline Ids ids_from(Index first, Index count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

/// Sparse, of both signs, and some far more often than others.
inline Ids skewed_ids(reference::Random& random, Index count, Index distinct) {
  Ids ids(count);
  for (Index& id : ids) id = (random.below(random.below(distinct) + 1) - 7) * 1'000'000'007'000;
  return ids;
}

/// A bag for each id, under every key.
inline Batch one_each(const jagged::Keys& keys, const Ids& ids) {
  Ids all;
  for (Index key = 0; key < keys.size(); ++key) all.insert(all.end(), ids.begin(), ids.end());
  return Batch::from_lengths(keys, all, Ids(all.size(), 1));
}

template <class Rule = jagged::PartialRowwiseAdam, class T = float>
struct Trainer {
  Trainer(Exec given, const std::vector<jagged::TableConfig>& configs, const Rule& rule = {},
          const jagged::CollectionOptions& options = {})
      : exec(std::move(given)),
        tables(exec, configs, options),
        optimizer(exec, tables, rule, {.check_finite = true}) {}

  void admit(const Ids& ids, jagged::AdmitOptions options = {}) {
    const auto batch = one_each(tables.keys(), ids).to(exec);
    jagged::admit(exec, tables, optimizer, batch, options);
    exec.synchronize();
  }

  void step(const Ids& ids, float gradient = 1) {
    const auto batch = one_each(tables.keys(), ids).to(exec);
    jagged::Matrix<float, Space> grad(exec, std::ssize(ids), tables.columns().size());
    jagged::fill(exec, grad, gradient);
    optimizer.step(exec, tables, batch, grad);
    exec.synchronize();
  }

  void train(const Ids& ids) { admit(ids), step(ids); }

  Rows<float> look_up(const Ids& ids) const {
    return to_rows(exec, tables.forward(exec, one_each(tables.keys(), ids).to(exec)).values());
  }

  Ids rows_of(const std::string& table, const Ids& ids) const {
    return to_vector(exec, map_ids(exec, tables.id_map(table), to_backend(exec, ids)));
  }

  /// Those of the ids that have a row.
  Ids known(const std::string& table, const Ids& ids) const {
    const Ids rows = rows_of(table, ids);
    Ids found;
    for (std::size_t i = 0; i < ids.size(); ++i) {
      if (rows[i] >= 0) found.push_back(ids[i]);
    }
    return found;
  }

  Owners owners(const std::string& table) const { return owners_in(exec, tables.id_map(table)); }
  jagged::IdMapStats stats(const std::string& table) const {
    return read_id_map_stats(exec, tables, table);
  }
  Rows<float> weights(const std::string& table) const {
    return to_rows(exec, tables.weights(exec, table));
  }
  Rows<float> state(const std::string& table, Index which) const {
    return to_rows(exec, optimizer.state(exec, table, which));
  }

  Exec exec;
  jagged::EmbeddingBagCollection<T, Space> tables;
  jagged::Optimizer<Rule, Space> optimizer;
};

}  // namespace test
