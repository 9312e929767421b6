// Backward and update, fused.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include <jagged/embedding/sparse_gradient.hpp>
#include <jagged/embedding/step_control.hpp>
#include <jagged/embedding/table_storage.hpp>
#include <jagged/kernel/optimizers.hpp>

namespace jagged {

struct OptimizerOptions {
  /// Clamps each element of the gradient that a step is given, once unscaled, to plus or minus
  /// this.
  std::optional<float> max_gradient = std::nullopt;
  /// Shrinks an updated row whose norm is greater to this norm.
  std::optional<float> max_norm = std::nullopt;
  /// What the loss was multiplied by, and so what gradients are divided by.
  float loss_scale = 1;
  /// Reads the gradient once more, and skips the step if it holds an infinity or a NaN.
  bool check_finite = false;
  /// For 16-bit tables. Without it, an update of less than half a unit in the last place is lost.
  bool stochastic_rounding = true;
  /// The rounding's noise is a function of this, the table's name, the row, the column and the
  /// step.
  std::uint64_t seed = 0;
};

namespace detail {

inline float require_positive(std::string_view what, float value) {
  if (value > 0 && value <= std::numeric_limits<float>::max()) return value;
  fail<ShapeError>(what, " is ", value, ", but must be finite and positive");
}

template <class Rule>
Rule checked_settings(const Rule& rule, const OptimizerOptions& options) {
  require_not_negative("Optimizer: learning_rate", rule.learning_rate);
  require_positive("Optimizer: loss_scale", options.loss_scale);
  require_positive("Optimizer: max_gradient", options.max_gradient.value_or(1));
  require_positive("Optimizer: max_norm", options.max_norm.value_or(1));
  if constexpr (requires { rule.check(); }) rule.check();
  return rule;
}

}  // namespace detail

/// Trains tables by one of the rules in kernel/optimizers.hpp, or by an UpdateRule of yours. It
/// holds the rule's state and the step count, and no reference to the tables. Move-only.
///
/// A step sums each distinct row's gradient over the whole batch, in fp32 and in a fixed order, and
/// updates that row once. Other rows and their state stay as they are. On a GPU no member waits but
/// `progress`, and a step can be captured in a graph.
template <UpdateRule Rule, class Space = Host>
class Optimizer {
  using Bound = detail::BoundFeatures<Space>;
  using Control = detail::StepControl<Rule>;

 public:
  /// `tables` is a collection or a LookupPlan, of which only the names and shapes are kept.
  /// @throws ShapeError for a setting out of range; OutOfMemory.
  template <ExecutorFor<Space> Exec, detail::Tables<Space> Tables>
  Optimizer(const Exec& exec, const Tables& tables, const Rule& rule,
            const OptimizerOptions& options = {})
      : rule_(detail::checked_settings(rule, options)),
        options_(options),
        shapes_(bound_features(tables)),
        control_(exec, 1, uninitialized) {
    jagged::fill(exec, control_, Control{rule.learning_rate, options.loss_scale, {}, 0, {}, {}});
    for (Index t = 0; t < shapes_->table_names.size(); ++t) make_state(exec, t);
    states_ = {exec, shapes_->table_names.size(), uninitialized};
    set_seed(exec, options.seed);
  }

  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  Optimizer(Optimizer&&) noexcept = default;
  Optimizer& operator=(Optimizer&&) noexcept = default;
  ~Optimizer() = default;

  /// One step, from the gradient of a lookup of `batch`. `grad` has the shape of that lookup's
  /// output, in float, Half or BFloat16: a matrix with a row for each sample, a list in the flat
  /// layout, or for sequences a matrix with a row for each id. `tables` is a collection, or a plan
  /// of writable views.
  ///
  /// @throws ShapeError if the tables are not the optimizer's or `grad` has another shape.
  /// @throws IndexError or OffsetError as the lookup does, which a GPU records. Either way no
  ///         weight, state or step count has changed.
  template <ExecutorFor<Space> Exec, detail::WritableTables<Space> Tables, IndexType Id,
            class Offset, detail::GradientIn<Exec> Grad>
  void step(const Exec& exec, Tables&& tables, const KeyedJaggedView<Id, Space, Offset>& batch,
            const Grad& grad) {
    const auto bound = bound_for(exec, tables, batch.keys());
    require_trainable(*bound);
    detail::Grouping<Space> ids;
    ids.group(exec, exec.scratch(), bound, batch);
    step_grouped(exec, *bound, ids, detail::given_gradient(grad));
  }

