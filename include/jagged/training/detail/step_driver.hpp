// The one step that every optimizer takes: the terms of all tables are sorted together, one thread
// decides whether the step runs, and each group of tables is updated by its rule.
#pragma once

#include <jagged/core/detail/function_ref.hpp>
#include <jagged/training/detail/row_gradients.hpp>
#include <jagged/training/detail/screen.hpp>
#include <jagged/training/detail/training_state.hpp>

namespace jagged::detail {

/// Opens the step's gate if its input is good and its gradient finite, and counts it.
struct DecideStep {
  const Gate* input;
  Index gradient_rows;
  Schedule* schedule;
  Step* steps;
  Index groups;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const {
    const bool good = input == nullptr || input->admits(gradient_rows, faults);
    Progress& progress = schedule->progress;
    progress.last_skipped = good && schedule->finite.closed;
    progress.skipped_steps += progress.last_skipped ? 1 : 0;
    schedule->finite = {};
    schedule->gate = {.closed = !good || progress.last_skipped, .loss_scale = schedule->loss_scale};
    progress.steps += schedule->gate.closed ? 0 : 1;
    for (Index g = 0; g < groups; ++g) steps[g].count = progress.steps;
  }
};

struct UncountStep {
  Schedule* schedule;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const {
    schedule->progress.steps -= schedule->gate.closed ? 0 : 1;
  }
};

template <class Rule>
struct PrepareStep {
  Rule rule;
  const Gate* gate;
  const Step* step;
  Prepared<Rule>* out;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const {
    if (!gate->closed) *out = rule.prepare(*step);
  }
};

/// The only part of a step that is compiled for each rule.
template <class Exec, class Rule>
void apply_rule(const Exec& exec, const Rule& rule, const BackwardArgs& args) {
  if (args.terms.count == 0) return;
  if constexpr (Prepares<Rule>) {
    auto prepared = scratch<Prepared<Rule>>(exec, 1);
    for_each_index(exec, 1, PrepareStep<Rule>{rule, args.gate, args.step, prepared.data()});
    run_update(exec, UpdateArgs<Rule>{args, rule, prepared.data()});
  } else {
    run_update(exec, UpdateArgs<Rule>{args, rule, args.step});
  }
}

/// Updates the tables of one group, given its number; usually by `apply_rule`.
using UpdateGroup = FunctionRef<void(Index, const BackwardArgs&)>;

/// What is still to be done to a gradient. Ranks do both before theirs travel.
struct Screening {
  bool check_finite = false;
  float limit = 0;  // of each element, or 0
};

inline Screening screening_of(const OptimizerOptions& options) {
  return {options.check_finite, options.max_gradient.value_or(0)};
}

/// Sorted terms, and the gate of what they were made from.
struct StepInput {
  Terms terms;
  const Gate* gate;
  GivenGradient gradient;
  bool by_entry;  // the gradient has a row for each of the gate's rows, and perhaps spare ones
};

/// `gradient_rows(gate)` may queue work behind the step's gate.
template <class Exec, class Space>
void drive_step(const Exec& exec, TrainingState<Space>& state, const TableSet<Space>& tables,
                const StepInput& input, bool check_finite,
                FunctionRef<GradientRows(const Gate*)> gradient_rows, UpdateGroup update) {
  Schedule* const schedule = state.schedule.data();
  if (check_finite) {
    screen_gradient(exec, input.gradient, input.by_entry ? &input.gate->rows : nullptr, input.terms,
                    &schedule->finite);
  }
  for_each_index(exec, 1,
                 DecideStep{input.gate, input.by_entry ? input.gradient.rows : INT64_MAX, schedule,
                            state.steps.data(), state.steps.size()});
  try {
    BackwardArgs args{.terms = input.terms,
                      .gradient = gradient_rows(&schedule->gate),
                      .gate = &schedule->gate,
                      .states = state.states.data(),
                      .stochastic = state.options.stochastic_rounding,
                      .max_norm = state.options.max_norm.value_or(0)};
    args.terms.tables = tables.uploaded.data();

    for (Index g = 0; g < state.steps.size(); ++g) {
      args.first_table = state.groups[to_size(g)].first;
      args.last_table = state.groups[to_size(g)].last;
      args.step = state.steps.data() + g;
      if (args.first_table < args.last_table) update(g, args);
    }
  } catch (...) {  // a rule has all its scratch before it changes a row
    for_each_index(exec, 1, UncountStep{schedule});
    throw;
  }
}

/// A step from the gradient of a lookup.
template <class Exec>
void step_from_lookup(const Exec& exec, TrainingState<SpaceFor<Exec>>& state,
                      const SharedTables<SpaceFor<Exec>>& tables,
                      const Grouping<SpaceFor<Exec>>& ids, const GivenGradient& grad,
                      Screening screening, UpdateGroup update) {
  require_trainable(state, tables);
  OutputGradient gradient("Optimizer::step", ids, grad);
  require_same_tables("Optimizer::step", *state.tables, *ids.plan->tables);
  drive_step(
      exec, state, *tables,
      {ids.terms.terms(), ids.gate.data(), gradient.given(), gradient.by_entry()},
      screening.check_finite,
      [&](const Gate* gate) { return gradient.rows(exec, gate, screening.limit); }, update);
}

/// A step from the rows' own gradients.
template <class Exec>
void step_from_sums(const Exec& exec, TrainingState<SpaceFor<Exec>>& state,
                    const SharedTables<SpaceFor<Exec>>& tables,
                    const RowGradients<SpaceFor<Exec>>& sums, UpdateGroup update) {
  require_trainable(state, tables);
  require_same_tables("Optimizer::step", *state.tables, *sums.tables);
  TermList<SpaceFor<Exec>> list;
  write_row_terms(exec, sums, list.reset(exec.scratch(), table_list(*tables), sums.most_rows), 0);
  const GivenGradient given = given_gradient(sums.values_in_use());
  const Screening screening = screening_of(state.options);
  const auto rows = [&](const Gate* /*gate*/) {
    return GradientRows{given.data, given.format, given.stride, nullptr, 0, screening.limit};
  };
  drive_step(exec, state, *tables, {list.terms(), sums.gate.data(), given, true},
             screening.check_finite, rows, update);
}

/// Counts a step whose gradient is known not to be finite.
template <class Exec>
void skip_step(const Exec& exec, TrainingState<SpaceFor<Exec>>& state) {
  Schedule* const schedule = state.schedule.data();
  jagged::fill(exec, Span<Gate, SpaceFor<Exec>>(&schedule->finite, 1), Gate{.closed = 1});
  for_each_index(exec, 1, DecideStep{nullptr, 0, schedule, state.steps.data(), state.steps.size()});
}

}  // namespace jagged::detail
