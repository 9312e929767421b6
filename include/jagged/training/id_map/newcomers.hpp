// Lists the ids of a batch that have no row, in an order that depends only on which they are.
#pragma once

#include <jagged/lookup/detail/listed_ids.hpp>

namespace jagged::detail {

/// Each sighting of an id that has no row, sorted by table and then by hash. The hash is one-to-one
/// and rises with the home, so repeats are together, and so are buckets.
struct Newcomers {
  Index* count;
  WordPairs list;

  JAGGED_HOST_DEVICE Index table(Index i) const { return static_cast<Index>(list.major[i]); }
  JAGGED_HOST_DEVICE std::uint64_t hash(Index i) const { return list.minor[i]; }
};

struct CollectMisses {
  IdList list;
  const BoundLedger* ledgers;
  const TableState* states;
  Newcomers out;

  JAGGED_HOST_DEVICE void operator()(const MappedRun& run, Faults /*faults*/) const {
    if (states[run.table].frozen) return;
    const IndexArray rows = list.rows + run.plane_start;
    const PaddingId padding = ledgers[run.table].padding;
    const auto is_miss = [&](Index i) { return rows[i] < 0 && !padding.is(list.ids[i]); };
    Index misses = 0;
    for (Index i = run.first; i < run.last; ++i) misses += is_miss(i) ? 1 : 0;
    if (misses == 0) return;
    for (Index i = run.first, next = fetch_add(*out.count, misses); i < run.last; ++i) {
      if (is_miss(i)) out.list.set(next++, {to_size(run.table), IdSlots::hash(list.ids[i])});
    }
  }
};

/// Newcomers, and the scratch that they point to.
template <class Space>
struct NewcomerList {
  Newcomers sorted{};
  Index most = 0;  // exact on the host
  Buffer<Index, Space> count;
  // A sort goes to and fro between these.
  Buffer<std::uint64_t, Space> words;
  Buffer<std::uint64_t, Space> spare_words;
};

/// A stable sort by the low `bits` of the minor words, which then change places with the major.
template <class Exec>
void sort_by_minor(const Exec& exec, MergeArgs& args, int bits) {
  const auto as_values = [](std::uint64_t* words) { return reinterpret_cast<Index*>(words); };
  SortArgs<std::uint64_t> sort{args.pairs.minor, as_values(args.pairs.major),
                               args.spare.minor, as_values(args.spare.major),
                               args.most,        bits};
  run_sort_pairs(exec, sort);
  args.pairs = {sort.keys, reinterpret_cast<std::uint64_t*>(sort.values)};
  args.spare = {sort.spare_keys, reinterpret_cast<std::uint64_t*>(sort.spare_values)};
}

template <class Exec, class Space>
void list_newcomers(const Exec& exec, const BoundPlan<Space>& plan, const IdList& list,
                    const TableState* states, NewcomerList<Space>& out) {
  const auto make_pairs = [&](Buffer<std::uint64_t, Space>& words, Index count) {
    words = scratch<std::uint64_t>(exec, 2 * count);
    return WordPairs{words.data(), words.data() + count};
  };
  out.most = list.num_ids * plan.most_uses;
  out.count = scratch<Index>(exec, 1);
  jagged::fill(exec, out.count, 0);
  out.sorted = {out.count.data(), make_pairs(out.words, out.most)};
  for_mapped_runs(exec, plan, list,
                  CollectMisses{list, plan.tables->ledgers.data(), states, out.sorted});
  if constexpr (on_host<Space>) out.most = out.count[0];
  if (out.most == 0) return;

  MergeArgs args{out.sorted.list, make_pairs(out.spare_words, out.most), out.sorted.count, out.most,
                 out.most};
  if constexpr (on_host<Space>) {
    sort_by_minor(exec, args, 64);
    sort_by_minor(exec, args, bits_for(plan.tables->size()));
  } else {
    run_merge_sort(exec, args);
  }
  out.sorted.list = args.pairs;
}

}  // namespace jagged::detail
