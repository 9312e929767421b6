// Backward and update, fused.
#pragma once

#include <jagged/training/detail/optimizer_base.hpp>
#include <jagged/training/detail/step_driver.hpp>
#include <jagged/training/sparse_gradient.hpp>

namespace jagged {

/// Trains tables by one of the rules in training/rules.hpp, by an UpdateRule of yours, or by
/// RuleGroups. It holds the rule's state and the step count, and no reference to the tables.
/// Move-only.
///
/// A step sums each distinct row's gradient over the whole batch, in fp32 and in a fixed order, and
/// updates that row once. Other rows and their state stay as they are. On a GPU only the members
/// that begin with `read_` wait, and a step can be captured in a graph.
template <detail::UpdateRuleOrGroups Rule, class Space = Host>
class Optimizer : public detail::OptimizerBase<Rule, Space> {
  using Access = detail::Access;

 public:
  /// `tables` is a collection or a LookupPlan, of which only the names and shapes are kept.
  /// @throws ShapeError for a setting out of range; OutOfMemory.
  template <ExecutorFor<Space> Exec, detail::Tables<Space> Tables>
  Optimizer(const Exec& exec, const Tables& tables, const Rule& rule,
            const OptimizerOptions& options = {})
      : detail::OptimizerBase<Rule, Space>(rule) {
    const auto& set = Access::plan(tables)->tables;
    this->parts_ =
        detail::make_training_state(exec, set, detail::describe_rules(rule, set->names), options);
  }

  /// The same over states of yours, which must outlive its use, and which it takes as they are: for
  /// each table in turn, `num_states` views of the shapes that `state()` gives.
  /// @throws ShapeError for another number or shape.
  template <ExecutorFor<Space> Exec, detail::Tables<Space> Tables>
    requires UpdateRule<Rule>
  Optimizer(const Exec& exec, const Tables& tables, const Rule& rule,
            const OptimizerOptions& options, List<MatrixView<float, Space>> states)
      : detail::OptimizerBase<Rule, Space>(rule) {
    const auto& set = Access::plan(tables)->tables;
    if (states.size() != set->size() * this->num_states) {
      detail::fail<ShapeError>("Optimizer: ", states.size(), " states, but the rule needs ",
                               this->num_states, " for each of ", set->size(), " tables");
    }
    this->parts_ = detail::make_training_state(exec, set, detail::describe_rules(rule, set->names),
                                               options, states.empty() ? nullptr : &states[0]);
  }

  /// One step, from the gradient of a lookup of `batch`. `grad` has the shape of that lookup's
  /// output, in float, Half or BFloat16: a matrix with a row for each sample, a list in the flat
  /// layout, or for sequences a row for each id. `tables` is a collection or a writable plan.
  ///
  /// @throws ShapeError if the tables are not the optimizer's or `grad` has another shape.
  /// @throws IndexError or OffsetError as the lookup does, or ValueError if a weight or state would
  ///         not be finite. A GPU records these. No weight, state or step count has then changed.
  /// @throws CapacityError, likewise, if a maximum has dropped the winners of the batch's forward,
  ///         and the table now gives others.
  template <ExecutorFor<Space> Exec, detail::WritableTables<Space> Tables, IndexType Id,
            class Offset, detail::GradientIn<Exec> Grad>
  void step(const Exec& exec, Tables&& tables, const KeyedJaggedView<Id, Space, Offset>& batch,
            const Grad& grad) {
    const auto plan = Access::plan_for(exec, tables, batch.keys());
    step_grouped(exec, *plan, detail::grouped_by_row(exec, plan, {"backward", batch}),
                 detail::given_gradient(grad));
  }

  /// The same with the ids already grouped.
  template <ExecutorFor<Space> Exec, detail::WritableTables<Space> Tables,
            detail::GradientIn<Exec> Grad>
  void step(const Exec& exec, Tables&& tables, const GroupedIds<Space>& ids, const Grad& grad) {
    step_grouped(exec, *Access::plan(tables), Access::parts(ids), detail::given_gradient(grad));
  }

  /// The same from the rows' gradients.
  template <ExecutorFor<Space> Exec, detail::WritableTables<Space> Tables>
  void step(const Exec& exec, Tables&& tables, const SparseGradient<Space>& gradient) {
    detail::step_from_sums(exec, *this->parts_, Access::plan(tables)->tables,
                           Access::parts(gradient), detail::by_rules(exec, this->rule_));
  }

  JAGGED_REFUSE_OTHER_SPACES_AND_IDS(step);

  /// Applies from the next step that is queued, as the other setters do.
  void set_seed(const ExecutorFor<Space> auto& exec, std::uint64_t seed) {
    detail::write_seed(exec, *this->parts_, seed);
  }

  /// This, `loss_scale()` and `progress()` have one element each, in the tables' space, for kernels
  /// of yours to read or write between steps: a schedule can then live inside a graph.
  Span<float, Space> learning_rate(Index group = 0) { return this->parts_->learning_rate(group); }
  Span<float, Space> loss_scale() { return this->parts_->loss_scale(); }
  Span<Progress, Space> progress() { return this->parts_->progress(); }
  Span<const float, Space> learning_rate(Index group = 0) const {
    return this->parts_->learning_rate(group);
  }
  Span<const float, Space> loss_scale() const { return this->parts_->loss_scale(); }
  Span<const Progress, Space> progress() const { return this->parts_->progress(); }

 private:
  void step_grouped(const Executor auto& exec, const detail::BoundPlan<Space>& plan,
                    const detail::Grouping<Space>& ids, const detail::GivenGradient& grad) {
    detail::step_from_lookup(exec, *this->parts_, plan.tables, ids, grad,
                             detail::by_rules(exec, this->rule_));
  }
};

template <Executor Exec, class Tables, class Rule>
Optimizer(const Exec&, const Tables&, const Rule&, const OptimizerOptions& = {})
    -> Optimizer<Rule, typename Exec::space_type>;

template <Executor Exec, class Tables, class Rule>
Optimizer(const Exec&, const Tables&, const Rule&, const OptimizerOptions&,
          std::type_identity_t<List<MatrixView<float, typename Exec::space_type>>>)
    -> Optimizer<Rule, typename Exec::space_type>;

}  // namespace jagged
