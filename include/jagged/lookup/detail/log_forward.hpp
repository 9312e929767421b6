// Enters a forward in the logs of its maxima, and has what a step needs to find it there.
//
// The host works on a log with no pool, which might run another call while this one has the turn.
#pragma once

#include <jagged/lookup/detail/winners.hpp>

namespace jagged::detail {

template <class Space>
bool has_winner_logs(const BoundPlan<Space>& plan) {
  if (!plan.tables->winner_logs) return false;
  for (const WinnerLog<Space>* const log : plan.tables->winner_logs->each) {
    if (log != nullptr) return true;
  }
  return false;
}

/// That of a pooled plan's tile among `tables`, or null.
template <class Space>
WinnerLog<Space>* winner_log_of(const BoundPlan<Space>& plan, const TableSet<Space>& tables,
                                const BoundFeature& tile) {
  if (plan.max_columns[tile.number] == plan.max_columns[tile.number + 1]) return nullptr;
  return tables.winner_log(tile.table_number, plan.batch_keys[tile.key]);
}

/// Gives one more than the place of a fingerprint in a log, or 0.
struct FindForward {
  const LogState* log;
  const Index* fingerprint;

  /// Never 0, which marks a place that is empty.
  JAGGED_HOST_DEVICE Index wanted() const { return *fingerprint | 1; }

  template <int Step>
  JAGGED_HOST_DEVICE unsigned operator()(Index first, Index last, Stride<Step> /*stride*/,
                                         Faults /*faults*/) const {
    const Index own = wanted();
    for (last = lesser(last, log->forwards); first < last; first += Step) {
      if (log->fingerprints[first] == own) return static_cast<unsigned>(first + 1);
    }
    return 0;
  }
};

/// Between a call's own winners and those that a log has in use.
struct CopyWinners {
  const LogState* log;
  Winner* own;
  Index count;
  bool to_log;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    Winner* const logged = log->in_use;
    if (logged != nullptr) (to_log ? logged : own)[i] = (to_log ? own : logged)[i];
  }
};

/// Calls `then(0, found, faults)`, which sets the log's `in_use`, and copies.
/// @pre There is a Turn.
template <class Exec, class Then>
void find_and_copy(const Exec& exec, const FindForward& find, const Then& then,
                   const CopyWinners& copy) {
  if constexpr (on_host<SpaceFor<Exec>>) {
    const Faults none(nullptr);
    then(0, find(0, LogState::remembered, Stride<1>{}, none), none);
    if (Winner* const logged = copy.log->in_use) {
      std::memcpy(copy.to_log ? logged : copy.own, copy.to_log ? copy.own : logged,
                  to_size(copy.count) * sizeof(Winner));
    }
  } else {
    find_largest(exec, LogState::remembered, size_of<Index>, find, then);
    for_each_index(exec, copy.count, copy);
  }
}

/// It takes over from any earlier forward of the same batch.
struct EnterForward {
  LogState* log;
  FindForward find;
  const Index* digest;
  Winner* memory;
  Index room;
  Index count;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, unsigned found, Faults /*faults*/) const {
    const Index number = log->forwards++, slot = number % LogState::kept;
    LoggedForward entry{number, *digest, 1, 0, log->steps};
    if (found != 0) {
      const LoggedForward& earlier = log->settled(found - 1);
      entry.waiting += earlier.waiting, entry.claims = earlier.claims;
      log->fingerprints[found - 1] = 0;
    }
    log->fingerprints[number % LogState::remembered] = find.wanted();
    log->entries[number % LogState::remembered] = entry;
    log->in_use = log->winners[slot] = memory + slot * room;
    log->sizes[slot] = count;
  }
};

template <class Exec>
JAGGED_NOINLINE void log_forward(const Exec& exec, const BoundPlan<SpaceFor<Exec>>& plan,
                                 const IdBatch& batch, const IdList& list, const Winners& winners) {
  auto sums = scratch<Index>(exec, 2 * list.num_features);
  fingerprint_maxima(exec, list, batch.weights, winners, sums.view());
  for (const BoundFeature& tile : plan.tiles) {
    auto* const log = winner_log_of(plan, *plan.tables, tile);
    const Index f = tile.number, bags = batch.strides.stride(tile.key);
    if (log == nullptr || bags == 0) continue;
    const Index count = bags * log->dim;
    const typename WinnerLog<SpaceFor<Exec>>::Turn turn(exec, *log);
    if (count > log->room()) {
      if constexpr (HasCapture<Exec>) {
        if (is_capturing(exec)) {
          fail<DeviceError>("the maximum of key '", log->key, "' needs memory for its winners, ",
                            "which cannot be allocated while a graph is captured; run this ",
                            "lookup once before");
        }
      }
      log->make_room(exec, count);
    }
    const FindForward find{log->state(), sums.data() + f};
    find_and_copy(exec, find,
                  EnterForward{log->state(), find, sums.data() + list.num_features + f,
                               log->winners(), log->room(), count},
                  {log->state(), winners.data + plan.max_columns[f] * winners.most_bags, count,
                   /*to_log=*/true});
  }
}

}  // namespace jagged::detail
