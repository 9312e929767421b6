// What binding features to tables and keys produces.
#pragma once

#include <jagged/backend/args/update.hpp>
#include <jagged/lookup/feature.hpp>
#include <jagged/tables/detail/table_set.hpp>
#include <jagged/tensor/keyed_tensor.hpp>

namespace jagged::detail {

/// A LookupPlan's contents. Immutable, so that threads can share them.
template <class Space>
struct BoundPlan {
  SharedTables<Space> tables;
  Keys batch_keys;
  KeyedColumns columns;
  BadIds bad_ids = BadIds::error;
  bool pooled = true;
  bool has_means = false;
  Index widest = 0;             // of the features
  Index most_uses = 0;          // of one key
  Buffer<Index> key_positions;  // of each feature
  Buffer<char, Space> labels;
  Buffer<BoundFeature, Space> features;
  /// If any feature's table has an id map, [use][key]: that table, or -1.
  Buffer<std::int32_t, Space> mapped_tables;
  /// If any table has a cache or is on disk, [use][key]: the feature, if its table does, is or has
  /// an id map; or -1.
  Buffer<std::int32_t, Space> indirect_features;
  /// One for each feature, if any is special; and what then stands in for its rows.
  Buffer<SpecialFeature, Space> special;
  Buffer<CopyUnit, Space> zeros;
  Index num_special = 0;
  Index widest_special = 0;
  Index widest_max = 0;  // of the features that take a maximum
  /// If any does, the sum of their widths before each feature, and in all.
  Buffer<Index> max_columns;
  Buffer<Index, Space> uploaded_max_columns;

  // The features as a lookup's kernels see them: with caches for tables, and for pooling, as the
  // back end cuts them. And where each lies in a sample's row.
  Buffer<BoundFeature> tiles;
  Buffer<BoundFeature, Space> uploaded_tiles;
  Buffer<GradientBlock, Space> blocks;
  mutable OrderGuard<Space> order;  // that of its tables

