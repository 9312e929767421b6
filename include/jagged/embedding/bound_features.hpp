// Features, and what binding them to tables and keys produces.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include <jagged/core/buffer.hpp>
#include <jagged/embedding/table_view.hpp>
#include <jagged/kernel/update_args.hpp>
#include <jagged/tensor/keyed_tensor.hpp>

namespace jagged {

/// `mean` divides by the bag's length, whatever the weights. An empty bag gives zeros. `none` is
/// for a sequence lookup, which gives a row for each id.
enum class Pooling : std::uint8_t { sum, mean, none };

/// What a lookup does with an id outside its table: fail, or let it add nothing and count it (see
/// the executor's `take_skipped_id_count()`). A skipped id still counts in a mean's divisor.
enum class BadIds : std::uint8_t { error, skip };

/// One key of the batch, looked up in one table.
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
  bool pooled = true;
  Index widest = 0;                  // of the features
  Index most_uses = 0;               // of one key
  std::vector<Index> key_positions;  // of each feature
  Buffer<char, Space> labels;
  Buffer<BoundFeature, Space> features;

  // For pooling: the features as the back end cuts them. A variable batch lays them out anew.
  Buffer<BoundFeature, Space> tiles;
  std::vector<BoundFeature> tiles_on_host;
  Index total_work = 0;

  // For training.
  Keys table_names;
  Index widest_table = 0;  // used or not, as a gradient may serve other plans of these tables
  bool mixed_tables = false;
  std::vector<Placement> placements;
  std::vector<Origin> origins;
  std::vector<BoundTable> tables_on_host;  // and one more, as Terms says
  Buffer<BoundTable, Space> tables;
  Buffer<GradientBlock, Space> blocks;  // of each feature, in a gradient with a row for each sample
  std::string untrainable;              // the reason, if there is one
};

template <class FormatList, class Space>
void check_feature(const Feature& feature, Span<const TableView<Space>> tables, const Keys& names,
                   const Keys& keys) {
  if (!in_range(feature.table, tables.size())) {
    fail<IndexError>("LookupPlan: key '", feature.key, "' asks for table ", feature.table, " of ",
                     tables.size());
  }
  const TableView<Space>& table = tables[feature.table];
  const std::string& name = names[feature.table];
  if (!keys.contains(feature.key)) {
    fail<KeyError>("LookupPlan: table '", name, "' needs key '", feature.key,
                   "', but the batch has ", keys.summary());
  }
  if (!FormatList::contains(table.format())) {
    fail<ShapeError>(
        "LookupPlan: table '", name, "' is ", to_string(table.format()),
        ", which is not among the plan's Formats; LookupPlan<AllFormats, Space> has all");
  }
  if (table.dim() < 1 || table.dim() > INT32_MAX) {
    fail<ShapeError>("LookupPlan: table '", name, "' has width ", table.dim(),
                     ", but needs from 1 to ", INT32_MAX);
  }
}

template <class Space>
KeyedColumns output_columns(Span<const TableView<Space>> tables, const Keys& table_names,
                            Span<const Feature> features, const Keys& keys) {
  std::vector<Index> uses(to_size(keys.size()));
  for (const Feature& feature : features) ++uses[to_size(keys.position(feature.key))];
  std::vector<std::string> names;
  std::vector<Index> widths;
  for (const Feature& feature : features) {
    const bool shared = uses[to_size(keys.position(feature.key))] > 1;
    names.push_back(!feature.name.empty() ? feature.name
                    : shared              ? message(feature.key, "@", table_names[feature.table])
                                          : feature.key);
    widths.push_back(tables[feature.table].dim());
  }
  return {std::move(names), widths};
}

/// Why a step could not update these tables, or nothing.
template <class Space>
std::string why_untrainable(Span<const TableView<Space>> tables, const Keys& names) {
  std::vector<std::pair<std::uintptr_t, Index>> starts;
  for (Index t = 0; t < tables.size(); ++t) {
    if (is_quantized(tables[t].format())) return message("table '", names[t], "' is quantized");
    if (!tables[t].is_writable()) {
      return message("table '", names[t],
                     "' is read-only; bind the plan to views that are not const");
    }
    if (tables[t].rows() > 0) starts.emplace_back(address_of(tables[t].data()), t);
  }
  std::sort(starts.begin(), starts.end());
  for (std::size_t i = 1; i < starts.size(); ++i) {
    if (starts[i - 1].first != starts[i].first) continue;
    return message("tables '", names[starts[i - 1].second], "' and '", names[starts[i].second],
                   "' are the same memory; list it once, with both features");
  }
  return {};
}

template <class Exec, class Space>
void bind_tables(const Exec& exec, Span<const TableView<Space>> tables,
                 BoundFeatures<Space>& bound) {
  std::vector<std::string> names;
  Index code = 0;
  for (const TableView<Space>& table : tables) {
    names.push_back(table.name().empty() ? std::to_string(names.size()) : table.name());
    bound.placements.push_back(table.placement());
    bound.origins.push_back(table.origin());
    bound.widest_table = greater(bound.widest_table, table.dim());
    bound.mixed_tables |= table.dim() != tables[0].dim();
    bound.tables_on_host.push_back({const_cast<std::byte*>(table.data()), table.rows(),
                                    table.row_bytes(), code, static_cast<std::int32_t>(table.dim()),
                                    table.format()});
    code = checked_sum("LookupPlan: the rows of all tables", code + 1, table.rows());
  }
  bound.tables_on_host.push_back({nullptr, 0, 0, code, 0, Format::fp32});
  bound.tables = detail::upload(exec, exec.allocator(), bound.tables_on_host);
  bound.table_names = std::move(names);
  bound.untrainable = why_untrainable(tables, bound.table_names);
}

