// Joins short runs of bags on the host, in a single pass. For thousands of them, the tables and
// passes that let threads share the work (gather_runs.hpp) would take longer than the work.
#pragma once

#include <jagged/ops/result.hpp>

namespace jagged::detail {

inline constexpr Index short_step_bytes = 32;

/// Copies on to a whole step, and so seldom branches on the size. The next runs mend that.
template <class T>
void copy_over(const T* from, T* to, Index size) {
  constexpr Index step = ceil_div<Index>(short_step_bytes, size_of<T>);
  Index done = 0;
  do {
    std::memcpy(to + done, from + done, step * sizeof(T));
  } while ((done += step) < size);
}

/// Throws for the first of these bags that is no range. One is not.
template <class Offset>
[[noreturn]] JAGGED_COLD void refuse_run(Bounds<Offset> bounds, Label label, Index first_bag,
                                         Index bags) {
  Status status;
  bounds.checked(first_bag, label, Faults(&status), bags);
  for (Index b = 0; b < bags; ++b) bounds.checked(first_bag + b, label, Faults(&status));
  status.poll();
  __builtin_unreachable();
}

/// Fills `result` with the `runs` runs for which `list(add)` calls `add(first_bag, bags)`. They
/// have `total` values. Returns false, having done nothing, if they are better shared among
/// threads. Offsets that the caller has made need no `Checks`.
template <bool Checks = true, class Exec, class Value, class Space, class Offset, class Dest>
__attribute__((flatten)) bool walk_short_runs(Label label,
                                              const JaggedView<Value, Space, Offset>& source,
                                              Index runs, Index total, const auto& list,
                                              Result<Exec, Value, Offset, Dest>& result) {
  if constexpr (on_host<Space>) {
    constexpr Index most_run_bytes = 512, most_bytes = 8 << 20;
    const Index bytes = total * size_of<Value> + result.bounds().bags * size_of<Offset>;
    if (source.width() != 1 || bytes >= lesser(runs * most_run_bytes, most_bytes)) return false;
    result.allocate(&total, total);
    if (total > result.bounds().capacity) return true;  // which that has reported

    using Word = std::make_unsigned_t<Offset>;  // offsets that lie may wrap
    const Bounds<Offset> bounds = bounds_of(source);
    const Value* const values = source.values().data();
    const float* const weights = source.weights().data();
    Value* const out_values = result.values();
    float* const out_weights = result.weights();
    Offset* ends = result.offsets();
    // Up to these ends a step has room to run over, as it has no more values than bytes.
    const Index roomy_result = total - short_step_bytes,
                roomy_source = bounds.capacity - short_step_bytes;
    Index at = *ends++ = 0;
    list([&](Index first_bag, Index bags) {
      const Offset* const from = bounds.offsets + first_bag;
      const Extent run{from[0], from[bags]};
      if (Checks && !bounds.is_range(run)) refuse_run(bounds, label, first_bag, bags);
      const auto shift = static_cast<Word>(at - run.first);
      for (Index b = 0; b < bags; ++b) {
        if (Checks && from[b] > from[b + 1]) refuse_run(bounds, label, first_bag, bags);
        *ends++ = static_cast<Offset>(static_cast<Word>(from[b + 1]) + shift);
      }
      if (at + run.size() <= roomy_result && run.last <= roomy_source) [[likely]] {
        copy_over(values + run.first, out_values + at, run.size());
        if (weights != nullptr) copy_over(weights + run.first, out_weights + at, run.size());
        at += run.size();
        return;
      }
      for (Index i = run.first; i < run.last && at < total; ++i, ++at) {
        out_values[at] = values[i];
        if (weights != nullptr) out_weights[at] = weights[i];
      }
    });
  }
  return on_host<Space>;
}

}  // namespace jagged::detail
