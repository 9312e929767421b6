// The steps of a sharded collection.
#pragma once

#include <jagged/dist/collections/detail/outgoing_gradient.hpp>
#include <jagged/dist/collections/detail/replica_gradient.hpp>
#include <jagged/training/detail/step_driver.hpp>

namespace jagged::detail {

template <class Space>
void require_own(const ShardedParts<Space>& tables, const TrainingState<Space>* optimizer) {
  if (optimizer == nullptr || optimizer->tables.get() == tables.local.plan->tables.get()) return;
  fail<ShapeError>("this ShardedOptimizer is another collection's");
}

JAGGED_DEFERRED void require_whole_rows(const ShardLayout& layout, const RuleTable& rules,
                                        bool max_norm) {
  for (std::size_t t = 0; t < layout.configs.size(); ++t) {
    const RuleFacts& rule = rules.of(layout.configs[t].name);
    if (layout.shards[t].back().origin.col == 0 || rule.frozen || (rule.elementwise && !max_norm))
      continue;
    fail<ShapeError>(
        "ShardedOptimizer: table '", layout.configs[t].name, "' is split by columns, but ",
        max_norm ? "max_norm" : "a rule that is not `elementwise`", " needs whole rows");
  }
}

/// `check_rules(shared)` may throw, and adds what the ranks' rules must have alike. Collective.
template <class Exec>
Shared<ReplicaGradient<SpaceFor<Exec>>> make_sharded_training(
    const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables, const OptimizerOptions& options,
    FunctionRef<RuleTable(Fingerprint&)> check_rules,
    Shared<TrainingState<SpaceFor<Exec>>>& state) {
  Shared<ReplicaGradient<SpaceFor<Exec>>> gradient;
  agree(exec, *tables.comm, "ShardedOptimizer", "their collection, rule or options",
        [&](Proposal& proposal) {
          RuleTable rules = check_rules(proposal.shared);
          require_whole_rows(*tables.layout, rules, options.max_norm.has_value());
          for (const RuleFacts& rule : rules.rules)
            proposal.shared.add(rule.name, rule.element_states, rule.row_states);
          proposal.shared.add(tables.identity, rules.groups, options.max_gradient.value_or(0.0f),
                              options.max_norm.value_or(0.0f), options.check_finite,
                              options.stochastic_rounding, options.seed);
          const auto& local = tables.local.plan->tables;
          state = make_training_state(exec, local, std::move(rules), options);
          gradient = share<ReplicaGradient<SpaceFor<Exec>>>(exec, *local, tables.local.replicas);
        });
  return gradient;
}

struct CountStep {
  Schedule* schedule;
  bool skipped;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const { schedule->count(skipped); }
};

inline constexpr std::string_view sharded_step_call = "ShardedOptimizer::step";

/// Adds what must be alike for the ranks to step together, and returns the loss scale. Waits.
template <class Exec, class Space>
float propose_schedule(const Exec& exec, TrainingState<Space>& state, Proposal& proposal) {
  for (const Step& step : state.steps.to_host(exec)) proposal.shared.add(step.learning_rate);
  const float loss_scale = read_and_wait(exec, state.loss_scale().data());
  proposal.shared.add(loss_scale);
  return loss_scale;
}

/// The rest of a step, once each rank has its shards' gradient. `begin()` gives that of an ordinary
/// step, and may throw. Each row's gradient over all ranks is clamped to any `row_limit`.
template <class Exec, class Space>
void finish_sharded_step(const Exec& exec, const ShardedParts<Space>& tables,
                         TrainingState<Space>& state, ReplicaGradient<Space>& replicas,
                         FunctionRef<BackwardArgs()> begin, float row_limit, UpdateGroup update) {
  const Communicator& comm = *tables.comm;
  Schedule* const schedule = state.schedule.data();

  const StepTurn turn(exec, *tables.local.plan->tables, state);

  // Replicated tables sum their gradients.
  BackwardArgs own{}, summed{};
  if (!replicas.empty()) {
    std::optional<SumOverRanks<Space>> sum;
    agree_on_success(exec, comm, sharded_step_call,
                     [&] { sum.emplace(exec, comm, replicas.sum_own(exec, own = begin())); });
    sum->run(exec, comm);
  }

  // Each rank tries the step, and only if it is good on all does a row change.
  TermList<Space> replica_terms;
  const auto try_own = [&](Proposal& proposal) {
    if (replicas.empty()) {
      own = begin();
    } else {
      const BackwardArgs of_all = replicas.of_all_ranks(exec, replica_terms, &schedule->trial);
      summed = own;
      summed.terms = of_all.terms, summed.gradient = of_all.gradient;
      summed.gradient.limit = row_limit;
      summed.last_table = own.first_table = tables.local.replicas;
      try_step(state, summed, update, Decider::later);
    }
    own.gradient.limit = row_limit;
    try_step(state, own, update, Decider::all_ranks);
    proposal.tell_all(read_and_wait(exec, &schedule->gate).closed);
  };
  const bool skips = any_says_so(agree(exec, comm, sharded_step_call, "", try_own));
  for_each_index(exec, 1, CountStep{schedule, skips});
  if (skips) return;
  const TableSet<Space>& held = *tables.local.plan->tables;
  if (!replicas.empty()) take_step(exec, state, held, summed, update);
  take_step(exec, state, held, own, update);
}

/// A step from the gradient of a lookup. Collective.
template <class Exec>
void sharded_step(const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables,
                  TrainingState<SpaceFor<Exec>>& state, ReplicaGradient<SpaceFor<Exec>>& replicas,
                  BatchInFlight<SpaceFor<Exec>>* flight, FloatsIn<Exec> grad, float scale,
                  UpdateGroup update) {
  using Space = SpaceFor<Exec>;

  // Each rank checks its own gradient. Here and below, all go on, all skip, or all throw.
  OutgoingGradient<Space> outgoing;
  const auto check_own = [&](Proposal& proposal) {
    require_own(tables, &state);
    accept_batch(exec, tables, flight, proposal);
    const float loss_scale = propose_schedule(exec, state, proposal);
    const Screening screening{state.options.check_finite,
                              state.options.max_gradient.value_or(0) * loss_scale};
    outgoing = prepare_gradient(exec, tables, *flight, screening, grad, scale);
    proposal.tell_all(!outgoing.finite);
  };
  if (any_says_so(agree(exec, *tables.comm, sharded_step_call,
                        "their collection, batch, learning rate or loss scale", check_own)))
    return for_each_index(exec, 1, CountStep{state.schedule.data(), true});

  // It travels to the channels, the way that their sums came.
  outgoing.trip->legs.travel(exec, *tables.comm);

  const SharedPlan<Space>& plan = tables.local.plan;
  Grouping<Space> ids;
  std::optional<OutputGradient<Space>> gradient;
  const auto begin = [&] {
    group_by_row(exec, exec.scratch(), plan, flight->ids("backward"), ids);
    gradient.emplace(sharded_step_call, ids, outgoing.of_channels(), flight->winners.data());
    BackwardArgs args = begin_step(exec, state, *plan->tables, input_of(ids, *gradient));
    args.gradient = gradient->rows(exec, *plan->tables, &state.schedule.data()->gate, 0);
    return args;
  };
  finish_sharded_step(exec, tables, state, replicas, begin, 0, update);
}

/// The contents of a ShardedGradient. All but the sums are the same on every rank.
template <class Space>
struct ShardedSums {
  RowGradients<Space> sums;
  Index batches = 0;
  bool finite = true;  // or a gradient was not, and so did not travel
  bool whole = true;   // or some rank failed to add one

