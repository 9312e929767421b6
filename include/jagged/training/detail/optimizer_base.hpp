// What Optimizer and ShardedOptimizer share.
#pragma once

#include <jagged/training/rule_groups.hpp>

namespace jagged::detail {

template <class Rule, class Space>
class OptimizerBase {
 public:
  /// These apply from the next step that is queued, be it in a graph that was captured earlier.
  /// With sharded tables, every rank must make the same calls.
  void set_learning_rate(const ExecutorFor<Space> auto& exec, float rate) {
    write_learning_rate(exec, *parts_, require_not_negative("Optimizer: learning_rate", rate));
  }
  /// The same for one of its RuleGroups.
  void set_learning_rate(const ExecutorFor<Space> auto& exec, Index group, float rate) {
    jagged::fill(exec, parts_->learning_rate(group),
                 require_not_negative("Optimizer: learning_rate", rate));
  }
  void set_loss_scale(const ExecutorFor<Space> auto& exec, float scale) {
    jagged::fill(exec, parts_->loss_scale(), require_positive("Optimizer: loss_scale", scale));
  }

  /// Waits for the executor, and throws any error that it has recorded.
  Progress read_progress(const ExecutorFor<Space> auto& exec) const {
    return read_and_wait(exec, parts_->progress().data());
  }

  /// The rule and options as they were given.
  const Rule& rule() const { return rule_; }
  const OptimizerOptions& options() const { return parts_->options; }

  /// One of the states of a table, or of this rank's shard of it: the rule's element states (rows x
  /// dim), then its row states (rows x 1).
  /// @throws KeyError or IndexError if there is no such table or state.
  MatrixView<float, Space> state(std::string_view table, Index which = 0) {
    if (trusts_moments<Rule> && !parts_->handed_out) {
      if (parts_->tell_graphs != nullptr) parts_->tell_graphs(*parts_);
      parts_->handed_out = true;
    }
    return state_of(*parts_, table, which);
  }
  MatrixView<const float, Space> state(std::string_view table, Index which = 0) const {
    return state_of(*parts_, table, which);
  }

  /// Of each table, if there is one rule.
  static constexpr Index num_states = element_states<Rule> + row_states<Rule>;

 protected:
  friend struct Access;

  explicit OptimizerBase(const Rule& rule) : rule_(rule) {}
  OptimizerBase(OptimizerBase&&) noexcept = default;
  OptimizerBase& operator=(OptimizerBase&&) noexcept = default;
  ~OptimizerBase() = default;

  Rule rule_;
  Shared<TrainingState<Space>> parts_;
};

}  // namespace jagged::detail
