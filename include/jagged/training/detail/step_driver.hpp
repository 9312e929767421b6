// The one step that every optimizer takes. The terms of all tables are sorted together. Each group
// of tables is tried by its rule, one thread decides whether the step runs, and each is updated.
#pragma once

#include <jagged/core/detail/function_ref.hpp>
#include <jagged/training/detail/cached_terms.hpp>
#include <jagged/training/detail/row_gradients.hpp>
#include <jagged/training/detail/screen.hpp>
#include <jagged/training/rule_groups.hpp>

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
    schedule->gate =
        Gate{.closed = !input->admits(gradient_rows, faults), .loss_scale = loss_scale};
    schedule->trial = Trial{.gradient = bit_cast<float>(gradient),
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

struct Decide {
  BackwardArgs args;
  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const { args.decide(faults); }
};

template <class Exec>
void apply_rule(const Exec& exec, const Frozen& /*rule*/, const BackwardArgs& args) {
  if (args.decision.schedule != nullptr) for_each_index(exec, 1, Decide{args});
}

/// Tries or updates the tables of one group, given its number.
using UpdateGroup = FunctionRef<void(Index, const BackwardArgs&)>;

/// An UpdateGroup, for as long as its arguments last.
auto by_rules(const Executor auto& exec, const auto& rules) {
  return [&](Index group, const BackwardArgs& args) {
    visit_group(rules, group, [&](const auto& rule) { apply_rule(exec, rule, args); });
  };
}

struct MarkUpdatedRows {
  BackwardArgs args;
  const BoundLedger* ledgers;

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Terms& terms = args.terms;
    const Index serial = terms.serials[i];
    if (args.gate->closed || (i > 0 && terms.serials[i - 1] == serial)) return;
    const Index t = terms.table_of(serial), row = serial - terms.tables[t].first_serial;
    if (row < terms.tables[t].rows && args.covers(t) && !args.states[t].frozen)
      ledgers[t].mark_changed(row);
  }
};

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
/// @pre There is a StepTurn.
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
  args.has_caches = !tables.caches.empty();
  fetch_terms(exec, tables.caches, args.terms, args.states, &schedule->gate);
  fetch_terms(exec, state.caches, args.terms, args.states, &schedule->gate);
  return args;
}

/// The last group takes any `decision`.
template <class Space>
void for_groups(TrainingState<Space>& state, BackwardArgs args, UpdateGroup update,
                const Decision& decision) {
  const Index groups = state.steps.size();
  const Index first_table = args.first_table, last_table = args.last_table;
  for (Index g = 0; g < groups; ++g) {
    args.first_table = greater(first_table, state.spans[g].first);
    args.last_table = lesser(last_table, state.spans[g].last);
    args.group = groups > 1 ? static_cast<std::int32_t>(g) : -1;
    args.step = state.steps.data() + g;
    args.trusts_moments = state.rules.rules[g].moment_ratio != 0;
    if (g + 1 == groups) args.decision = decision;
    update(g, args);
  }
}

/// Who decides after a trial: nobody yet, this rank alone, or all ranks once each has.
enum class Decider : std::uint8_t { later, alone, all_ranks };

/// Changes no row. It takes all the scratch that the update will, which therefore cannot fail.
template <class Space>
void try_step(TrainingState<Space>& state, BackwardArgs args, UpdateGroup update, Decider decider) {
  Schedule* const schedule = state.schedule.data();
  args.trial = &schedule->trial;
  for_groups(state, args, update,
             {decider == Decider::later ? nullptr : schedule, state.labels.data(),
              state.options.check_finite, decider == Decider::alone});
}

template <class Exec, class Space>
void take_step(const Exec& exec, TrainingState<Space>& state, const TableSet<Space>& tables,
               const BackwardArgs& args, UpdateGroup update) {
  for_groups(state, args, update, {});
  if (tables.has_versions)
    for_each_index(exec, args.terms.count, MarkUpdatedRows{args, tables.ledgers.data()}, 32);
  if (tables.winner_logs) log_step(exec, *tables.winner_logs, args.gate);
}

/// The rest of a step in which no other rank has a say.
template <class Exec, class Space>
void finish_step(const Exec& exec, TrainingState<Space>& state, const TableSet<Space>& tables,
                 BackwardArgs args, UpdateGroup update) {
  Buffer<float, Space> partials;  // which serve the trial and the update of every group
  if constexpr (HasPartialSums<Exec>) partials = sum_partials(exec, args);
  args.partials = partials.data();
  try_step(state, args, update, Decider::alone);
  take_step(exec, state, tables, args, update);
}

/// A step from the gradient of a lookup.
template <class Exec>
void step_from_lookup(const Exec& exec, TrainingState<SpaceFor<Exec>>& state,
                      const SharedTables<SpaceFor<Exec>>& tables,
                      const Grouping<SpaceFor<Exec>>& ids, const GivenGradient& grad,
                      UpdateGroup update) {
  require_trainable("Optimizer::step", state, tables);
  OutputGradient gradient("Optimizer::step", ids, grad);
  require_same_tables("Optimizer::step", *state.tables, *ids.plan->tables);
  [[maybe_unused]] const Use<SpaceFor<Exec>> uses[] = {
      {exec, tables->order}, {exec, ids.plan->order}, {exec, ids.order}};
  const StepTurn turn(exec, *tables, state);
  BackwardArgs args = begin_step(exec, state, *tables, input_of(ids, gradient));
  args.gradient = gradient.rows(exec, *tables, &state.schedule.data()->gate,
                                state.options.max_gradient.value_or(0));
  finish_step(exec, state, *tables, args, update);
  gradient.use_up_forward(exec, *tables, args.gate, UsedUp::now);
}

/// Begins a step from the rows' own gradients, which `merged` may come to hold. None is clamped.
template <class Exec, class Space>
BackwardArgs begin_from_sums(const Exec& exec, TrainingState<Space>& state,
                             const TableSet<Space>& tables, const RowGradients<Space>& sums,
                             SummedRows<Space>& merged) {
  require_same_tables("Optimizer::step", *state.tables, *sums.tables);
  if (sums.used > 1) merge_parts(exec, exec.scratch(), sums, sums.in_use(), merged);
  const auto& all = sums.used > 1 ? merged : sums.parts.front();
  const auto values = all.values.view().subspan(0, all.floats);
  BackwardArgs args =
      begin_step(exec, state, tables,
                 {sums.terms_of(all), sums.gate.data(), sums.added, given_gradient(values)});
  args.gradient = {bytes_of(values.data()), Format::fp32, sums.unit, nullptr, 0, 0};
  return args;
}

template <class Exec>
void step_from_sums(const Exec& exec, TrainingState<SpaceFor<Exec>>& state,
                    const SharedTables<SpaceFor<Exec>>& tables,
                    const RowGradients<SpaceFor<Exec>>& sums, UpdateGroup update) {
  require_trainable("Optimizer::step", state, tables);
  [[maybe_unused]] const Use<SpaceFor<Exec>> uses[] = {{exec, tables->order},
                                                       {exec, sums.tables->order}};
  SummedRows<SpaceFor<Exec>> merged;
  const StepTurn turn(exec, *tables, state);
  BackwardArgs args = begin_from_sums(exec, state, *tables, sums, merged);
  args.gradient.limit = state.options.max_gradient.value_or(0);
  finish_step(exec, state, *tables, args, update);
}

}  // namespace jagged::detail
