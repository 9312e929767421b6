// A step of a sharded collection. `sharded_step`, at the end, is the whole of it.
#pragma once

#include <cfloat>

#include <jagged/dist/collections/detail/replica_gradient.hpp>
#include <jagged/dist/collections/detail/sharded_lookup.hpp>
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

/// Scales and clips a gradient, and closes a gate if it is beyond `largest`.
struct ScreenGradient {
  const float* in;
  Index in_stride;
  Index cols;
  float factor;
  float largest;
  float limit;
  float* clipped;  // or null
  Gate* gate;

  JAGGED_HOST_DEVICE void operator()(Index row, Index first, Index last, Faults /*faults*/) const {
    bool any = false;
    for (Index col = first; col < last; ++col) {
      const float g = factor * in[row * in_stride + col];
      any |= (bit_cast<std::int32_t>(g) & INT32_MAX) > bit_cast<std::int32_t>(largest);
      if (clipped != nullptr) clipped[row * cols + col] = clamped(g, -limit, limit);
    }
    if (any) gate->close();
  }
};

/// This rank's gradient, ready to travel.
template <class Space>
struct OutgoingGradient {
  Matrix<float, Space> clipped;
  std::optional<Trip<Space>> trip;
  const float* rows = nullptr;  // the caller's, `clipped`, or the trip's bags
  float scale = 1;              // still to be applied to them
  bool finite = true;           // as far as was asked
};

/// Does all that must see the gradient of each sample, before it is shared out or summed. Waits.
template <class Exec, class Space>
OutgoingGradient<Space> prepare_gradient(const Exec& exec, const ShardedParts<Space>& tables,
                                         const BatchInFlight<Space>& flight, Screening screening,
                                         MatrixView<const float, Space> grad, float scale) {
  using Rows = MatrixView<const float, Space>;
  const float fits_wire = tables.options.traffic == Format::fp16 ? 65504 : FLT_MAX;
  auto gate = scratch<Gate>(exec, 1);
  const auto screen = [&](Rows in, float factor, float largest, float* clipped = nullptr) {
    if (!screening.check_finite && clipped == nullptr) return;
    for_rows(exec, in.rows(), in.cols(), 8,
             ScreenGradient{in.data(), in.row_stride(), in.cols(), factor, largest, screening.limit,
                            clipped, gate.data()});
  };
  if (screening.check_finite) jagged::fill(exec, gate, Gate{});

  OutgoingGradient<Space> out;
  const bool clips = screening.limit > 0;
  if (clips) out.clipped = {exec.scratch(), grad.rows(), grad.cols(), uninitialized};
  screen(grad, scale, fits_wire, out.clipped.data());
  const Rows samples = clips ? Rows(out.clipped) : grad;
  out.scale = clips ? 1 : scale;
  out.rows = samples.data();
  Trip<Space>& trip = out.trip.emplace(plan_trip(exec, tables, flight, "the gradient", samples));
  if (flight.shared_bags) {
    sum_over_samples(exec, *flight.whole, flight.strides, *flight.shared_bags, samples,
                     trip.bags.data());
    screen({trip.bags.data(), 1, trip.bags.size()}, out.scale, fits_wire);
    out.rows = trip.bags.data();
  }
  screen({flight.local->weights().data(), 1, flight.local->weights().size()}, 1, FLT_MAX);
  out.finite = !screening.check_finite || !read_and_wait(exec, gate.data()).closed;
  return out;
}

/// `rule` is `apply_rule` with the optimizer's. Collective.
template <class Exec>
void sharded_step(const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables,
                  TrainingState<SpaceFor<Exec>>& state, ReplicaGradient<SpaceFor<Exec>>& replicas,
                  BatchInFlight<SpaceFor<Exec>>* flight, FloatsIn<Exec> grad, float scale,
                  FunctionRef<void(const BackwardArgs&)> rule) {
  using Space = SpaceFor<Exec>;
  const Communicator& comm = *tables.comm;

  // 1. Each rank checks its own gradient. All go on, all skip, or all throw.
  OutgoingGradient<Space> outgoing;
  const auto check_own = [&](Proposal& proposal) {
    require_own(tables, &state);
    accept_batch(exec, tables, flight, proposal);
    const float loss_scale = read_and_wait(exec, state.loss_scale().data());
    proposal.shared.add(read_and_wait(exec, state.learning_rate().data()), loss_scale);
    Screening screening = screening_of(state.options);
    screening.limit *= loss_scale;
    outgoing = prepare_gradient(exec, tables, *flight, screening, grad, scale);
    for (Note& note : proposal.notes) note = {outgoing.finite};
  };
  for (const Note& note :
       agree(exec, comm, "ShardedOptimizer::step",
             "their collection, batch, learning rate or loss scale", check_own)) {
    const bool finite = note.front() != 0;
    if (!finite) return skip_step(exec, state);
  }

  // 2. The gradient travels to the channels, the way that their sums came.
  Trip<Space>& trip = *outgoing.trip;
  trip.blocks.backward(exec, comm, outgoing.rows, outgoing.scale, trip.channels.data(),
                       tables.options.traffic);

  // 3. An ordinary step on this rank's shards. Replicated tables first sum their gradients.
  const auto update = [&](Index group, const BackwardArgs& args) {
    TermList<Space> of_all_ranks;
    rule(group == replicated_group ? replicas.sum(exec, comm, args, of_all_ranks) : args);
  };
  const SharedPlan<Space>& plan = tables.local.plan;
  step_from_lookup(
      exec, state, plan->tables, grouped_by_row(exec, plan, {"backward", *flight->local}),
      given_gradient(trip.channels.view().subspan(0, trip.flat.size())), Screening{}, update);
}

}  // namespace jagged::detail
