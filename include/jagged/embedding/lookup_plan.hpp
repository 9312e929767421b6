// Matches a batch's keys to tables, once.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <jagged/core/buffer.hpp>
#include <jagged/embedding/table_view.hpp>
#include <jagged/kernel/pooled_args.hpp>
#include <jagged/tensor/keyed_tensor.hpp>

namespace jagged {

/// `mean` divides by the bag's length, whatever the weights. An empty bag gives zeros.
enum class Pooling : std::uint8_t { sum, mean };

/// What a lookup does with an id outside its table: fail, or let it add nothing and count it (see
/// the executor's `take_skipped_ids()`). A skipped id still counts in a mean's divisor.
enum class BadIds : std::uint8_t { error, skip };

/// One key of the batch, pooled in one table.
struct Feature {
  std::string key;
  /// A position in the list of tables.
  Index table = 0;
  Pooling pooling = Pooling::sum;
  /// The name of its output. By default `key`, or `key@table` if other features share the key.
  std::string name = {};
};

namespace detail {

/// A plan's contents. Immutable, so that threads can share them.
template <class Space>
struct BoundFeatures {
  Keys batch_keys;
  KeyedColumns columns;
  BadIds bad_ids = BadIds::error;
  Index total_work = 0;
  Buffer<char, Space> labels;
  Buffer<PooledFeature, Space> features;
  // For variable batches, whose layout is made anew for each call.
  std::vector<PooledFeature> features_on_host;
  std::vector<Index> key_positions;  // of each block of columns
};

template <class Space>
std::string table_name(Span<const TableView<Space>> tables, Index table) {
  return tables[table].name().empty() ? std::to_string(table) : tables[table].name();
}

template <class FormatList, class Space>
void check_feature(const Feature& feature, Span<const TableView<Space>> tables, const Keys& keys) {
  if (!in_range(feature.table, tables.size())) {
    fail<IndexError>("LookupPlan: key '", feature.key, "' asks for table ", feature.table, " of ",
                     tables.size());
  }
  const TableView<Space>& table = tables[feature.table];
  if (!keys.contains(feature.key)) {
    fail<KeyError>("LookupPlan: table '", table_name(tables, feature.table), "' needs key '",
                   feature.key, "', but the batch has ", keys.summary());
  }
  if (!FormatList::contains(table.format())) {
    fail<ShapeError>("LookupPlan: table '", table_name(tables, feature.table), "' is ",
                     to_string(table.format()), ", which is not among the plan's Formats");
  }
  if (table.dim() < 1 || table.dim() > INT32_MAX) {
    fail<ShapeError>("LookupPlan: table '", table_name(tables, feature.table), "' has width ",
                     table.dim(), ", but needs from 1 to ", INT32_MAX);
  }
}

template <class Space>
KeyedColumns output_columns(Span<const TableView<Space>> tables, Span<const Feature> features,
                            const Keys& keys) {
  std::vector<Index> uses(to_size(keys.size()));
  for (const Feature& feature : features) ++uses[to_size(keys.position(feature.key))];
  std::vector<std::string> names;
  std::vector<Index> widths;
  for (const Feature& feature : features) {
    const bool shared = uses[to_size(keys.position(feature.key))] > 1;
    names.push_back(!feature.name.empty() ? feature.name
                    : shared ? message(feature.key, "@", table_name(tables, feature.table))
                             : feature.key);
    widths.push_back(tables[feature.table].dim());
  }
  return {std::move(names), widths};
}

template <class FormatList, class Exec, class Space>
BoundFeatures<Space> bind_features(const Exec& exec, Span<const TableView<Space>> tables,
                                   Span<const Feature> features, const Keys& keys, BadIds bad_ids) {
  std::string labels;
  std::vector<Index> label_starts;
  for (const Feature& feature : features) {
    check_feature<FormatList>(feature, tables, keys);
    label_starts.push_back(std::ssize(labels));
    labels += message("lookup of key '", feature.key, "' in table '",
                      table_name(tables, feature.table), "'");
    labels += '\0';
  }

  BoundFeatures<Space> bound;
  bound.batch_keys = keys;
  bound.columns = output_columns(tables, features, keys);
  bound.bad_ids = bad_ids;
  bound.labels = detail::upload(exec, exec.allocator(), labels);

  std::vector<PooledFeature> described;
  for (Index f = 0; f < features.size(); ++f) {
    const TableView<Space>& table = tables[features[f].table];
    described.push_back({.table = table.data(),
                         .rows = table.rows(),
                         .row_stride = table.row_bytes(),
                         .dim = static_cast<std::int32_t>(table.dim()),
                         .format = table.format(),
                         .mean = features[f].pooling == Pooling::mean,
                         .padded = table.is_padded(),
                         .first_tile = true,
                         .key = keys.position(features[f].key),
                         .column = bound.columns.first(f),
                         .label = bound.labels.data() + label_starts[to_size(f)],
                         .work_before = 0,
                         .work = 0});
  }
  for (const PooledFeature& feature : described) bound.key_positions.push_back(feature.key);
  lay_out_features(exec, described);
  if (!described.empty()) bound.total_work = described.back().work_before + described.back().work;
  bound.features = detail::upload(exec, exec.allocator(), described);
  bound.features_on_host = std::move(described);
  return bound;
}

}  // namespace detail

/// Everything about a pooled lookup that does not change from batch to batch: which key goes to
/// which table, and where its output lies. It serves any batch size.
///
///     const LookupPlan plan(exec, {users, items}, {{"user", 0}, {"item", 1}}, batch.keys());
///
/// Immutable and cheap to copy; threads may share it. It holds the tables' addresses, so they must
/// outlive its use. On a GPU it is uploaded on the executor's stream, after which other streams
/// must be ordered. Naming only the formats in use shortens compilation.
template <class Space = Host, class FormatList = FloatFormats>
class LookupPlan {
 public:
  /// `batch_keys` may come in any order, and may include keys that no feature uses.
  /// @throws KeyError if a feature's key is missing from them, or repeated.
  /// @throws ShapeError if a table has no columns, or a format outside FormatList.
  template <ExecutorFor<Space> Exec>
  LookupPlan(const Exec& exec, std::type_identity_t<List<TableView<Space>>> tables,
             List<Feature> features, const Keys& batch_keys, BadIds bad_ids = BadIds::error)
      : bound_(std::make_shared<const detail::BoundFeatures<Space>>(
            detail::bind_features<FormatList>(exec, tables, features, batch_keys, bad_ids))) {}

  const Keys& batch_keys() const { return bound_->batch_keys; }

  /// The output's columns: one block for each feature, in their order.
  const KeyedColumns& columns() const { return bound_->columns; }

 private:
  friend const detail::BoundFeatures<Space>& bound_features(const LookupPlan& plan) {
    return *plan.bound_;
  }

  std::shared_ptr<const detail::BoundFeatures<Space>> bound_;
};

template <Executor Exec>
LookupPlan(const Exec&, std::type_identity_t<List<TableView<typename Exec::space_type>>>,
           List<Feature>, const Keys&, BadIds = BadIds::error)
    -> LookupPlan<typename Exec::space_type>;

}  // namespace jagged
