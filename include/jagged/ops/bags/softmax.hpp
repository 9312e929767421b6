// Softmax over the values of each bag. It is built on segment reductions, so it is as balanced.
#pragma once

#include <jagged/ops/bags/segment_reduce.hpp>
#include <jagged/ops/result.hpp>

namespace jagged {
namespace detail {

template <class T>
struct SoftmaxStep {
  using A = Accumulator<T>;
  enum Step : std::uint8_t { load, exponentiate, normalize, weigh, differentiate };

  Step step;
  const T* values;  // in backward, the softmax's
  const T* grad;
  Index width;
  Index max_length;
  A* terms;
  const A* totals;
  T* out;

  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults /*faults*/) const {
    const bool kept = e.rank < max_length;
    const A* const total = totals + (e.bag * width + e.col);
    if (step == load) terms[e.at] = kept ? A{values[e.at]} : identity<A>(Reduction::max);
    if (step == exponentiate) terms[e.at] = kept ? exponential(terms[e.at] - *total) : 0;
    if (step == normalize) out[e.at] = kept ? terms[e.at] / *total : 0;
    if (step == weigh) terms[e.at] = kept ? values[e.at] * grad[e.at] : 0;
    if (step == differentiate) out[e.at] = kept ? values[e.at] * (grad[e.at] - *total) : 0;
  }

#if defined(JAGGED_DEVICE_CODE) && !defined(JAGGED_SYCL_COMPILER)
  __device__ static float exponential(float x) { return ::expf(x); }
  __device__ static double exponential(double x) { return ::exp(x); }
#else  // <cmath> would take longer to parse than all the operators
  static float exponential(float x) { return __builtin_expf(x); }
  static double exponential(double x) { return __builtin_exp(x); }
#endif
};

template <class Exec, class T, class Space, class Offset>
void run_softmax(const Exec& exec, Label label, const JaggedView<T, Space, Offset>& bags,
                 bool backward, const T* grad, T* out, Index max_length) {
  using Step = SoftmaxStep<T>;
  require_max_length(label, max_length);
  auto terms = scratch<Accumulator<T>>(exec, bags.values().size());
  Matrix<Accumulator<T>, Space> totals(exec.scratch(), bags.size(), bags.width(), uninitialized);
  const auto each = [&](typename Step::Step step) {
    for_elements(exec, bounds_of(bags), bags.width(),
                 Step{step, bags.values().data(), grad, bags.width(), max_length, terms.data(),
                      totals.data(), out});
  };
  const auto reduce = [&](Reduction op) {
    reduce_bags(exec, label, op, terms.data(), bounds_of(bags), totals.view());
  };
  if (!backward) {
    each(Step::load);
    reduce(Reduction::max);
  }
  each(backward ? Step::weigh : Step::exponentiate);
  reduce(Reduction::sum);
  each(backward ? Step::differentiate : Step::normalize);
}

}  // namespace detail

/// The softmax of each bag, column by column, over its first `max_length` values; later ones get
/// zeros. `out` is laid out like `bags.values()`, and may be them.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::OutputOf<Exec, T> Out>
void softmax(const Exec& exec, const JaggedView<T, Space, Offset>& bags, Out&& out,
             Index max_length = INT64_MAX) {
  T* const to = detail::require_like_values("softmax", "the output", out, bags);
  detail::run_softmax(exec, "softmax", bags, false, bags.values().data(), to, max_length);
}

template <Real T, class Space, class Offset, ExecutorFor<Space> Exec>
JaggedTensor<T, Space, Offset> softmax(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                                       Index max_length = INT64_MAX) {
  return detail::like<T>(exec, bags, bags.width(),
                         [&](auto& out) { jagged::softmax(exec, bags, out, max_length); });
}

/// Its gradient, from its `result`. `grad` and `out` are laid out like that one's values.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Grad,
          detail::OutputOf<Exec, T> Out>
void softmax_backward(const Exec& exec, const JaggedView<T, Space, Offset>& result,
                      const Grad& grad, Out&& out, Index max_length = INT64_MAX) {
  constexpr detail::Label label = "softmax_backward";
  const T* const from = detail::require_like_values(label, "the gradient", grad, result);
  T* const to = detail::require_like_values(label, "the output", out, result);
  detail::run_softmax(exec, label, result, true, from, to, max_length);
}

JAGGED_REFUSE_OTHER_SPACES(softmax);

}  // namespace jagged
