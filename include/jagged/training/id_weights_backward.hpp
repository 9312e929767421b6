// The gradient of a batch's per-id weights.
#pragma once

#include <jagged/training/detail/cached_terms.hpp>
#include <jagged/training/detail/output_gradient.hpp>

namespace jagged {
namespace detail {

/// Adds the dot products of those features that are the `use`th to look up their key.
struct AddDots {
  const float* dots;
  const Gate* gate;
  Index use;
  float* out;

  JAGGED_HOST_DEVICE void operator()(const IdList& /*list*/, const ListedBag& at,
                                     Faults /*faults*/) const {
    if (gate->closed || at.bound->use != use) return;
    for (Index entry = at.first; entry < at.last; ++entry) out[entry + at.shift] += dots[entry];
  }

  JAGGED_HOST_DEVICE void spare(Index /*entry*/) const {}
};

template <class Exec>
void differentiate_id_weights(const Exec& exec, const SharedPlan<SpaceFor<Exec>>& plan,
                              const IdBatch& batch, const GivenGradient& grad, float* out,
                              Winner* winners = nullptr) {
  constexpr Label label = "id_weights_backward";
  require_pooling(label, *plan, /*pooled=*/true);
  const auto& tables = *plan->tables;
  for (Index t = 0; t < tables.size(); ++t) {
    if (!is_quantized(tables[t].format())) continue;
    fail<ShapeError>(label, ": table '", tables.names[t], "' is quantized");
  }

  [[maybe_unused]] const Use reading(exec, plan->order);
  Grouping<SpaceFor<Exec>> ids;
  const auto listed = write_terms(exec, exec.scratch(), *plan, batch, ids, /*weighs=*/false);
  ids.plan = plan;
  OutputGradient gradient(label, ids, grad, winners);
  auto gate = open_gate(exec, ids.gate.data(), gradient.entries());
  const Terms terms = ids.terms.terms();
  jagged::fill(exec, Span<float, SpaceFor<Exec>>(out, batch.capacity), 0.0f);
  if (terms.count == 0) return;
  auto dots = scratch<float>(exec, terms.count);
  const CacheTurn<SpaceFor<Exec>> turn(exec, tables.caches);
  fetch_terms(exec, tables.caches, terms, nullptr, gate.data());
  run_dots(exec,
           DotArgs{terms, gradient.rows(exec, tables, gate.data(), 0), gate.data(), dots.data()});
  for (Index use = 0; use < plan->most_uses; ++use) {
    for_listed_bags(exec, listed.list, terms.count, AddDots{dots.data(), gate.data(), use, out});
  }
}

}  // namespace detail

/// `out[i]` becomes the gradient of the weight of id `i`: its row times its bag's gradient, over
/// the bag's length under a mean, summed over the features that use its key. It is 0 for an id that
/// was skipped, is padding or was not looked up. Call it before the step, which changes the rows.
///
/// `tables` is a collection or a LookupPlan, `grad` is as a step takes it, and `out` is a list of
/// floats as long as the batch's values. Any loss scale of `grad` stays in the result.
template <class Space, ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id,
          class Offset, detail::GradientIn<Exec> Grad, detail::OutputOf<Exec, float> Out>
void id_weights_backward(const Exec& exec, const Tables& tables,
                         const KeyedJaggedView<Id, Space, Offset>& batch, const Grad& grad,
                         Out&& out) {
  constexpr detail::Label label = "id_weights_backward";
  detail::differentiate_id_weights(
      exec, detail::Access::plan_for(exec, tables, batch.keys()), {label, batch},
      detail::given_gradient(grad),
      detail::require_like_values(label, "the output", out, batch.bags().capacity(), 1));
}

/// The same into a new Buffer.
template <class Space, ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id,
          class Offset, detail::GradientIn<Exec> Grad>
Buffer<float, Space> id_weights_backward(const Exec& exec, const Tables& tables,
                                         const KeyedJaggedView<Id, Space, Offset>& batch,
                                         const Grad& grad) {
  Buffer<float, Space> out(exec, batch.bags().capacity(), uninitialized);
  jagged::id_weights_backward(exec, tables, batch, grad, out);
  return out;
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(id_weights_backward);

}  // namespace jagged
