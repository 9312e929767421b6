// Checkpoints of sharded collections, in the format of the others.
#pragma once

#include <jagged/dist/collections/sharded_optimizer.hpp>
#include <jagged/dist/comm/detail/host_gather.hpp>
#include <jagged/io/checkpoint/checkpoint.hpp>
#include <jagged/io/checkpoint/save_checkpoint.hpp>
#include <jagged/io/checkpoint/state_dict.hpp>

namespace jagged {
namespace detail {

/// The clock and the steps of each table's id map, from the rank that has its first shard.
template <class Exec>
std::vector<Index> gather_clocks(const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables) {
  const ShardLayout& layout = *tables.layout;
  if (!layout.has_maps) return {};
  return sum_over_ranks(exec, *tables.comm, "save_checkpoint", [&](Fingerprint& /*shared*/) {
    std::vector<Index> clocks;
    for (std::size_t t = 0; t < layout.configs.size(); ++t) {
      SavedClock own;
      if (layout.shards[t].front().rank == tables.comm->rank())
        own = read_clock(
            exec, (*tables.local.plan->tables)[tables.local.position(layout.configs[t].name)]);
      clocks.insert(clocks.end(), {own.clock, own.steps});
    }
    return clocks;
  });
}

template <class Exec>
void save_shards(const Exec& exec, const std::string& given_path,
                 const ShardedParts<SpaceFor<Exec>>& tables,
                 TrainingState<SpaceFor<Exec>>* optimizer,
                 CheckpointExtras<SpaceFor<Exec>>& extras) {
  constexpr std::string_view call = "save_checkpoint";
  const Communicator& comm = *tables.comm;
  const ShardLayout& layout = *tables.layout;
  std::string path;
  std::optional<AtomicFile> marker;
  const Note first = agree(exec, comm, call, "their paths", [&](Proposal& proposal) {
    proposal.shared.add(given_path);
    path = resolved_path(given_path);
    if (comm.rank() != 0) return;
    remove_unused_shards(path);
    const Index number = new_save_number();
    marker.emplace(message(shard_stem(path, number), marker_rank));
    proposal.tell_all(number, new_run());
  })[0];
  const Index save = first[0];
  const std::vector<Index> clocks = gather_clocks(exec, tables);
  const auto file_of = [&](Index rank) { return message(shard_stem(path, save), rank); };

  Manifest manifest;
  const auto write_own = [&] {
    const auto& held = *tables.local.plan->tables;
    Lineage lineage;  // first, as it must move on every rank
    if (tables.options.track_changes) lineage = end_version(exec, held, tables.lineage, first[1]);
    require_own(tables, optimizer);
    manifest = begin_manifest(exec, {tables.options.seed, tables.options.bad_ids}, layout.configs,
                              tables.format, optimizer);
    manifest.lineage = lineage;
    manifest.shards = shard_stem(path, save).substr(folder_of(path).size());
    std::vector<NamedArray<SpaceFor<Exec>>> arrays;
    for (std::size_t t = 0; t < layout.configs.size(); ++t) {
      SavedTable& saved = manifest.tables[t];
      saved.by_columns = layout.plan.tables[t].sharding == Sharding::column_wise;
      if (saved.config.id_map) saved.clock = {clocks[2 * t], clocks[2 * t + 1]};
      for (const Shard& shard : shards_to_save(layout, t)) {
        saved.add_rank(shard.rank);
        if (shard.rank != comm.rank()) continue;
        add_planes(exec, arrays, saved, held, tables.local.position(saved.config.name), optimizer);
      }
    }
    write_safetensors(exec, file_of(comm.rank()), arrays,
                      {{shard_key, message(shard_stem("", save), comm.rank())}},
                      /*with_checksums=*/true);
  };
  const auto find_all = [&] {
    for (Index r = 0; comm.rank() == 0 && r < comm.size(); ++r) {
      if (file_exists(file_of(r))) continue;
      fail<FileError>(file_of(r), ": rank ", r,
                      " wrote it, but it is not here; all ranks must share the folder");
    }
  };
  try {
    agree_on_success(exec, comm, call, write_own);
    agree_on_success(exec, comm, call, find_all);
  } catch (const CommunicationError&) {
    throw;  // the others may have gone on
  } catch (const Agreed&) {
    std::error_code ignored;
    std::filesystem::remove(to_path(file_of(comm.rank())), ignored);
    throw;
  }

  // Any rank may fail in this round after the manifest has been replaced. So from here on, only
  // the manifest says which shards may go.
  agree_on_success(exec, comm, call, [&] {
    if (comm.rank() != 0) return;
    const auto end = [&] { marker.reset(), remove_unused_shards(path); };
    try {
      write_checkpoint(exec, path, manifest, extras);
    } catch (const std::exception&) {
      end();
      throw;
    }
    end();
  });
}

template <class Exec>
Checkpoint load_shards(const Exec& exec, const std::string& path,
                       const ShardedParts<SpaceFor<Exec>>& tables,
                       TrainingState<SpaceFor<Exec>>* optimizer, LoadOptions options) {
  constexpr std::string_view call = "load_checkpoint";
  const auto& held = *tables.local.plan->tables;
  SharedPlanes saved;
  Index seen = 0;
  const auto open_own = [&](Proposal& proposal) {
    require_own(tables, optimizer);
    saved = open_planes(path, [&](const SavedPlanes<>& found) {
      require_saved(found, tables.layout->configs, tables.format,
                    optimizer != nullptr ? &optimizer->rules : nullptr, options.allow_growth);
      for (const auto& load : table_loads(found, held, optimizer))
        load.for_pieces(found, [](const auto&... /*opened*/) {});
    });
    Fingerprint contents;
    for (const auto& entry : saved->main.metadata()) contents.add(entry.second);
    const auto now = static_cast<Index>(contents.value());
    proposal.tell_all(std::exchange(seen, now) != now, now);
  };
  // A save may come between two ranks. They open it again, for as long as any finds it changed.
  while (true) {
    const std::vector<Note> notes = agree(exec, *tables.comm, call, "", open_own);
    const auto other = std::find_if(notes.begin(), notes.end(),
                                    [&](const Note& note) { return note[1] != notes[0][1]; });
    if (other == notes.end()) break;
    if (any_says_so(notes)) continue;
    fail<AgreedError<ShapeError>>(call, ": ranks 0 and ", other - notes.begin(),
                                  " differ in the checkpoints that they found");
  }
  std::optional<PlaneLoader<SpaceFor<Exec>>> loader;
  agree_on_success(exec, *tables.comm, call,
                   [&] { loader.emplace(exec, *saved, held, optimizer); });
  tables.lineage.run = 0;
  agree_on_success(exec, *tables.comm, call, [&] { loader->run(exec); });
  return Checkpoint(saved);
}

}  // namespace detail

/// Every rank writes its shards to `<path>.shard-<save>-<rank>`; then rank 0 replaces `path` with
/// the manifest and its `extras`, and removes the last save's shards. So whichever rank dies, and
/// when, `path` names a whole checkpoint. The ranks must share the folder. Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec, class Rule>
void save_checkpoint(const Exec& exec, const std::string& path,
                     const detail::ShardedTables<T, Space>& tables,
                     const ShardedOptimizer<Rule, Space>& optimizer,
                     detail::ExtrasFor<Space> extras = {}) {
  detail::collectively([&] {
    detail::save_shards(exec, path, *detail::Access::parts(tables),
                        detail::Access::parts(optimizer).get(), extras);
  });
}

template <class T, class Space, ExecutorFor<Space> Exec>
void save_checkpoint(const Exec& exec, const std::string& path,
                     const detail::ShardedTables<T, Space>& tables,
                     detail::ExtrasFor<Space> extras = {}) {
  detail::collectively(
      [&] { detail::save_shards(exec, path, *detail::Access::parts(tables), nullptr, extras); });
}

/// Loads a checkpoint that any plan on any number of ranks has saved, as for an unsharded
/// collection, and returns it. Each rank reads its shards, or none changes. Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec, class Rule>
Checkpoint load_checkpoint(const Exec& exec, const std::string& path,
                           detail::ShardedTables<T, Space>& tables,
                           ShardedOptimizer<Rule, Space>& optimizer, LoadOptions options = {}) {
  return detail::collectively([&] {
    return detail::load_shards(exec, path, *detail::Access::parts(tables),
                               detail::Access::parts(optimizer).get(), options);
  });
}

template <class T, class Space, ExecutorFor<Space> Exec>
Checkpoint load_checkpoint(const Exec& exec, const std::string& path,
                           detail::ShardedTables<T, Space>& tables, LoadOptions options = {}) {
  return detail::collectively([&] {
    return detail::load_shards(exec, path, *detail::Access::parts(tables), nullptr, options);
  });
}

/// `load_state_dict` into each rank's shards. Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec>
void load_state_dict(const Exec& exec, const ArrayFile& file,
                     detail::ShardedTables<T, Space>& tables,
                     const StateDictOptions& options = {}) {
  std::vector<Table<>> stored;
  std::optional<detail::TableCopier<T>> copier;
  jagged::on_every_rank(exec, tables.communicator(), [&] {
    stored = detail::stored_tables(file, tables.configs(), options, format_of<T>);
    copier.emplace(stored);
    for (const Table<>& table : stored) {
      const auto shard = tables.shard(table.name());
      if (shard) copier->check(table, {shard->origin, shard->rows, shard->cols});
      if (shard) detail::check_stored_map(file, table);
    }
    detail::flush_caches(exec, detail::Access::parts(tables)->local.plan->tables->caches,
                         /*written=*/true);
  });
  const auto& parts = *detail::Access::parts(tables);
  parts.lineage.run = 0;
  jagged::on_every_rank(exec, tables.communicator(), [&] {
    for (const Table<>& table : stored) {
      const Index t = parts.local.position(table.name());
      if (t < 0) continue;
      const TableView<Space> shard = (*parts.local.plan->tables)[t].flushed(exec);
      copier->copy(exec, table, detail::weights_of<T>(shard), shard.origin());
      detail::load_slots(exec, table, shard);
    }
  });
}

}  // namespace jagged
