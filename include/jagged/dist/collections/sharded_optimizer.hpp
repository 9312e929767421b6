// Backward and update for sharded collections.
#pragma once

#include <jagged/dist/collections/detail/sharded_step.hpp>
#include <jagged/dist/collections/sharded_tables.hpp>
#include <jagged/training/detail/optimizer_base.hpp>

namespace jagged {

/// An Optimizer for a sharded collection; each rank keeps the state of its shards. A step is that
/// of the unsharded collection on the samples of all ranks: gradients are summed over them. Making
/// it and `step` are collective, and wait for the executor. Move-only.
template <UpdateRule Rule, class Space = Host>
class ShardedOptimizer : public detail::OptimizerBase<Rule, Space> {
 public:
  /// @throws ShapeError also if the rule or `max_norm` needs whole rows, and the plan cuts them.
  template <ExecutorFor<Space> Exec, class T>
  ShardedOptimizer(const Exec& exec, const detail::ShardedTables<T, Space>& tables,
                   const Rule& rule, const OptimizerOptions& options = {})
      : detail::OptimizerBase<Rule, Space>(rule) {
    const auto check_rule = [&](detail::Fingerprint& shared) {
      if constexpr (detail::is_built_in<Rule>) {
        shared.add(std::string_view(reinterpret_cast<const char*>(&rule), sizeof rule));
      }
      return detail::checked_facts(rule);
    };
    detail::collectively([&] {
      replicas_ = detail::make_sharded_training(exec, *detail::Access::parts(tables), options,
                                                check_rule, this->parts_);
    });
  }

  /// One step, from the gradient of this rank's `forward` of `input`.
  ///
  /// @throws On every rank alike, with nothing changed: ShapeError if a gradient has another shape,
  ///         or the ranks differ in their batch, learning rate or loss scale; ValueError if a
  ///         weight or state would not be finite, or the gradient is beyond the `traffic`.
  template <ExecutorFor<Space> Exec, class T, class Offset>
  void step(const Exec& exec, detail::ShardedTables<T, Space>& tables,
            ShardedBatch<Space, Offset>& input, detail::FloatsIn<Exec> grad,
            const ShardedStepOptions& step_options = {}) {
    detail::collectively([&] {
      detail::sharded_step(
          exec, *detail::Access::parts(tables), *this->parts_, *replicas_,
          detail::Access::parts(input).flight.get(), grad, step_options.gradient_scale,
          [&](const detail::BackwardArgs& args) { detail::apply_rule(exec, this->rule_, args); });
    });
  }

 private:
  detail::Shared<detail::ReplicaGradient<Space>> replicas_;
};

template <Executor Exec, class Tables, class Rule>
ShardedOptimizer(const Exec&, const Tables&, const Rule&, const OptimizerOptions& = {})
    -> ShardedOptimizer<Rule, typename Exec::space_type>;

}  // namespace jagged
