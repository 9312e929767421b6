// Questions about tensors whose answers must wait for a device.
#pragma once

#include <jagged/ops/bags/select.hpp>
#include <jagged/tensor/equality.hpp>

namespace jagged {

/// `batch.offset_per_key()`, read from the offsets themselves. Waits.
template <class Value, class Space, class Offset, ExecutorFor<Space> Exec>
std::vector<Index> read_offset_per_key(const Exec& exec,
                                       const KeyedJaggedView<Value, Space, Offset>& batch) {
  const auto first_bags = detail::upload_first_bags<Space>(exec, batch.strides());
  auto starts = detail::scratch<Offset>(exec, first_bags.size());
  jagged::index_select(exec, batch.offsets(), first_bags, starts);
  return batch.with_totals(starts.to_host(exec)).offset_per_key();
}

/// `a == b` for any of the three tensors, in the executor's space. Waits for copies on the host.
template <Executor Exec, class A, class B>
  requires ExecutorFor<Exec, typename A::space_type> && ExecutorFor<Exec, typename B::space_type>
bool equal(const Exec& exec, const A& a, const B& b) {
  if constexpr (ExecutorFor<Exec, Host>) {
    return a == b;
  } else {
    return a.to_host(exec) == b.to_host(exec);
  }
}

}  // namespace jagged
