// Sequence lookup on the CPU: the pooling kernel, on bags of one id.
#pragma once

#include <jagged/backend/id_list.hpp>
#include <jagged/cpu/detail/pooled_lookup.hpp>

namespace jagged::detail::cpu_backend {

// Defined in look_up_entries.hpp.
JAGGED_DEFERRED void look_up_list(const cpu::Executor& exec, const SequenceArgs& args,
                                  const PoolKernels& kernels);

template <class Types>
void run_sequence_lookup(const cpu::Executor& exec, const SequenceArgs& args) {
  static constexpr PoolKernels kernels{Types{}};
  look_up_list(exec, args, kernels);
}

}  // namespace jagged::detail::cpu_backend
