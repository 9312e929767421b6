// The part of a backward pass that needs only the ids.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <vector>

#include <jagged/embedding/capture.hpp>
#include <jagged/embedding/listed_ids.hpp>
#include <jagged/embedding/term_list.hpp>
#include <jagged/ops/select.hpp>

namespace jagged {
namespace detail {

/// A term for each id. Its source is its own row of a sequence's gradient, or its bag's row in the
/// block of its feature and rank.
struct WriteTerms {
  TermWriter out;
  const float* weights;  // or null
  bool pooled;
  int block_bits;
  Index spare_code;
  Veto* veto;

  JAGGED_HOST_DEVICE void operator()(const IdList& list, const ListedBag& at, Faults faults) const {
    const BoundFeature& feature = list.features[at.feature];
    const Index rows = feature.rows, first_code = feature.first_code;
    const Index source = pooled ? bag_source(list, at, feature.key) : 0;
    const float share =
        feature.mean ? 1 / static_cast<float>(list.offset(at.bag + 1) - list.offset(at.bag)) : 1;
    for (Index entry = at.first; entry < at.last; ++entry) {
      const Index position = entry + at.shift;
      Index row = list.ids[position];
      if (!in_range(row, rows)) [[unlikely]] {
        row = rows;
        if (!list.skip_bad_ids) {
          raise_flag(veto);
          list.report_bad_id_at(faults, feature, position);
        }
      }
      out.set(entry, first_code + row, pooled ? source : entry,
              weights != nullptr ? share * weights[position] : share);
    }
  }

  JAGGED_HOST_DEVICE void spare(Index entry) const { out.set(entry, spare_code, 0, 0); }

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
template <class Offset>
struct WriteSampleTerms {
  IdList list;
  const Offset* inverse;
  Index inverse_stride;
  Index samples;
  const Index* first_codes;
  int block_bits;
  TermWriter out;
  Veto* veto;

  JAGGED_HOST_DEVICE void operator()(Index f, Index first, Index last, Faults faults) const {
    const Index key = list.features[f].key, bags = list.first_bag(key + 1) - list.first_bag(key);
    Index first_bad = last;
    for (Index sample = first; sample < last; ++sample) {
      const Index bag = inverse[key * inverse_stride + sample];
      const bool good = in_range(bag, bags);
      if (!good) first_bad = lesser(first_bad, sample);
      out.set(f * samples + sample, first_codes[f] + (good ? bag : bags), sample << block_bits | f,
              1);
    }
    if (first_bad == last) return;  // a call inside the loop would make a GPU spill
    raise_flag(veto);
    check_inverse_index(key, first_bad, inverse[key * inverse_stride + first_bad], bags, "backward",
                        faults);
  }
};

/// What only the device knows of a batch.
struct BatchSummary {
  Index entries;
  Veto veto;
};

struct Summarize {
  IdList list;
  Index room;
  BatchSummary* summary;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const {
    summary->entries = list.size();
    if (list.size() <= room) return;
    summary->veto = 1;
    faults.report(FaultKind::capacity, 0, "backward",
                  "the features have # ids, but the batch's totals left room for #", list.size(),
                  room);
  }
};

/// The contents of a GroupedIds.
template <class Space>
class Grouping {
 public:
  std::shared_ptr<const BoundFeatures<Space>> bound;  // null until it is filled
  Strides strides = Strides::uniform(0, 0);
  Buffer<BatchSummary, Space> summary;
  TermList<Space> terms;
  int bits = 0;
  std::optional<Index> samples;  // if there are inverse indices
  TermList<Space> sample_terms;

  /// Writes the terms, and leaves them unsorted.
  template <class Exec, class Id, class Offset>
  ListedIds<Space> list(const Exec& exec, const Allocator<Space>& allocator,
                        const std::shared_ptr<const BoundFeatures<Space>>& plan,
                        const KeyedJaggedView<Id, Space, Offset>& batch, bool weighted) {
    constexpr Label label = "backward";
    bound = nullptr;  // and so it stays if this throws
    make_room(allocator, summary, 1);
    jagged::fill(exec, summary, BatchSummary{});
    Veto* const veto = &summary.data()->veto;
    ListedIds<Space> listed(exec, label, *plan, batch, veto);
    const IdList& all = listed.list();

    // A graph may be replayed with as many ids as the buffer holds.
    Index room = most_entries(*plan, batch);
    if (!std::same_as<Space, Host> && all.batch_size > 0) room = greater(room, all.num_ids);
    strides = batch.strides();
    bits = plan->pooled ? block_bits(label, all.num_features * all.ranks, all.batch_size)
                        : block_bits(label, 1, room);
    const TableList tables = table_list(*plan);
    for_each_index(exec, 1, Summarize{all, room, summary.data()});
    for_listed_bags(exec, all, room,
                    WriteTerms{terms.reset(allocator, tables, room),
                               weighted && plan->pooled ? batch.weights().data() : nullptr,
                               plan->pooled, bits, tables.spare_code, veto});
    samples.reset();
    if (plan->pooled && batch.inverse_indices()) {
      group_samples(exec, allocator, *plan, all, *batch.inverse_indices());
    }
    bound = plan;
    return listed;
  }

