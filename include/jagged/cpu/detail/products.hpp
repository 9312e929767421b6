// Attention and search on the CPU: deals out the tiles, and gives each thread its scratch.
#pragma once

#include <jagged/cpu/simd/products/targets.hpp>

namespace jagged::detail::cpu_backend {

/// Zeros, since a product's overshoot would be slow on whatever subnormals lay there.
inline Buffer<float> zeroed_scratch(const cpu::Executor& exec, Index size) {
  auto floats = scratch<float>(exec, size);
  if (size > 0) std::memset(floats.data(), 0, to_size(size) * sizeof(float));
  return floats;
}

JAGGED_DEFERRED void run_attention_pass(const cpu::Executor& exec, const AttentionArgs& args,
                                        AttentionPass pass) {
  const Index count =
      (pass == AttentionPass::by_key ? args.key_tiles : args.query_tiles)[args.num_bags] *
      args.heads;
  if (count == 0) return;
  Index kept = 1;
  for (Index b = 0; pass == AttentionPass::by_query && args.softmax && b < args.num_bags; ++b)
    kept = clamped(RowRun{0, args.bags[b].keys}.blocks() + 1, kept, tuning::kept_attention_blocks);
  const Index keys = args.keys.dim, values = args.values.dim;
  const Index each = 2 * (panel_floats(keys) + panel_floats(values) + kept * block_floats) +
                     widened_floats(keys) + widened_floats(values);
  const Index workers = lesser<Index>(exec.threads().count, count);
  auto memory = zeroed_scratch(exec, checked_product(args.label, workers, each));
  Status status;
  Index next = 0;
  run_tasks(exec, workers, [&](Index worker) {
    float* free = memory.data() + worker * each;
    const auto take = [&](Index size) { return std::exchange(free, free + size); };
    const AttentionSpace space{
        take(panel_floats(keys)),     take(panel_floats(values)), take(widened_floats(keys)),
        take(widened_floats(values)), take(panel_floats(keys)),   take(panel_floats(values)),
        take(kept * block_floats),    take(kept * block_floats),  kept};
    with_target(exec.simd(), [&](auto target) {
      attend(target, args, pass, space, next, count, Faults(&status));
    });
  });
  status.poll();
}

JAGGED_DEFERRED void run_attention(const cpu::Executor& exec, const AttentionArgs& args) {
  run_attention_pass(exec, args, AttentionPass::forward);
}

JAGGED_DEFERRED void run_attention_backward(const cpu::Executor& exec, const AttentionArgs& args) {
  run_attention_pass(exec, args, AttentionPass::by_query);
  run_attention_pass(exec, args, AttentionPass::by_key);
}

/// What a quantized row's bias is multiplied by.
JAGGED_DEFERRED Buffer<float> totals_of_queries(const cpu::Executor& exec, const SearchArgs& args) {
  auto totals = scratch<float>(exec, args.num_queries);
  for (Index q = 0; q < args.num_queries; ++q) {
    double total = 0;
    for (Index col = 0; col < args.dim; ++col) total += args.queries[q * args.query_stride + col];
    totals[q] = static_cast<float>(total);
  }
  return totals;
}

/// Calls `rank(target, args, panels, first, last, rows, scores)` on ranges that make `[0, count)`.
void rank_with_panels(const cpu::Executor& exec, const SearchArgs& args, Index count,
                      Index item_bytes, const auto& rank) {
  const Index tasks = task_count(exec, count, item_bytes);
  const Index each = widened_floats(args.dim) + block_floats;
  auto panels =
      zeroed_scratch(exec, ceil_div<Index>(args.num_queries, panel) * panel_floats(args.dim));
  auto memory = zeroed_scratch(exec, tasks * each);
  with_target(exec.simd(), [&](auto target) {
    lay_out_queries(target, args, memory.data(), panels.data());
    run_tasks(exec, tasks, [&](Index task) {
      float* const own = memory.data() + task * each;
      rank(target, args, panels.data(), part_start(count, tasks, task),
           part_start(count, tasks, task + 1), own, own + widened_floats(args.dim));
    });
  });
}

JAGGED_DEFERRED void run_rank_groups(const cpu::Executor& exec, const SearchArgs& args) {
  const Index groups = args.groups(), work = SearchArgs::group * args.dim * args.num_queries;
  if (args.num_queries > tuning::single_queries)
    return rank_with_panels(exec, args, groups, work,
                            [](const auto&... all) { rank_groups_together(all...); });
  const auto totals = totals_of_queries(exec, args);
  run_ranges(exec, groups, work, [&](Index first, Index last, Faults /*faults*/) {
    with_target(exec.simd(),
                [&](auto target) { rank_groups_singly(target, args, totals.data(), first, last); });
  });
}

JAGGED_DEFERRED void run_rank_rows(const cpu::Executor& exec, const SearchArgs& args) {
  const Index groups = args.groups(), work = SearchArgs::group * args.dim * size_of<float>;
  if (args.num_queries > tuning::single_queries)
    return rank_with_panels(exec, args, args.num_chosen, work,
                            [](const auto&... all) { rank_rows_together(all...); });
  const auto totals = totals_of_queries(exec, args);
  run_ranges(exec, args.num_chosen, work, [&](Index first, Index last, Faults /*faults*/) {
    for (Index i = first; i < last; ++i) {
      with_target(exec.simd(), [&](auto target) {
        rank_rows(target, args, totals.data(), args.chosen[i] / groups, args.chosen[i] % groups,
                  args.out + i * SearchArgs::group);
      });
    }
  });
}

}  // namespace jagged::detail::cpu_backend
