// Cuts a pooled lookup's work among threads.
#pragma once

#include <jagged/cpu/detail/pool_task.hpp>

namespace jagged::detail::cpu_backend {

/// The bytes that so many of a feature's bags move, from its first.
JAGGED_DEFERRED struct BagCosts {
  BagCosts(const PooledArgs& all, Index feature)
      : args(all), run(all.run(feature)), work(all.features[feature].work) {}

  Index operator[](Index bags) const { return (count_ids(args, run, bags) + bags) * work; }

  const PooledArgs& args;
  BagRun run;
  Index work;
};

JAGGED_SET_UP Index whole_cost(const PooledArgs& args, Index feature) {
  const BagCosts<> costs(args, feature);
  return costs[costs.run.bags];
}

/// Where a task starts, of so many that share all of the `bytes`.
JAGGED_SET_UP BagPlace task_start(const PooledArgs& args, Index bytes, Index tasks, Index task) {
  if (task == 0) return {0, 0};
  if (task == tasks) return {args.num_features, 0};
  Index before = part_start(bytes, tasks, task);
  for (Index f = 0; f < args.num_features; ++f) {
    const Index whole = whole_cost(args, f);
    if (before < whole) {
      const BagCosts<> costs(args, f);
      return {f, first_above(costs, Index{0}, costs.run.bags, before)};
    }
    before -= whole;
  }
  return {args.num_features, 0};
}

/// Tasks are equal in bytes moved, not in bags: one feature may hold most of the ids.
template <class>
void pool_features(const cpu::Executor& exec, const PooledArgs& args, const PoolKernels& kernels) {
  const bool shares = exec.threads().count > 1;
  // A call that is surely too small to share or stream need not be measured.
  constexpr Index least = lesser(2 * tuning::min_task_bytes, tuning::streaming_bytes);
  const bool measures = lesser(args.num_ids + args.num_bags, least) * args.most_bytes >= least;
  Index bytes = 0, out_elements = 0;
  for (Index f = 0; measures && f < args.num_features; ++f) {
    if (shares) bytes += whole_cost(args, f);
    out_elements += args.run(f).bags * args.features[f].dim;
  }
  Status status;
  const PoolCall call{exec, args, kernels, Faults(&status), streams(kernels, out_elements)};
  const Index tasks = task_count(exec, bytes, 1);
  run_tasks(exec, tasks, [&](Index task) {
    PoolTask<>(call, task_start(args, bytes, tasks, task), task_start(args, bytes, tasks, task + 1))
        .run();
  });
  status.poll();
}

}  // namespace jagged::detail::cpu_backend
