// The distinct ids of each table.
#pragma once

#include <jagged/backend/detail/atomics.hpp>
#include <jagged/backend/feature.hpp>
#include <jagged/ops/arrays/scan.hpp>
#include <jagged/ops/detail/key_table.hpp>
#include <jagged/ops/detail/sorted_pairs.hpp>
#include <jagged/ops/result.hpp>

namespace jagged {

/// For `unique`, in place of the rows of a table that takes any id.
inline constexpr Index raw_ids = INT64_MAX;

namespace detail {

/// Numbers the rows of all tables in one sequence, so that one sort serves them all. All raw ids of
/// a table have one number.
template <class Id>
struct NumberRows {
  KeyFinder keys;
  const Index* first_rows;  // of each key's table
  const Id* ids;
  Index* out;
  Index* skipped;  // or null, to report
  IndexOutput inverse;
  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults faults) const {
    const Index key = keys.key_of(e.bag), id = ids[e.at];
    if (keys.rows[key] == raw_ids) {
      out[e.at] = first_rows[key];
    } else if (in_range(id, keys.rows[key])) {
      out[e.at] = first_rows[key] + id;
    } else if (skipped != nullptr) {
      fetch_add(*skipped, 1);
      inverse.set(e.at, -1);
    } else {
      keys.report_bad_id(faults, key, e, id);
    }
  }
};

template <class Id, class Offset>
struct DistinctRows {
  enum Pass : std::uint8_t { mark, bound, write };

  Pass step;
  const Index* rows;  // sorted; `limit` where there is no id
  const Index* positions;
  Index count;
  Index limit;
  Index* before;  // the distinct rows before each
  const Index* table_starts;
  const Id* ids;
  bool any_raw;
  Offset* offsets;
  Id* distinct;
  Index capacity;
  IndexOutput inverse;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    if (step == bound) {
      offsets[i] =
          static_cast<Offset>(before[first_above(rows, Index{0}, count, table_starts[i] - 1)]);
      return;
    }
    const bool used = rows[i] < limit;
    const bool first = used && (i == 0 || rows[i] != rows[i - 1] ||
                                (any_raw && ids[positions[i]] != ids[positions[i - 1]]));
    if (step == mark) {
      before[i + 1] = first ? 1 : 0;
    } else if (used) {
      if (first && before[i] < capacity) distinct[before[i]] = ids[positions[i]];
      inverse.set(positions[i], before[i + 1] - 1);
    }
  }
};

/// The rest of `unique`, once `pairs` has each id's number. Those of each table begin at `starts`.
template <class Offset, class Exec, class Id, class Dest>
auto distinct_ids(const Exec& exec, Label label, SortedPairs<Exec>& pairs,
                  const std::vector<Index>& starts, const Id* ids, bool any_raw,
                  IndexOutput inverse, const Dest& dest) {
  any_raw ? pairs.sort_breaking_ties(ids) : pairs.sort();
  using Pass = DistinctRows<Id, Offset>;
  const Index count = pairs.size(), tables = std::ssize(starts) - 1;
  const auto table_starts = upload(exec, starts);
  Result<Exec, Id, Offset, Dest> result(exec, label, dest, tables, 1, false);
  auto before = scratch<Index>(exec, count + 1);
  const auto each = [&](typename Pass::Pass step, Index items) {
    for_each_index(exec, items,
                   Pass{step, pairs.keys(), pairs.positions(), count, starts.back(), before.data(),
                        table_starts.data(), ids, any_raw, result.offsets(), result.values(),
                        result.bounds().capacity, inverse},
                   32);
  };
  each(Pass::mark, count);
  scan_in_place(exec, label, before.data(), count);
  each(Pass::bound, tables + 1);
  result.allocate(before.data() + count);
  each(Pass::write, count);
  return result.finish();
}

}  // namespace detail

/// One bag for each table, of its distinct ids in rising order. Key `k` uses table
/// `table_per_key[k]`. `inverse` is laid out like `batch.values()`, and gets each id's position in
/// the result's values. `dest` is a Capacity or a JaggedOut; with neither, a GPU call waits.
///
/// A table's rows may be given as `raw_ids`. An id that is skipped is counted, and gets the
/// position -1.
///
/// @throws IndexError for an id outside its table, which a GPU records.
template <IndexType Id, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::IndexListOut<Exec> Inverse,
          detail::Destination<Id, Space, Offset> Dest = Capacity>
auto unique(const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch,
            const IndexList& table_per_key, const IndexList& rows_per_table, Inverse&& inverse,
            const Dest& dest = {}, BadIds bad_ids = BadIds::error) {
  constexpr detail::Label label = "unique";
  const Index count = batch.bags().capacity(), tables = rows_per_table.size();
  const detail::IndexOutput to =
      detail::require_like_values(label, "the inverse", inverse, count, 1);
  if (!to.holds(count - 1))
    detail::fail<OverflowError>("unique: ", count, " positions do not fit in 32 bits");
  std::vector<Index> numbers, rows, first_rows;
  bool any_raw = false;
  for (const Index size : rows_per_table) {
    numbers.push_back(size == raw_ids ? 1 : size);
    any_raw |= size == raw_ids;
  }
  const std::vector<Index> starts = detail::prefix_sums("unique: rows_per_table", numbers);
  for (const Index table : table_per_key) {
    if (!detail::in_range(table, tables)) {
      detail::fail<IndexError>("unique: key ", rows.size(), " asks for table ", table, " of ",
                               tables);
    }
    rows.push_back(rows_per_table[table]);
    first_rows.push_back(starts[detail::to_size(table)]);
  }
  const detail::KeyTable<Space> keys(exec, label, batch, rows);
  const auto key_starts = detail::upload(exec, first_rows);

  const auto bounds = detail::bounds_of(batch.bags());
  detail::check_offsets(exec, label, bounds);
  detail::SortedPairs pairs(exec, count, starts.back());
  auto skipped = detail::scratch<Index>(exec, bad_ids == BadIds::skip ? 1 : 0);
  jagged::fill(exec, skipped, 0);
  detail::for_elements(
      exec, bounds, 1,
      detail::NumberRows<Id>{keys.finder(), key_starts.data(), batch.values().data(), pairs.keys(),
                             skipped.data(), to});
  if (!skipped.empty()) detail::count_skipped_at(exec, skipped.data());
  return detail::distinct_ids<Offset>(exec, label, pairs, starts, batch.values().data(), any_raw,
                                      to, dest);
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(unique);

}  // namespace jagged
