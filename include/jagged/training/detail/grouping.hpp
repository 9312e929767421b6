// Turns a batch's ids into terms, and sorts them by row.
#pragma once

#include <jagged/lookup/detail/listed_ids.hpp>
#include <jagged/ops/bags/select.hpp>
#include <jagged/training/detail/special_terms.hpp>

namespace jagged::detail {

/// A term for each id. Its source is its own row of a sequence's gradient, or its bag's row in the
/// block of its feature and rank.
struct WriteTerms {
  TermWriter out;
  const float* weights;  // or null
  bool pooled;
  int block_bits;
  Index spare_serial;
  Gate* gate;

  JAGGED_HOST_DEVICE __attribute__((always_inline)) void operator()(const IdList& list,
                                                                    const ListedBag& at,
                                                                    Faults faults) const {
    const BoundFeature& feature = *at.bound;
    const Index rows = feature.rows, first_serial = feature.first_serial;
    const Index source = pooled ? bag_source(list, at, feature.key) : 0;
    const float share =
        feature.mean ? 1 / static_cast<float>(list.offset(at.bag + 1) - list.offset(at.bag)) : 1;
    // Read only if there are maps, as a GPU has no register to spare for its copy.
    const BoundFeature& stored = list.features[at.feature];
    const IndexArray ids = list.rows.as<void>() != nullptr ? list.ids_of(stored) : list.ids;
    Index entry = at.first;
#ifndef JAGGED_DEVICE_CODE
    // The usual bag, whose terms share one word, takes a loop with fewer choices in it.
    if (pooled && weights == nullptr && !out.serials.is_wide()) {
      ids.visit([&](const auto* typed) {
        for (; entry < at.last && in_range(typed[entry + at.shift], rows); ++entry) {
          out.serials.as<std::int32_t>()[entry] =
              static_cast<std::int32_t>(first_serial + typed[entry + at.shift]);
          out.set_word(entry, source, share);
        }
      });
    }
#endif
    for (; entry < at.last; ++entry) {
      const Index position = entry + at.shift;
      Index row = ids[position];
      if (!in_range(row, rows)) [[unlikely]] {
        row = rows;
        if (!list.skip_bad_ids && !stored.mapped) {
          gate->close();
          list.report_bad_id_at(faults, stored, position);
        }
      }
      out.set(entry, first_serial + row, pooled ? source : entry,
              weights != nullptr ? share * weights[position] : share);
    }
  }

  JAGGED_HOST_DEVICE void begin(const IdList& list) const { gate->rows = list.size(); }
  JAGGED_HOST_DEVICE void spare(Index entry) const { out.set(entry, spare_serial, 0, 0); }

  JAGGED_HOST_DEVICE Index bag_source(const IdList& list, const ListedBag& at, Index key) const {
    if (list.first_bags == nullptr)
      return (at.bag - key * list.batch_size) << block_bits | at.feature;
    const Index* const first_bags = list.first_bags + key * list.ranks;
    const Index rank = first_above(first_bags + 1, Index{0}, list.ranks, at.bag);
    return (at.bag - first_bags[rank]) << block_bits | (at.feature * list.ranks + rank);
  }
};

/// A variable batch's samples share bags, whose gradients are therefore sums of their own: as if
/// each feature had a table of bags, and the inverse indices were its ids.
struct WriteSampleTerms {
  IdList list;
  Inverse inverse;
  const Index* first_serials;
  int block_bits;
  TermWriter out;
  Gate* gate;

