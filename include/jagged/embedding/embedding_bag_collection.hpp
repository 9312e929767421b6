// Tables that own their weights, and pool a batch.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include <jagged/embedding/pooled_lookup.hpp>
#include <jagged/embedding/table.hpp>

namespace jagged {

struct CollectionOptions {
  /// The initial weights are a function of this, the table's name, the row and the column.
  std::uint64_t seed = 0;
  BadIds bad_ids = BadIds::error;
};

namespace detail {

inline Keys table_names(const std::vector<TableConfig>& configs) {
  std::vector<std::string> names;
  std::unordered_set<std::string_view> seen;
  for (const TableConfig& config : configs) {
    check_config(config);
    if (!seen.insert(config.name).second)
      fail<KeyError>("two tables are named '", config.name, "'");
    names.push_back(config.name);
  }
  return names;
}

inline std::vector<Feature> features_of(const std::vector<TableConfig>& configs) {
  std::vector<Feature> features;
  for (const TableConfig& config : configs) {
    const Index table = &config - configs.data();
    if (config.features.empty()) features.push_back({config.name, table, config.pooling});
    std::unordered_set<std::string_view> seen;
    for (const std::string& key : config.features) {
      if (!seen.insert(key).second) {
        fail<KeyError>("table '", config.name, "' lists feature '", key, "' twice");
      }
      features.push_back({key, table, config.pooling});
    }
  }
  return features;
}

inline Keys distinct_keys(const std::vector<Feature>& features) {
  std::vector<std::string> keys;
  std::unordered_set<std::string_view> seen;
  for (const Feature& feature : features) {
    if (seen.insert(feature.key).second) keys.push_back(feature.key);
  }
  return keys;
}

}  // namespace detail

/// Embedding tables of `T` in `Space`, and the features that are pooled in each. Outputs come in
/// the order of the tables, then of their features; a feature of several tables is named
/// `feature@table`. Move-only. Threads may share it for `forward`.
template <Floating T = float, class Space = Host>
class EmbeddingBagCollection {
 public:
  using Plan = LookupPlan<Space, Formats<T>>;

  /// @throws ShapeError or KeyError for a bad or repeated configuration; OutOfMemory.
  template <ExecutorFor<Space> Exec>
  EmbeddingBagCollection(const Exec& exec, std::vector<TableConfig> configs,
                         CollectionOptions options = {})
      : configs_(std::move(configs)),
        options_(options),
        names_(detail::table_names(configs_)),
        features_(detail::features_of(configs_)),
        storage_(make_tables(exec)),
        plan_(bind(exec, detail::distinct_keys(features_))) {}

  EmbeddingBagCollection(const EmbeddingBagCollection&) = delete;
  EmbeddingBagCollection& operator=(const EmbeddingBagCollection&) = delete;
  EmbeddingBagCollection(EmbeddingBagCollection&&) noexcept = default;
  EmbeddingBagCollection& operator=(EmbeddingBagCollection&&) noexcept = default;
  ~EmbeddingBagCollection() = default;

  const std::vector<TableConfig>& configs() const { return configs_; }
  const std::vector<Feature>& features() const { return features_; }
  /// The keys that a batch needs, in the order of their first use.
  const Keys& keys() const { return plan_.batch_keys(); }
  /// The columns of the output.
  const KeyedColumns& columns() const { return plan_.columns(); }

  /// One table's rows x dim weights.
  /// @throws KeyError if there is no such table.
  MatrixView<T, Space> weights(std::string_view table) { return weights_at(*this, find(table)); }
  MatrixView<const T, Space> weights(std::string_view table) const {
    return weights_at(*this, find(table));
  }

  /// Views of all tables, to mix with others in a LookupPlan.
  std::vector<TableView<Space>> tables() const {
    std::vector<TableView<Space>> views;
    for (std::size_t table = 0; table < configs_.size(); ++table) {
      views.push_back(TableView<Space>(weights_at(*this, table), configs_[table].name).padded());
    }
    return views;
  }

  /// A plan for batches with these keys, to give to `pooled_lookup`. It stays valid when the
  /// collection is moved.
  template <ExecutorFor<Space> Exec>
  Plan bind(const Exec& exec, const Keys& batch_keys) const {
    return Plan(exec, tables(), features_, batch_keys, options_.bad_ids);
  }

  /// `pooled_lookup` into a new KeyedTensor. The batch's keys may come in any order, and may
  /// include others; unless they are `keys()`, each call binds a plan.
  template <Floating Out = float, ExecutorFor<Space> Exec, IndexType Id, class Offset>
  KeyedTensor<Out, Space> forward(const Exec& exec,
                                  const KeyedJaggedView<Id, Space, Offset>& batch) const {
    return jagged::pooled_lookup<Out>(exec, plan_for(exec, batch.keys()), batch);
  }

  /// The same into the caller's matrix.
  template <ExecutorFor<Space> Exec, IndexType Id, class Offset, detail::ArrayOut<Exec> Out>
  void forward(const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch, Out&& out) const {
    jagged::pooled_lookup(exec, plan_for(exec, batch.keys()), batch, out);
  }

 private:
  template <class Exec>
  std::vector<Matrix<T, Space>> make_tables(const Exec& exec) const {
    std::vector<Matrix<T, Space>> tables;
    tables.reserve(configs_.size());
    for (const TableConfig& config : configs_) {
      tables.push_back(detail::make_table<T>(exec, config, options_.seed));
    }
    return tables;
  }

  template <class Exec>
  Plan plan_for(const Exec& exec, const Keys& batch_keys) const {
    return batch_keys == keys() ? plan_ : bind(exec, batch_keys);
  }

  std::size_t find(std::string_view table) const {
    if (!names_.contains(table)) {
      detail::fail<KeyError>("no table '", table, "' among ", names_.summary());
    }
    return detail::to_size(names_.position(table));
  }

  template <class Self>
  static auto weights_at(Self& self, std::size_t table) {
    auto& storage = self.storage_[table];
    return storage.view().block(0, 0, storage.rows(), self.configs_[table].dim);
  }

  std::vector<TableConfig> configs_;
  CollectionOptions options_;
  Keys names_;
  std::vector<Feature> features_;
  std::vector<Matrix<T, Space>> storage_;
  Plan plan_;
};

}  // namespace jagged
