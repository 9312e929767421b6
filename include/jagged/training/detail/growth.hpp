// The parts of growing a table that whole tables and shards share.
#pragma once

#include <jagged/training/id_map/rehash.hpp>

namespace jagged::detail {

/// Returns whether there is anything to do.
inline bool require_growth(const TableConfig& config, Index rows) {
  if (rows >= config.rows) return rows > config.rows;
  fail<ShapeError>("grow: table '", config.name, "' has ", config.rows,
                   " rows, and cannot shrink to ", rows);
}

/// A table's states at its new size. The optimizer changes only in `commit`, which cannot fail.
template <class Space>
class GrownStates {
 public:
  /// `tables` is the new set, in which `t` has grown; or -1 if this rank has no shard of that one.
  GrownStates(const Executor auto& exec, const TrainingState<Space>& state,
              SharedTables<Space> tables, Index t)
      : tables_(std::move(tables)), t_(t), places_(state.places) {
    caches_.each = state.caches.each;
    caches_.each.resize(places_.size());
    if (t >= 0) {
      TableState& place = places_[to_size(t)];
      if (state.memory.empty() && place.element_states + place.row_states > 0)
        fail<ShapeError>("grow: the optimizer's states are in memory of yours; make a new one");
      caches_.each[to_size(t)] =
          allocate_states(exec, (*tables_)[t], tables_->names[t], place, memory_);
      place.first_row = (*tables_)[t].origin().row;
    }
    keep_table(exec, places_, states_);
    bind_caches(exec, caches_);
  }

  const TableState& place() const { return places_[to_size(t_)]; }

  void commit(TrainingState<Space>& state) {
    for (Index k = 0; t_ >= 0 && k < 2 && !state.memory.empty(); ++k)
      std::swap(state.memory[to_size(2 * t_ + k)], memory_[k]);
    state.places.swap(places_);
    std::swap(state.states, states_);
    std::swap(state.caches, caches_);
    state.tables = tables_;
  }

 private:
  SharedTables<Space> tables_;
  Index t_;
  std::vector<TableState> places_;
  Buffer<TableState, Space> states_;
  Matrix<float, Space> memory_[2];
  CacheSet<Space> caches_;
};

/// Fills a new block and its states from the rows that it needs of the old table, whose `before` is
/// any block. Waits.
template <class Exec, class Space>
void move_into(const Exec& exec, const OldBand<Space>& old, const TableView<Space>& before,
               const TableView<Space>& table, const TableState& place) {
  const std::vector<Plane<Space>> planes = planes_of(table, place);
  Index dropped = 0;
  if (table.has_id_map()) {
    const Rehash<Space> rehash(exec, old, table);
    rehash.apply(exec, old, planes);
    dropped = rehash.dropped();
  } else {
    for (std::size_t p = 0; p < planes.size(); ++p) {
      const Plane<Space>& from = old.planes[p];
      jagged::copy(exec, from, planes[p].block(0, 0, from.rows(), from.cols()));
    }
  }
  if (const auto& ledger = Access::ledger(table)) {
    LedgerState state = read_and_wait(exec, Access::ledger(before)->state);
    state.stats.evictions += dropped;
    jagged::fill(exec, Span<LedgerState, Space>(ledger->state, 1), state);
  }
  exec.synchronize();
}

}  // namespace jagged::detail
