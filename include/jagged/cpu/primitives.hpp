// The CPU's loops and copies.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstring>

#include <jagged/cpu/executor.hpp>
#include <jagged/cpu/tuning.hpp>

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

/// Calls `body(task)` for each task, handing them to whichever thread is free.
template <class Body>
void run_tasks(const cpu::Executor& exec, Index tasks, const Body& body) {
  std::atomic<Index> next = 0;
  const auto worker = [&] {
    for (Index task = next++; task < tasks; task = next++) body(task);
  };
  const auto workers = static_cast<int>(lesser<Index>(exec.threads().count, tasks));
  if (workers > 1) {
    exec.threads().run(workers, cpu::Task(&worker));
  } else {
    for (Index task = 0; task < tasks; ++task) body(task);
  }
}

/// Calls `body(first, last)` on ranges that together make `[0, count)`.
template <class Body>
void split_range(const cpu::Executor& exec, Index count, Index item_bytes, const Body& body) {
  const Index tasks = task_count(exec, count, item_bytes);
  run_tasks(exec, tasks, [&](Index task) {
    body(part_start(count, tasks, task), part_start(count, tasks, task + 1));
  });
}

/// Calls `op(first, last, faults)` on ranges that together make `[0, count)`, in any order.
/// `item_bytes` is roughly what one item moves.
template <class Op>
void for_each_range(const cpu::Executor& exec, Index count, const Op& op, Index item_bytes) {
  if (count == 0) return;
  Status status;
  split_range(exec, count, item_bytes, [&](Index first, Index last) {
    const Op local = op;  // no store can alias a local, so its fields stay in registers
    local(first, last, Faults(&status));
  });
  status.poll();
}

/// Calls `op(i)` or `op(i, faults)` for each `i` in `[0, count)`, in any order.
template <class Op>
void for_each_index(const cpu::Executor& exec, Index count, const Op& op, Index item_bytes = 8) {
  const auto loop = [op](Index first, Index last, Faults faults) {
    for (Index i = first; i < last; ++i) experimental::invoke_at(op, i, faults);
  };
  for_each_range(exec, count, loop, item_bytes);
}

inline void copy_bytes(const cpu::Executor& exec, const experimental::ByteCopy& copy) {
  const auto* const from = static_cast<const std::byte*>(copy.from);
  auto* const to = static_cast<std::byte*>(copy.to);
  split_range(exec, copy.rows * copy.row_bytes, 1, [&](Index first, Index last) {
    Index row = first / copy.row_bytes;
    for (Index at = first % copy.row_bytes; first < last; ++row, at = 0) {
      const Index bytes = lesser(copy.row_bytes - at, last - first);
      std::memcpy(to + row * copy.to_pitch + at, from + row * copy.from_pitch + at, to_size(bytes));
      first += bytes;
    }
  });
}

}  // namespace jagged::detail::cpu_backend
