// The gradient of a batch's per-id weights.
#pragma once

#include <jagged/embedding/output_gradient.hpp>

namespace jagged {
namespace detail {

/// Adds the dot products of those features that are the `use`th to look up their key.
struct AddDots {
  const float* dots;
  const Gate* gate;
  Index use;
  float* out;

  JAGGED_HOST_DEVICE void operator()(const IdList& list, const ListedBag& at,
                                     Faults /*faults*/) const {
    if (!gate->open || list.features[at.feature].use != use) return;
    for (Index entry = at.first; entry < at.last; ++entry) out[entry + at.shift] += dots[entry];
  }
};

}  // namespace detail

/// `out[i]` becomes the gradient of the weight of id `i`: its row times its bag's gradient, over
/// the bag's length under a mean, summed over the features that use its key. It is 0 for an id that
/// was skipped or not looked up. Call it before the step, which changes the rows.
///
/// `tables` is a collection or a LookupPlan, `grad` is as a step takes it, and `out` is a list of
/// floats as long as the batch's values. Any loss scale of `grad` stays in the result.
template <class Space, ExecutorFor<Space> Exec, detail::Tables<Space> Tables, IndexType Id,
          class Offset, detail::GradientIn<Exec> Grad, detail::OutputOf<Exec, float> Out>
void id_weights_backward(const Exec& exec, const Tables& tables,
                         const KeyedJaggedView<Id, Space, Offset>& batch, const Grad& grad,
                         Out&& out) {
  constexpr detail::Label label = "id_weights_backward";
  const auto bound = bound_for(exec, tables, batch.keys());
  detail::require_pooling(label, *bound, /*pooled=*/true);
  for (Index t = 0; t < bound->table_names.size(); ++t) {
    if (!is_quantized(bound->tables_on_host[detail::to_size(t)].format)) continue;
    detail::fail<ShapeError>(label, ": table '", bound->table_names[t], "' is quantized");
  }
  const Span<float, Space> result(
      detail::parallel_to_values(label, "the output", out, batch.bags().capacity(), 1),
      batch.bags().capacity());

  detail::Grouping<Space> ids;
  const auto listed = ids.list(exec, exec.scratch(), bound, batch, /*weighted=*/false);
  detail::OutputGradient<Space> gradient(label, ids, detail::given_gradient(grad));
  const auto gate = detail::open_gate(exec, gradient.admission());
  const detail::Terms terms = ids.terms.terms();
  jagged::fill(exec, result, 0.0f);
  if (terms.count == 0) return;
  auto dots = detail::scratch<float>(exec, terms.count);
  run_dots(exec,
           detail::DotArgs{terms, gradient.rows(exec, gate.data(), 0), gate.data(), dots.data()});
  for (Index use = 0; use < bound->most_uses; ++use) {
    detail::for_listed_bags(exec, listed.list(), terms.count,
                            detail::AddDots{dots.data(), gate.data(), use, result.data()});
  }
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