  Index key_of(Index feature) const { return key_positions[feature]; }
};

template <class Space>
using SharedPlan = Shared<const BoundPlan<Space>>;

/// The `contains` of some Formats.
using FormatFilter = bool (*)(Format);

template <class Space>
void check_feature(const Feature& feature, const TableSet<Space>& tables, const Keys& keys,
                   FormatFilter has_kernel) {
  if (!in_range(feature.table, tables.size())) {
    fail<IndexError>("LookupPlan: key '", feature.key, "' asks for table ", feature.table, " of ",
                     tables.size());
  }
  const TableView<Space>& table = tables[feature.table];
  const std::string& name = tables.names[feature.table];
  if (!keys.contains(feature.key)) {
    fail<KeyError>("LookupPlan: table '", name, "' needs key '", feature.key,
                   "', but the batch has ", keys.summary());
  }
  if (!has_kernel(table.format())) {
    fail<ShapeError>(
        "LookupPlan: table '", name, "' is ", to_string(table.format()),
        ", which is not among the plan's Formats; LookupPlan<AllFormats, Space> has all");
  }
  if (!table.has_id_map()) check_padding_id(name, table.padding_id(), table.rows());
  if (table.dim() < 1 || table.dim() > INT32_MAX) {
    fail<ShapeError>("LookupPlan: table '", name, "' has width ", table.dim(),
                     ", but needs from 1 to ", INT32_MAX);
  }
}

/// Pooled and sequence features cannot share an output, nor can sequences of different widths.
JAGGED_DEFERRED void check_pooling(const Feature& first, Index first_width, const Feature& other,
                                   Index other_width) {
  if ((first.pooling == Pooling::none) != (other.pooling == Pooling::none)) {
    fail<ShapeError>("LookupPlan: only one of keys '", first.key, "' and '", other.key,
                     "' is pooled; sequences need a plan of their own");
  }
  if (first.pooling == Pooling::none && first_width != other_width) {
    fail<ShapeError>("LookupPlan: the sequences of keys '", first.key, "' and '", other.key,
                     "' have widths ", first_width, " and ", other_width,
                     "; each width needs a plan or collection of its own");
  }
}

/// Checks the features, finds their keys and their columns, and describes them to the kernels.
template <class Space>
JAGGED_SMALL Buffer<BoundFeature> match_features(Span<const Feature> features,
                                                 FormatFilter has_kernel, BoundPlan<Space>& plan) {
  compile_for_size();
  const TableSet<Space>& tables = *plan.tables;
  auto described = host_table<BoundFeature>(features.size());
  auto widths = host_table<Index>(features.size()),
       uses = host_table<Index>(plan.batch_keys.size());
  for (Index& count : uses) count = 0;
  plan.key_positions = host_table<Index>(features.size());
  for (Index f = 0, column = 0; f < features.size(); column += widths[f++]) {
    const Feature& feature = features[f];
    check_feature(feature, tables, plan.batch_keys, has_kernel);
    const TableView<Space>& table = tables[feature.table];
    widths[f] = table.dim();
    check_pooling(features[0], widths[0], feature, widths[f]);
    const Index key = plan.key_positions[f] = plan.batch_keys.position(feature.key);
    described[f] = BoundFeature{.table = tables.bound[feature.table].weights,
                                .rows = table.rows(),
                                .row_stride = table.row_bytes(),
                                .dim = static_cast<std::int32_t>(table.dim()),
                                .format = table.format(),
                                .mean = feature.pooling == Pooling::mean,
                                .padded = table.is_padded(),
                                .first_tile = true,
                                .key = key,
                                .use = static_cast<std::int32_t>(uses[key]++),
                                .number = static_cast<std::int32_t>(f),
                                .column = column,
                                .first_serial = tables.first_serial(feature.table),
                                .label = nullptr,
                                .work_before = 0,
                                .work = 0,
                                .scales = Access::parts(table).scales,
                                .mapped = table.has_id_map(),
                                .table_number = static_cast<std::int32_t>(feature.table)};
    plan.most_uses = greater(plan.most_uses, uses[key]);
    plan.widest = greater(plan.widest, widths[f]);
    plan.pooled = feature.pooling != Pooling::none;
    plan.has_means |= described[f].mean;
  }
  NameList<> names(features.size());
  for (Index f = 0; f < features.size(); ++f) {
    const Feature& feature = features[f];
    if (feature.name.empty() && uses[plan.key_of(f)] > 1) {
      names.add({feature.key, "@", tables.names[feature.table]});
    } else {
      names.add({feature.name.empty() ? feature.key : feature.name});
    }
  }
  plan.columns = {names.finish(), widths};
  return described;
}

/// Gives each feature the text that begins a kernel's errors.
template <class Exec, class Space>
JAGGED_NOINLINE void label_features(const Exec& exec, Span<const Feature> features,
                                    Span<BoundFeature> described, BoundPlan<Space>& plan) {
  std::string labels;
  auto starts = host_table<Index>(features.size());
  for (Index f = 0; f < features.size(); ++f) {
    starts[f] = std::ssize(labels);
    add_label(labels, {"lookup of key '", features[f].key, "' in table '",
                       plan.tables->names[features[f].table], "'"});
  }
  keep_table(exec, labels, plan.labels);
  for (Index f = 0; f < features.size(); ++f) described[f].label = plan.labels.data() + starts[f];
}

/// Fills a plan's `mapped_tables` and `indirect_features`.
template <class Exec, class Space>
void list_by_use(const Exec& exec, Span<const BoundFeature> described, BoundPlan<Space>& plan) {
  const auto is_far = [&](const BoundFeature& feature) {
    const TableView<Space>& table = (*plan.tables)[feature.table_number];
    return table.has_cache() || table.placement() == Placement::disk;
  };
  for (const bool of_maps : {true, false}) {
    bool needed = false;
    for (const BoundFeature& feature : described)
      needed |= of_maps ? feature.mapped : is_far(feature);
    if (!needed) continue;
    auto entries = host_table<std::int32_t>(plan.most_uses * plan.batch_keys.size());
    for (std::int32_t& entry : entries) entry = -1;
    for (const BoundFeature& feature : described) {
      if (!feature.mapped && (of_maps || !is_far(feature))) continue;
      entries[feature.use * plan.batch_keys.size() + feature.key] =
          of_maps ? feature.table_number : static_cast<std::int32_t>(&feature - described.data());
    }
    keep_table(exec, entries, of_maps ? plan.mapped_tables : plan.indirect_features);
  }
}

/// Lists the special features. For pooling, their stand-ins then come last in `described`.
template <class Exec, class Space>
JAGGED_SMALL void set_special_features_apart(const Exec& exec, Span<const Feature> features,
                                             Span<BoundFeature> described, BoundPlan<Space>& plan) {
  compile_for_size();
  auto special = host_table<SpecialFeature>(features.size());
  for (BoundFeature& feature : described) {
    const TableView<Space>& table = (*plan.tables)[feature.table_number];
    const SpecialFeature& own = special[feature.number] = {
        {feature.table, feature.row_stride, feature.format, feature.scales},
        feature.dim,
        features[feature.number].pooling == Pooling::max,
        table.has_id_map(),
        table.padding_id()};
    if (!own.is_special()) continue;
    ++plan.num_special;
    plan.widest_special = greater<Index>(plan.widest_special, own.dim);
    if (own.takes_max) plan.widest_max = greater<Index>(plan.widest_max, own.dim);
    if (!plan.pooled) continue;
    if (plan.zeros.empty()) keep_table(exec, List<CopyUnit>{CopyUnit{}}, plan.zeros);
    const std::byte* const zeros = bytes_of(plan.zeros.data());
    feature.table = zeros, feature.row_stride = 0, feature.scales = {zeros, zeros};
    feature.dim = lesser<std::int32_t>(feature.dim, sizeof(CopyUnit) / sizeof(float));
  }
  if (plan.num_special == 0) return;
  keep_table(exec, special, plan.special);
  if (plan.widest_max > 0) {
    Buffer<Index>& columns = plan.max_columns = host_table<Index>(features.size() + 1);
    columns[0] = 0;
    for (Index f = 0; f < features.size(); ++f)
      columns[f + 1] = columns[f] + (special[f].takes_max ? special[f].dim : 0);
    keep_table(exec, columns, plan.uploaded_max_columns);
  }
  if (!plan.pooled) return;
  Index next[] = {0, described.size() - plan.num_special};
  for (const BoundFeature& feature : Buffer<BoundFeature>(described))
    described[next[special[feature.number].is_special() ? 1 : 0]++] = feature;
}

template <class Exec>
JAGGED_SMALL SharedPlan<SpaceFor<Exec>> bind_plan(const Exec& exec,
                                                  const SharedTables<SpaceFor<Exec>>& tables,
                                                  Span<const Feature> features, const Keys& keys,
                                                  BadIds bad_ids, FormatFilter has_kernel) {
  compile_for_size();
  auto plan = share<BoundPlan<SpaceFor<Exec>>>();
  plan->tables = tables;
  plan->batch_keys = keys;
  plan->bad_ids = bad_ids;
  Buffer<BoundFeature> described = match_features(features, has_kernel, *plan);
  label_features(exec, features, described, *plan);
  keep_table(exec, described, plan->features);
  list_by_use(exec, described, *plan);
  for (BoundFeature& feature : described) {
    if (const BoundCache* const cache = tables->caches.of(feature.table_number))
      feature.rows = cache->slots, feature.mapped = true;
  }
  set_special_features_apart(exec, features, described.view(), *plan);
  if (!plan->pooled) {
    if (!tables->caches.empty()) keep_table(exec, described, plan->uploaded_tiles);
    return plan;
  }
  auto blocks = host_table<GradientBlock>(features.size());
  for (const BoundFeature& feature : described) blocks[feature.number] = {feature.column, 0};
  keep_table(exec, blocks, plan->blocks);
  plan->tiles = lay_out_features(exec, std::move(described));
  keep_table(exec, plan->tiles, plan->uploaded_tiles);
  return plan;
}

/// Binds a new set of tables, with a log for each maximum over rows that can be trained.
template <class Exec>
JAGGED_NOINLINE SharedPlan<SpaceFor<Exec>> bind_views(
    const Exec& exec, std::vector<TableView<SpaceFor<Exec>>>&& views, Span<const Feature> features,
    const Keys& keys, BadIds bad_ids, FormatFilter has_kernel) {
  using Space = SpaceFor<Exec>;
  auto made = make_table_set(exec, std::move(views));
  TableSet<Space>& tables = *made;
  auto plan = bind_plan(exec, std::move(made), features, keys, bad_ids, has_kernel);
  for (Index f = 0; f < features.size(); ++f) {
    const TableView<Space>& table = tables[features[f].table];
    if (features[f].pooling != Pooling::max || table.rows() == 0) continue;
    if (!tables.winner_logs) tables.winner_logs = share<WinnerLogs<Space>>(features.size());
    tables.winner_logs->each[f] = WinnerLog<Space>::acquire(
        exec, Access::parts(table).data, table.dim(), features[f].key, table.is_writable());
  }
  return plan;
}

JAGGED_DEFERRED [[noreturn]] JAGGED_COLD void refuse_keys(std::string_view call, const Keys& bound,
                                                          const Keys& given) {
  Index i = 0;
  while (i < lesser(bound.size(), given.size()) && bound[i] == given[i]) ++i;
  const auto name = [i](const Keys& keys) {
    return i < keys.size() ? message("'", keys[i], "'") : message("nothing");
  };
  fail<KeyError>(call, ": the batch has ", name(given), " at position ", i,
                 ", but the plan was bound to ", name(bound), " there; bind a plan to these keys");
}

template <class Space>
void require_keys(std::string_view call, const BoundPlan<Space>& plan, const Keys& given) {
  if (plan.batch_keys != given) refuse_keys(call, plan.batch_keys, given);
}

template <class Space>
void require_pooling(std::string_view call, const BoundPlan<Space>& plan, bool pooled) {
  if (plan.pooled == pooled || plan.features.empty()) return;
  fail<ShapeError>(call, pooled ? ": the features have Pooling::none, which is for sequence_lookup"
                                : ": the features must have Pooling::none");
}

}  // namespace jagged::detail
