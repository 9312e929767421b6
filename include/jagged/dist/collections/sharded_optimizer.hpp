// Backward and update for sharded collections.
#pragma once

#include <jagged/dist/collections/sharded_gradient.hpp>
#include <jagged/training/detail/optimizer_base.hpp>

namespace jagged {

/// An Optimizer for a sharded collection; each rank keeps the state of its shards. A step is that
/// of the unsharded collection on the samples of all ranks: gradients are summed over them. Making
/// it and `step` are collective, and wait for the executor. Move-only.
template <detail::UpdateRuleOrGroups Rule, class Space = Host>
class ShardedOptimizer : public detail::OptimizerBase<Rule, Space> {
 public:
  /// @throws ShapeError also if the rule or `max_norm` needs whole rows, and the plan cuts them.
  template <ExecutorFor<Space> Exec, class T>
  ShardedOptimizer(const Exec& exec, const detail::ShardedTables<T, Space>& tables,
                   const Rule& rule, const OptimizerOptions& options = {})
      : detail::OptimizerBase<Rule, Space>(rule) {
    const auto check_rule = [&](detail::Fingerprint& shared) {
      auto rules =
          detail::describe_rules(rule, detail::Access::parts(tables)->whole->tables->names);
      for (Index group = 0; group < rules.rules.size(); ++group) {
        detail::visit_group(rule, group, [&]<class One>(const One& one) {
          if constexpr (detail::is_built_in<One>)
            shared.add(std::string_view(reinterpret_cast<const char*>(&one), sizeof one));
        });
      }
      return rules;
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
      detail::sharded_step(exec, *detail::Access::parts(tables), *this->parts_, *replicas_,
                           detail::Access::parts(input).flight.get(), grad,
                           step_options.gradient_scale, detail::by_rules(exec, this->rule_));
    });
  }

  /// The same from the gradients of several batches. `max_gradient` then clamps the rows' sums.
  template <ExecutorFor<Space> Exec, class T>
  void step(const Exec& exec, detail::ShardedTables<T, Space>& tables,
            const ShardedGradient<Space>& gradient) {
    detail::collectively([&] {
      detail::sharded_step_from_sums(exec, *detail::Access::parts(tables), *this->parts_,
                                     *replicas_, detail::Access::parts(gradient),
                                     detail::by_rules(exec, this->rule_));
    });
  }

 private:
  friend struct detail::Access;

  detail::Shared<detail::ReplicaGradient<Space>> replicas_;
};

template <Executor Exec, class Tables, class Rule>
ShardedOptimizer(const Exec&, const Tables&, const Rule&, const OptimizerOptions& = {})
    -> ShardedOptimizer<Rule, typename Exec::space_type>;

}  // namespace jagged
