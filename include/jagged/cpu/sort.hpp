// A stable radix sort on the CPU, lowest digit first.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <jagged/core/buffer.hpp>
#include <jagged/cpu/primitives.hpp>
#include <jagged/kernel/scan_args.hpp>

namespace jagged::detail::cpu_backend {

/// Each task counts the digits of its own part, and so learns where that part's pairs go.
inline void run_sort_pairs(const cpu::Executor& exec, SortArgs& args) {
  const int digit_bits = ceil_div(args.bits, ceil_div(args.bits, tuning::radix_bits));
  const Index digits = Index{1} << digit_bits;
  const Index tasks = lesser<Index>(task_count(exec, args.count, 32), exec.threads().count);
  Buffer<Index> places(exec.scratch(), tasks * digits, uninitialized);

  for (int shift = 0; shift < args.bits; shift += digit_bits) {
    const auto each_pair = [&](const auto& visit) {
      run_tasks(exec, tasks, [&, pass = args, shift, digits](Index task) {
        Index* const own = places.data() + task * digits;
        const Index last = part_start(pass.count, tasks, task + 1);
        for (Index i = part_start(pass.count, tasks, task); i < last; ++i) {
          visit(pass, i, own[(pass.keys[i] >> shift) & to_size(digits - 1)]);
        }
      });
    };
    std::fill(places.begin(), places.end(), 0);
    each_pair([](const SortArgs& /*pass*/, Index /*i*/, Index& count) { ++count; });
    for (Index digit = 0, sum = 0; digit < digits; ++digit) {
      for (Index task = 0; task < tasks; ++task)
        sum += std::exchange(places[task * digits + digit], sum);
    }
    each_pair([](const SortArgs& pass, Index i, Index& place) {
      const Index to = place++;
      pass.spare_keys[to] = pass.keys[i];
      pass.spare_values[to] = pass.values[i];
    });
    std::swap(args.keys, args.spare_keys);
    std::swap(args.values, args.spare_values);
  }
}

}  // namespace jagged::detail::cpu_backend
