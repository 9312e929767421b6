// The gradient of a sharded collection, accumulated over micro-batches.
#pragma once

#include <jagged/dist/collections/detail/sharded_step.hpp>
#include <jagged/dist/collections/sharded_tables.hpp>

namespace jagged {

/// As a SparseGradient, of which each rank keeps the rows of its shards. It keeps its memory when
/// cleared. Move-only.
template <class Space = Host>
class ShardedGradient {
 public:
  /// Zero. Collective; waits.
  template <ExecutorFor<Space> Exec, class T>
  ShardedGradient(const Exec& exec, const detail::ShardedTables<T, Space>& tables) {
    jagged::on_every_rank(exec, tables.communicator(), [&] {
      parts_.sums = detail::zero_sums(exec, detail::Access::parts(tables)->local.plan->tables);
    });
  }

  ShardedGradient(ShardedGradient&&) noexcept = default;
  ShardedGradient& operator=(ShardedGradient&&) noexcept = default;

  /// Adds the gradient of this rank's `forward` of `input`. Collective; waits.
  ///
  /// @throws On every rank alike: ShapeError, with nothing added; or OutOfMemory, after which a
  ///         step is an error until `clear`.
  template <ExecutorFor<Space> Exec, class T, class Offset>
  void add(const Exec& exec, const detail::ShardedTables<T, Space>& tables,
           ShardedBatch<Space, Offset>& input, detail::FloatsIn<Exec> grad,
           const ShardedStepOptions& options = {}) {
    detail::collectively([&] {
      detail::add_to_shards(exec, *detail::Access::parts(tables), parts_,
                            detail::Access::parts(input).flight.get(), grad,
                            options.gradient_scale);
    });
  }

  /// Every rank must call it.
  void clear(const ExecutorFor<Space> auto& exec) {
    detail::clear_sums(exec, parts_.sums);
    parts_.batches = 0;
    parts_.finite = parts_.whole = true;
  }

 private:
  friend struct detail::Access;

  detail::ShardedSums<Space> parts_;
};

template <Executor Exec, class Tables>
ShardedGradient(const Exec&, const Tables&) -> ShardedGradient<typename Exec::space_type>;

}  // namespace jagged
