// What the collections share: tables that own their weights, and the plan of their features.
#pragma once

#include <jagged/core/detail/function_ref.hpp>
#include <jagged/lookup/lookup_plan.hpp>
#include <jagged/tables/table.hpp>

namespace jagged {

/// What a collection may be told.
struct CollectionOptions {
  /// The initial weights are a function of this, the table's name, the row and the column.
  std::uint64_t seed = 0;
  /// What becomes of an id outside its table.
  BadIds bad_ids = BadIds::error;
  /// Notes which rows change, for `save_delta`, in 4 bytes for each row.
  bool track_changes = false;
  /// Where tables with `Placement::disk` have their files, which have no names and go with them.
  std::string folder = {};
};

namespace detail {

/// Checks the configurations, and lists their features. For sequences, `sum` becomes `none`.
JAGGED_DEFERRED JAGGED_SMALL std::vector<Feature> settle_features(std::vector<TableConfig>& configs,
                                                                  bool pooled) {
  compile_for_size();
  std::size_t count = 0;
  for (TableConfig& config : configs) {
    if (config.pooling != Pooling::sum && pooled == (config.pooling == Pooling::none)) {
      fail<ShapeError>("table '", config.name, "': ",
                       pooled ? "Pooling::none needs an EmbeddingCollection"
                       : config.pooling == Pooling::max
                           ? "Pooling::max needs an EmbeddingBagCollection"
                           : "Pooling::mean needs an EmbeddingBagCollection");
    }
    if (!pooled) config.pooling = Pooling::none;
    count += greater<std::size_t>(config.features.size(), 1);
  }
  check_configs(configs);
  std::vector<Feature> features(count);
  Feature* next = features.data();
  for (const TableConfig& config : configs) {
    if (const Index twice = first_repeat(config.features); twice >= 0) {
      fail<KeyError>("table '", config.name, "' lists feature '", config.features[to_size(twice)],
                     "' twice");
    }
    for (std::size_t f = 0; f == 0 || f < config.features.size(); ++f, ++next) {
      append(next->key, {config.features.empty() ? config.name : config.features[f]});
      next->table = &config - configs.data();
      next->pooling = config.pooling;
    }
  }
  return features;
}

/// In the order of their first use.
JAGGED_SET_UP Keys distinct_keys(const std::vector<Feature>& features) {
  NameList<> listed(std::ssize(features)), distinct(std::ssize(features));
  for (const Feature& feature : features) listed.add({feature.key});
  const Keys all = listed.finish();
  for (Index f = 0; f < all.size(); ++f) {
    if (all.first_position(all[f]) == f) distinct.add({all[f]});
  }
  return distinct.finish();
}

JAGGED_SET_UP void require_distinct_outputs(const Keys& names) {
  const Index twice = first_repeat(names);
  if (twice < 0) return;
  fail<KeyError>("two outputs would be named '", names[twice],
                 "', as a key that feeds several tables gives `key@table`; rename one");
}

/// The sequence of saves that deltas belong to.
struct Lineage {
  Index run = 0;  // drawn by the first save since the tables were made, loaded or grown
  Index version = 0;
};

/// A collection's contents, whatever its type.
template <class Space>
struct CollectionParts {
  std::vector<TableConfig> configs;
  CollectionOptions options;
  std::vector<Feature> features;
  std::vector<Share> owners;  // of each table's memory
  SharedPlan<Space> plan;
  mutable Lineage lineage;  // which a save moves on
  Share settled;
};

/// `table_of(config, position, owner)` gives each table, and a share in its memory.
template <class Space>
using TableSource = FunctionRef<TableView<Space>(const TableConfig&, std::size_t, Share&)>;

template <class Exec>
JAGGED_NOINLINE Shared<const CollectionParts<SpaceFor<Exec>>> make_collection(
    const Exec& exec, Span<const TableConfig> given, const CollectionOptions& options, bool pooled,
    FormatFilter has_kernel, TableSource<SpaceFor<Exec>> table_of) {
  auto parts = share<CollectionParts<SpaceFor<Exec>>>();
  std::vector<TableConfig> configs(given.begin(), given.end());
  settle_features(configs, pooled).swap(parts->features);
  std::vector<Share>(configs.size()).swap(parts->owners);
  std::vector<TableView<SpaceFor<Exec>>> views;
  for (std::size_t t = 0; t < configs.size(); ++t) {
    views.push_back(table_of(configs[t], t, parts->owners[t]));
    if (configs[t].padding_id) Access::padding_id(views.back()) = configs[t].padding_id;
  }
  parts->plan = bind_views(exec, std::move(views), parts->features, distinct_keys(parts->features),
                           options.bad_ids, has_kernel);
  require_distinct_outputs(parts->plan->columns.keys());
  parts->configs.swap(configs);
  parts->options = options;
  parts->settled = settle(exec);
  return parts;
}

BlockOptions block_options(const auto& options) {
  return {options.seed, options.track_changes, options.folder};
}

template <class Exec, class T, class Space = SpaceFor<Exec>>
Shared<const CollectionParts<Space>> make_tables(const Exec& exec, List<TableConfig> configs,
                                                 const CollectionOptions& options, bool pooled) {
  const auto make = [&](const TableConfig& config, std::size_t /*t*/, Share& owner) {
    return make_block<Exec, T>(exec, config, block_options(options), {{}, config.rows, config.dim},
                               owner);
  };
  return make_collection(exec, configs, options, pooled, Formats<T>::contains, make);
}

template <class Exec, class Space>
auto share_tables(const Exec& exec, List<TableConfig> configs,
                  const std::vector<Table<Space>>& tables, const CollectionOptions& options,
                  bool pooled, FormatFilter has_kernel) {
  if (std::ssize(tables) != configs.size()) {
    fail<ShapeError>("a collection got ", tables.size(), " tables for ", configs.size(),
                     " configurations");
  }
  const auto borrow = [&](const TableConfig& config, std::size_t t, Share& owner) {
    const TableView<Space>& table = tables[t];
    if (table.rows() != config.rows || table.dim() != config.dim) {
      fail<ShapeError>("table '", config.name, "' is ", table.rows(), " x ", table.dim(),
                       ", but its configuration says ", config.rows, " x ", config.dim);
    }
    if (table.has_id_map() != config.id_map.has_value()) {
      fail<ShapeError>("table '", config.name, "' has ", config.id_map ? "no" : "an",
                       " id map, but its configuration has ", config.id_map ? "one" : "none");
    }
    owner = share<Table<Space>>(tables[t]);
    if (!on_host<Space> || config.placement != Placement::disk || table.has_cache())
      return table.named(config.name);
    const auto bytes = table.bytes();
    advise_pages(address_of(bytes.data()),
                 address_of(bytes.data()) + to_size(bytes.rows() * bytes.row_stride()),
                 /*soon=*/false);
    return table.named(config.name).placed(Placement::disk);
  };
  return make_collection(exec, configs, options, pooled, has_kernel, borrow);
}

/// The formats of the plans of a collection of `T`.
template <class T>
using FormatsFor =
    std::conditional_t<Floating<T>, Formats<std::conditional_t<Floating<T>, T, float>>, T>;

template <class T, class Space>
class Collection {
  using FormatList = FormatsFor<T>;

