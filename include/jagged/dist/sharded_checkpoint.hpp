// Checkpoints of sharded collections, in the format of the others.
#pragma once

#include <filesystem>
#include <optional>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include <jagged/dist/sharded_optimizer.hpp>
#include <jagged/io/save_checkpoint.hpp>

namespace jagged {
namespace detail {

/// Each save has files of its own, so that it disturbs none of the last one's.
inline std::string shard_file(const std::string& path, Index save, Index rank) {
  return message(path, ".shard-", save, "-", rank);
}

/// Removes the shards of saves to `path` that no manifest in its folder names: those of a replaced
/// checkpoint, unless the user has kept its manifest, and those of saves that were cut short.
inline void remove_unused_shards(const std::string& path) {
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

/// `describe()` gives the optimizer, if any, and `state(table, which)` the planes after the first.
template <class Exec, class T, class Space, class Describe, class State>
void save_shards(const Exec& exec, const std::string& given_path,
                 const ShardedTables<T, Space>& tables, const Describe& describe,
                 const State& state, CheckpointExtras<Space> extras) {
  constexpr std::string_view call = "save_checkpoint";
  const Communicator& comm = tables.communicator();
  const std::string path = resolved_path(given_path);
  const Index save = agree(exec, comm, call, "their paths", [&](Proposal& proposal) {
    proposal.shared.add(given_path);
    if (comm.rank() == 0) remove_unused_shards(path);
    std::random_device random;
    proposal.notes.assign(proposal.notes.size(), {Index{random()} << 24 ^ random()});
  })[0][0];
  const auto file_of = [&](Index rank) { return shard_file(path, save, rank); };
  Manifest manifest{{tables.options().seed, tables.options().bad_ids}, {}, {}};

  const auto write_own = [&] {
    manifest.optimizer = describe();
    std::vector<NamedArray<Space>> arrays;
    for (const TableConfig& config : tables.configs()) {
      const TablePlan& entry = tables.plan().tables[manifest.tables.size()];
      std::vector<Shard> shards = shards_of(tables.plan(), entry, config);
      if (entry.sharding == Sharding::replicated)
        shards = {shards[manifest.tables.size() % shards.size()]};
      SavedTable table{config, format_of<T>,
                       std::vector<std::vector<SavedBlock>>(to_size(manifest.planes()))};
      for (Index plane = 0; plane < manifest.planes(); ++plane) {
        const std::string name = plane_name(config, plane);
        for (const Shard& shard : shards) {
          table.planes[to_size(plane)].push_back(
              {shard.origin.row, shard.origin.col, shard.rows,
               lesser(shard.cols, manifest.plane_cols(table, plane)), name,
               file_of(shard.rank).substr(folder_of(path).size())});
          if (shard.rank != comm.rank()) continue;
          arrays.push_back(plane == 0 ? NamedArray<Space>(name, tables.weights(config.name))
                                      : NamedArray<Space>(name, state(config.name, plane - 1)));
        }
      }
      manifest.tables.push_back(std::move(table));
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
    write_checkpoint(exec, path, manifest, std::move(extras));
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

template <class Exec, class T, class Space, class Check, class More>
Checkpoint load_shards(const Exec& exec, const std::string& path, ShardedTables<T, Space>& tables,
                       const Check& check, const More& more) {
  std::optional<Checkpoint> checkpoint;
  agree(exec, tables.communicator(), "load_checkpoint", "the checkpoints that they found",
        [&](Proposal& proposal) {
          const SavedPlanes& saved = saved_planes(checkpoint.emplace(path));
          saved.require_tables(tables.configs(), format_of<T>);
          check(saved);
          proposal.shared.add(saved.main_file().metadata().at(manifest_key));
        });
  jagged::on_every_rank(exec, tables.communicator(), [&] {
    more(saved_planes(*checkpoint));
    for (const TableConfig& config : tables.configs()) {
      const auto shard = tables.shard(config.name);
      if (shard)
        saved_planes(*checkpoint)
            .read(exec, config.name, 0, shard->origin, tables.weights(config.name));
    }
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
  const auto describe = [&] {
    require_tables(optimizer, tables);
    detail::SavedOptimizer saved = detail::describe_optimizer(exec, local_optimizers(optimizer)[0]);
    saved.options = optimizer.options();
    return saved;
  };
  const auto state = [&](const std::string& table, Index which) {
    return optimizer.state(table, which);
  };
  detail::save_shards(exec, path, tables, describe, state, std::move(extras));
}

template <class T, class Space, ExecutorFor<Space> Exec>
void save_checkpoint(const Exec& exec, const std::string& path,
                     const detail::ShardedTables<T, Space>& tables,
                     detail::ExtrasFor<Space> extras = {}) {
  const auto no_state = [](const std::string&, Index) { return MatrixView<const float, Space>(); };
  detail::save_shards(exec, path, tables, [] { return std::nullopt; }, no_state, std::move(extras));
}

/// Loads a checkpoint that any plan on any number of ranks has saved, as for an unsharded
/// collection, and returns it. Each rank reads only its shards. If one rank cannot, none changes.
/// Collective; waits.
template <class T, class Space, ExecutorFor<Space> Exec, class Rule>
Checkpoint load_checkpoint(const Exec& exec, const std::string& path,
                           detail::ShardedTables<T, Space>& tables,
                           ShardedOptimizer<Rule, Space>& optimizer) {
  const auto check = [&](const detail::SavedPlanes& saved) {
    require_tables(optimizer, tables);
    saved.require_rule<Rule>();
  };
  return detail::load_shards(exec, path, tables, check, [&](const detail::SavedPlanes& saved) {
    for (auto& part : local_optimizers(optimizer)) saved.restore(exec, part);
    for (const TableConfig& config : tables.configs()) {
      const auto shard = tables.shard(config.name);
      for (Index which = 0; shard && which < optimizer.num_states; ++which) {
        saved.read(exec, config.name, 1 + which, shard->origin,
                   optimizer.state(config.name, which));
      }
    }
  });
}

template <class T, class Space, ExecutorFor<Space> Exec>
Checkpoint load_checkpoint(const Exec& exec, const std::string& path,
                           detail::ShardedTables<T, Space>& tables) {
  const auto nothing = [](const detail::SavedPlanes& /*saved*/) {};
  return detail::load_shards(exec, path, tables, nothing, nothing);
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
