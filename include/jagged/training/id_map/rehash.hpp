// Moves the rows of an id map into a larger one.
//
// Homes rise with the hash at any size, so a bucket's ids come from the few old buckets that share
// its hashes. One thread fills each new bucket, and so the result does not depend on the bands.
#pragma once

#include <jagged/backend/detail/atomics.hpp>
#include <jagged/tables/quantize.hpp>
#include <jagged/training/detail/planes.hpp>

namespace jagged::detail {

/// Finds the old rows that may belong to new ones.
struct OldRows {
  Index whole_rows;
  std::uint64_t fraction;  // of the new table's

  /// @pre `old_rows < new_rows`.
  OldRows(Index old_rows, Index new_rows)
      : whole_rows(old_rows),
        fraction(static_cast<std::uint64_t>((static_cast<__uint128_t>(old_rows) << 64) /
                                            to_size(new_rows))) {}

  /// Whole buckets, but for the table's last.
  JAGGED_HOST_DEVICE Extent under(Index first, Index count) const {
    constexpr Index rounding = 2;
    if (count == 0) return {};
    return {scaled_by(fraction, first) & -IdSlots::bucket,
            lesser(round_up(scaled_by(fraction, first + count) + rounding, IdSlots::bucket),
                   whole_rows)};
  }
};

struct FillBucket {
  BoundLedger from;
  OldRows old_rows;
  IdSlots to;  // with no ids
  bool may_drop;
  const char* label;
  Index* sources;
  Index* dropped;

  JAGGED_HOST_DEVICE void operator()(Index bucket, Faults faults) const {
    const Index first = bucket * IdSlots::bucket, room = lesser(IdSlots::bucket, to.rows - first);
    const Extent old = old_rows.under(to.first_row + first, room);
    const auto hash_of = [&](Index slot) { return IdSlots::hash(from.slots.ids[slot]); };
    // Visits the bucket's ids, but for those that rank no higher than the last one that was
    // dropped.
    std::uint64_t cut_score = 0;
    Index cut_slot = -1;
    const auto for_kept = [&](const auto& visit) {
      for (Index slot = old.first - from.slots.first_row; slot < old.last - from.slots.first_row;
           ++slot) {
        if (from.slots.tags[slot] == 0 || !in_range(to.home(hash_of(slot)) - first, room)) continue;
        const std::uint64_t score = from.score(slot);
        if (score > cut_score || (score == cut_score && slot > cut_slot)) visit(slot);
      }
    };

    Index excess = -room;
    for_kept([&](Index /*slot*/) { ++excess; });
    if (excess > 0 && !may_drop) {
      return faults.report(FaultKind::capacity, bucket, label,
                           "at # rows some of its ids would have no room, and it never evicts; "
                           "grow it further, or to a multiple of # rows",
                           to.whole_rows, from.slots.whole_rows);
    }
    if (excess > 0) fetch_add(*dropped, excess);
    for (; excess > 0; --excess) {
      Index worst = -1;
      for_kept([&](Index slot) {
        if (worst < 0 || from.score(slot) < from.score(worst)) worst = slot;
      });
      cut_score = from.score(worst), cut_slot = worst;
    }

    const auto put = [&](Index source, Index slot) {
      if (slot < 0) return;
      to.tags[slot] = to.tag_at(hash_of(source), slot);
      sources[slot] = source;
    };
    const auto line_of = [&](Index source) { return to.home(hash_of(source)) & -IdSlots::line; };
    for_kept([&](Index source) { put(source, to.first_empty(line_of(source), IdSlots::line)); });
    for_kept([&](Index source) {
      bool placed = false;
      for (Index k = 0; k < IdSlots::line; ++k) placed |= sources[line_of(source) + k] == source;
      if (!placed) put(source, to.first_empty(first, IdSlots::bucket));
    });
  }
};

/// Some rows of a table as it was, in planes like those that it has now. One that it lacked is
/// empty.
template <class Space>
struct OldBand {
  Index first_row = 0;
  Index whole_rows = 0;
  std::vector<Plane<Space>> planes = {};
  std::vector<Matrix<std::uint8_t, Space>> memory = {};  // unless they are the old table's own

  /// Adds a plane with the columns and the stride of `like`, for the caller to fill.
  Plane<Space> add_plane(const Executor auto& exec, const TableView<Space>& table, Index rows,
                         Plane<Space> like) {
    auto& matrix = memory.emplace_back(allocate_rows<std::uint8_t>(
        exec, message("the old rows of table '", table.name(), "'"), table.placement(), rows,
        like.row_stride(), cache_plan_of(table)));
    return planes.emplace_back(matrix.data(), rows, like.cols(), like.row_stride());
  }
};

/// The old rows that a block of a table needs, once the whole has grown to `new_rows`.
inline Extent old_rows_under(const TableBlock& block, bool mapped, Index old_rows, Index new_rows) {
  if (mapped) return OldRows(old_rows, new_rows).under(block.origin.row, block.rows);
  return {lesser(block.origin.row, old_rows), lesser(block.origin.row + block.rows, old_rows)};
}

/// Where each row of a larger map comes from. Making it changes nothing, and waits.
template <class Space>
class Rehash {
 public:
  Rehash(const Executor auto& exec, const OldBand<Space>& old, const TableView<Space>& table)
      : sources_(exec, padded_slots(table.rows()), uninitialized), tags_(exec, sources_.size()) {
    const auto array = [&]<class T>(MapPlane which, T*& pointer) {
      const Plane<Space>& plane = old.planes[old.planes.size() - map_planes + which];
      pointer = plane.empty() ? nullptr : reinterpret_cast<T*>(plane.data());
    };
    BoundLedger from{};
    array(map_raw_ids, from.slots.ids), array(map_tags, from.slots.tags);
    array(map_stamps, from.stamps), array(map_counts, from.counts);
    from.slots.first_row = old.first_row, from.slots.whole_rows = old.whole_rows;

    const BoundLedger& map = *Access::ledger(table);
    IdSlots to = map.slots;
    to.ids = nullptr, to.tags = tags_.data();
    auto dropped = scratch<Index>(exec, 1);
    jagged::fill(exec, dropped, 0);
    jagged::fill(exec, sources_, -1);
    for_each_index(exec, sources_.size() / IdSlots::bucket,
                   FillBucket{from, OldRows(old.whole_rows, to.whole_rows), to,
                              map.eviction != Eviction::never,
                              upload_label(exec, "growing", table.name()).data(), sources_.data(),
                              dropped.data()},
                   64 * IdSlots::bucket);
    dropped_ = read_and_wait(exec, dropped.data());
  }

  /// The ids that found no room. They had the lowest scores of their buckets.
  Index dropped() const { return dropped_; }

  /// Rows that have no id keep their weights. The sketch starts anew.
  void apply(const Executor auto& exec, const OldBand<Space>& old,
             const std::vector<Plane<Space>>& planes) const {
    const std::size_t of_map = planes.size() - map_planes;
    for (std::size_t p = 0; p < planes.size(); ++p) {
      if (p > 0) jagged::fill(exec, planes[p], 0);
      if (p == of_map + map_sketch || old.planes[p].empty() || planes[p].empty()) continue;
      move_rows(exec, old.planes[p], planes[p], sources_.view().subspan(0, planes[p].rows()),
                /*scatters=*/false);
    }
    jagged::copy(exec, tags_, planes[of_map + map_tags]);
  }

 private:
  Buffer<Index, Space> sources_;
  Buffer<std::uint8_t, Space> tags_;
  Index dropped_ = 0;
};

}  // namespace jagged::detail