 public:
  using space_type = Space;
  /// What `bind` gives.
  using Plan = LookupPlan<FormatList, Space>;

  /// These and the `options()` are those that it was made with.
  const std::vector<TableConfig>& configs() const { return parts_->configs; }
  const CollectionOptions& options() const { return parts_->options; }
  /// One for each key of each table, in the order of the outputs.
  const std::vector<Feature>& features() const { return parts_->features; }

  /// The keys that a batch needs, in the order of their first use.
  const Keys& keys() const { return bound()->batch_keys; }

  /// One table's rows x dim weights.
  /// @throws KeyError if there is no such table, or ShapeError if it has a cache.
  MatrixView<T, Space> weights(std::string_view table)
    requires Floating<T>
  {
    return weights_of<T>(find(table));
  }
  MatrixView<const T, Space> weights(std::string_view table) const
    requires Floating<T>
  {
    return weights_of<const T>(find(table));
  }

  /// The same for a table that may have a cache, as `TableView::flushed` gives them.
  MatrixView<T, Space> weights(const ExecutorFor<Space> auto& exec, std::string_view table)
    requires Floating<T>
  {
    return weights_of<T>(find(table).flushed(exec));
  }
  MatrixView<const T, Space> weights(const ExecutorFor<Space> auto& exec,
                                     std::string_view table) const
    requires Floating<T>
  {
    return weights_of<const T>(find(table).read_only().flushed(exec));
  }

