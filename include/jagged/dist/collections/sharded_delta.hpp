// Deltas of sharded collections, in the format of the others.
#pragma once

#include <jagged/dist/collections/sharded_tables.hpp>
#include <jagged/dist/comm/detail/host_gather.hpp>
#include <jagged/io/deltas/save_delta.hpp>

namespace jagged {
namespace detail {

/// Appends a count, and then each plane.
inline void pack_changes(ChangedRows changed, std::string& bytes) {
  const Index count = changed.rows.size();
  bytes.append(reinterpret_cast<const char*>(&count), sizeof count);
  for (const Plane<Host>& plane : changed.planes())
    bytes += text_of({plane.data(), plane.rows() * plane.cols()});
}

/// Puts a table's together from what each rank has packed, and moves past it. Shards of rows follow
/// each other, and those of columns all have the same rows.
JAGGED_DEFERRED ChangedRows join_changes(const ShardLayout& layout, std::size_t t, Index element,
                                         std::vector<const char*>& next) {
  const std::vector<Shard> shards = shards_to_save(layout, t);
  const auto count_of = [&](const Shard& shard) {
    return load_unaligned<Index>(next[to_size(shard.rank)]);
  };
  Index total = 0;
  for (const Shard& shard : shards) total += shard.origin.col == 0 ? count_of(shard) : 0;
  const TableConfig& config = layout.configs[t];
  ChangedRows joined(total, config.dim * element, config.id_map.has_value());
  Index first = 0;
  for (const Shard& shard : shards) {
    const Index count = count_of(shard);
    const char*& from = next[to_size(shard.rank)] += sizeof count;
    if (shard.origin.col > 0) first = 0;
    auto planes = joined.planes();
    planes.back() = planes.back().block(0, shard.origin.col * element, total, shard.cols * element);
    for (const Plane<Host>& plane : planes) {
      const Plane<Host> to = plane.block(first, 0, count, plane.cols());
      for (Index r = 0; r < count && !to.empty(); ++r, from += to.cols())
        std::memcpy(&to(r, 0), from, to_size(to.cols()));
    }
    first += count;
  }
  return joined;
}

template <class Exec>
Index save_sharded_delta(const Exec& exec, const std::string& path,
                         const ShardedParts<SpaceFor<Exec>>& tables, Index since,
                         const DeltaOptions& options) {
  constexpr std::string_view call = "save_delta";
  const Communicator& comm = *tables.comm;
  const ShardLayout& layout = *tables.layout;
  const auto& held = *tables.local.plan->tables;
  agree(exec, comm, call, "their collection or version", [&](Proposal& proposal) {
    check_delta(layout.configs, tables.options.track_changes, tables.lineage, since, options);
    proposal.shared.add(tables.identity, since);
  });
  const auto packed = gather_bytes(exec, comm, call, Gatherer::first_rank, [&](Fingerprint&) {
    end_version(exec, held, tables.lineage, 0);
    std::string bytes;
    for (std::size_t t = 0; t < layout.configs.size(); ++t) {
      for (const Shard& shard : shards_to_save(layout, t)) {
        if (shard.rank != comm.rank()) continue;
        const auto& table = held[tables.local.position(layout.configs[t].name)];
        pack_changes(read_changed_rows(exec, table, since), bytes);
      }
    }
    return bytes;
  });
  agree_on_success(exec, comm, call, [&] {
    if (comm.rank() != 0) return;
    std::vector<const char*> next;
    for (const std::string& bytes : packed) next.push_back(bytes.data());
    std::vector<ChangedRows> changes;
    for (std::size_t t = 0; t < layout.configs.size(); ++t)
      changes.push_back(join_changes(layout, t, element_bytes(tables.format), next));
    write_delta(exec, path, {tables.lineage.run, since, tables.lineage.version}, layout.configs,
                tables.format, changes, options.quantization);
  });
  return tables.lineage.version;
}

}  // namespace detail

/// As for an unsharded collection. Rank 0 gathers the rows, and writes the one file that a single
/// process would. Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec>
Index save_delta(const Exec& exec, const std::string& path,
                 const detail::ShardedTables<T, Space>& tables, Index since,
                 const DeltaOptions& options = {}) {
  return detail::collectively([&] {
    return detail::save_sharded_delta(exec, path, *detail::Access::parts(tables), since, options);
  });
}

}  // namespace jagged
