// Lists the ids of a batch that have no row, in an order that depends only on which they are.
#pragma once

#include <jagged/lookup/detail/listed_ids.hpp>

namespace jagged::detail {

/// Each sighting of an id that has no row, sorted by table and then by hash. The hash is one-to-one
/// and rises with the home, so repeats are together, and so are buckets.
struct Newcomers {
  Index* count;
  const Index* ids;
  const std::uint32_t* tables;
};

struct CollectMisses {
  IdList list;
  const BoundLedger* ledgers;
  const TableState* states;
  Index* count;
  Index* ids;
  std::uint32_t* tables;

  JAGGED_HOST_DEVICE void operator()(const MappedRun& run) const {
    if (states[run.table].frozen) return;
    const IndexArray rows = list.rows + run.plane_start;
    const PaddingId padding = ledgers[run.table].padding;
    const auto is_miss = [&](Index i) { return rows[i] < 0 && !padding.is(list.ids[i]); };
    Index misses = 0;
    for (Index i = run.first; i < run.last; ++i) misses += is_miss(i) ? 1 : 0;
    if (misses == 0) return;
    for (Index i = run.first, next = fetch_add(*count, misses); i < run.last; ++i) {
      if (!is_miss(i)) continue;
      ids[next] = list.ids[i];
      tables[next++] = static_cast<std::uint32_t>(run.table);
    }
  }
};

struct KeyByHash {
  const Index* count;
  const Index* ids;
  std::uint64_t* keys;
  Index* order;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    keys[i] = i < *count ? IdSlots::hash(ids[i]) : ~std::uint64_t{0};
    order[i] = i;
  }
};

struct KeyByTable {
  const Index* count;
  const std::uint32_t* tables;
  const Index* order;
  std::uint32_t spare;
  std::uint32_t* keys;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    keys[i] = order[i] < *count ? tables[order[i]] : spare;
  }
};

struct PutInOrder {
  const Index* count;
  const Index* ids;
  Index* order;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    if (i < *count) order[i] = ids[order[i]];
  }
};

/// Newcomers, and the scratch that they point to.
template <class Space>
struct NewcomerList {
  Newcomers sorted{};
  Index most = 0;
  Buffer<Index, Space> count;
  Buffer<Index, Space> ids;
  Buffer<std::uint32_t, Space> tables;
  // Each has two halves, between which a sort goes to and fro.
  Buffer<std::uint64_t, Space> hash_keys;
  Buffer<std::uint32_t, Space> table_keys;
  Buffer<Index, Space> order;
};

/// A GPU's host does not know how many there are, so it sorts as many as there could be.
template <class Exec, class Space>
void list_newcomers(const Exec& exec, const BoundPlan<Space>& plan, const IdList& list,
                    const TableState* states, NewcomerList<Space>& out) {
  Index most = list.num_ids * plan.most_uses;
  out.count = scratch<Index>(exec, 1);
  out.ids = scratch<Index>(exec, most);
  out.tables = scratch<std::uint32_t>(exec, most);
  Index* const count = out.sorted.count = out.count.data();
  jagged::fill(exec, out.count, 0);
  for_mapped_runs(exec, plan, list,
                  CollectMisses{list, plan.tables->ledgers.data(), states, count, out.ids.data(),
                                out.tables.data()});
  if constexpr (on_host<Space>) most = *count;
  out.most = most;
  if (most == 0) return;

  out.hash_keys = scratch<std::uint64_t>(exec, 2 * most);
  out.table_keys = scratch<std::uint32_t>(exec, 2 * most);
  out.order = scratch<Index>(exec, 2 * most);
  SortArgs<std::uint64_t> by_hash{out.hash_keys.data(),
                                  out.order.data(),
                                  out.hash_keys.data() + most,
                                  out.order.data() + most,
                                  most,
                                  64};
  for_each_index(exec, most, KeyByHash{count, out.ids.data(), by_hash.keys, by_hash.values}, 24);
  run_sort_pairs(exec, by_hash);

  const Index spare = plan.tables->size();
  SortArgs<std::uint32_t> by_table{
      out.table_keys.data(), by_hash.values, out.table_keys.data() + most,
      by_hash.spare_values,  most,           bits_for(spare)};
  for_each_index(exec, most,
                 KeyByTable{count, out.tables.data(), by_table.values,
                            static_cast<std::uint32_t>(spare), by_table.keys},
                 64);
  run_sort_pairs(exec, by_table);
  for_each_index(exec, most, PutInOrder{count, out.ids.data(), by_table.values}, 64);
  out.sorted = {count, by_table.values, by_table.keys};
}

}  // namespace jagged::detail
