// Checkpoints of sharded collections, in the format of the others.
#pragma once

#include <filesystem>
#include <random>

#include <jagged/dist/collections/sharded_optimizer.hpp>
#include <jagged/io/checkpoint/save_checkpoint.hpp>

namespace jagged {
namespace detail {

/// Each save has files of its own, so that it disturbs none of the last one's.
inline std::string shard_file(const std::string& path, Index save, Index rank) {
  return message(path, ".shard-", save, "-", rank);
}

/// Removes the shards of saves to `path` that no manifest in its folder names: those of a replaced
/// checkpoint, unless the user has kept its manifest, and those of saves that were cut short.
JAGGED_DEFERRED void remove_unused_shards(const std::string& path) {
  namespace fs = std::filesystem;
  const std::string folder = folder_of(path);
  std::vector<std::string> shards;
  std::string manifests;
  std::error_code error;
  for (fs::directory_iterator file(folder.empty() ? "." : folder, error), end; file != end;
       file.increment(error)) {
    const std::string name = folder + file->path().filename().string();
    if (name.starts_with(path + ".shard-")) {
      shards.push_back(name);
      continue;
    }
    try {
      manifests += open_safetensors(name).metadata().at(manifest_key);
    } catch (const std::out_of_range&) {  // NOLINT(bugprone-empty-catch): it is no checkpoint
    } catch (const FileError&) {
      if (name == path) return;  // and may yet be readable
    }
  }
  if (error) return;
  for (const std::string& shard : shards) {
    if (manifests.find(shard.substr(path.size()) + '"') == std::string::npos)
      fs::remove(shard, error);
  }
}

template <class Exec>
void save_shards(const Exec& exec, const std::string& given_path,
                 const ShardedParts<SpaceFor<Exec>>& tables,
                 TrainingState<SpaceFor<Exec>>* optimizer,
                 CheckpointExtras<SpaceFor<Exec>>& extras) {
  constexpr std::string_view call = "save_checkpoint";
  const Communicator& comm = *tables.comm;
  const ShardLayout& layout = *tables.layout;
  const std::string path = resolved_path(given_path);
  const Index save = agree(exec, comm, call, "their paths", [&](Proposal& proposal) {
    proposal.shared.add(given_path);
    if (comm.rank() == 0) remove_unused_shards(path);
    std::random_device random;
    proposal.notes.assign(proposal.notes.size(), {Index{random()} << 24 ^ random()});
  })[0][0];
  const auto file_of = [&](Index rank) { return shard_file(path, save, rank); };
  Manifest manifest;
  const auto write_own = [&] {
    require_own(tables, optimizer);
    manifest = begin_manifest(exec, {tables.options.seed, tables.options.bad_ids}, optimizer);
    const auto& held = *tables.local.plan->tables;
    std::vector<NamedArray<SpaceFor<Exec>>> arrays;
    for (std::size_t t = 0; t < layout.configs.size(); ++t) {
      const TableConfig& config = layout.configs[t];
      std::vector<Shard> shards = layout.shards[t];
      // The ranks take turns to save the replicated tables.
      if (layout.plan.tables[t].sharding == Sharding::replicated)
        shards = {shards[t % shards.size()]};
      std::vector<SavedBlock> blocks;
      for (const Shard& shard : shards) {
        blocks.push_back({shard.origin.row, shard.origin.col, shard.rows, shard.cols, "",
                          file_of(shard.rank).substr(folder_of(path).size())});
        if (shard.rank != comm.rank()) continue;
        add_planes(arrays, manifest, config, held[held.names.position(config.name)], optimizer);
      }
      add_table(manifest, config, tables.format, blocks);
    }
    jagged::save_safetensors(exec, file_of(comm.rank()), arrays);
  };
  const auto commit = [&] {
    if (comm.rank() != 0) return;
    for (Index r = 0; r < comm.size(); ++r) {
      if (file_exists(file_of(r))) continue;
      fail<FileError>(file_of(r), ": rank ", r,
                      " wrote it, but it is not here; all ranks must share the folder");
    }
    write_checkpoint(exec, path, manifest, extras);
    remove_unused_shards(path);
  };

  // Only an error that all ranks agree on shows that the manifest is still the old one.
  const auto step = [&](const auto& action) {
    try {
      jagged::on_every_rank(exec, comm, action);
    } catch (const CommunicationError&) {
      throw;
    } catch (const std::exception&) {
      std::remove(file_of(comm.rank()).c_str());
      throw;
    }
  };
  step(write_own);
  step(commit);
}

template <class Exec>
Checkpoint load_shards(const Exec& exec, const std::string& path,
                       const ShardedParts<SpaceFor<Exec>>& tables,
                       TrainingState<SpaceFor<Exec>>* optimizer) {
  std::optional<Checkpoint> checkpoint;
  agree(exec, *tables.comm, "load_checkpoint", "the checkpoints that they found",
        [&](Proposal& proposal) {
          const SavedPlanes& saved = *Access::parts(checkpoint.emplace(path));
          require_own(tables, optimizer);
          require_saved(saved, tables.layout->configs, tables.format, optimizer);
          proposal.shared.add(saved.main.metadata().at(manifest_key));
        });
  jagged::on_every_rank(exec, *tables.comm, [&] {
    load_planes(exec, *Access::parts(*checkpoint), *tables.local.plan->tables, optimizer);
  });
  return *checkpoint;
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
  detail::save_shards(exec, path, *detail::Access::parts(tables),
                      detail::Access::parts(optimizer).get(), extras);
}

template <class T, class Space, ExecutorFor<Space> Exec>
void save_checkpoint(const Exec& exec, const std::string& path,
                     const detail::ShardedTables<T, Space>& tables,
                     detail::ExtrasFor<Space> extras = {}) {
  detail::save_shards(exec, path, *detail::Access::parts(tables), nullptr, extras);
}

/// Loads a checkpoint that any plan on any number of ranks has saved, as for an unsharded
/// collection, and returns it. Each rank reads its shards, or none changes. Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec, class... Rule>
Checkpoint load_checkpoint(const Exec& exec, const std::string& path,
                           detail::ShardedTables<T, Space>& tables,
                           ShardedOptimizer<Rule, Space>&... optimizer) {
  return detail::load_shards(exec, path, *detail::Access::parts(tables),
                             detail::state_if_any<Space>(optimizer...));
}

/// `load_state_dict` into each rank's shards. Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec>
void load_state_dict(const Exec& exec, const ArrayFile& file,
                     detail::ShardedTables<T, Space>& tables,
                     const StateDictOptions& options = {}) {
  std::vector<Table<>> stored;
  std::optional<detail::TableCopier<T>> copier;
  jagged::on_every_rank(exec, tables.communicator(), [&] {
    stored = state_dict_tables(file, tables.configs(), options);
    copier.emplace(stored);
  });
  jagged::on_every_rank(exec, tables.communicator(), [&] {
    for (const Table<>& table : stored) {
      const auto shard = tables.shard(table.name());
      if (shard) copier->copy(exec, table, tables.weights(table.name()), shard->origin);
    }
  });
}

}  // namespace jagged
