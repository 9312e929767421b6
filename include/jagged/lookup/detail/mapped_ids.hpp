// The pass that gives the features of tables with id maps their rows, ahead of a lookup or a step.
//
// Rows lie at the positions of their ids. A key may feed several tables, so there is a *plane* of
// positions for each use of a key.
#pragma once

#include <jagged/backend/id_list.hpp>
#include <jagged/core/detail/function_ref.hpp>
#include <jagged/lookup/detail/bound_plan.hpp>
#include <jagged/lookup/detail/id_batch.hpp>

namespace jagged::detail {

/// The positions `[first, last)`, which are some of those of one feature.
struct MappedRun {
  Index table;
  Index plane_start;
  Extent feature;
  Index first;
  Index last;
};

/// Safe with offsets that lie.
template <class Op>
struct VisitMappedRuns {
  IdList list;
  Index keys;
  const std::int32_t* tables;  // [use][key]
  Op op;

  JAGGED_GENERIC void operator()(Index first, Index last, Faults faults) const {
    if (first == 0) list.reports_falling_keys(faults);
    for (Index use = quotient(first, list.num_ids); use * list.num_ids < last; ++use) {
      const Index start = use * list.num_ids, end = last - start;
      Index at = greater<Index>(first - start, 0);
      for (Index key = list.key_of(at, keys); key < keys; ++key) {
        const Extent feature{list.first_id(key), list.first_id(key + 1)};
        const MappedRun run{tables[use * keys + key], start, feature, greater(at, feature.first),
                            lesser(end, feature.last)};
        if (run.table >= 0 && run.first < run.last) op(run, faults);
        at = greater(at, run.last);
        if (at >= end) break;
      }
    }
  }
};

/// Calls `op(run, faults)` on runs that together make the ids of all features that have one of the
/// `tables`. A CPU's runs are long, so there all passes share one walk.
template <class Exec, class Op>
void for_runs_of(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan, const IdList& list,
                 const std::int32_t* tables, const Op& op) {
  using Held =
      std::conditional_t<on_host<SpaceFor<Exec>>, FunctionRef<void(const MappedRun&, Faults)>, Op>;
  for_ranges(exec, list.num_ids * plan.most_uses, search_bytes,
             VisitMappedRuns<Held>{list, plan.batch_keys.size(), tables, op});
}

/// Of the features that have a map.
template <class Exec, class Op>
void for_mapped_runs(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan, const IdList& list,
                     const Op& op) {
  for_runs_of(exec, plan, list, plan.mapped_tables.data(), op);
}

struct FindMappedRows {
  RowSearch search;
  const BoundLedger* ledgers;
  IndexArray ids;
  IndexOutput rows;

  JAGGED_HOST_DEVICE void operator()(const MappedRun& run, Faults /*faults*/) const {
    search(ledgers[run.table].slots, ids, rows + run.plane_start, run.first, run.last);
  }
};

/// They have the type of the ids, for which a lookup's kernel was compiled.
template <class Exec, class Space>
IndexOutput make_planes(const Exec& exec, const BoundPlan<Space>& plan, const IdList& list,
                        Buffer<Index, Space>& memory) {
  const Index count = checked_product("ids", list.num_ids, plan.most_uses);
  memory = scratch<Index>(exec, list.ids.is_wide() ? count : ceil_div<Index>(count, 2));
  return list.ids.is_wide() ? IndexOutput(memory.data())
                            : IndexOutput(reinterpret_cast<std::int32_t*>(memory.data()));
}

/// An IdList without its `starts`, and the scratch that it points to.
template <class Space>
struct MappedIds {
  IdList list{};
  Buffer<Index, Space> first_bags;
  Buffer<Index, Space> rows;
};

template <class Exec>
JAGGED_NOINLINE void map_batch(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan,
                               const IdBatch& batch, MappedIds<SpaceFor<Exec>>& out) {
  const Strides& strides = batch.strides;
  if (strides.is_variable()) {
    auto first_bags = host_table<Index>(strides.num_keys() * strides.num_ranks() + 1);
    for (Index i = 0; i < first_bags.size(); ++i) first_bags[i] = strides.first_bag(0, i);
    out.first_bags = upload(exec, first_bags);
  }
  out.list = IdList{.features = plan.features.data(),
                    .num_features = plan.features.size(),
                    .starts = nullptr,
                    .first_bags = out.first_bags.data(),
                    .ranks = strides.num_ranks(),
                    .batch_size = strides.stride(),
                    .offsets = batch.offsets,
                    .ids = batch.ids,
                    .rows = {},
                    .num_ids = batch.capacity,
                    .skip_bad_ids = plan.bad_ids == BadIds::skip};
  if (!plan.mapped_tables.empty() || !plan.indirect_features.empty() || !plan.special.empty())
    out.list.ordered_keys = strides.num_keys();
  if (plan.mapped_tables.empty()) return;

  const IndexOutput rows = make_planes(exec, plan, out.list, out.rows);
  out.list.rows = rows;
  for_mapped_runs(exec, plan, out.list,
                  FindMappedRows{RowSearch(exec), plan.tables->ledgers.data(), batch.ids, rows});
}

}  // namespace jagged::detail