  template <class Exec, class Id, class Offset>
  void group(const Exec& exec, const Allocator<Space>& allocator,
             const std::shared_ptr<const BoundFeatures<Space>>& plan,
             const KeyedJaggedView<Id, Space, Offset>& batch) {
    const ListedIds<Space> listed = list(exec, allocator, plan, batch, /*weighted=*/true);
    bound = nullptr;
    const auto segments = segments_by_table(exec, listed.list());
    terms.sort(exec, segments);
    bound = plan;
  }

 private:
  /// On the host, where they can be read: the stretch of each table, if features are in that order.
  template <class Exec>
  static Buffer<SortSegment, Space> segments_by_table(const Exec& exec, const IdList& all) {
    if constexpr (std::same_as<Space, Host>) {
      const auto code = [&](Index f) { return f < 0 ? -1 : all.features[f].first_code; };
      Index count = 0;
      for (Index f = 0; f < all.num_features; ++f) {
        if (code(f) < code(f - 1)) return {};
        count += code(f) > code(f - 1) ? 1 : 0;
      }
      auto segments = scratch<SortSegment>(exec, count);
      for (Index f = 0, s = -1; f < all.num_features; ++f) {
        if (code(f) > code(f - 1))
          segments[++s] = {all.starts[f], 0, code(f), all.features[f].rows};
        segments[s].last = all.starts[f + 1];
      }
      return segments;
    }
    return {};
  }

  template <class Exec, class Offset>
  void group_samples(const Exec& exec, const Allocator<Space>& allocator,
                     const BoundFeatures<Space>& plan, const IdList& all,
                     MatrixView<const Offset, Space> inverse) {
    std::vector<Index> first_codes{0};
    for (const Index key : plan.key_positions) {
      first_codes.push_back(first_codes.back() + strides.stride(key) + 1);
    }
    const TermWriter writer = sample_terms.reset(allocator, {.spare_code = first_codes.back()},
                                                 all.num_features * inverse.cols());
    for_rows(exec, all.num_features, inverse.cols(), 16,
             WriteSampleTerms<Offset>{all, inverse.data(), inverse.row_stride(), inverse.cols(),
                                      detail::upload(exec, exec.scratch(), first_codes).data(),
                                      block_bits("backward", all.num_features, inverse.cols()),
                                      writer, &summary.data()->veto});
    sample_terms.sort(exec);
    samples = inverse.cols();
  }
};

}  // namespace detail

/// A batch's ids, checked, sorted and grouped by row, to give to a step in place of the batch.
/// Making it needs no gradient and reads no weight, so it can overlap the dense layers on another
/// stream or thread. It does not refer to the batch, and takes 24 bytes for each id.
template <class Space = Host>
class GroupedIds {
 public:
  /// Empty, for `group_ids` to fill.
  GroupedIds() = default;

 private:
  friend detail::Grouping<Space>& grouping(GroupedIds& ids) { return ids.grouping_; }
  friend const detail::Grouping<Space>& grouping(const GroupedIds& ids) { return ids.grouping_; }

  detail::Grouping<Space> grouping_;
};

/// Fills `out`, whose memory it reuses. `tables` is a collection or a LookupPlan. Does not wait.
///
/// @throws IndexError or OffsetError as a lookup does. A GPU records them, and a step with these
///         ids then changes nothing.
template <class Space, ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id,
          class Offset>
void group_ids(const Exec& exec, const Tables& tables,
               const KeyedJaggedView<Id, Space, Offset>& batch, GroupedIds<Space>& out) {
  grouping(out).bound = nullptr;  // or a failure to bind would leave the last batch in it
  grouping(out).group(exec, detail::lasting_allocator(exec), bound_for(exec, tables, batch.keys()),
                      batch);
}

template <class Space, ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id,
          class Offset>
GroupedIds<Space> group_ids(const Exec& exec, const Tables& tables,
                            const KeyedJaggedView<Id, Space, Offset>& batch) {
  GroupedIds<Space> out;
  grouping(out).group(exec, exec.allocator(), bound_for(exec, tables, batch.keys()), batch);
  return out;
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(group_ids);

}  // namespace jagged
