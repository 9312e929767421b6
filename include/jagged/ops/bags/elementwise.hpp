// Arithmetic between a jagged tensor and a padded dense one, laid out as in padded.hpp.
//
// An entry that one side lacks counts as zero. A jagged `out` is laid out like `bags.values()`, and
// may be them; its spare rows are left alone. 16-bit types compute in fp32. A result
// that its type cannot hold is an OverflowError, which a GPU records.
#pragma once

#include <jagged/ops/bags/padded_layout.hpp>
#include <jagged/ops/result.hpp>

namespace jagged {
namespace detail {

template <class T>
JAGGED_HOST_DEVICE Accumulator<T> add_or_multiply(bool multiply, T a, T b) {
  const Accumulator<T> x = a, y = b;
  return multiply ? x * y : x + y;
}

template <class T>
struct CombineIntoJagged {
  PaddedLayout layout;
  const T* values;
  Index width;
  const T* dense;
  Index row_stride;
  Index slot_size;
  bool multiply;
  T* out;
  Label label;

  JAGGED_HOST_DEVICE void operator()(const Piece& piece, Faults faults) const {
    const Index slot = slot_size > 0 ? layout.slot_of(piece.bag) : PaddedLayout::none;
    const Index available = slot == PaddedLayout::none ? 0 : slot_size;
    const Index start = available > 0 ? layout.start(slot, row_stride, slot_size) : 0;
    const Index base = piece.values.first * width;
    for (Index i = piece.first; i < piece.last; ++i) {
      const T other = i < available ? dense[start + i] : T{};
      out[base + i] =
          narrowed<T>(add_or_multiply(multiply, values[base + i], other), piece.bag, label, faults);
    }
  }
};

/// `out = dense + padded(values)`, or, given `factors`, `out = padded(values * factors)`.
template <class T, class Offset>
struct CombineIntoDense {
  PaddedLayout layout;
  Bounds<Offset> bounds;
  const T* values;
  const T* factors;
  Index width;
  const T* dense;
  Index dense_stride;
  Index slot_size;
  T* out;
  Index out_stride;
  Label label;

