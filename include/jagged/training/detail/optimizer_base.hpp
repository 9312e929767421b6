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
  /// What the gradients of later steps are divided by.
  void set_loss_scale(const ExecutorFor<Space> auto& exec, float scale) {
    jagged::fill(exec, parts_->loss_scale(), require_positive("Optimizer: loss_scale", scale));
  }

  /// Waits for the executor, and throws any error that it has recorded.
  Progress read_progress(const ExecutorFor<Space> auto& exec) const {
    return read_and_wait(exec, parts_->progress().data());
  }

  /// The rate of the next step, after any `set_learning_rate` or load; with RuleGroups, that of a
  /// group. Waits, as `read_progress`.
  float read_learning_rate(const ExecutorFor<Space> auto& exec, Index group = 0) const {
    return read_and_wait(exec, parts_->learning_rate(group).data());
  }

  /// The loss scale of the next step. Waits, as `read_progress`.
  float read_loss_scale(const ExecutorFor<Space> auto& exec) const {
    return read_and_wait(exec, parts_->loss_scale().data());
  }

  /// The rule as it was given. Its `learning_rate` is only the first: see `read_learning_rate`.
  const Rule& rule() const { return rule_; }
  /// The options as they were given. Their `loss_scale` is only the first: see `read_loss_scale`.
  const OptimizerOptions& options() const { return parts_->options; }

  /// One of the states of a table, or of this rank's shard of it: the rule's element states (rows x
  /// dim), then its row states (rows x 1).
  /// @throws KeyError or IndexError if there is no such table or state; ShapeError if it has a
  ///         cache.
  MatrixView<float, Space> state(std::string_view table, Index which = 0) {
    std::as_const(*this).state(table, which);
    return hand_out(table, which);
  }
  MatrixView<const float, Space> state(std::string_view table, Index which = 0) const {
    const Index t = find_table(parts_->tables->names, table);
    if (cache_of(table) != nullptr && which < parts_->places[to_size(t)].element_states)
      refuse_stale_view(cache_of(table)->name);
    return state_of(*parts_, table, which);
  }

  /// The same for a table that may have a cache, as `TableView::flushed` gives its weights.
  MatrixView<float, Space> state(const ExecutorFor<Space> auto& exec, std::string_view table,
                                 Index which = 0) {
    flush_cache(exec, cache_of(table), /*written=*/true);
    return hand_out(table, which);
  }
  MatrixView<const float, Space> state(const ExecutorFor<Space> auto& exec, std::string_view table,
                                       Index which = 0) const {
    flush_cache(exec, cache_of(table), /*written=*/false);
    return state_of(*parts_, table, which);
  }

  /// Those of a table's states for each weight, which no lookup hits. Waits.
  CacheStats read_cache_stats(const ExecutorFor<Space> auto& exec, std::string_view table) const {
    return detail::read_cache_stats(exec, cache_of(table));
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

 private:
  RowCache<Space>* cache_of(std::string_view table) const {
    return parts_->caches.of(find_table(parts_->tables->names, table));
  }

  MatrixView<float, Space> hand_out(std::string_view table, Index which) {
    if (trusts_moments<Rule> && !parts_->handed_out) {
      if (parts_->tell_graphs != nullptr) parts_->tell_graphs(*parts_);
      parts_->handed_out = true;
    }
    return state_of(*parts_, table, which);
  }
};

}  // namespace jagged::detail