  void require_for(const ShardedParts<Space>& tables, Proposal& proposal) const {
    if (sums.tables.get() != tables.local.plan->tables.get())
      fail<ShapeError>("this ShardedGradient is another collection's, or from before a table grew");
    if (!whole) fail<ShapeError>("an addition to this ShardedGradient has failed; clear it");
    proposal.shared.add(tables.identity, batches);
  }
};

/// Collective.
template <class Exec>
void add_to_shards(const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables,
                   ShardedSums<SpaceFor<Exec>>& gradient, BatchInFlight<SpaceFor<Exec>>* flight,
                   FloatsIn<Exec> grad, float scale) {
  constexpr std::string_view call = "ShardedGradient::add";
  OutgoingGradient<SpaceFor<Exec>> outgoing;
  const auto check_own = [&](Proposal& proposal) {
    gradient.require_for(tables, proposal);
    accept_batch(exec, tables, flight, proposal);
    outgoing = prepare_gradient(exec, tables, *flight, {.check_finite = true}, grad, scale);
    proposal.tell_all(!outgoing.finite);
  };
  const auto notes = agree(exec, *tables.comm, call, "their gradient or batch", check_own);
  ++gradient.batches;
  gradient.finite &= !any_says_so(notes);
  if (!gradient.finite) return;
  gradient.whole = false;
  outgoing.trip->legs.travel(exec, *tables.comm);
  agree_on_success(exec, *tables.comm, call, [&] {
    add_lookup(exec, exec.allocator(), gradient.sums,
               grouped_by_row(exec, tables.local.plan, flight->ids("backward")),
               outgoing.of_channels(), flight->winners.data());
  });
  gradient.whole = true;
}

/// A step from the rows' own gradients. Collective.
template <class Exec>
void sharded_step_from_sums(const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables,
                            TrainingState<SpaceFor<Exec>>& state,
                            ReplicaGradient<SpaceFor<Exec>>& replicas,
                            const ShardedSums<SpaceFor<Exec>>& gradient, UpdateGroup update) {
  agree(exec, *tables.comm, sharded_step_call,
        "their collection, gradient, learning rate or loss scale", [&](Proposal& proposal) {
          require_own(tables, &state);
          gradient.require_for(tables, proposal);
          propose_schedule(exec, state, proposal);
          if (gradient.finite || state.options.check_finite) return;
          fail<ValueError>(
              sharded_step_call, ": a gradient that was added is not finite, or is ",
              "beyond the traffic's type, so nothing was changed; set check_finite to ",
              "skip such steps");
        });
  if (!gradient.finite) return for_each_index(exec, 1, CountStep{state.schedule.data(), true});
  SummedRows<SpaceFor<Exec>> merged;
  finish_sharded_step(
      exec, tables, state, replicas,
      [&] {
        return begin_from_sums(exec, state, *tables.local.plan->tables, gradient.sums, merged);
      },
      state.options.max_gradient.value_or(0), update);
}

}  // namespace jagged::detail
