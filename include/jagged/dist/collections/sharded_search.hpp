// The search of a sharded table. Every rank's queries go to every shard, and each shard's best come
// back to be merged. Shards of columns first trade them for whole rows, a band at a time.
#pragma once

#include <jagged/dist/collections/sharded_tables.hpp>
#include <jagged/dist/comm/detail/host_gather.hpp>
#include <jagged/lookup/search.hpp>

namespace jagged {
namespace detail {

/// The queries of all ranks, in their order, with the ids that they exclude.
template <class Space>
struct AllQueries {
  std::vector<Index> first_of_rank{0};
  Matrix<float, Space> rows;
  Buffer<Index, Space> offsets;
  Buffer<Index, Space> ids;

  /// What a rank sends: each query's row, the length of its bag, and that bag. Waits.
  template <class Exec>
  static std::string pack(const Exec& exec, MatrixView<const float, Space> queries,
                          const Exclusions& exclusions) {
    const auto on_this_side = [&](IndexArray array, Index size) {
      return array.visit([&]<class T>(const T* from) {
        const auto items =
            after_waiting(exec, clone(exec, host_allocator(), Span<const T, Space>(from, size)));
        return std::vector<Index>(items.begin(), items.end());
      });
    };
    const Index count = queries.rows();
    const Matrix<float> rows = after_waiting(exec, clone(exec, host_allocator(), queries));
    const auto offsets = exclusions.any ? on_this_side(exclusions.bags.offsets, count + 1)
                                        : std::vector<Index>(to_size(count + 1));
    const auto ids = on_this_side(exclusions.ids, exclusions.bags.capacity);
    std::string bytes;
    const auto put = [&]<class T>(const T* items, Index size) {
      bytes.append(reinterpret_cast<const char*>(items), to_size(size) * sizeof(T));
    };
    for (Index q = 0; q < count; ++q) {
      const Span<const Index> bag = JaggedView(ids, offsets)[q];
      const Index length = bag.size();
      put(&rows(q, 0), rows.cols()), put(&length, 1), put(bag.data(), length);
    }
    return bytes;
  }

  AllQueries(const Executor auto& exec, const std::vector<std::string>& packed, Index dim) {
    std::vector<float> values;
    std::vector<Index> ends{0}, excluded;
    for (const std::string& bytes : packed) {
      const char* at = bytes.data();
      const auto take = [&]<class T>(std::vector<T>& to, Index size) {
        for (; size > 0; --size, at += sizeof(T)) to.push_back(load_unaligned<T>(at));
      };
      while (at != bytes.data() + bytes.size()) {
        take(values, dim), take(ends, 1), take(excluded, ends.back());
        ends.back() = std::ssize(excluded);
      }
      first_of_rank.push_back(std::ssize(ends) - 1);
    }
    rows = {clone(exec, exec.scratch(), values), first_of_rank.back(), dim};
    offsets = clone(exec, exec.scratch(), ends);
    ids = clone(exec, exec.scratch(), excluded);
    exec.synchronize();
  }
};

inline void merge_found(MatrixView<FoundRow> best, MatrixView<const FoundRow> later) {
  for (Index q = 0; q < best.rows(); ++q)
    MergeFound{best.data(), best.cols(), later.data(), later.cols()}(q);
}

inline Matrix<FoundRow> nothing_found(Index queries, Index k) {
  Matrix<FoundRow> found(host_allocator(), queries, k, uninitialized);
  std::fill(found.flat().begin(), found.flat().end(), FoundRow{0, no_rank});
  return found;
}

/// One rank's part in the search of one table.
template <class Exec>
class ShardSearch {
  using Space = SpaceFor<Exec>;
  static constexpr std::string_view call = "search";

 public:
  ShardSearch(const Exec& exec, const ShardedParts<Space>& tables, std::string_view name)
      : exec_(exec), comm_(*tables.comm), tables_(tables), name_(name) {}