  JAGGED_HOST_DEVICE void operator()(Index f, Index first, Index last, Faults faults) const {
    const Index key = list.features[f].key, bags = list.first_bag(key + 1) - list.first_bag(key);
    Index first_bad = last;
    for (Index sample = first; sample < last; ++sample) {
      const Index bag = inverse.bag_of(key, sample);
      const bool good = in_range(bag, bags);
      if (!good) first_bad = lesser(first_bad, sample);
      out.set(f * inverse.samples + sample, first_serials[f] + (good ? bag : bags),
              sample << block_bits | f, 1);
    }
    if (first_bad == last) return;  // a call inside the loop would make a GPU spill
    gate->close();
    check_inverse_index(key, first_bad, inverse.bag_of(key, first_bad), bags, "backward", faults);
  }
};

/// The contents of a GroupedIds.
template <class Space>
struct Grouping {
  SharedPlan<Space> plan;  // null unless the rest is whole
  Strides strides = Strides::uniform(0, 0);
  Buffer<Gate, Space> gate;
  TermList<Space> terms;
  int block_bits = 0;
  bool weighted = false;
  std::optional<Index> samples;  // if there are inverse indices
  TermList<Space> sample_terms;
  Buffer<Contender, Space> contenders;
  Index num_contenders = 0;
  Buffer<Index, Space> fingerprints;  // of each feature, if any takes a maximum
  bool in_graph = false;
  OrderGuard<Space> order;  // if it is a GroupedIds
};

template <class Exec, class Space>
void group_samples(const Exec& exec, const Allocator<Space>& allocator,
                   const BoundPlan<Space>& plan, const IdList& list, const Inverse& inverse,
                   Grouping<Space>& out) {
  std::vector<Index> first_serials{0};
  for (const Index key : plan.key_positions) {
    first_serials.push_back(first_serials.back() + out.strides.stride(key) + 1);
  }
  const TermWriter writer =
      out.sample_terms.reset(allocator, {.spare_serial = first_serials.back()},
                             list.num_features * inverse.samples, /*has_factors=*/false);
  for_rows(exec, list.num_features, inverse.samples, 16,
           WriteSampleTerms{list, inverse, upload(exec, first_serials).data(),
                            block_bits("backward", list.num_features, inverse.samples), writer,
                            out.gate.data()});
  out.sample_terms.sort(exec);
  out.samples = inverse.samples;
}

template <class Exec, class Space>
JAGGED_NOINLINE void amend_special_terms(const Exec& exec, const Allocator<Space>& allocator,
                                         const BoundPlan<Space>& plan, const IdList& list,
                                         const float* weights, const TermWriter& writer,
                                         Grouping<Space>& out) {
  const Terms terms = out.terms.terms();
  Buffer<Index, Space> starts;
  if (plan.widest_max > 0) {
    starts = scratch<Index>(exec, list.num_features + 1);
    for_each_index(exec, 1, NumberContenders{list, plan.special.data(), starts.data()});
    Index count = terms.count;
    if constexpr (on_host<Space>) count = starts[list.num_features];
    block_bits("backward", 2, count);
    make_room(allocator, out.contenders, count);
    out.num_contenders = count;
    jagged::fill(exec, out.contenders.view().subspan(0, count),
                 Contender{Contender::spare, 0, 0, 0});
    make_room(allocator, out.fingerprints, list.num_features);
    fingerprint_maxima(exec, list, weights, winners_at(nullptr, plan, out.strides),
                       out.fingerprints.view());
  }
  for_rows(
      exec, list.num_features, list.batch_size, 256,
      AmendSpecialTerms{list, plan.special.data(), weights, out.weighted, terms, writer,
                        out.contenders.data(), starts.data(), out.block_bits, out.gate.data()});
}

/// Fills all of `out` but its plan, with the terms in the order of the list that it returns. Unless
/// it `weighs` them, each term's factor is the derivative by its weight.
template <class Exec, class Space>
ListedIds<Space> write_terms(const Exec& exec, const Allocator<Space>& allocator,
                             const BoundPlan<Space>& plan, const IdBatch& batch,
                             Grouping<Space>& out, bool weighs = true) {
  constexpr Label label = "backward";
  make_room(allocator, out.gate, 1);
  ListedIds<Space> listed = list_ids(exec, label, plan, batch, out.gate.data());
  const IdList& list = listed.list;
  // A graph may be replayed with as many ids as the buffer holds, all of them in the busiest key.
  Index room = listed.most_entries;
  if (!on_host<Space> && list.batch_size > 0) {
    room = checked_product(label, list.num_ids, plan.most_uses);
  }
  out.strides = batch.strides;
  out.weighted = weighs && plan.pooled && batch.weights != nullptr;
  const Index blocks = list.num_features * list.ranks * (plan.widest_max > 0 ? 2 : 1);
  out.block_bits =
      plan.pooled ? block_bits(label, blocks, list.batch_size) : block_bits(label, 1, room);
  const TableList tables = table_list(*plan.tables);

  const TermWriter writer =
      out.terms.reset(allocator, tables, room, out.weighted || plan.has_means);
  for_listed_bags(exec, list, room,
                  WriteTerms{writer, out.weighted ? batch.weights : nullptr, plan.pooled,
                             out.block_bits, tables.spare_serial, out.gate.data()});
  if (!plan.special.empty())
    amend_special_terms(exec, allocator, plan, list, batch.weights, writer, out);
  out.samples.reset();
  if (plan.pooled && batch.inverse) group_samples(exec, allocator, plan, list, *batch.inverse, out);
  return listed;
}

/// On the host, where they can be read: the stretch of each table, if features are in that order.
template <class Exec>
Buffer<SortSegment, SpaceFor<Exec>> segments_by_table(const Exec& exec, const IdList& list) {
  if constexpr (on_host<SpaceFor<Exec>>) {
    const auto serial = [&](Index f) { return f < 0 ? -1 : list.features[f].first_serial; };
    Index count = 0;
    for (Index f = 0; f < list.num_features; ++f) {
      if (serial(f) < serial(f - 1)) return {};
      count += serial(f) > serial(f - 1) ? 1 : 0;
    }
    auto segments = scratch<SortSegment>(exec, count);
    for (Index f = 0, s = -1; f < list.num_features; ++f) {
      if (serial(f) > serial(f - 1))
        segments[++s] = {list.starts[f], 0, serial(f), list.features[f].rows};
      segments[s].last = list.starts[f + 1];
    }
    return segments;
  }
  return {};
}

/// @pre `out` has no plan, so that it has none if this throws.
template <class Exec>
void group_by_row(const Exec& exec, const Allocator<SpaceFor<Exec>>& allocator,
                  const SharedPlan<SpaceFor<Exec>>& plan, const IdBatch& batch,
                  Grouping<SpaceFor<Exec>>& out) {
  [[maybe_unused]] const Use use(exec, plan->order);
  const auto listed = write_terms(exec, allocator, *plan, batch, out);
  const auto segments = segments_by_table(exec, listed.list);
  out.terms.sort(exec, segments);
  out.plan = plan;
}

/// The same in scratch.
template <class Exec>
Grouping<SpaceFor<Exec>> grouped_by_row(const Exec& exec, const SharedPlan<SpaceFor<Exec>>& plan,
                                        const IdBatch& batch) {
  Grouping<SpaceFor<Exec>> ids;
  group_by_row(exec, exec.scratch(), plan, batch, ids);
  return ids;
}

}  // namespace jagged::detail
