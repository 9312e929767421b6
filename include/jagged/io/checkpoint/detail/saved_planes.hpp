// The files of a checkpoint.
#pragma once

#include <jagged/core/detail/function_ref.hpp>
#include <jagged/io/arrays/safetensors.hpp>
#include <jagged/io/checkpoint/detail/manifest.hpp>

namespace jagged::detail {

inline std::string folder_of(const std::string& path) {
#ifdef _WIN32
  return path.substr(0, path.find_last_of("/\\:") + 1);
#else
  return path.substr(0, path.rfind('/') + 1);
#endif
}

/// A checkpoint's manifest, and the shard files that have been needed. Threads may share it.
JAGGED_DEFERRED class SavedPlanes {
 public:
  explicit SavedPlanes(const std::string& path)
      : main(open_safetensors(path)), manifest(read_manifest(main)) {
    NameList<> names(std::ssize(manifest.tables));
    for (const SavedTable& table : manifest.tables) names.add({table.config.name});
    names_ = names.finish();
    if (first_repeat(names_) >= 0) fail<ParseError>(path, ": two of its tables have one name");
    if (has_checksums()) static_cast<void>(ChecksumReader(main));
  }

  bool has_checksums() const {
    return manifest.version > 1 || main.metadata().contains(checksums_key);
  }
  bool has_table(const std::string& name) const { return names_.contains(name); }

  const SavedTable& table(const std::string& name) const {
    if (!has_table(name))
      fail<KeyError>(main.path(), ": no table '", name, "' among ", names_.summary());
    return manifest.tables[to_size(names_.position(name))];
  }

  const ArrayFile& file(const SavedBlock& block) const {
    if (block.file.empty()) return main;
    const std::lock_guard lock(mutex_);
    const auto found = shards_.find(block.file);
    return found != shards_.end()
               ? found->second
               : shards_.emplace(block.file, open_shard(block.file)).first->second;
  }

  /// @throws ParseError unless it is what the manifest says.
  const StoredArray& array(const SavedTable& table, Index plane, const SavedBlock& block) const
      try {
    const StoredArray& stored = file(block)[block.tensor];
    const DType type = table.dtype(plane);
    const Shape shape{block.rows, block.cols};
    if (stored.dtype() == type && stored.shape() == shape) return stored;
    fail<ParseError>(stored.where(), ": it is ", stored.description(), ", but the manifest says ",
                     to_string(type), " ", shape_text(shape));
  } catch (const KeyError& error) {
    fail<ParseError>(error.what());
  }

  const ArrayFile main;
  const Manifest manifest;

 private:
  ArrayFile open_shard(const std::string& name) const {
    // Beside the manifest's name, or, if that is a link, beside the manifest.
    std::string folder = folder_of(main.path());
    if (!file_exists(folder + name)) folder = folder_of(resolved_path(main.path()));
    ArrayFile shard = open_safetensors(folder + name);
    if (!has_checksums()) return shard;
    static_cast<void>(ChecksumReader(shard));
    const auto mark = shard.metadata().find(shard_key);
    if (mark != shard.metadata().end() && name.ends_with(mark->second)) return shard;
    fail<ParseError>(shard.path(), ": it is not the shard that was saved under this name");
  }

  Keys names_;
  mutable std::mutex mutex_;
  mutable std::map<std::string, ArrayFile> shards_;
};

using SharedPlanes = std::shared_ptr<const SavedPlanes<>>;

/// `open_files` opens the shards that will be needed. If a save has removed them meanwhile, this
/// starts again with its manifest; once mapped, they last.
JAGGED_DEFERRED SharedPlanes open_planes(const std::string& path,
                                         FunctionRef<void(const SavedPlanes<>&)> open_files) {
  for (auto saved = std::make_shared<const SavedPlanes<>>(path);;) {
    try {
      open_files(*saved);
      return saved;
    } catch (const FileError&) {
      auto now = std::make_shared<const SavedPlanes<>>(path);
      if (now->main.metadata() == saved->main.metadata()) throw;
      saved = std::move(now);
    }
  }
}

/// The part of a block that is also in another, and where it lies in that one.
struct SavedPiece {
  const ArrayFile& file;
  const StoredArray& array;
  MatrixView<const std::uint8_t> bytes;
  Origin place;
};

/// Visits what has been saved of the block `wanted` of a plane, and opens no other file.
JAGGED_DEFERRED void for_saved_pieces(const SavedPlanes<>& saved, const SavedTable& table,
                                      Index plane, const TableBlock& wanted,
                                      FunctionRef<void(const SavedPiece&)> visit) {
  for (const SavedBlock& block : blocks_of(saved.manifest, table, plane)) {
    const Index row = greater(block.origin.row, wanted.origin.row),
                col = greater(block.origin.col, wanted.origin.col);
    const Index rows = lesser(block.origin.row + block.rows, wanted.origin.row + wanted.rows) - row;
    const Index cols = lesser(block.origin.col + block.cols, wanted.origin.col + wanted.cols) - col;
    if (rows <= 0 || cols <= 0) continue;
    const StoredArray& array = saved.array(table, plane, block);
    const Index size = facts(array.dtype()).bytes;
    visit({saved.file(block),
           array,
           array.bytes().block(row - block.origin.row, (col - block.origin.col) * size, rows,
                               cols * size),
           {row - wanted.origin.row, col - wanted.origin.col}});
  }
}

/// The same for all that a checkpoint's tables have.
JAGGED_DEFERRED void for_all_pieces(const SavedPlanes<>& saved,
                                    FunctionRef<void(const SavedPiece&)> visit) {
  for (const SavedTable& table : saved.manifest.tables) {
    for (const Index plane : table.planes())
      for_saved_pieces(saved, table, plane, table.whole(plane), visit);
  }
}

/// Checks the buckets that hold these rows of a table's id map, if it has one.
JAGGED_DEFERRED void check_saved_map(const SavedPlanes<>& saved, const SavedTable& table,
                                     Extent rows) {
  if (!table.config.id_map) return;
  constexpr Index ids_plane = first_map_plane + map_raw_ids,
                  tags_plane = first_map_plane + map_tags;
  const std::vector<SavedBlock> of_ids = blocks_of(saved.manifest, table, ids_plane),
                                of_tags = blocks_of(saved.manifest, table, tags_plane);
  for (std::size_t b = 0; b < of_ids.size(); ++b) {
    const Index start = of_ids[b].origin.row, first = greater(start, rows.first);
    const Index count = lesser(start + of_ids[b].rows, rows.last) - first;
    if (count <= 0) continue;
    const StoredArray& ids = saved.array(table, ids_plane, of_ids[b]);
    const StoredArray& tags = saved.array(table, tags_plane, of_tags[b]);
    check_slots(ids.where(),
                {const_cast<Index*>(ids.flat<Index>().data()) + (first - start),
                 const_cast<std::uint8_t*>(tags.flat<std::uint8_t>().data()) + (first - start),
                 count, first, table.config.rows});
  }
}

/// Compares pieces with their checksums, if the checkpoint has any.
JAGGED_DEFERRED class Verifier {
 public:
  explicit Verifier(const SavedPlanes<>& saved) : saved_(saved) {}

  void operator()(const SavedPiece& piece) const {
    if (!saved_.has_checksums()) return;
    readers_.try_emplace(&piece.file, piece.file).first->second.check(piece.array, piece.bytes);
  }

  void check_extras() const {
    std::vector<std::string> names;
    for (const SavedTable& table : saved_.manifest.tables) {
      if (!table.ranks.empty()) continue;
      for (const Index plane : table.planes()) names.push_back(plane_name(table.config, plane));
    }
    const Keys planes = std::move(names);
    for (const std::string& name : saved_.main.names()) {
      if (!saved_.has_checksums() || planes.contains(name)) continue;
      (*this)({saved_.main, saved_.main[name], saved_.main[name].bytes(), {}});
    }
  }

 private:
  const SavedPlanes<>& saved_;
  mutable std::map<const ArrayFile*, ChecksumReader> readers_;
};

/// A whole plane: in place, or if it was saved in shards, a copy. What is copied is verified.
JAGGED_DEFERRED StoredArray whole_plane(const SavedPlanes<>& saved, const SavedTable& table,
                                        Index plane, const Verifier<>& verify, bool verifies) {
  const TableBlock whole = table.whole(plane);
  const std::vector<SavedBlock> blocks = blocks_of(saved.manifest, table, plane);
  if (verifies || blocks.size() != 1) for_saved_pieces(saved, table, plane, whole, verify);
  if (blocks.size() == 1) return saved.array(table, plane, blocks.front());

  const Index size = facts(table.dtype(plane)).bytes;
  const auto copy = std::make_shared<Matrix<std::uint8_t>>(host_allocator(), whole.rows,
                                                           whole.cols * size, uninitialized);
  for_saved_pieces(saved, table, plane, whole, [&](const SavedPiece& piece) {
    for (Index r = 0; r < piece.bytes.rows(); ++r) {
      std::memcpy(&(*copy)(piece.place.row + r, piece.place.col * size), &piece.bytes(r, 0),
                  to_size(piece.bytes.cols()));
    }
  });
  return {tensor_place(saved.main.path(), plane_name(table.config, plane)),
          table.dtype(plane),
          {whole.rows, whole.cols},
          copy->flat(),
          copy};
}

/// The weights and any id map, for a server. One Verifier serves all tables, as each checks the
/// header, and small tables share chunks.
JAGGED_DEFERRED Table<> whole_table(const SavedPlanes<>& saved, const SavedTable& table,
                                    const Verifier<>& verify, bool verifies) {
  const auto plane = [&](Index number) {
    return whole_plane(saved, table, number, verify, verifies);
  };
  Table<> weights = plane(0).table(table.config.name);
  Access::padding_id<TableView<>>(weights) = table.config.padding_id;
  if (!table.config.id_map) return weights;
  weights = with_stored_slots(weights, plane(first_map_plane + map_raw_ids),
                              plane(first_map_plane + map_tags));
  if (verifies) check_saved_map(saved, table, {0, table.config.rows});
  return weights;
}

}  // namespace jagged::detail
