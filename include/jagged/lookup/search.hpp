// The exact search of a table by dot product. backend/args/search.hpp has the method.
#pragma once

#include <jagged/lookup/lookup_plan.hpp>
#include <jagged/ops/bags/top_k.hpp>
#include <jagged/tables/quantize.hpp>

namespace jagged {
namespace detail {

/// A table, or a band of its rows.
struct SearchedRows {
  StoredRows stored;
  Index rows;
  Index dim;
  Index first_row;
  Index whole_rows;
  PaddingId padding;
  bool has_map;
  IdSlots slots;

  /// Outside `rows` if the id has none here.
  JAGGED_HOST_DEVICE Index row_of(Index id) const {
    return has_map ? slots.find(id) : in_range(id, whole_rows) ? id - first_row : -1;
  }

  JAGGED_HOST_DEVICE Index id_of(Index row) const {
    return has_map ? slots.ids[row] : first_row + row;
  }

  /// @pre `first` is a multiple of an id map's bucket.
  SearchedRows band(Index first, Index count) const {
    SearchedRows part = *this;
    part.rows = part.slots.rows = count;
    part.first_row += first, part.slots.first_row += first;
    part.stored.data += first * stored.stride;
    if (is_quantized(stored.format)) {
      part.stored.scales.scales += first * stored.scales.stride;
      part.stored.scales.biases += first * stored.scales.stride;
    }
    if (has_map) part.slots.ids += first, part.slots.tags += first;
    return part;
  }
};

/// Writes back any cache. Its ids count from its own first row.
template <class Exec>
SearchedRows searched_rows(const Exec& exec, const TableView<SpaceFor<Exec>>& table) {
  if (!table.has_id_map()) check_padding_id(table.name(), table.padding_id(), table.rows());
  flush_cache(exec, Access::cache(table).get(), /*written=*/false);
  return {Access::parts(table), table.rows(),
          table.dim(),          0,
          table.rows(),         table.padding_id(),
          table.has_id_map(),   table.has_id_map() ? Access::ledger(table)->slots : IdSlots{}};
}

/// A bag of ids for each query, or none.
struct Exclusions {
  BagOffsets bags{};
  IndexArray ids;
  bool any = false;

  Exclusions() = default;
  template <class Id, class Space, class Offset>
  Exclusions(const JaggedView<Id, Space, Offset>& given)
      : bags{given.offsets().data(), given.size(), given.capacity(), "search"},
        ids(given.values().data()),
        any(true) {
    require_ids("search", given);
  }
};

/// A few threads share each query's ids.
struct MarkExcluded {
  static constexpr Index sharers = 32;

  SearchedRows table;
  Exclusions exclusions;
  Index first_query;
  Index groups;
  std::uint32_t* excluded;

