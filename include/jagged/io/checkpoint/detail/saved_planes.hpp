// The files of a checkpoint.
#pragma once

#include <jagged/core/detail/function_ref.hpp>
#include <jagged/io/arrays/safetensors.hpp>
#include <jagged/io/checkpoint/detail/manifest.hpp>

namespace jagged::detail {

inline std::string folder_of(const std::string& path) {
  return path.substr(0, path.rfind('/') + 1);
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
    const DType type = plane == 0 ? dtype_of_format(table.format) : DType::fp32;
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
    for (Index plane = 0; plane < saved.manifest.planes(); ++plane) {
      for_saved_pieces(saved, table, plane, {{}, table.config.rows, table.config.dim}, visit);
    }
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
      for (Index plane = 0; table.ranks.empty() && plane < saved_.manifest.planes(); ++plane)
        names.push_back(plane_name(table.config, plane));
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

}  // namespace jagged::detail