  /// The same with the ids already grouped.
  template <ExecutorFor<Space> Exec, detail::WritableTables<Space> Tables,
            detail::GradientIn<Exec> Grad>
  void step(const Exec& exec, Tables&& tables, const GroupedIds<Space>& ids, const Grad& grad) {
    require_trainable(*bound_features(tables));
    step_grouped(exec, *bound_features(tables), grouping(ids), detail::given_gradient(grad));
  }

  /// The same from the rows' gradients.
  template <ExecutorFor<Space> Exec, detail::WritableTables<Space> Tables>
  void step(const Exec& exec, Tables&& tables, const SparseGradient<Space>& gradient) {
    const Bound& bound = *bound_features(tables);
    const detail::RowGradients<Space>& sums = row_gradients(gradient);
    require_trainable(bound);
    detail::require_same_tables(call, *shapes_, *sums.bound);
    detail::TermList<Space> list;
    sums.write_terms(exec, list.reset(exec.scratch(), detail::table_list(bound), sums.most_rows), 0,
                     sums.most_rows);
    const detail::GivenGradient given = sums.given();
    begin_step(exec, list.terms(), given, &sums.summary.data()->entries,
               {sums.summary.data(), sums.most_rows});
    update(exec, bound, list.terms(), [&] {
      return detail::GradientRows{given.data, given.format, given.stride, nullptr, 0, limit()};
    });
  }

  JAGGED_REFUSE_OTHER_SPACES_AND_IDS(step);

  /// These apply from the next step that is queued, be it in a graph that was captured earlier.
  template <ExecutorFor<Space> Exec>
  void set_learning_rate(const Exec& exec, float rate) {
    jagged::fill(exec, learning_rate(),
                 detail::require_not_negative("Optimizer: learning_rate", rate));
  }

  template <ExecutorFor<Space> Exec>
  void set_loss_scale(const Exec& exec, float scale) {
    jagged::fill(exec, loss_scale(), detail::require_positive("Optimizer: loss_scale", scale));
  }

  template <ExecutorFor<Space> Exec>
  void set_seed(const Exec& exec, std::uint64_t seed) {
    std::vector<detail::TableState> states;
    for (const std::string& name : shapes_->table_names) {
      const std::size_t t = states.size();
      states.push_back({elements_[t].data(), elements_[t].cols(), scalars_[t].data(),
                        detail::table_stream(~seed, name), shapes_->origins[t].row,
                        shapes_->origins[t].col});
    }
    jagged::copy(exec, detail::upload(exec, exec.allocator(), states), states_);
    options_.seed = seed;
  }

  /// Waits for the executor, and throws any error that it has recorded.
  template <ExecutorFor<Space> Exec>
  Progress read_progress(const Exec& exec) const {
    return detail::fetch(exec, progress().data());
  }

  /// One element each, in the tables' space, for kernels of yours to read or write between steps:
  /// a schedule or a dynamic loss scale can then live inside a graph.
  Span<float, Space> learning_rate() { return {&control_.data()->learning_rate, 1}; }
  Span<float, Space> loss_scale() { return {&control_.data()->loss_scale, 1}; }
  Span<Progress, Space> progress() { return {&control_.data()->progress, 1}; }
  Span<const float, Space> learning_rate() const { return {&control_.data()->learning_rate, 1}; }
  Span<const float, Space> loss_scale() const { return {&control_.data()->loss_scale, 1}; }
  Span<const Progress, Space> progress() const { return {&control_.data()->progress, 1}; }

  /// The rule and options as they were given.
  const Rule& rule() const { return rule_; }
  const OptimizerOptions& options() const { return options_; }

  /// One of a table's states: the rule's element states (rows x dim), then its row states (rows x
  /// 1).
  /// @throws KeyError or IndexError if there is no such table or state.
  MatrixView<float, Space> state(std::string_view table, Index which = 0) {
    return state_of(*this, table, which);
  }
  MatrixView<const float, Space> state(std::string_view table, Index which = 0) const {
    return state_of(*this, table, which);
  }

  static constexpr Index num_states = detail::element_states<Rule> + detail::row_states<Rule>;

 private:
  static constexpr std::string_view call = "Optimizer::step";
  static constexpr Index element_states = detail::element_states<Rule>;

  friend const Bound& shapes_of(const Optimizer& self) { return *self.shapes_; }