  JAGGED_HOST_DEVICE void operator()(Index item, Faults faults) const {
    const Index query = first_query + item / sharers;
    exclusions.bags.check(query, faults);
    const Index end = exclusions.bags.clamped_at(query + 1);
    JAGGED_NO_UNROLL
    for (Index i = exclusions.bags.clamped_at(query) + item % sharers; i < end; i += sharers) {
      const Index id = exclusions.ids[i], row = table.row_of(id);
      if (in_range(row, table.rows)) {
        set_bits(excluded[item / sharers * groups + row / SearchArgs::group],
                 1U << row % SearchArgs::group);
      } else if (!table.has_map && !in_range(id, table.whole_rows)) {
        faults.report(FaultKind::index, i, "search",
                      "query # excludes id #, which is outside the table's # rows", query, id,
                      table.whole_rows);
      }
    }
  }
};

/// An id map may hold the padding id from before it was one, so only a kernel knows its row.
struct FindPaddingRow {
  SearchedRows table;
  Index* out;
  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const { *out = table.row_of(table.padding.id); }
};

/// As ChoiceArgs says.
template <class Exec>
Buffer<Index, SpaceFor<Exec>> choose_best(const Exec& exec, const std::int32_t* ranks, Index runs,
                                          Index length, Index k, bool best_first) {
  auto positions = scratch<Index>(exec, runs * k);
  if constexpr (on_host<SpaceFor<Exec>>) {
    const auto choose = [&](Index run) {
      const Span<Index> best = positions.view().subspan(run * k, k);
      keep_best(ranks + run * length, length, best);
      if (!best_first) std::sort(best.begin(), best.end());
      for (Index& place : best) place += run * length;
    };
    for_each_index(exec, runs, choose, size_of<std::int32_t> * (length + 8));
  } else {
    run_choose_best(exec, ChoiceArgs{ranks, runs, length, k, best_first, positions.data()});
  }
  return positions;
}

struct FoundRow {
  Index id;
  std::int32_t rank;
};

struct NameBestRows {
  SearchedRows table;
  SearchArgs ranked;
  const Index* positions;
  FoundRow* out;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    constexpr Index group = SearchArgs::group;
    const Index at = positions[i];
    const Index row = ranked.chosen[at / group] % ranked.groups() * group + at % group;
    out[i] = {ranked.out[at] != no_rank ? table.id_of(row) : 0, ranked.out[at]};
  }
};

/// For so few queries and rows that there is room for a number for each query and group.
/// @pre `k` is at most the rows.
template <class Exec>
void search_part(const Exec& exec, const SearchedRows& table,
                 MatrixView<const float, SpaceFor<Exec>> asked, const Exclusions& exclusions,
                 Index first_query, Index k, FoundRow* out) {
  auto padding_row = scratch<Index>(exec, table.padding.any ? 1 : 0);
  for_each_index(exec, padding_row.size(), FindPaddingRow{table, padding_row.data()});
  SearchArgs args{table.stored,       table.rows,
                  table.dim,          table.has_map ? table.slots.tags : nullptr,
                  padding_row.data(), asked.data(),
                  asked.row_stride(), asked.rows()};
  const Index queries = args.num_queries, groups = args.groups(), kept = lesser(k, groups);
  auto excluded = scratch<std::uint32_t>(exec, exclusions.any ? queries * groups : 0);
  if (exclusions.any) {
    jagged::fill(exec, excluded, 0);
    for_each_index(exec, queries * MarkExcluded::sharers,
                   MarkExcluded{table, exclusions, first_query, groups, excluded.data()}, 64);
    args.excluded = excluded.data();
  }
  if (k == 0) return;
  auto ranks = scratch<std::int32_t>(exec, queries * greater(groups, kept * SearchArgs::group));
  args.out = ranks.data();
  run_rank_groups(exec, args);

  // In the order of their rows, to which ties go.
  const auto chosen = choose_best(exec, ranks.data(), queries, groups, kept, /*best_first=*/false);
  args.chosen = chosen.data(), args.num_chosen = chosen.size();
  run_rank_rows(exec, args);
  const auto best =
      choose_best(exec, ranks.data(), queries, kept * SearchArgs::group, k, /*best_first=*/true);
  for_each_index(exec, best.size(), NameBestRows{table, args, best.data(), out});
}

/// Keeps in each row of `best` the best of it and of `later`, whose rows lose ties.
struct MergeFound {
  FoundRow* best;
  Index k;
  const FoundRow* later;
  Index later_k;  // at most `k`

  JAGGED_HOST_DEVICE void operator()(Index query) const {
    FoundRow* const own = best + query * k;
    const FoundRow* const more = later + query * later_k;
    Index kept = 0, taken = 0;
    while (kept + taken < k)
      ++(taken < later_k && more[taken].rank > own[kept].rank ? taken : kept);
    for (Index at = k - 1; taken > 0; --at)  // from the end, so in place
      own[at] = kept > 0 && own[kept - 1].rank < more[taken - 1].rank ? own[--kept] : more[--taken];
  }
};

JAGGED_DEFERRED void check_search(Index dim, Index queries, Index query_dim, Index k,
                                  const Exclusions& exclusions) {
  require_count("search: k", k);
  if (query_dim != dim || dim < 1)
    fail<ShapeError>("search: the queries have width ", query_dim, ", but the table ", dim);
  if (exclusions.any && exclusions.bags.bags != queries)
    fail<ShapeError>("search: ", exclusions.bags.bags, " bags to exclude for ", queries,
                     " queries");
}

/// A row for each query, of its best `k` or of all the table's. Those with `no_rank` come last.
template <class Exec, class Space = SpaceFor<Exec>>
JAGGED_NOINLINE Matrix<FoundRow, Space> find_best_rows(const Exec& exec, const SearchedRows& table,
                                                       MatrixView<const float, Space> queries,
                                                       Index k, const Exclusions& exclusions) {
  // These bound the scratch, and let 64 queries share a pass over the rows.
  constexpr Index ranks_at_a_time = 1 << 23, rows_at_a_time = 1 << 22;
  check_search(table.dim, queries.rows(), queries.cols(), k, exclusions);
  k = lesser(k, table.rows);
  Matrix<FoundRow, Space> found(exec.scratch(), queries.rows(), k, uninitialized);
  const bool has_bands = table.rows > rows_at_a_time;
  if (has_bands) jagged::fill(exec, found, FoundRow{0, no_rank});
  const Index groups = ceil_div<Index>(lesser(table.rows, rows_at_a_time), SearchArgs::group);
  const Index step =
      ranks_at_a_time / greater(groups, greater<Index>(lesser(k, groups), 1) * SearchArgs::group);
  for (Index first = 0; first < queries.rows(); first += step) {
    const auto asked = queries.block(first, 0, lesser(step, queries.rows() - first), table.dim);
    FoundRow* const best = found.data() + first * k;
    if (!has_bands) search_part(exec, table, asked, exclusions, first, k, best);
    for (Index row = 0; has_bands && row < table.rows; row += rows_at_a_time) {
      const SearchedRows band = table.band(row, lesser(rows_at_a_time, table.rows - row));
      const Index most = lesser(k, band.rows);
      auto later = scratch<FoundRow>(exec, asked.rows() * most);
      search_part(exec, band, asked, exclusions, first, most, later.data());
      for_each_index(exec, asked.rows(), MergeFound{best, k, later.data(), most}, 32 * k);
    }
  }
  return found;
}

struct CountFound {
  const FoundRow* found;
  Index k;
  Index* lengths;

