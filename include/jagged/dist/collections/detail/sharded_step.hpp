// A step of a sharded collection. `sharded_step`, at the end, is the whole of it.
#pragma once

#include <jagged/dist/collections/detail/outgoing_gradient.hpp>
#include <jagged/dist/collections/detail/replica_gradient.hpp>
#include <jagged/training/detail/step_driver.hpp>

namespace jagged::detail {

/// The first of a sharded optimizer's two groups of tables.
inline constexpr Index replicated_group = 0;

template <class Space>
void require_own(const ShardedParts<Space>& tables, const TrainingState<Space>* optimizer) {
  if (optimizer == nullptr || optimizer->tables.get() == tables.local.plan->tables.get()) return;
  fail<ShapeError>("this ShardedOptimizer is another collection's");
}

JAGGED_DEFERRED void require_whole_rows(const ShardLayout& layout, std::string_view needed_by) {
  for (std::size_t t = 0; t < layout.configs.size(); ++t) {
    if (layout.shards[t].back().origin.col == 0) continue;
    fail<ShapeError>("ShardedOptimizer: table '", layout.configs[t].name,
                     "' is split by columns, but ", needed_by, " needs whole rows");
  }
}

/// `check_rule(shared)` may throw, and adds what the ranks' rules must have alike. Collective.
template <class Exec>
Shared<ReplicaGradient<SpaceFor<Exec>>> make_sharded_training(
    const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables, const OptimizerOptions& options,
    FunctionRef<RuleFacts(Fingerprint&)> check_rule, Shared<TrainingState<SpaceFor<Exec>>>& state) {
  Shared<ReplicaGradient<SpaceFor<Exec>>> gradient;
  agree(exec, *tables.comm, "ShardedOptimizer", "their collection, rule or options",
        [&](Proposal& proposal) {
          const RuleFacts rule = check_rule(proposal.shared);
          if (options.max_norm) require_whole_rows(*tables.layout, "max_norm");
          if (!rule.elementwise)
            require_whole_rows(*tables.layout, "a rule that is not `elementwise`");
          proposal.shared.add(tables.identity, rule.name, rule.element_states, rule.row_states,
                              options.max_gradient.value_or(0.0f), options.max_norm.value_or(0.0f),
                              options.check_finite, options.stochastic_rounding, options.seed);
          const auto& local = tables.local.plan->tables;
          const Index replicas = tables.local.replicas;
          state = make_training_state(
              exec, local, {{0, replicas, rule}, {replicas, local->size(), rule}}, options);
          gradient = share<ReplicaGradient<SpaceFor<Exec>>>(exec, *local, replicas);
        });
  return gradient;
}

struct CountStep {
  Schedule* schedule;
  bool skipped;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const { schedule->count(skipped); }
};

/// `rule` is `apply_rule` with the optimizer's. Collective.
template <class Exec>
void sharded_step(const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables,
                  TrainingState<SpaceFor<Exec>>& state, ReplicaGradient<SpaceFor<Exec>>& replicas,
                  BatchInFlight<SpaceFor<Exec>>* flight, FloatsIn<Exec> grad, float scale,
                  FunctionRef<void(const BackwardArgs&)> rule) {
  using Space = SpaceFor<Exec>;
  const Communicator& comm = *tables.comm;

  constexpr std::string_view call = "ShardedOptimizer::step";
  Schedule* const schedule = state.schedule.data();
  const auto skip = [&] { for_each_index(exec, 1, CountStep{schedule, true}); };

  // 1. Each rank checks its own gradient. Here and below, all go on, all skip, or all throw.
  OutgoingGradient<Space> outgoing;
  const auto check_own = [&](Proposal& proposal) {
    require_own(tables, &state);
    accept_batch(exec, tables, flight, proposal);
    const float loss_scale = read_and_wait(exec, state.loss_scale().data());
    proposal.shared.add(read_and_wait(exec, state.learning_rate().data()), loss_scale);
    const Screening screening{state.options.check_finite,
                              state.options.max_gradient.value_or(0) * loss_scale};
    outgoing = prepare_gradient(exec, tables, *flight, screening, grad, scale);
    proposal.tell_all(!outgoing.finite);
  };
  if (any_says_so(agree(exec, comm, call, "their collection, batch, learning rate or loss scale",
                        check_own)))
    return skip();

  // 2. The gradient travels to the channels, the way that their sums came.
  outgoing.trip->legs.travel(exec, comm);

  // 3. An ordinary step begins on this rank's shards. Replicated tables sum their gradients.
  const SharedPlan<Space>& plan = tables.local.plan;
  Grouping<Space> ids;
  std::optional<OutputGradient<Space>> gradient;
  BackwardArgs args{};
  const auto begin = [&] {
    group_by_row(exec, exec.scratch(), plan, {"backward", *flight->local}, ids);
    gradient.emplace(call, ids, outgoing.of_channels());
    args = begin_step(exec, state, *plan->tables, input_of(ids, *gradient));
    args.gradient = gradient->rows(exec, args.gate, 0);
  };
  if (!replicas.empty()) {
    std::optional<SumOverRanks<Space>> sum;
    agree_on_success(exec, comm, call, [&] {
      begin();
      sum.emplace(exec, comm, replicas.sum_own(exec, args));
    });
    sum->run(exec, comm);
  }

  // 4. Each rank tries the step, and only if it is good on all does a row change.
  TermList<Space> replica_terms;
  BackwardArgs summed{};
  const auto update = [&](Index group, BackwardArgs own) {
    if (group == replicated_group) own.terms = summed.terms, own.gradient = summed.gradient;
    rule(own);
  };
  const auto try_own = [&](Proposal& proposal) {
    if (replicas.empty()) {
      begin();
    } else {
      summed = replicas.of_all_ranks(exec, replica_terms, &schedule->trial);
    }
    try_step(state, args, update, /*alone=*/false);
    proposal.tell_all(read_and_wait(exec, &schedule->gate).closed);
  };
  if (any_says_so(agree(exec, comm, call, "", try_own))) return skip();
  for_each_index(exec, 1, CountStep{schedule, false});
  update_groups(state, args, update);
}

}  // namespace jagged::detail
