// The part of a backward pass that needs only the ids.
#pragma once

#include <jagged/lookup/lookup_plan.hpp>
#include <jagged/training/detail/capture.hpp>
#include <jagged/training/detail/grouping.hpp>

namespace jagged {

/// A batch's ids, checked, sorted and grouped by row, to give to a step in place of the batch.
/// Making it needs no gradient and reads no weight, so it can overlap the dense layers on another
/// stream or thread; steps are ordered with it, and it with them, with no waiting.
/// With id maps, make it after the batch's `admit`: like a lookup, it takes the rows that the ids
/// have then. It does not refer to the batch, and takes 16 to 32 bytes for each id.
template <class Space = Host>
class GroupedIds {
 public:
  /// Empty, for `group_ids` to fill.
  GroupedIds() = default;
  GroupedIds(const GroupedIds&) = default;
  GroupedIds(GroupedIds&&) noexcept = default;

  /// By a swap, so that the old memory is freed only after its uses.
  GroupedIds& operator=(GroupedIds other) noexcept {
    std::swap(parts_, other.parts_);
    return *this;
  }

 private:
  friend struct detail::Access;

  detail::Grouping<Space> parts_;
};

/// Fills `out`, whose memory it reuses. `tables` is a collection or a LookupPlan. Does not wait.
///
/// @throws IndexError or OffsetError as a lookup does. A GPU records them, and a step with these
///         ids then changes nothing.
template <class Space, ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id,
          class Offset>
void group_ids(const Exec& exec, const Tables& tables,
               const KeyedJaggedView<Id, Space, Offset>& batch, GroupedIds<Space>& out) {
  detail::Grouping<Space>& grouping = detail::Access::parts(out);
  if constexpr (detail::HasStreams<Exec>) {
    grouping.order.join();
    // Its memory is one stream's, so another starts afresh.
    const auto& order = grouping.order.order;
    if (order && !order->is_home(exec.allocator().stream) && !grouping.in_graph &&
        !detail::in_capture(exec))
      out = {};
  }
  grouping.plan = {};  // or a failure would leave the last batch in it
  detail::group_by_row(exec, detail::lasting_allocator(exec, grouping.in_graph),
                       detail::Access::plan_for(exec, tables, batch.keys()), {"backward", batch},
                       grouping);
  grouping.order.after_write(exec);
}

template <class Space, ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id,
          class Offset>
GroupedIds<Space> group_ids(const Exec& exec, const Tables& tables,
                            const KeyedJaggedView<Id, Space, Offset>& batch) {
  GroupedIds<Space> out;
  detail::group_by_row(exec, exec.allocator(), detail::Access::plan_for(exec, tables, batch.keys()),
                       {"backward", batch}, detail::Access::parts(out));
  detail::Access::parts(out).order.after_write(exec);
  return out;
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(group_ids);

}  // namespace jagged