  JAGGED_HOST_DEVICE void operator()(Index slot, Index first, Index last, Faults faults) const {
    const Index bag = layout.bag_in(slot);
    const Extent extent = bag == PaddedLayout::none ? Extent{} : bounds.checked(bag, label, faults);
    const Index base = extent.first * width, available = extent.size() * width;
    const Index from = layout.start(slot, dense_stride, slot_size);
    T* const to = out + layout.start(slot, out_stride, slot_size);
    for (Index i = first; i < last; ++i) {
      if (i >= available) {
        to[i] = dense != nullptr ? dense[from + i] : T{};
        continue;
      }
      const T other = dense != nullptr ? dense[from + i] : factors[base + i];
      to[i] = narrowed<T>(add_or_multiply(dense == nullptr, values[base + i], other), bag, label,
                          faults);
    }
  }
};

template <class Exec, class T, class Space, class Offset, class Dense, class Out>
void combine_into_jagged(const Exec& exec, Label label, bool multiply,
                         const JaggedView<T, Space, Offset>& bags, const T* values,
                         const Dense& dense, Out& out, LevelsFor<Exec> outer) {
  const Index width = bags.width();
  const PaddedLayout layout(exec, label, outer, bags.size());
  const Index slot_size = layout.max_length_of(label, as_matrix(dense), width) * width;
  T* const to = require_like_values(label, "the output", out, bags);
  check_offsets(exec, label, bounds_of(bags));
  for_pieces(exec, bounds_of(bags), width, 3 * size_of<T>,
             CombineIntoJagged<T>{layout, values, width, dense.data(), dense.row_stride(),
                                  slot_size, multiply, to, label});
}

template <class Exec, class T, class Space, class Offset, class Dense, class Out>
void combine_into_dense(const Exec& exec, Label label, bool multiply,
                        const JaggedView<T, Space, Offset>& bags, const T* factors,
                        const Dense& dense, Out& out, LevelsFor<Exec> outer) {
  const PaddedLayout layout(exec, label, outer, bags.size());
  const auto slot_size = layout.max_length_of(label, as_matrix(dense), bags.width()) * bags.width();
  const auto to = require_shape(label, "the dense output", out, dense.rows(), dense.cols());
  for_rows(exec, layout.total_slots(), slot_size, 3 * size_of<T>,
           CombineIntoDense<T, Offset>{layout, bounds_of(bags), bags.values().data(), factors,
                                       bags.width(), multiply ? nullptr : dense.data(),
                                       dense.row_stride(), slot_size, to.data(), to.row_stride(),
                                       label});
}

template <class M, class Exec, class T>
concept MatrixOf = MatrixLike<M> && ArrayOf<M, Exec, T>;

}  // namespace detail

/// Jagged plus dense, as jagged. The gradient of `dense` is `to_padded` of the result's.
template <Number T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::MatrixOf<Exec, T> Dense, detail::OutputOf<Exec, T> Out>
void add_dense(const Exec& exec, const JaggedView<T, Space, Offset>& bags, const Dense& dense,
               Out&& out, detail::LevelsFor<Exec> outer = {}) {
  detail::combine_into_jagged(exec, "add_dense", false, bags, bags.values().data(), dense, out,
                              outer);
}

template <Number T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::MatrixOf<Exec, T> Dense>
JaggedTensor<T, Space, Offset> add_dense(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                                         const Dense& dense, detail::LevelsFor<Exec> outer = {}) {
  return detail::like<T>(exec, bags, bags.width(),
                         [&](auto& out) { jagged::add_dense(exec, bags, dense, out, outer); });
}

/// Jagged times dense, as jagged.
template <Number T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::MatrixOf<Exec, T> Dense, detail::OutputOf<Exec, T> Out>
void multiply_dense(const Exec& exec, const JaggedView<T, Space, Offset>& bags, const Dense& dense,
                    Out&& out, detail::LevelsFor<Exec> outer = {}) {
  detail::combine_into_jagged(exec, "multiply_dense", true, bags, bags.values().data(), dense, out,
                              outer);
}

template <Number T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::MatrixOf<Exec, T> Dense>
JaggedTensor<T, Space, Offset> multiply_dense(const Exec& exec,
                                              const JaggedView<T, Space, Offset>& bags,
                                              const Dense& dense,
                                              detail::LevelsFor<Exec> outer = {}) {
  return detail::like<T>(exec, bags, bags.width(),
                         [&](auto& out) { jagged::multiply_dense(exec, bags, dense, out, outer); });
}

/// Its gradients. `grad` and `grad_values` are laid out like `bags.values()`.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::MatrixOf<Exec, T> Dense, detail::ArrayOf<Exec, T> Grad,
          detail::OutputOf<Exec, T> GradValues, detail::OutputOf<Exec, T> GradDense>
void multiply_dense_backward(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                             const Dense& dense, const Grad& grad, GradValues&& grad_values,
                             GradDense&& grad_dense, detail::LevelsFor<Exec> outer = {}) {
  constexpr detail::Label label = "multiply_dense_backward";
  const T* const from = detail::require_like_values(label, "the gradient", grad, bags);
  detail::combine_into_dense(exec, label, true, bags, from, dense, grad_dense, outer);
  detail::combine_into_jagged(exec, label, true, bags, from, dense, grad_values, outer);
}

/// Jagged plus dense, as dense; `out` may be `dense`. `from_padded` gives the values' gradient.
template <Number T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::MatrixOf<Exec, T> Dense, detail::OutputOf<Exec, T> Out>
void add_to_padded(const Exec& exec, const JaggedView<T, Space, Offset>& bags, const Dense& dense,
                   Out&& out, detail::LevelsFor<Exec> outer = {}) {
  detail::combine_into_dense(exec, "add_to_padded", false, bags, bags.values().data(), dense, out,
                             outer);
}

template <Number T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::MatrixOf<Exec, T> Dense>
Matrix<T, Space> add_to_padded(const Exec& exec, const JaggedView<T, Space, Offset>& bags,
                               const Dense& dense, detail::LevelsFor<Exec> outer = {}) {
  Matrix<T, Space> out(exec, dense.rows(), dense.cols(), uninitialized);
  jagged::add_to_padded(exec, bags, dense, out, outer);
  return out;
}

JAGGED_REFUSE_OTHER_SPACES(add_dense);
JAGGED_REFUSE_OTHER_SPACES(multiply_dense);
JAGGED_REFUSE_OTHER_SPACES(add_to_padded);

}  // namespace jagged