  /// Zeros for a table with no cache. Waits.
  CacheStats read_cache_stats(const ExecutorFor<Space> auto& exec, std::string_view table) const {
    return detail::read_cache_stats(exec, Access::cache(find(table)).get());
  }

  /// @throws KeyError if there is no such table, or ShapeError if it has no id map.
  IdMap<Space> id_map(std::string_view table) const { return find(table).id_map(); }

  /// With `track_changes`, the version of its last checkpoint or delta; before any, 0.
  Index saved_version() const { return parts_->lineage.version; }

  /// Views of all tables, to mix with others in a LookupPlan.
  std::vector<TableView<Space>> tables() { return bound()->tables->views; }
  std::vector<TableView<Space>> tables() const {
    std::vector<TableView<Space>> views = bound()->tables->views;
    for (TableView<Space>& view : views) view = view.read_only();
    return views;
  }

  /// A plan for lookups and steps on batches with these keys. Moving the collection keeps it valid.
  Plan bind(const ExecutorFor<Space> auto& exec, const Keys& batch_keys) {
    return Plan(exec, tables(), features(), batch_keys, options().bad_ids);
  }
  Plan bind(const ExecutorFor<Space> auto& exec, const Keys& batch_keys) const {
    return Plan(exec, tables(), features(), batch_keys, options().bad_ids);
  }

 protected:
  explicit Collection(Shared<const CollectionParts<Space>>&& parts) : parts_(std::move(parts)) {}
  Collection(Collection&&) noexcept = default;
  Collection& operator=(Collection&&) noexcept = default;
  ~Collection() = default;

  const SharedPlan<Space>& bound() const { return parts_->plan; }

  /// Writable, whether or not this is const: a step checks that by the collection's type.
  SharedPlan<Space> bound_for(const Executor auto& exec, const Keys& batch_keys) const {
    if (batch_keys == keys()) return bound();
    return bind_plan(exec, bound()->tables, features(), batch_keys, options().bad_ids,
                     FormatList::contains);
  }

 private:
  friend struct Access;

  const TableView<Space>& find(std::string_view table) const {
    const TableSet<Space>& all = *bound()->tables;
    return all[find_table(all.names, table)];
  }

  Shared<const CollectionParts<Space>> parts_;
};

/// The constructors of EmbeddingBagCollection and EmbeddingCollection.
template <class T, class Space, bool Pooled>
class CollectionOf : public Collection<T, Space> {
 public:
  /// @throws ShapeError or KeyError for a bad or repeated configuration; OutOfMemory.
  template <ExecutorFor<Space> Exec>
    requires Floating<T>
  CollectionOf(const Exec& exec, const std::vector<TableConfig>& configs,
               const CollectionOptions& options = {})
      : Collection<T, Space>(make_tables<Exec, T>(exec, configs, options, Pooled)) {}

  /// The same, with no vector to compile.
  template <ExecutorFor<Space> Exec>
    requires Floating<T>
  CollectionOf(const Exec& exec, std::initializer_list<TableConfig> configs,
               const CollectionOptions& options = {})
      : Collection<T, Space>(make_tables<Exec, T>(exec, configs, options, Pooled)) {}

  /// Shares existing tables, one for each configuration.
  /// @throws ShapeError also if one has another shape, or a format outside `T`.
  template <ExecutorFor<Space> Exec>
    requires(!Floating<T>)
  CollectionOf(const Exec& exec, const std::vector<TableConfig>& configs,
               const std::vector<Table<Space>>& tables, const CollectionOptions& options = {})
      : Collection<T, Space>(share_tables(exec, configs, tables, options, Pooled, T::contains)) {}
};

}  // namespace detail
}  // namespace jagged