  JaggedTensor<Index, Space> run(MatrixView<const float, Space> queries, Index k,
                                 FunctionRef<Exclusions()> exclude) {
    std::optional<JaggedTensor<Index, Space>> result;
    agree(exec_, comm_, call, "their collection, table or k", [&](Proposal& proposal) {
      proposal.shared.add(tables_.identity, name_, k);
      t_ = to_size(find_table(tables_.whole->tables->names, name_));
      check_search(config().dim, queries.rows(), queries.cols(), k, exclude());
      k_ = lesser(k, config().rows);
      if (sharding() != Sharding::replicated) {
        // A search of no rows, so that a bad id is reported by the rank whose query it is.
        const SearchedRows none{
            {}, 0, config().dim, 0, config().rows, {}, config().id_map.has_value(), {}};
        find_best_rows(exec_, none, queries, 0, exclude());
        return;
      }
      result =
          list_found_rows(exec_, find_best_rows(exec_, held(), queries, k, exclude()), Capacity{});
    });
    if (result) return std::move(*result);

    const auto packed = gather_bytes(exec_, comm_, call, Gatherer::every_rank, [&](Fingerprint&) {
      return AllQueries<Space>::pack(exec_, queries, exclude());
    });
    agree_on_success(exec_, comm_, call, [&] {
      all_.emplace(exec_, packed, config().dim);
      best_ = nothing_found(holds_shard() ? all_->rows.rows() : 0, k_);
      if (holds_shard() && sharding() != Sharding::column_wise) search_in(held());
    });
    if (sharding() == Sharding::column_wise) search_columns();
    const Matrix<FoundRow> theirs = return_best(queries.rows());
    agree_on_success(exec_, comm_, call, [&] {
      Matrix<FoundRow> own = nothing_found(queries.rows(), k_);
      for (Index s = 0; s < std::ssize(shards()); ++s)
        merge_found(own, theirs.view().block(s * own.rows(), 0, own.rows(), k_));
      const auto there = after_waiting(exec_, clone(exec_, exec_.scratch(), own));
      result = list_found_rows(exec_, there, Capacity{});
    });
    return std::move(*result);
  }

 private:
  const TableConfig& config() const { return tables_.layout->configs[t_]; }
  const std::vector<Shard>& shards() const { return tables_.layout->shards[t_]; }
  Sharding sharding() const { return tables_.layout->plan.tables[t_].sharding; }
  bool holds_shard() const { return tables_.local.position(name_) >= 0; }

  const TableView<Space>& shard() const {
    return (*tables_.local.plan->tables)[tables_.local.position(name_)];
  }

  SearchedRows held() const {
    SearchedRows rows = searched_rows(exec_, shard());
    rows.first_row = shard().origin().row, rows.whole_rows = config().rows;
    rows.padding = config().padding_id;
    return rows;
  }

  /// Rows must come in order.
  void search_in(const SearchedRows& rows) {
    const MatrixView<const float, Space> queries = all_->rows;
    const auto found =
        find_best_rows(exec_, rows, queries, k_, JaggedView(all_->ids, all_->offsets))
            .to_host(exec_);
    merge_found(best_, found);
  }

  /// Shard `s` searches band `s` of the rows, for which it gets the others' columns.
  void search_columns() {
    constexpr Index floats_at_a_time = 1 << 22;
    const Index count = std::ssize(shards()), dim = config().dim;
    const Index step = round_up(floats_at_a_time / dim + 1, IdSlots::bucket);
    const auto band_of = [&](Index s) { return band_of_rows(config().rows, dim, count, s, true); };
    for (Index done = 0; done == 0 || done < band_of(0).rows; done += step) {
      const auto part_of = [&](Index s) {
        const TableBlock band = band_of(s);
        const Index before = lesser(done, band.rows);
        return TableBlock{{band.origin.row + before, 0}, lesser(band.rows - before, step), dim};
      };
      Matrix<float, Space> columns, rows;
      TableBlock own{};
      Legs<Space> legs;
      agree_on_success(exec_, comm_, call, [&] {
        Blocks sent, received;
        for (Index s = 0; s < count; ++s)
          own = shards()[to_size(s)].rank == comm_.rank() ? part_of(s) : own;
        const Index cols = holds_shard() ? shard().dim() : 0;
        columns = {exec_.scratch(), count * part_of(0).rows, cols, uninitialized};
        rows = {exec_.scratch(), own.rows, dim, uninitialized};
        for (Index s = 0; holds_shard() && s < count; ++s) {
          const Shard& peer = shards()[to_size(s)];
          const TableBlock part = part_of(s);
          const Index at = s * part_of(0).rows;
          widen(part, columns.view().block(at, 0, part.rows, cols));
          sent.push_back({peer.rank, at * cols, part.rows, cols, cols});
          received.push_back({peer.rank, peer.origin.col, own.rows, peer.cols, dim});
        }
        legs.add(exec_, comm_, columns.data(), sent, rows.data(), received, Format::fp32);
        legs.pack(exec_);
      });
      legs.travel(exec_, comm_);
      agree_on_success(exec_, comm_, call, [&] {
        if (holds_shard()) search_in(as_band(rows, own.origin.row));
      });
    }
  }

