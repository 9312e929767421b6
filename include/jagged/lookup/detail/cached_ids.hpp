// The pass that fetches the rows of a lookup into their caches, and turns its ids into slots.
//
// The lookup's kernels then take the caches for tables with id maps, so this pass is also where the
// bad ids of such features are found.
#pragma once

#include <jagged/lookup/detail/listed_ids.hpp>
#include <jagged/tables/cache/fetch.hpp>

namespace jagged::detail {

/// `for_runs_of` the features that do not find their rows in plain memory. A run's `table` is the
/// number of its feature.
template <class Exec, class Op>
void for_indirect_runs(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan, const IdList& list,
                       const Op& op) {
  for_runs_of(exec, plan, list, plan.indirect_features.data(), op);
}

/// Wants a run's rows, and writes the slots of those that have one.
struct WantListedRows {
  IdList list;
  RowExchanges misses;
  IndexOutput slots;
  Index* bad_ids;

  JAGGED_HOST_DEVICE void operator()(const MappedRun& run, Faults /*faults*/) const {
    const BoundFeature& feature = list.features[run.table];
    const BoundCache& cache = misses.caches[feature.table_number];
    const IndexArray rows = list.ids_of(feature);
    const IndexOutput out = slots + run.plane_start;
    if (cache.state == nullptr) {
      for (Index i = run.first; feature.mapped && i < run.last; ++i) out.set(i, rows[i]);
      return;
    }
    const RowWanter want(misses, feature.table_number, /*writes=*/false);
    const Index limit = feature.rows, last = run.last;
    const auto good_row = [&](Index i) {
      const Index row = rows[lesser(i, last - 1)];
      return in_range(row, limit) ? row : 0;
    };
    Index bad = 0;
    for (Index i = run.first; i < last; ++i) {
      want.expect(good_row(i + RowWanter::ahead), good_row(i + 2 * RowWanter::ahead));
      const Index row = rows[i];
      out.set(i, in_range(row, limit) ? want(row) : (++bad, -1));
    }
    if (bad_ids == nullptr) return;
    const Index looked_up = (run.first == run.feature.first ? run.feature.size() : 0) - bad;
    if (looked_up != 0) fetch_add(cache.state->looked_up, looked_up);
    if (bad > 0 && !feature.mapped) fetch_add(*bad_ids, bad);
  }
};

/// After the fetch: writes the slots that were missing, and reports the first bad id.
struct SettleSlots {
  IdList list;
  const BoundCache* caches;
  IndexOutput slots;

  JAGGED_HOST_DEVICE void operator()(const MappedRun& run, Faults faults) const {
    const BoundFeature& feature = list.features[run.table];
    const std::int32_t* const slot_of = caches[feature.table_number].slot_of;
    const IndexArray rows = list.ids_of(feature);
    const IndexOutput out = slots + run.plane_start;
    Index first_bad = run.last;
    for (Index i = run.first; slot_of != nullptr && i < run.last; ++i) {
      if (IndexArray(out)[i] >= 0) continue;
      if (in_range(rows[i], feature.rows)) {
        out.set(i, slot_of[rows[i]]);
      } else if (!feature.mapped && !list.skip_bad_ids) {
        first_bad = lesser(first_bad, i);
      }
    }
    if (first_bad < run.last && has_true_offsets(feature.key))
      list.report_bad_id_at(faults, feature, first_bad);
  }

  /// If not, a bad id may be only their symptom, and the lookup's kernel names the cause.
  JAGGED_HOST_DEVICE bool has_true_offsets(Index key) const {
    bool rising = list.offsets[list.first_bag(key)] >= 0;
    JAGGED_NO_UNROLL
    for (Index bag = list.first_bag(key); rising && bag < list.first_bag(key + 1); ++bag)
      rising = list.offsets[bag] <= list.offsets[bag + 1] && list.offsets[bag + 1] <= list.num_ids;
    return rising;
  }
};

/// Wants the rows of a list in some caches, whose turn it is. Returns what the lookup's kernels
/// take for the rows that id maps have found. Any `bad_ids` gets their number, and makes this count
/// as a lookup.
template <class Exec, class Space = SpaceFor<Exec>>
IndexOutput fetch_listed_rows(const Exec& exec, const BoundPlan<Space>& plan,
                              const CacheSet<Space>& caches, const IdList& list, Index* bad_ids,
                              Buffer<Index, Space>& memory) {
  const IndexOutput slots = make_planes(exec, plan, list, memory);
  Fetch<Space> fetch(exec, caches, list.num_ids * plan.most_uses);
  for_indirect_runs(exec, plan, list, WantListedRows{list, fetch.misses(), slots, bad_ids});
  fetch.finish(exec, /*writes=*/false, nullptr);
  bool settles = bad_ids != nullptr;
  if constexpr (on_host<Space>) settles = settles && (*fetch.misses().count > 0 || *bad_ids > 0);
  if (settles) for_indirect_runs(exec, plan, list, SettleSlots{list, caches.bound.data(), slots});
  return slots;
}

/// The same for a lookup, whose kernel reports any offsets that lie.
template <class Exec>
JAGGED_NOINLINE IndexArray fetch_for_lookup(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan,
                                            const IdList& list,
                                            Buffer<Index, SpaceFor<Exec>>& memory) {
  auto bad_ids = scratch<Index>(exec, 1);
  jagged::fill(exec, bad_ids, 0);
  const IndexOutput slots =
      fetch_listed_rows(exec, plan, plan.tables->caches, list, bad_ids.data(), memory);
  if (list.skip_bad_ids) count_skipped_at(exec, bad_ids.data());
  return slots;
}

}  // namespace jagged::detail
