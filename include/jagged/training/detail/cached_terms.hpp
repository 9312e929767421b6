// Fetches the rows of a backward pass's terms into their caches.
#pragma once

#include <jagged/tables/cache/fetch.hpp>
#include <jagged/training/detail/training_state.hpp>

namespace jagged::detail {

/// Spans a step's use of any caches.
template <class Space>
struct StepTurn {
  StepTurn(const Executor auto& exec, const TableSet<Space>& tables,
           const TrainingState<Space>& state)
      : of_tables(exec, tables.caches), of_states(exec, state.caches) {}

  CacheTurn<Space> of_tables, of_states;
};

/// The terms need not be sorted.
struct WantTermRows {
  Terms terms;
  const TableState* states;  // or null, if no row is written
  RowExchanges misses;

  JAGGED_HOST_DEVICE void operator()(Index i, Index last, Faults /*faults*/) const {
    const IndexArray serials = terms.serials;
    while (i < last) {
      const Index t = terms.table_of(serials[i]);
      const Index first_serial = terms.tables[t].first_serial, rows = terms.tables[t].rows;
      const auto row_at = [&](Index k) { return serials[k] - first_serial; };
      if (!in_range(row_at(i), rows)) {
        ++i;
      } else if (misses.caches[t].state == nullptr || (states != nullptr && states[t].frozen)) {
        while (i < last && in_range(row_at(i), rows)) ++i;
      } else {
        const RowWanter want(misses, t, /*writes=*/states != nullptr);
        const auto good_row = [&](Index k) {
          return clamped<Index>(row_at(lesser(k, last - 1)), 0, rows - 1);
        };
        for (; i < last && in_range(row_at(i), rows); ++i) {
          want.expect(good_row(i + RowWanter::ahead), good_row(i + 2 * RowWanter::ahead));
          want(row_at(i));
        }
      }
    }
  }
};

/// If they do not fit, this closes the `gate`.
template <class Exec>
void fetch_terms(const Exec& exec, const CacheSet<SpaceFor<Exec>>& caches, const Terms& terms,
                 const TableState* states, Gate* gate) {
  if (caches.empty()) return;
  Fetch<SpaceFor<Exec>> fetch(exec, caches, terms.count);
  for_ranges(exec, terms.count, 128, WantTermRows{terms, states, fetch.misses()});
  fetch.finish(exec, /*writes=*/states != nullptr, gate);
}

}  // namespace jagged::detail
