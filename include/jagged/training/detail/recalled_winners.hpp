// Finds the winners of the forward that a gradient belongs to.
//
// If no forward waits for it, they are found in the table. So are those that a log has dropped, but
// they must then have the digest that it remembers.
#pragma once

#include <jagged/lookup/detail/log_forward.hpp>

namespace jagged::detail {

/// What is known of one feature's forward.
struct Recall {
  static constexpr Index none = 0, kept = 1, dropped = 2;

  Index outcome;
  Index number;
  Index digest;
  Index found_digest;
};

struct RecallForward {
  LogState* log;
  Index count;
  Recall* out;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, unsigned found, Faults /*faults*/) const {
    log->in_use = nullptr;
    if (found == 0) return;
    const LoggedForward& entry = log->settled(found - 1);
    if (entry.waiting == 0) return;
    const Index slot = entry.number % LogState::kept;
    const bool kept = log->forwards - entry.number <= LogState::kept && log->sizes[slot] == count;
    if (kept) log->in_use = log->winners[slot];
    *out = {kept ? Index{Recall::kept} : Index{Recall::dropped}, entry.number, entry.digest, 0};
  }
};

struct RefuseLostWinners {
  const Recall* recalls;
  const BoundFeature* features;
  Index count;
  Gate* gate;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const {
    Index f = 0;
    while (f < count &&
           (recalls[f].outcome != Recall::dropped || recalls[f].found_digest == recalls[f].digest))
      ++f;
    if (f == count || gate->closed) return;
    gate->close();
    faults.report(FaultKind::capacity, 0, features[f].label,
                  "a maximum keeps the winners of its last # forwards, but this batch's is older "
                  "and its rows have changed, so nothing was changed; run its forward again",
                  LogState::kept);
  }
};

/// A gradient that is only summed leaves its forward to others until a step changes the rows.
enum class UsedUp : std::uint8_t { now, by_next_step };

/// With no `recall`, it counts a step.
struct AdvanceLog {
  LogState* log;
  const Gate* gate;
  const Recall* recall;
  UsedUp when;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const {
    if (gate->closed) return;
    if (recall == nullptr) {
      ++log->steps;
    } else if (recall->outcome != Recall::none) {
      LoggedForward& entry = log->settled(recall->number % LogState::remembered);
      if (entry.number != recall->number || entry.claims == entry.waiting) return;
      when == UsedUp::now ? --entry.waiting : ++entry.claims;
    }
  }
};

template <class Exec>
JAGGED_NOINLINE void advance_log(const Exec& exec, WinnerLog<SpaceFor<Exec>>* log, const Gate* gate,
                                 const Recall* recall, UsedUp when) {
  if (log == nullptr) return;
  const typename WinnerLog<SpaceFor<Exec>>::Turn turn(exec, *log);
  const AdvanceLog advance{log->state(), gate, recall, when};
  if constexpr (on_host<SpaceFor<Exec>>) {
    advance(0);
  } else {
    for_each_index(exec, 1, advance);
  }
}

template <class Exec>
void log_step(const Exec& exec, const WinnerLogs<SpaceFor<Exec>>& logs, const Gate* gate) {
  for (auto* const log : logs.each) advance_log(exec, log, gate, nullptr, UsedUp::now);
}

/// For one backward pass of a plan that takes a maximum.
template <class Space>
class RecalledWinners {
 public:
  /// With none that are `given`, it asks the logs.
  explicit RecalledWinners(Winner* given) : given_(given) {}

  /// The result is good for the features whose Recall says that they were kept.
  template <class Exec>
  Winners recall(const Exec& exec, const BoundPlan<Space>& plan, const TableSet<Space>& tables,
                 const Strides& strides, const Index* fingerprints) {
    recalls_ = scratch<Index>(exec, plan.features.size() * size_of<Recall> / size_of<Index>);
    jagged::fill(exec, recalls_, given_ != nullptr ? Recall::kept : Recall::none);
    if (!asks(tables)) return winners_at(given_, plan, strides);
    copies_ = scratch<Winner>(exec, count_winners(plan, strides));
    for (const BoundFeature& tile : plan.tiles) {
      WinnerLog<Space>* const log = winner_log_of(plan, tables, tile);
      const Index f = tile.number, bags = strides.stride(tile.key);
      if (log == nullptr || bags == 0) continue;
      const typename WinnerLog<Space>::Turn turn(exec, *log);
      find_and_copy(exec, {log->state(), fingerprints + f},
                    RecallForward{log->state(), bags * log->dim, recalls() + f},
                    {log->state(), copies_.data() + plan.max_columns[f] * strides.stride(),
                     bags * log->dim, /*to_log=*/false});
    }
    return winners_at(copies_.data(), plan, strides);
  }

  Recall* recalls() { return reinterpret_cast<Recall*>(recalls_.data()); }

  /// Once the digests of those that were dropped have been found. It may close the `gate`.
  void check(const Executor auto& exec, const BoundPlan<Space>& plan, Gate* gate) {
    if (copies_.empty()) return;
    for_each_index(exec, 1,
                   RefuseLostWinners{recalls(), plan.features.data(), plan.features.size(), gate});
  }

  template <class Exec>
  JAGGED_NOINLINE void use_up(const Exec& exec, const BoundPlan<Space>& plan,
                              const TableSet<Space>& tables, const Gate* gate, UsedUp when) {
    if (!asks(tables)) return;
    for (const BoundFeature& tile : plan.tiles)
      advance_log(exec, winner_log_of(plan, tables, tile), gate, recalls() + tile.number, when);
  }

 private:
  bool asks(const TableSet<Space>& tables) const { return given_ == nullptr && tables.winner_logs; }

  Winner* given_;
  Buffer<Index, Space> recalls_;  // as words, which are already compiled for
  Buffer<Winner, Space> copies_;
};

}  // namespace jagged::detail
