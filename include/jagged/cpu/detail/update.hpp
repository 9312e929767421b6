// Backward passes on the CPU: the SIMD kernel for each rule.
#pragma once

#include <jagged/cpu/detail/primitives.hpp>
#include <jagged/cpu/simd/targets.hpp>

namespace jagged::detail::cpu_backend {

// Defined in update_rows.hpp.
JAGGED_DEFERRED void update_rows(const cpu::Executor& exec, const BackwardArgs& args,
                                 UpdateRuns update, StateCounts states, bool runs);
JAGGED_DEFERRED void run_dots(const cpu::Executor& exec, const DotArgs& args);

JAGGED_SET_UP void decide(const cpu::Executor& exec, const BackwardArgs& args) {
  run_ranges(exec, 1, 8,
             [&](Index /*first*/, Index /*last*/, Faults faults) { args.decide(faults); });
}

template <class Rule>
void run_update(const cpu::Executor& exec, const UpdateArgs<Rule>& args) {
  update_rows(exec, args,
              with_target(exec.simd(), [&](auto target) { return run_updater(target, args); }),
              {element_states<Rule>, row_states<Rule>}, args.runs());
  if (args.decision.schedule != nullptr) decide(exec, args);
}

}  // namespace jagged::detail::cpu_backend