  void widen(const TableBlock& part, MatrixView<float, Space> out) const {
    if (part.rows == 0) return;
    const TableView<Space> table = shard().read_only().flushed(exec_);
    const auto bytes = table.bytes();
    jagged::dequantize(exec_,
                       TableView<Space>(bytes.block(part.origin.row, 0, part.rows, bytes.cols()),
                                        table.dim(), Quantization{table.format()}),
                       out);
  }

  /// Each shard of columns has all of any id map.
  SearchedRows as_band(const Matrix<float, Space>& rows, Index first_row) const {
    SearchedRows band = held().band(first_row, rows.rows());
    band.stored = {bytes_of(rows.data()), rows.cols() * size_of<float>, Format::fp32, {}};
    band.dim = rows.cols();
    return band;
  }

  /// For this rank's queries, each shard's best in turn.
  Matrix<FoundRow> return_best(Index queries) {
    Matrix<FoundRow> theirs;
    std::optional<Transfers<Space>> transfers;
    agree_on_success(exec_, comm_, call, [&] {
      theirs = {host_allocator(), std::ssize(shards()) * queries, k_, uninitialized};
      Messages messages;
      const std::vector<Index>& first = all_->first_of_rank;
      for (std::size_t r = 0; holds_shard() && r + 1 < first.size(); ++r) {
        messages.send(static_cast<Index>(r), best_.data() + first[r] * k_,
                      (first[r + 1] - first[r]) * k_);
      }
      for (Index s = 0; s < std::ssize(shards()); ++s)
        messages.receive(shards()[to_size(s)].rank, theirs.data() + s * queries * k_, queries * k_);
      transfers.emplace(exec_, comm_, std::move(messages), Host{});
    });
    transfers->start(exec_).wait(exec_);
    return theirs;
  }

  const Exec& exec_;
  const Communicator& comm_;
  const ShardedParts<Space>& tables_;
  std::string_view name_;
  std::size_t t_ = 0;
  Index k_ = 0;
  std::optional<AllQueries<Space>> all_;
  Matrix<FoundRow> best_;  // of this rank's shard, for all queries
};

template <class Exec>
JaggedTensor<Index, SpaceFor<Exec>> search_shards(const Exec& exec,
                                                  const ShardedParts<SpaceFor<Exec>>& tables,
                                                  std::string_view name, QueriesFor<Exec> queries,
                                                  Index k, FunctionRef<Exclusions()> exclude) {
  return collectively(
      [&] { return ShardSearch<Exec>(exec, tables, name).run(queries, k, exclude); });
}

}  // namespace detail

/// As for an unsharded collection. Each rank gives any number of queries of its own, and all give
/// the same table and `k`. A table that is split by columns travels once in each call. Collective;
/// waits.
template <class T, class Space, ExecutorFor<Space> Exec, IndexType Id, class Offset>
JaggedTensor<Index, Space> search(const Exec& exec, const detail::ShardedTables<T, Space>& tables,
                                  std::string_view table, detail::QueriesFor<Exec> queries, Index k,
                                  const JaggedView<Id, Space, Offset>& exclude) {
  return detail::search_shards(exec, *detail::Access::parts(tables), table, queries, k,
                               [&] { return detail::Exclusions(exclude); });
}

template <class T, class Space, ExecutorFor<Space> Exec>
JaggedTensor<Index, Space> search(const Exec& exec, const detail::ShardedTables<T, Space>& tables,
                                  std::string_view table, detail::QueriesFor<Exec> queries,
                                  Index k) {
  return detail::search_shards(exec, *detail::Access::parts(tables), table, queries, k,
                               [] { return detail::Exclusions(); });
}

}  // namespace jagged