  JAGGED_HOST_DEVICE int operator[](Index i) const { return found[i].rank == no_rank ? 1 : 0; }
  JAGGED_HOST_DEVICE void operator()(Index query) const {
    lengths[query] = first_above(*this, query * k, (query + 1) * k, 0) - query * k;
  }
};

struct WriteFound {
  const FoundRow* found;
  Index k;
  Index* ids;
  float* scores;

  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    const FoundRow own = found[e.bag * k + e.rank];
    ids[e.at] = own.id, scores[e.at] = score_of(own.rank);
  }
};

template <class Exec, class Space, class Dest>
auto list_found_rows(const Exec& exec, const Matrix<FoundRow, Space>& found, const Dest& dest) {
  constexpr Label label = "search";
  Result<Exec, Index, Index, Dest> result(exec, label, dest, found.rows(), 1, /*weighted=*/true);
  for_each_index(exec, found.rows(), CountFound{found.data(), found.cols(), result.offsets() + 1});
  scan_in_place(exec, label, result.offsets(), found.rows());
  result.allocate(result.offsets() + found.rows());
  for_elements(exec, result.bounds(), 1,
               WriteFound{found.data(), found.cols(), result.values(), result.weights()});
  return result.finish();
}

template <class Exec>
using QueriesFor = std::type_identity_t<MatrixView<const float, SpaceFor<Exec>>>;

}  // namespace detail

/// For each row of `queries`, a bag of the `k` ids whose rows have the largest dot products with
/// it, best first, with those products as their weights. The table may have any format. Ties go to
/// the lower row, and NaN is last. It never finds the padding id or an empty row of an id map,
/// whose ids are raw; so a bag may be shorter. Products are summed in fp32.
///
///     const auto best = search(exec, table, users, 10, seen);
///
/// `exclude` has a bag of ids for each query. `dest` is a Capacity or a JaggedOut; with neither, a
/// GPU call waits.
///
/// @throws ShapeError for queries of another width, or another number of bags to exclude.
/// @throws IndexError for an id to exclude that is outside the table, which a GPU records.
template <class Space, ExecutorFor<Space> Exec, IndexType Id, class Offset,
          detail::Destination<Index, Space, Index> Dest = Capacity>
auto search(const Exec& exec, const detail::TableViewFor<Exec>& table,
            detail::QueriesFor<Exec> queries, Index k, const JaggedView<Id, Space, Offset>& exclude,
            const Dest& dest = {}) {
  return detail::list_found_rows(
      exec, detail::find_best_rows(exec, detail::searched_rows(exec, table), queries, k, exclude),
      dest);
}

template <Executor Exec, detail::Destination<Index, detail::SpaceFor<Exec>, Index> Dest = Capacity>
auto search(const Exec& exec, const detail::TableViewFor<Exec>& table,
            detail::QueriesFor<Exec> queries, Index k, const Dest& dest = {}) {
  return detail::list_found_rows(
      exec, detail::find_best_rows(exec, detail::searched_rows(exec, table), queries, k, {}), dest);
}

/// The same in the table of that name in a collection or a LookupPlan.
template <Executor Exec, detail::Tables<detail::SpaceFor<Exec>> Tables, class... Rest>
auto search(const Exec& exec, const Tables& tables, std::string_view table,
            detail::QueriesFor<Exec> queries, Index k, const Rest&... exclude_and_dest) {
  const auto& plan = *detail::Access::plan(tables);
  [[maybe_unused]] const detail::Use use(exec, plan.order);
  return jagged::search(exec, (*plan.tables)[detail::find_table(plan.tables->names, table)],
                        queries, k, exclude_and_dest...);
}

}  // namespace jagged
