// An id map as a pass from ids to rows.
#pragma once

#include <jagged/ops/detail/arguments.hpp>
#include <jagged/tables/detail/ledger.hpp>

namespace jagged {

/// A read-only share in a table's id map, which follows that map's changes.
template <class Space = Host>
class IdMap {
 public:
  using space_type = Space;

  explicit IdMap(detail::SharedLedger<Space> ledger) : parts_(std::move(ledger)) {}

  /// For each row, its id.
  Span<const Index, Space> ids() const { return {parts_->slots.ids, parts_->slots.rows}; }
  /// For each row, a byte that is 0 if it has no id.
  Span<const std::uint8_t, Space> tags() const { return {parts_->slots.tags, parts_->slots.rows}; }

 private:
  friend struct detail::Access;

  detail::SharedLedger<Space> parts_;
};

namespace detail {

/// `IdSlots::find` on runs of ids, by a back end's own kernel if it has one.
struct RowSearch {
  FindRows kernel = nullptr;

  template <class Exec>
  explicit RowSearch([[maybe_unused]] const Exec& exec) {
    if constexpr (HasRowFinder<Exec>) kernel = row_finder(exec);
  }

  JAGGED_HOST_DEVICE void operator()(const IdSlots& slots, IndexArray ids, IndexOutput rows,
                                     Index first, Index last) const {
#ifndef JAGGED_DEVICE_CODE
    if (kernel != nullptr && slots.rows > 0 && slots.whole_rows <= UINT32_MAX)
      return kernel(slots, ids, rows, first, last);
#endif
    for (Index i = first; i < last; ++i) rows.set(i, slots.find(ids[i]));
  }
};

struct MapIds {
  RowSearch search;
  IdSlots slots;
  IndexArray ids;
  IndexOutput rows;

  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Faults /*faults*/) const {
    search(slots, ids, rows, first, last);
  }
};

/// Roughly what a search moves.
inline constexpr Index search_bytes = 128;

}  // namespace detail

/// `out[i]` becomes the row of `ids[i]`, or -1 if it has none. The two may be one list. Lookups and
/// steps do this by themselves. It changes nothing, allocates nothing, and does not wait.
template <class Space, ExecutorFor<Space> Exec, detail::IndexListOut<Exec> Out>
void map_ids(const Exec& exec, const IdMap<Space>& map, const detail::IndicesFor<Exec>& ids,
             Out&& out) {
  const auto rows = detail::require_shape("map_ids", "the output", out, ids.size(), 1);
  detail::for_ranges(exec, ids.size(), detail::search_bytes,
                     detail::MapIds{detail::RowSearch(exec), detail::Access::parts(map)->slots,
                                    ids.on(exec), rows.data()});
}

template <class Space, ExecutorFor<Space> Exec>
Buffer<Index, Space> map_ids(const Exec& exec, const IdMap<Space>& map,
                             const detail::IndicesFor<Exec>& ids) {
  Buffer<Index, Space> out(exec, ids.size(), uninitialized);
  jagged::map_ids(exec, map, ids, out);
  return out;
}

JAGGED_REFUSE_OTHER_SPACES(map_ids);

}  // namespace jagged
