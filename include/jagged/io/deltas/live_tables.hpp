// Tables that a server keeps fresh while it looks them up.
#pragma once

#include <atomic>
#include <shared_mutex>

#include <jagged/io/checkpoint/checkpoint.hpp>
#include <jagged/io/deltas/detail/delta_file.hpp>

namespace jagged {

/// A checkpoint, and the deltas since. Any number of threads may `read` while one calls `apply`.
///
///     LiveTables<EmbeddingBagCollection<AllFormats>> live(exec, Checkpoint(path));
///     live.apply(exec, delta_path);              // on one thread
///     live.read()->forward(own, batch, out);     // on others, each with its executor
///
/// `Collection` is an EmbeddingBagCollection or an EmbeddingCollection of some Formats. It has two
/// copies of the tables: readers use one while the other is patched, and so never wait.
template <class Collection>
class LiveTables {
  using Space = typename Collection::space_type;

  struct Copy {
    std::optional<Collection> tables;
    std::atomic<Index> version = 0;
    mutable std::shared_mutex users;
  };

 public:
  /// One version, for as long as this lives. Drop it on the thread that got it, and soon: the
  /// second `apply` from now waits for that.
  class Reader {
   public:
    /// The tables, which `operator->` gives too.
    const Collection& operator*() const { return *copy_->tables; }
    const Collection* operator->() const { return &**this; }
    /// That of these tables.
    Index version() const { return copy_->version; }

   private:
    friend class LiveTables;
    explicit Reader(const Copy& copy) : copy_(&copy), lock_(copy.users, std::try_to_lock) {}

    const Copy* copy_;
    std::shared_lock<std::shared_mutex> lock_;
  };

  /// `quantization` has the format to serve in: one for all tables, or one each. By default it is
  /// the checkpoint's. Reads all of that, and does not refer to it afterwards. Waits.
  ///
  /// @throws ShapeError if it was saved without `track_changes`; ParseError if it is damaged.
  template <ExecutorFor<Space> Exec>
  LiveTables(const Exec& exec, const Checkpoint& checkpoint, List<Quantization> quantization = {}) {
    const detail::SavedPlanes<>& saved = *detail::Access::parts(checkpoint);
    run_ = saved.manifest.lineage.run;
    if (run_ == 0) {
      detail::fail<ShapeError>(saved.main.path(),
                               ": it has no deltas, as its collection lacked track_changes");
    }
    const std::vector<TableConfig> configs = checkpoint.configs();
    if (!quantization.empty())
      detail::require_one_or_each("LiveTables", quantization.size(), std::ssize(configs));
    std::vector<Table<Space>> tables[2];
    const detail::Verifier<> verifier(saved);
    for (const detail::SavedTable& table : saved.manifest.tables) {
      const TableConfig& config = table.config;
      Quantization how{table.format};
      if (!quantization.empty())
        how = quantization[quantization.size() == 1 ? 0 : std::ssize(served_)];
      how.row_alignment = 1;
      served_.push_back(
          {config.name, config.rows, config.dim, config.id_map.has_value(), table.format, how});
      const Table<> whole = detail::whole_table(saved, table, verifier, /*verifies=*/true);
      tables[0].push_back(own_copy(exec, whole, how, config.placement));
      tables[1].push_back(tables[0].back().to(exec, config.placement));
    }
    for (const int i : {0, 1}) {
      copies_[i].tables.emplace(exec, configs, tables[i], checkpoint.collection_options());
      copies_[i].version = saved.manifest.lineage.version;
    }
  }

  /// The newest version. It neither waits nor allocates.
  Reader read() const {
    while (true) {
      const int newest = newest_;
      Reader reader(copies_[newest]);
      if (reader.lock_.owns_lock() && newest == newest_) return reader;
    }
  }

  /// The newest one.
  Index version() const { return read().version(); }

  /// Applies a file of `save_delta`, and returns whether it was new: one that it already has does
  /// nothing. Every `read` that begins afterwards sees all of it. Waits, on a GPU for the device.
  ///
  /// @throws FileError; ParseError if it is cut short or damaged; ShapeError if it is of another
  ///         run, comes after a gap or is quantized otherwise. Nothing has then changed.
  template <ExecutorFor<Space> Exec>
  bool apply(const Exec& exec, const std::string& path) {
    const detail::DeltaFile<> file(path);
    const std::lock_guard one_at_a_time(writer_);
    const Index version = copies_[newest_].version;
    if (file.range.run != run_) {
      detail::fail<ShapeError>(path, ": it is of another run, or the trainer has since loaded or ",
                               "grown its tables; load that run's checkpoint");
    }
    if (file.range.until <= version) return false;
    if (file.range.since > version) {
      detail::fail<ShapeError>(path, ": it has the changes since version ", file.range.since,
                               ", but the server is at ", version, "; apply those before it first");
    }
    std::vector<Patch> patches;
    for (const detail::ServedTable& table : served_)
      patches.emplace_back(exec, file.rows_of(table));

    Copy& idle = copies_[1 - newest_];
    {
      const std::lock_guard readers_have_left(idle.users);
      detail::settle(exec);  // whose end waits for what they have queued
      for (const std::vector<Patch>* all : {&behind_, &patches}) {
        for (std::size_t t = 0; t < all->size(); ++t)
          (*all)[t].write(exec, detail::Access::plan(*idle.tables)->tables->views[t]);
      }
      exec.synchronize();
      idle.version = file.range.until;
    }
    newest_ = 1 - newest_;
    behind_.swap(patches);
    return true;
  }

 private:
  /// A table's changed rows, where its kernels can read them.
  struct Patch {
    Buffer<Index, Space> rows;
    Matrix<std::uint8_t, Space> weights, ids, tags;

    Patch(const Executor auto& exec, detail::ChangedRows&& changed) {
      const auto take = [&](auto& from, auto& to) {
        if constexpr (on_host<Space>) {
          to = std::move(from);
        } else {
          to = from.to(exec);
        }
      };
      take(changed.rows, rows), take(changed.weights, weights);
      take(changed.ids, ids), take(changed.tags, tags);
      exec.synchronize();
    }

    void write(const Executor auto& exec, const TableView<Space>& table) const {
      constexpr bool scatters = true;
      detail::move_rows(exec, weights, detail::weight_plane(table), rows, scatters);
      detail::move_rows(exec, ids, detail::map_plane(table, detail::map_raw_ids), rows, scatters);
      detail::move_rows(exec, tags, detail::map_plane(table, detail::map_tags), rows, scatters);
    }
  };

  static Table<Space> own_copy(const Executor auto& exec, const Table<>& table,
                               const Quantization& how, Placement placement) {
    if (how.format == table.format()) return table.to(exec, placement);
    if constexpr (on_host<Space>) {
      return jagged::quantize(exec, table, how);
    } else {
      return jagged::quantize(exec, table.to(exec, placement), how);
    }
  }

  Index run_ = 0;
  std::vector<detail::ServedTable> served_;
  Copy copies_[2];
  std::atomic<int> newest_ = 0;
  std::mutex writer_;
  std::vector<Patch> behind_;  // the last delta, which the idle copy gets with the next
};

}  // namespace jagged