/// Pooled and sequence features cannot share an output, nor can sequences of different widths.
template <class Space>
void bind_pooling(Span<const Feature> features, BoundFeatures<Space>& bound) {
  bound.pooled = features.empty() || features[0].pooling != Pooling::none;
  for (Index f = 0; f < features.size(); ++f) {
    const Index width = bound.columns.width(f);
    bound.widest = greater(bound.widest, width);
    if ((features[f].pooling != Pooling::none) != bound.pooled) {
      fail<ShapeError>("LookupPlan: only one of keys '", features[0].key, "' and '",
                       features[f].key, "' is pooled; sequences need a plan of their own");
    }
    if (!bound.pooled && width != bound.columns.width(0)) {
      fail<ShapeError>("LookupPlan: the sequences of keys '", features[0].key, "' and '",
                       features[f].key, "' have widths ", bound.columns.width(0), " and ", width,
                       "; each width needs a plan or collection of its own");
    }
  }
}

template <class FormatList, class Exec, class Space>
BoundFeatures<Space> bind_features(const Exec& exec, Span<const TableView<Space>> tables,
                                   Span<const Feature> features, const Keys& keys, BadIds bad_ids) {
  BoundFeatures<Space> bound;
  bind_tables(exec, tables, bound);
  std::string labels;
  std::vector<Index> label_starts;
  for (const Feature& feature : features) {
    check_feature<FormatList>(feature, tables, bound.table_names, keys);
    label_starts.push_back(std::ssize(labels));
    labels += message("lookup of key '", feature.key, "' in table '",
                      bound.table_names[feature.table], "'");
    labels += '\0';
  }
  bound.batch_keys = keys;
  bound.columns = output_columns(tables, bound.table_names, features, keys);
  bound.bad_ids = bad_ids;
  bind_pooling(features, bound);
  bound.labels = detail::upload(exec, exec.allocator(), labels);

  std::vector<BoundFeature> described;
  std::vector<GradientBlock> blocks;
  std::vector<Index> uses(to_size(keys.size()));
  for (Index f = 0; f < features.size(); ++f) {
    const TableView<Space>& table = tables[features[f].table];
    const Index key = bound.key_positions.emplace_back(keys.position(features[f].key));
    described.push_back({.table = table.data(),
                         .rows = table.rows(),
                         .row_stride = table.row_bytes(),
                         .dim = static_cast<std::int32_t>(table.dim()),
                         .format = table.format(),
                         .mean = features[f].pooling == Pooling::mean,
                         .padded = table.is_padded(),
                         .first_tile = true,
                         .key = key,
                         .use = uses[to_size(key)]++,
                         .column = bound.columns.first(f),
                         .first_code = bound.tables_on_host[to_size(features[f].table)].first_code,
                         .label = bound.labels.data() + label_starts[to_size(f)],
                         .work_before = 0,
                         .work = 0,
                         .scales = stored_rows(table).scales});
    blocks.push_back({bound.columns.first(f), 0});
    bound.most_uses = greater(bound.most_uses, uses[to_size(key)]);
  }
  bound.features = detail::upload(exec, exec.allocator(), described);
  if (!bound.pooled) return bound;

  bound.blocks = detail::upload(exec, exec.allocator(), blocks);
  lay_out_features(exec, described);
  if (!described.empty()) bound.total_work = described.back().work_before + described.back().work;
  bound.tiles = detail::upload(exec, exec.allocator(), described);
  bound.tiles_on_host = std::move(described);
  return bound;
}

inline void require_bound_keys(std::string_view call, const Keys& bound, const Keys& given) {
  if (bound == given) return;
  Index i = 0;
  while (i < lesser(bound.size(), given.size()) && bound[i] == given[i]) ++i;
  const auto name = [i](const Keys& keys) {
    return i < keys.size() ? message("'", keys[i], "'") : std::string("nothing");
  };
  fail<KeyError>(call, ": the batch has ", name(given), " at position ", i,
                 ", but the plan was bound to ", name(bound), " there; bind a plan to these keys");
}

template <class Space>
void require_pooling(std::string_view call, const BoundFeatures<Space>& bound, bool pooled) {
  if (bound.pooled == pooled || bound.features.empty()) return;
  fail<ShapeError>(call, pooled ? ": the features have Pooling::none, which is for sequence_lookup"
                                : ": the features must have Pooling::none");
}

/// What was made for one list of tables may serve another with the same names and shapes.
template <class Space>
void require_same_tables(std::string_view call, const BoundFeatures<Space>& first,
                         const BoundFeatures<Space>& now) {
  if (&first == &now) return;
  if (first.table_names != now.table_names) {
    fail<ShapeError>(call, ": it is for tables ", first.table_names.summary(), ", but was given ",
                     now.table_names.summary());
  }
  for (Index t = 0; t < first.table_names.size(); ++t) {
    const BoundTable &a = first.tables_on_host[to_size(t)], &b = now.tables_on_host[to_size(t)];
    if (a.rows == b.rows && a.dim == b.dim) continue;
    fail<ShapeError>(call, ": table '", now.table_names[t], "' is ", b.rows, " x ", b.dim,
                     ", but was ", a.rows, " x ", a.dim);
  }
}

inline std::size_t find_table(const Keys& names, std::string_view name) {
  if (!names.contains(name)) fail<KeyError>("no table '", name, "' among ", names.summary());
  return to_size(names.position(name));
}

}  // namespace detail
}  // namespace jagged
