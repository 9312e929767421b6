// Saves the rows that have changed, for servers.
#pragma once

#include <jagged/io/checkpoint/detail/lineage.hpp>
#include <jagged/io/deltas/detail/delta_file.hpp>

namespace jagged {

/// What `save_delta` may be told.
struct DeltaOptions {
  /// The format of the rows: one for all tables, or one each. By default, that of the tables. A
  /// server takes those, or rows that are already in its own format.
  std::vector<Quantization> quantization = {};
};

namespace detail {

JAGGED_DEFERRED void check_delta(const std::vector<TableConfig>& configs, bool track_changes,
                                 const Lineage& lineage, Index since, const DeltaOptions& options) {
  if (!track_changes) fail<ShapeError>("save_delta: the collection's options lack track_changes");
  if (lineage.run == 0) {
    fail<ShapeError>(
        "save_delta: no server can have these tables, as no checkpoint has been saved ",
        "since they were made, loaded or grown");
  }
  if (since < 1 || since > lineage.version) {
    fail<IndexError>("save_delta: there is no version ", since, "; the last one saved is ",
                     lineage.version);
  }
  const auto& formats = options.quantization;
  if (formats.empty()) return;
  require_one_or_each("save_delta", std::ssize(formats), std::ssize(configs));
  for (std::size_t t = 0; t < configs.size(); ++t)
    check_quantization(configs[t].name, formats[formats.size() == 1 ? 0 : t], configs[t].dim);
}

template <class Exec>
Index save_whole_delta(const Exec& exec, const std::string& path,
                       const CollectionParts<SpaceFor<Exec>>& collection, Format format,
                       Index since, const DeltaOptions& options) {
  check_delta(collection.configs, collection.options.track_changes, collection.lineage, since,
              options);
  const auto& tables = *collection.plan->tables;
  const Lineage now = end_version(exec, tables, collection.lineage, 0);
  std::vector<ChangedRows> changes;
  for (const auto& table : tables.views) changes.push_back(read_changed_rows(exec, table, since));
  write_delta(exec, path, {now.run, since, now.version}, collection.configs, format, changes,
              options.quantization);
  return now.version;
}

}  // namespace detail

/// Saves, atomically, each row that a step, `admit` or `expire` has changed since a version, with
/// its id. Returns the new version, to which it takes a LiveTables that has `since` or a later one.
/// `since` is the `saved_version()` after a checkpoint, or what an earlier call returned. What you
/// write through `weights()` is not noticed. Waits.
///
/// @throws ShapeError without `track_changes` or a checkpoint; IndexError if there is no such
///         version; FileError; ValueError for a row that cannot be quantized.
template <Floating T, class Space, ExecutorFor<Space> Exec>
Index save_delta(const Exec& exec, const std::string& path,
                 const detail::Collection<T, Space>& tables, Index since,
                 const DeltaOptions& options = {}) {
  return detail::save_whole_delta(exec, path, *detail::Access::parts(tables), format_of<T>, since,
                                  options);
}

}  // namespace jagged
