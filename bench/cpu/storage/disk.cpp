// The disk/ cases: our side, and RocksDB's.
#include <cstring>
#include <memory>
#include <stdexcept>
#include <string>
#include <vector>

#include <jagged/files.hpp>

#include <rocksdb/db.h>
#include <rocksdb/sst_file_writer.h>

#include "../inputs/workload.hpp"

namespace {

using bench::executor;
using bench::Index;
using jagged::Placement;
using jagged::Span;

/// Batches of bags of one id.
struct OneEach {
  OneEach(const Index* all_ids, Index batch) : ids(all_ids) {
    for (Index bag = 0; bag <= batch; ++bag) offsets.push_back(bag);
  }

  Index size() const { return std::ssize(offsets) - 1; }
  jagged::KeyedJaggedView<Index> operator[](Index input) const {
    return {keys, jagged::JaggedView<Index>(Span(ids + input * size(), size()), offsets)};
  }

  const Index* ids;
  std::vector<Index> offsets;
  jagged::Keys keys{"t"};
};

void check(const rocksdb::Status& status) {
  if (!status.ok()) throw std::runtime_error(status.ToString());
}

/// Which sort as their rows do.
std::uint64_t key_of(Index row) { return __builtin_bswap64(static_cast<std::uint64_t>(row)); }

rocksdb::Slice slice_of(const std::uint64_t& key) {
  return {reinterpret_cast<const char*>(&key), sizeof key};
}

/// As one sorted file with no compression, whose index stays in memory: its best case.
std::shared_ptr<rocksdb::DB> store_rows(const std::string& folder,
                                        jagged::MatrixView<const float> rows) {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.compression = rocksdb::kNoCompression;
  rocksdb::SstFileWriter writer({}, options);
  check(writer.Open(folder + ".sst"));
  for (Index r = 0; r < rows.rows(); ++r) {
    check(writer.Put(slice_of(key_of(r)), {reinterpret_cast<const char*>(&rows(r, 0)),
                                           static_cast<std::size_t>(rows.cols()) * sizeof(float)}));
  }
  check(writer.Finish());
  rocksdb::DB* opened = nullptr;
  check(rocksdb::DB::Open(options, folder, &opened));
  std::shared_ptr<rocksdb::DB> store(opened);
  rocksdb::IngestExternalFileOptions how;
  how.move_files = true;
  check(store->IngestExternalFile({folder + ".sst"}, how));
  return store;
}

}  // namespace

/// Without `advised`, it leaves the mapping as it was opened.
JAGGED_EXPORT bench::Job* make_mapped_lookup(const char* path, Index advised, const Index* ids,
                                             Index batch, float* out) {
  const jagged::Table<> table = jagged::open_npy(path).table();
  const auto served = std::make_shared<jagged::EmbeddingBagCollection<jagged::Formats<float>>>(
      executor(),
      std::vector<jagged::TableConfig>{
          {.name = "t",
           .rows = table.rows(),
           .dim = table.dim(),
           .placement = advised != 0 ? Placement::disk : Placement::device}},
      std::vector{table});
  return bench::make_job([=, batches = OneEach(ids, batch)](Index input) {
    if (advised != 0) jagged::prefetch(executor(), *served, batches[input]);
    served->forward(executor(), batches[input], jagged::MatrixView(out, batch, table.dim()));
  });
}

JAGGED_EXPORT bench::Job* make_rocksdb_lookup(const char* path, const char* folder,
                                              const Index* ids, Index batch, float* out) {
  const jagged::StoredArray rows = jagged::open_npy(path);
  const auto count = static_cast<std::size_t>(batch);
  return bench::make_job(
      [=, store = store_rows(folder, rows.matrix<float>()), dim = rows.cols()](Index input) {
        std::vector<std::uint64_t> keys;
        for (const Index id : Span(ids + input * batch, batch)) keys.push_back(key_of(id));
        std::vector<rocksdb::Slice> slices;
        for (const std::uint64_t& key : keys) slices.push_back(slice_of(key));
        std::vector<rocksdb::PinnableSlice> values(count);
        std::vector<rocksdb::Status> statuses(count);
        rocksdb::ReadOptions options;
        options.fill_cache = options.verify_checksums = false;
        options.async_io = true;
        store->MultiGet(options, store->DefaultColumnFamily(), count, slices.data(), values.data(),
                        statuses.data());
        for (std::size_t i = 0; i < count; ++i) {
          check(statuses[i]);
          std::memcpy(out + static_cast<Index>(i) * dim, values[i].data(), values[i].size());
        }
      });
}

/// Lookups in a table of width 16 on disk, or with no `cache_rows` in memory. Each leaves in
/// `misses` the rows that have been read so far.
JAGGED_EXPORT bench::Job* make_cached_lookup(const char* folder, Index rows, Index cache_rows,
                                             const Index* ids, Index batch, float* out,
                                             Index* misses) {
  constexpr Index dim = 16;
  const auto tables = std::make_shared<jagged::EmbeddingBagCollection<float>>(
      executor(),
      std::vector<jagged::TableConfig>{
          {.name = "t",
           .rows = rows,
           .dim = dim,
           .placement = cache_rows > 0 ? Placement::disk : Placement::device,
           .cache_rows = cache_rows}},
      jagged::CollectionOptions{.folder = folder});
  return bench::make_job([=, batches = OneEach(ids, batch)](Index input) {
    tables->forward(executor(), batches[input], jagged::MatrixView(out, batch, dim));
    *misses = tables->read_cache_stats(executor(), "t").misses;
  });
}

/// A lookup and a step. Any caches have room for all rows.
JAGGED_EXPORT bench::Job* make_cached_step(const bench::Workload* w, Index cached, float* out,
                                           const float* grad) {
  std::vector<jagged::TableConfig> configs;
  for (Index t = 0; t < w->num_tables; ++t) {
    configs.push_back({"feature_" + std::to_string(t), w->rows[t], w->dims[t]});
    if (cached != 0)
      configs.back().placement = Placement::managed, configs.back().cache_rows = w->rows[t];
  }
  const auto tables = std::make_shared<jagged::EmbeddingBagCollection<float>>(executor(), configs);
  const auto optimizer =
      std::make_shared<jagged::Optimizer<jagged::Sgd>>(executor(), *tables, jagged::Sgd{});
  return bench::make_job([=, plan = tables->bind(executor(), tables->keys())](Index input) {
    const auto batch = w->batch<Index>(plan, input);
    const Index columns = plan.columns().size();
    tables->forward(executor(), batch, jagged::MatrixView(out, w->batch_size, columns));
    optimizer->step(executor(), *tables, batch, jagged::MatrixView(grad, w->batch_size, columns));
  });
}
