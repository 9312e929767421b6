// What the collections share: tables that own their weights, and the plan of their features.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include <jagged/embedding/lookup_plan.hpp>
#include <jagged/embedding/table.hpp>

namespace jagged {

struct CollectionOptions {
  /// The initial weights are a function of this, the table's name, the row and the column.
  std::uint64_t seed = 0;
  BadIds bad_ids = BadIds::error;
};

namespace detail {

inline std::vector<TableConfig> checked_configs(std::vector<TableConfig> configs) {
  std::unordered_set<std::string_view> seen;
  for (const TableConfig& config : configs) {
    check_config(config);
    if (!seen.insert(config.name).second)
      fail<KeyError>("two tables are named '", config.name, "'");
  }
  return configs;
}

/// For sequences, the default of `sum` stands for `none`.
inline std::vector<TableConfig> with_pooling(std::vector<TableConfig> configs, bool pooled) {
  for (TableConfig& config : configs) {
    if (config.pooling == (pooled ? Pooling::none : Pooling::mean)) {
      fail<ShapeError>("table '", config.name, "': ",
                       pooled ? "Pooling::none needs an EmbeddingCollection"
                              : "Pooling::mean needs an EmbeddingBagCollection");
    }
    if (!pooled) config.pooling = Pooling::none;
  }
  return configs;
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

template <class Space>
std::vector<Table<Space>> checked_tables(const std::vector<TableConfig>& configs,
                                         std::vector<Table<Space>> tables) {
  if (tables.size() != configs.size()) {
    fail<ShapeError>("a collection got ", tables.size(), " tables for ", configs.size(),
                     " configurations");
  }
  for (std::size_t t = 0; t < tables.size(); ++t) {
    const TableConfig& config = configs[t];
    if (tables[t].rows() != config.rows || tables[t].dim() != config.dim) {
      fail<ShapeError>("table '", config.name, "' is ", tables[t].rows(), " x ", tables[t].dim(),
                       ", but its configuration says ", config.rows, " x ", config.dim);
    }
    tables[t] = tables[t].named(config.name);
  }
  return tables;
}

/// What a collection of `T` keeps for each table, and the formats of its plans.
template <class T, class Space>
struct Storage;

template <Floating T, class Space>
struct Storage<T, Space> {
  using Type = Matrix<T, Space>;
  using FormatList = Formats<T>;
};

template <class... Rows, class Space>
struct Storage<Formats<Rows...>, Space> {
  using Type = Table<Space>;
  using FormatList = Formats<Rows...>;
};

template <class T, class Space>
class Collection {
  using Stored = typename Storage<T, Space>::Type;

 public:
  using space_type = Space;
  using Plan = LookupPlan<typename Storage<T, Space>::FormatList, Space>;

  Collection(const Collection&) = delete;
  Collection& operator=(const Collection&) = delete;

  const std::vector<TableConfig>& configs() const { return configs_; }
  const CollectionOptions& options() const { return options_; }
  const std::vector<Feature>& features() const { return features_; }
  /// The keys that a batch needs, in the order of their first use.
  const Keys& keys() const { return plan_.batch_keys(); }

  /// One table's rows x dim weights.
  /// @throws KeyError if there is no such table.
  MatrixView<T, Space> weights(std::string_view table)
    requires Floating<T>
  {
    return weights_at(*this, find(table));
  }
  MatrixView<const T, Space> weights(std::string_view table) const
    requires Floating<T>
  {
    return weights_at(*this, find(table));
  }

  /// Views of all tables, to mix with others in a LookupPlan.
  std::vector<TableView<Space>> tables() { return views(*this); }
  std::vector<TableView<Space>> tables() const { return views(*this); }

  /// A plan for batches with these keys, to give to a lookup or a step. It stays valid when the
  /// collection is moved.
  template <ExecutorFor<Space> Exec>
  Plan bind(const Exec& exec, const Keys& batch_keys) {
    return Plan(exec, tables(), features_, batch_keys, options_.bad_ids);
  }

  template <ExecutorFor<Space> Exec>
  Plan bind(const Exec& exec, const Keys& batch_keys) const {
    return Plan(exec, tables(), features_, batch_keys, options_.bad_ids);
  }

 protected:
  template <class Exec>
  Collection(const Exec& exec, std::vector<TableConfig> configs, CollectionOptions options)
      : configs_(checked_configs(std::move(configs))),
        options_(options),
        features_(features_of(configs_)),
        storage_(make_tables(exec)),
        plan_(bind(exec, distinct_keys(features_))) {}

  template <class Exec>
  Collection(const Exec& exec, std::vector<TableConfig> configs, std::vector<Table<Space>> tables,
             CollectionOptions options)
      : configs_(checked_configs(std::move(configs))),
        options_(options),
        features_(features_of(configs_)),
        storage_(checked_tables(configs_, std::move(tables))),
        plan_(bind(exec, distinct_keys(features_))) {}

  Collection(Collection&&) noexcept = default;
  Collection& operator=(Collection&&) noexcept = default;
  ~Collection() = default;

  /// Writable, whether or not this is const: a step checks that by the collection's type.
  template <class Exec>
  Plan plan_for(const Exec& exec, const Keys& batch_keys) const {
    return batch_keys == keys() ? plan_ : const_cast<Collection&>(*this).bind(exec, batch_keys);
  }

 private:
  using Bound = std::shared_ptr<const BoundFeatures<Space>>;

  friend const Bound& bound_features(const Collection& self) { return bound_features(self.plan_); }

  template <class Exec>
  friend Bound bound_for(const Exec& exec, const Collection& self, const Keys& batch_keys) {
    return bound_features(self.plan_for(exec, batch_keys));
  }

  template <class Exec>
  std::vector<Stored> make_tables(const Exec& exec) const {
    std::vector<Stored> tables;
    tables.reserve(configs_.size());
    for (const TableConfig& config : configs_) {
      tables.push_back(
          detail::make_block<T>(exec, config, options_.seed, {}, config.rows, config.dim));
    }
    return tables;
  }

  std::size_t find(std::string_view table) const {
    return find_table(bound_features(plan_)->table_names, table);
  }

  template <class Self>
  static auto weights_at(Self& self, std::size_t table) {
    auto& storage = self.storage_[table];
    return storage.view().block(0, 0, storage.rows(), self.configs_[table].dim);
  }

  template <class Self>
  static std::vector<TableView<Space>> views(Self& self) {
    std::vector<TableView<Space>> all;
    for (const TableConfig& config : self.configs_) {
      if constexpr (Floating<T>) {
        const TableView<Space> view(weights_at(self, all.size()), config.name);
        all.push_back(view.padded().placed(config.placement));
      } else {
        all.push_back(self.storage_[all.size()]);
      }
    }
    return all;
  }

  std::vector<TableConfig> configs_;
  CollectionOptions options_;
  std::vector<Feature> features_;
  std::vector<Stored> storage_;
  Plan plan_;
};

}  // namespace detail
}  // namespace jagged
