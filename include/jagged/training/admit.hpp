// Gives raw ids their rows, and takes them away.
#pragma once

#include <jagged/lookup/collection.hpp>
#include <jagged/training/id_map/admission.hpp>
#include <jagged/training/optimizer.hpp>

namespace jagged {

/// Gives each id of the batch a row in each table that has an id map and is not frozen. Call it
/// before the lookup of a training step. A row that is taken gets weights that are drawn from its
/// id, and a state of zero; the rows of all ids in the batch are pinned until the next step.
///
/// The maps depend only on which ids each call held, and how often: not on their order, the threads
/// or the back end. On a GPU this does not wait, and can be captured in a graph.
///
/// @throws OffsetError, with no map changed; or CapacityError from a map that is to
///         `fail_when_full`, once the ids that fit have their rows. A GPU records these.
template <class Space, ExecutorFor<Space> Exec, detail::WritableTables<Space> Tables, class Rule,
          IndexType Id, class Offset>
void admit(const Exec& exec, Tables&& tables, Optimizer<Rule, Space>& optimizer,
           const KeyedJaggedView<Id, Space, Offset>& batch, AdmitOptions options = {}) {
  auto& state = *detail::Access::parts(optimizer);
  detail::Admission<Space> admission;
  detail::prepare_admission(exec, detail::Access::plan_for(exec, tables, batch.keys()), state,
                            {"admit", batch}, options, admission);
  detail::commit_admission(exec, state, admission);
}

/// Empties the rows of a table whose ids were last admitted more than `max_age` steps ago, unless
/// it is frozen. It reads the whole map, so call it now and then. Does not wait.
///
/// @throws KeyError if there is no such table, or ShapeError if it has no id map.
template <class Space, ExecutorFor<Space> Exec, detail::WritableTables<Space> Tables, class Rule>
void expire(const Exec& exec, Tables&& tables, Optimizer<Rule, Space>& optimizer,
            std::string_view table, Index max_age) {
  const auto& set = detail::Access::plan(tables)->tables;
  const Index t = detail::find_table(set->names, table);
  detail::require_id_map(table, (*set)[t].has_id_map());
  detail::expire_ids(exec, set, *detail::Access::parts(optimizer), t, max_age);
}

/// What a map has done. A server's map tells only how many rows are `occupied`. Waits.
template <class Space, ExecutorFor<Space> Exec>
IdMapStats read_id_map_stats(const Exec& exec, const IdMap<Space>& map) {
  return detail::read_map_stats(exec, *detail::Access::parts(map));
}

/// The same for the map of a collection's table.
/// @throws KeyError if there is no such table, or ShapeError if it has no id map.
template <class T, class Space, ExecutorFor<Space> Exec>
IdMapStats read_id_map_stats(const Exec& exec, const detail::Collection<T, Space>& tables,
                             std::string_view table) {
  return jagged::read_id_map_stats(exec, tables.id_map(table));
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(admit);

}  // namespace jagged
