// The CPU's loops and copies.
#pragma once

#include <jagged/backend/args/scan.hpp>
#include <jagged/backend/optional_calls.hpp>
#include <jagged/core/detail/function_ref.hpp>
#include <jagged/cpu/detail/tuning.hpp>
#include <jagged/cpu/executor.hpp>

namespace jagged::detail::cpu_backend {

/// How many tasks to cut `count` items of `item_bytes` into.
inline Index task_count(const cpu::Executor& exec, Index count, Index item_bytes) {
  if (exec.threads().count == 1) return 1;
  const Index grain = ceil_div(tuning::min_task_bytes, greater<Index>(item_bytes, 1));
  return clamped<Index>(count / grain, 1, exec.threads().count * tuning::tasks_per_thread);
}

/// Where part `part` starts when `count` is cut into `parts` nearly equal ones.
inline Index part_start(Index count, Index parts, Index part) {
  return count / parts * part + lesser(count % parts, part);
}

/// A counter that threads share.
inline Index take_next(Index& counter) { return __atomic_fetch_add(&counter, 1, __ATOMIC_RELAXED); }

/// Calls `body(task)` for each task. A thread starts on a share of its own, and then helps with the
/// others. So threads seldom write next to each other, and if they arrive in the same order as for
/// the last call, they find their data in their own caches.
JAGGED_SET_UP void run_tasks(const cpu::Executor& exec, Index tasks,
                             FunctionRef<void(Index)> body) {
  const auto workers = static_cast<int>(lesser<Index>(exec.threads().count, tasks));
  if (workers <= 1) {
    for (Index task = 0; task < tasks; ++task) body(task);
    return;
  }
  const Index shares = lesser(workers, tuning::most_shares);
  Index arrivals = 0, taken[tuning::most_shares] = {};
  const auto worker = [&] {
    for (Index turn = take_next(arrivals), end = turn + shares; turn < end; ++turn) {
      const Index share = turn % shares, first = part_start(tasks, shares, share);
      const Index size = part_start(tasks, shares, share + 1) - first;
      for (Index i = 0; (i = take_next(taken[share])) < size;) body(first + i);
    }
  };
  exec.threads().run(workers, cpu::Task(&worker));
}

/// Calls `body(first, last, faults)` on ranges that together make `[0, count)`, in any order.
/// `item_bytes` is roughly what one item moves.
JAGGED_SET_UP void run_ranges(const cpu::Executor& exec, Index count, Index item_bytes,
                              FunctionRef<void(Index, Index, Faults)> body) {
  if (count == 0) return;
  Status status;
  const Index tasks = task_count(exec, count, item_bytes);
  if (tasks == 1) {
    body(0, count, Faults(&status));
  } else {
    run_tasks(exec, tasks, [&](Index task) {
      body(part_start(count, tasks, task), part_start(count, tasks, task + 1), Faults(&status));
    });
  }
  status.poll();
}

/// The same for a functor.
template <class Op>
void for_each_range(const cpu::Executor& exec, Index count, const Op& op, Index item_bytes) {
  run_ranges(exec, count, item_bytes, [&op](Index first, Index last, Faults faults) {
    const Op local = op;  // no store can alias a local, so its fields stay in registers
    local(first, last, faults);
  });
}

/// Calls `op(i)` or `op(i, faults)` for each `i` in `[0, count)`, in any order.
template <class Op>
void for_each_index(const cpu::Executor& exec, Index count, const Op& op, Index item_bytes = 8) {
  run_ranges(exec, count, item_bytes, [&op](Index first, Index last, Faults faults) {
    const Op local = op;
    for (Index i = first; i < last; ++i) experimental::invoke_at(local, i, faults);
  });
}

JAGGED_DEFERRED void copy_bytes(const cpu::Executor& exec, const experimental::ByteCopy& copy) {
  const auto* const from = static_cast<const std::byte*>(copy.from);
  auto* const to = static_cast<std::byte*>(copy.to);
  run_ranges(exec, copy.rows * copy.row_bytes, 1, [&](Index first, Index last, Faults /*faults*/) {
    Index row = first / copy.row_bytes;
    for (Index at = first % copy.row_bytes; first < last; ++row, at = 0) {
      const Index bytes = lesser(copy.row_bytes - at, last - first);
      std::memcpy(to + row * copy.to_pitch + at, from + row * copy.from_pitch + at, to_size(bytes));
      first += bytes;
    }
  });
}

// Defined in scan.hpp and sort.hpp.
JAGGED_DEFERRED void run_scan(const cpu::Executor& exec, const ScanArgs& args);
template <class Key, class Value = Index>
void run_sort_pairs(const cpu::Executor& exec, SortArgs<Key, Value>& args);

static_assert(HasRanges<cpu::Executor>);

}  // namespace jagged::detail::cpu_backend
