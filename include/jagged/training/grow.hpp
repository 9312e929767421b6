// Gives a table more rows while it is being trained.
#pragma once

#include <jagged/lookup/collection.hpp>
#include <jagged/training/detail/growth.hpp>
#include <jagged/training/optimizer.hpp>

namespace jagged {
namespace detail {

/// Winners are positions in bags, so those of earlier forwards hold for the new rows too.
template <class Space>
void hand_over(WinnerLogs<Space>& before, WinnerLogs<Space>& after) {
  for (Index f = 0; f < before.each.size(); ++f) {
    if (before.each[f] == nullptr || before.each[f] == after.each[f]) continue;
    before.each[f]->swap_rows(*after.each[f]);
    std::swap(before.each[f], after.each[f]);
  }
}

template <class Exec, class Space>
void grow_whole_table(const Exec& exec, Shared<const CollectionParts<Space>>& parts,
                      TrainingState<Space>& state, std::string_view name, Index rows,
                      MakeBlock<Exec> make) {
  const TableSet<Space>& before = *parts->plan->tables;
  require_same_tables("grow", *state.tables, before);
  const Index grown = find_table(before.names, name);
  std::vector<TableConfig> configs = parts->configs;
  if (!require_growth(configs[to_size(grown)], rows)) return;
  configs[to_size(grown)].rows = rows;

  const CollectionOptions& options = parts->options;
  const auto table_of = [&](const TableConfig& config, std::size_t t, Share& owner) {
    if (t == to_size(grown)) {
      return make(exec, config, block_options(options), {{}, rows, config.dim}, owner);
    }
    owner = parts->owners[t];
    return before.views[t];
  };
  auto bigger = make_collection(exec, configs, options, parts->plan->pooled, FloatFormats::contains,
                                table_of);
  bigger->lineage.version = parts->lineage.version;
  GrownStates<Space> states(exec, state, bigger->plan->tables, grown);
  flush_table(exec, before, &state, grown, /*written=*/false);
  const OldBand<Space> old{0, before[grown].rows(),
                           planes_of(before[grown], state.places[to_size(grown)])};
  move_into(exec, old, before[grown], (*bigger->plan->tables)[grown], states.place());
  states.commit(state);
  if (before.winner_logs) hand_over(*before.winner_logs, *bigger->plan->tables->winner_logs);
  parts = std::move(bigger);
}

}  // namespace detail

/// Gives one table of a collection `rows` rows, and its optimizer the state for them. Rows keep
/// their weights and states, and new ones are as in a new collection. In an id map each id moves to
/// a new row; should a bucket overflow, its lowest scores are evicted.
///
/// As when a `std::vector` grows, whatever refers to the old rows is invalid: views, plans, graphs,
/// GroupedIds and SparseGradients. Servers of its deltas must load a new checkpoint. Waits.
///
/// @throws KeyError; ShapeError for fewer rows; OutOfMemory; or CapacityError if a map that never
///         evicts would have to. Nothing has then changed.
template <Floating T, class Space, ExecutorFor<Space> Exec, class Rule>
void grow(const Exec& exec, detail::Collection<T, Space>& tables, Optimizer<Rule, Space>& optimizer,
          std::string_view table, Index rows) {
  detail::grow_whole_table(exec, detail::Access::parts(tables), *detail::Access::parts(optimizer),
                           table, rows, detail::make_block<Exec, T>);
}

}  // namespace jagged
