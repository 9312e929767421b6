// The one step that every optimizer takes. The terms of all tables are sorted together. Each group
// of tables is tried by its rule, one thread decides whether the step runs, and each is updated.
#pragma once

#include <jagged/core/detail/function_ref.hpp>
#include <jagged/training/detail/row_gradients.hpp>
#include <jagged/training/detail/screen.hpp>
#include <jagged/training/detail/training_state.hpp>

namespace jagged::detail {

/// Opens the step's gate if its input is good, once its gradient is measured.
struct BeginStep {
  const Gate* input;
  Index gradient_rows;
  float repeats;
  bool handed_out;
  Schedule* schedule;
  Step* steps;
  Index groups;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, unsigned gradient, Faults faults) const {
    const float loss_scale = schedule->loss_scale;
    schedule->progress.last_skipped = false;
    schedule->gate = {.closed = !input->admits(gradient_rows, faults), .loss_scale = loss_scale};
    schedule->trial = {.gradient = bit_cast<float>(gradient),
                       .repeats = repeats,
                       .foreign_moments = handed_out || schedule->foreign_moments.value != 0};
    for (Index g = 0; g < groups; ++g) steps[g].count = schedule->progress.steps + 1;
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
  if (args.terms.count == 0 && args.decision.schedule == nullptr) return;
  if (args.trial != nullptr && args.has_fp16) {
    using Suspect = SuspectFp16<Rule>;
    for_each_index(exec, ceil_div(args.terms.count, Suspect::spacing),
                   Suspect{{args, rule, nullptr}}, 64);
  }
  if constexpr (Prepares<Rule>) {
    auto prepared = scratch<Prepared<Rule>>(exec, 1);
    for_each_index(exec, 1, PrepareStep<Rule>{rule, args.gate, args.step, prepared.data()});
    run_update(exec, UpdateArgs<Rule>{args, rule, prepared.data()});
  } else {
    run_update(exec, UpdateArgs<Rule>{args, rule, args.step});
  }
}

/// Tries or updates the tables of one group, given its number; usually by `apply_rule`.
using UpdateGroup = FunctionRef<void(Index, const BackwardArgs&)>;

/// Sorted terms, and the gate of what they were made from.
struct StepInput {
  Terms terms;
  const Gate* gate;
  Index entries;  // the most of the gate's rows that the gradient serves
  GivenGradient gradient;
  bool by_entry = false;  // it has a row for each of the gate's, and perhaps spare ones
  bool weighted = false;
  Index repeats = 1;
};

template <class Space>
StepInput input_of(const Grouping<Space>& ids, const OutputGradient<Space>& gradient) {
  return {ids.terms.terms(),   ids.gate.data(), gradient.entries(),     gradient.given(),
          gradient.by_entry(), ids.weighted,    ids.samples.value_or(1)};
}

/// Returns all the arguments of the update but its gradient, which may be made behind their gate.
template <class Exec, class Space>
BackwardArgs begin_step(const Exec& exec, TrainingState<Space>& state,
                        const TableSet<Space>& tables, const StepInput& input) {
  Schedule* const schedule = state.schedule.data();
  measure_gradient(exec, input.gradient, input.by_entry ? &input.gate->rows : nullptr,
                   BeginStep{input.gate, input.entries, static_cast<float>(input.repeats),
                             state.handed_out, schedule, state.steps.data(), state.steps.size()});
  if (input.weighted) {
    find_largest(exec, input.terms.count, 8, MeasureFactors{input.terms},
                 RaiseBound{&schedule->trial.factor});
  }
  BackwardArgs args{.terms = input.terms,
                    .gradient = {},
                    .gate = &schedule->gate,
                    .states = state.states.data(),
                    .stochastic = state.options.stochastic_rounding,

                    .max_norm = state.options.max_norm.value_or(0)};
  args.terms.tables = tables.uploaded.data();
  for (const TableView<Space>& table : tables.views)
    args.has_fp16 |= table.format() == Format::fp16;
  return args;
}

/// The last group takes any `decision`.
template <class Space>
void update_groups(TrainingState<Space>& state, BackwardArgs args, UpdateGroup update,
                   const Decision& decision = {}) {
  for (Index g = 0; g < state.steps.size(); ++g) {
    args.first_table = state.groups[to_size(g)].first;
    args.last_table = state.groups[to_size(g)].last;
    args.step = state.steps.data() + g;
    args.trusts_moments = state.groups[to_size(g)].rule.moment_ratio != 0;
    if (g + 1 == state.steps.size()) args.decision = decision;
    if (args.first_table == args.last_table && args.decision.schedule == nullptr) continue;
    update(g, args);
  }
}

/// Changes no row. It takes all the scratch that the update will, which therefore cannot fail.
template <class Space>
void try_step(TrainingState<Space>& state, BackwardArgs args, UpdateGroup update, bool alone) {
  Schedule* const schedule = state.schedule.data();
  args.trial = &schedule->trial;
  update_groups(state, args, update,
                {schedule, state.labels.data(), state.options.check_finite, alone});
}

/// The rest of a step in which no other rank has a say.
template <class Exec, class Space>
void finish_step(const Exec& exec, TrainingState<Space>& state, BackwardArgs args,
                 UpdateGroup update) {
  Buffer<float, Space> partials;  // which serve the trial and the update of every group
  if constexpr (HasPartialSums<Exec>) partials = sum_partials(exec, args);
  args.partials = partials.data();
  try_step(state, args, update, /*alone=*/true);
  update_groups(state, args, update);
}

/// A step from the gradient of a lookup.
template <class Exec>
void step_from_lookup(const Exec& exec, TrainingState<SpaceFor<Exec>>& state,
                      const SharedTables<SpaceFor<Exec>>& tables,
                      const Grouping<SpaceFor<Exec>>& ids, const GivenGradient& grad,
                      UpdateGroup update) {
  require_trainable(state, tables);
  OutputGradient gradient("Optimizer::step", ids, grad);
  require_same_tables("Optimizer::step", *state.tables, *ids.plan->tables);
  [[maybe_unused]] const Use<SpaceFor<Exec>> uses[] = {
      {exec, tables->order}, {exec, ids.plan->order}, {exec, ids.order}};
  BackwardArgs args = begin_step(exec, state, *tables, input_of(ids, gradient));
  args.gradient = gradient.rows(exec, args.gate, state.options.max_gradient.value_or(0));
  finish_step(exec, state, args, update);
}

/// A step from the rows' own gradients.
template <class Exec>
void step_from_sums(const Exec& exec, TrainingState<SpaceFor<Exec>>& state,
                    const SharedTables<SpaceFor<Exec>>& tables,
                    const RowGradients<SpaceFor<Exec>>& sums, UpdateGroup update) {
  require_trainable(state, tables);
  require_same_tables("Optimizer::step", *state.tables, *sums.tables);
  [[maybe_unused]] const Use<SpaceFor<Exec>> uses[] = {{exec, tables->order},
                                                       {exec, sums.tables->order}};
  SummedRows<SpaceFor<Exec>> merged;
  if (sums.used > 1) merge_parts(exec, exec.scratch(), sums, sums.in_use(), merged);
  const auto& all = sums.used > 1 ? merged : sums.parts.front();
  const auto values = all.values.view().subspan(0, all.floats);
  BackwardArgs args =
      begin_step(exec, state, *tables,
                 {sums.terms_of(all), sums.gate.data(), sums.added, given_gradient(values)});
  args.gradient = {bytes_of(values.data()),
                   Format::fp32,
                   sums.unit,
                   nullptr,
                   0,
                   state.options.max_gradient.value_or(0)};
  finish_step(exec, state, args, update);
}

}  // namespace jagged::detail