  /// State for each weight lies where its table does. State for each row is small, and stays near.
  template <class Exec>
  void make_state(const Exec& exec, Index t) {
    const detail::BoundTable& table = shapes_->tables_on_host[detail::to_size(t)];
    const std::string& name = shapes_->table_names[t];
    const auto zeros = [&](Placement placement, Index states, Index cols) {
      auto matrix = detail::allocate_rows<float>(
          exec, detail::message("the optimizer's state for table '", name, "'"), placement,
          states * table.rows, cols);
      jagged::fill(exec, matrix, 0.0f);
      return matrix;
    };
    elements_.push_back(zeros(shapes_->placements[detail::to_size(t)], element_states, table.dim));
    scalars_.push_back(zeros(Placement::device, detail::row_states<Rule>, 1));
  }

  template <class Self>
  static auto state_of(Self& self, std::string_view name, Index which) {
    const std::size_t t = detail::find_table(self.shapes_->table_names, name);
    if (!detail::in_range(which, num_states)) {
      detail::fail<IndexError>("Optimizer: no state ", which, ", as the rule has ", num_states);
    }
    const detail::BoundTable& table = self.shapes_->tables_on_host[t];
    return which < element_states
               ? self.elements_[t].view().block(which * table.rows, 0, table.rows, table.dim)
               : self.scalars_[t].view().block((which - element_states) * table.rows, 0, table.rows,
                                               1);
  }

  float limit() const { return options_.max_gradient.value_or(0); }

  void require_trainable(const Bound& bound) const {
    detail::require_same_tables(call, *shapes_, bound);
    if (!bound.untrainable.empty()) detail::fail<ShapeError>(call, ": ", bound.untrainable);
  }

  template <class Exec>
  void step_grouped(const Exec& exec, const Bound& bound, const detail::Grouping<Space>& ids,
                    const detail::GivenGradient& grad) {
    detail::OutputGradient<Space> gradient(call, ids, grad);
    detail::require_same_tables(call, *shapes_, *ids.bound);
    const detail::Terms terms = ids.terms.terms();
    begin_step(exec, terms, gradient.given(), gradient.rows_in_use(), gradient.admission());
    update(exec, bound, terms,
           [&] { return gradient.rows(exec, &control_.data()->gate, limit()); });
  }

  template <class Exec>
  void begin_step(const Exec& exec, const detail::Terms& terms, const detail::GivenGradient& grad,
                  const Index* rows_in_use, const detail::Admission& admission) {
    if (options_.check_finite) {
      std::int32_t* const found = &control_.data()->not_finite;
      const detail::GivenGradient rows =
          grad.flat ? detail::GivenGradient{grad.data, grad.format, 1, grad.rows, 0, false} : grad;
      detail::for_rows(exec, rows.rows, rows.cols, 4,
                       detail::FindNotFinite{rows, rows_in_use, found});
      for_each_index(exec, terms.count, detail::FindNotFiniteFactors{terms, found});
    }
    for_each_index(exec, 1, detail::BeginStep<Rule>{rule_, admission, control_.data()});
  }

  /// Scratch is all allocated before any row changes, so a failure has only the count to put back.
  template <class Exec, class Rows>
  void update(const Exec& exec, const Bound& bound, const detail::Terms& terms,
              const Rows& gradient_rows) try {
    detail::BackwardArgs args{};
    args.terms = terms;
    args.terms.tables = bound.tables.data();
    args.gradient = gradient_rows();
    args.gate = &control_.data()->gate;
    args.states = states_.data();
    args.stochastic = options_.stochastic_rounding;
    args.max_norm = options_.max_norm.value_or(0);
    if (terms.count > 0) {
      run_update(exec, detail::UpdateArgs<Rule>{args, rule_, &control_.data()->prepared});
    }
  } catch (const std::bad_alloc&) {
    for_each_index(exec, 1, detail::UndoStep{&control_.data()->gate, &control_.data()->progress});
    throw;
  }

  Rule rule_;
  OptimizerOptions options_;
  std::shared_ptr<const Bound> shapes_;  // whose addresses are never used
  Buffer<Control, Space> control_;
  std::vector<Matrix<float, Space>> elements_;
  std::vector<Matrix<float, Space>> scalars_;
  Buffer<detail::TableState, Space> states_;
};

template <Executor Exec, class Tables, class Rule>
Optimizer(const Exec&, const Tables&, const Rule&, const OptimizerOptions& = {})
    -> Optimizer<Rule, typename Exec::space_type>;

}  // namespace jagged
