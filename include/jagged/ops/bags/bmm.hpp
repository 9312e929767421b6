// Matrix products, bag by bag. A bag of rows is a matrix; a dense [bags, m, n] tensor is a matrix
// whose row `b` holds an m x n one. Only the first `max_length` rows of a bag take part.
#pragma once

#include <jagged/ops/result.hpp>

namespace jagged {
namespace detail {

/// `out[j] = sum over k < depth of a[k * a_step] * b[k * b_step + j * b_col_step]`.
template <class T>
struct RowTimesMatrix {
  const T* a;
  Index a_step;
  const T* b;
  Index b_step;
  Index b_col_step;
  Index depth;
  Index bag;
  Faults faults;

  JAGGED_HOST_DEVICE void write(T* out, Index first, Index last) const {
    for (; b_col_step == 1 && first + 16 <= last; first += 16) columns<16>(out, first, 1);
    for (; first + 4 <= last; first += 4) columns<4>(out, first, b_col_step);
    for (; first < last; ++first) columns<1>(out, first, b_col_step);
  }

  /// A fixed count, so that compilers keep the sums in registers.
  template <int Count>
  JAGGED_HOST_DEVICE void columns(T* out, Index first, Index step) const {
    Accumulator<T> sums[Count] = {};
    for (Index k = 0; k < depth; ++k) {
      const Accumulator<T> factor = a[k * a_step];
      for (int j = 0; j < Count; ++j) sums[j] += factor * b[k * b_step + (first + j) * step];
    }
    bool lost = false;
    for (int j = 0; j < Count; ++j) out[first + j] = sums[j], lost |= overflows<T>(sums[j]);
    if (lost)
      faults.report(FaultKind::overflow, bag, "bmm",
                    "a product of bag # is too large for its 16-bit type", bag);
  }
};

/// Each row of `x`, of width `m`, times its bag's m x n matrix, or an n x m one transposed.
template <class T>
struct JaggedTimesDense {
  const T* x;
  Index m;
  const T* dense;
  Index dense_stride;
  Index n;
  bool transposed;
  Index max_length;
  T* out;

  JAGGED_HOST_DEVICE void operator()(const Piece& piece, Faults faults) const {
    const T* const matrix = m > 0 ? dense + piece.bag * dense_stride : dense;
    const Index step = transposed ? 1 : n, col_step = transposed ? m : 1;
    for (Index rank = quotient(piece.first, n); rank * n < piece.last; ++rank) {
      const Index row = piece.values.first + rank;
      const Index depth = rank < max_length ? m : 0;
      const RowTimesMatrix<T> product{x + row * m, 1,     matrix,    step,
                                      col_step,    depth, piece.bag, faults};
      product.write(out + row * n, greater<Index>(piece.first - rank * n, 0),
                    lesser(piece.last - rank * n, n));
    }
  }
};

/// Each bag of `x`, transposed, times that of `y`. A row here is one of the `m` of one bag.
template <class T, class Offset>
struct JaggedTimesJagged {
  Bounds<Offset> bounds;
  const T* x;
  Index m;
  const T* y;
  Index n;
  Index max_length;
  T* out;
  Index out_stride;

  JAGGED_HOST_DEVICE void operator()(Index row, Index first, Index last, Faults faults) const {
    const Index bag = quotient(row, m), i = row - bag * m;
    const Extent extent = bounds.safe(bag);
    const Index depth = lesser(extent.size(), max_length);
    const RowTimesMatrix<T> product{depth > 0 ? x + extent.first * m + i : x,
                                    m,
                                    y + extent.first * n,
                                    n,
                                    1,
                                    depth,
                                    bag,
                                    faults};
    product.write(out + bag * out_stride + i * n, first, last);
  }
};

/// The two products over one set of offsets, which it checks.
template <class Exec, class T, class Offset>
class BagProducts {
  using Space = SpaceFor<Exec>;

 public:
  BagProducts(const Exec& exec, Label label, const JaggedView<T, Space, Offset>& bags,
              Index max_length)
      : exec_(exec), label_(label), bounds_(bounds_of(bags)), max_length_(max_length) {
    require_max_length(label, max_length);
    check_offsets(exec, label, bounds_);
  }

  auto* rows(std::string_view name, auto& array, Index width) const {
    return require_like_values(label_, name, array, bounds_.capacity, width);
  }

  auto matrices(std::string_view name, auto& array, Index m, Index n) const {
    return require_shape(label_, name, array, bounds_.bags, checked_product(label_, m, n));
  }

  void times_dense(const T* x, Index m, MatrixView<const T, Space> dense, Index n, bool transposed,
                   T* out) const {
    for_pieces(exec_, bounds_, n, greater<Index>(m, 8),
               JaggedTimesDense<T>{x, m, dense.data(), dense.row_stride(), n, transposed,
                                   max_length_, out});
  }

  void times_jagged(const T* x, Index m, const T* y, Index n, MatrixView<T, Space> out) const {
    const Index mean_length = bounds_.capacity / greater<Index>(bounds_.bags, 1);
    for_rows(exec_, bounds_.bags * m, n, greater<Index>(mean_length, 8),
             JaggedTimesJagged<T, Offset>{bounds_, x, m, y, n, max_length_, out.data(),
                                          out.row_stride()});
  }

 private:
  const Exec& exec_;
  Label label_;
  Bounds<Offset> bounds_;
  Index max_length_;
};

}  // namespace detail

/// `X_b * dense[b]` for each bag: `x` has width m, and `out` is `x.capacity()` x n, indexed by the
/// same offsets. Rows past `max_length` get zeros. 16-bit types are summed in fp32.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::ArrayOf<Exec, T> Dense, detail::OutputOf<Exec, T> Out>
void jagged_dense_bmm(const Exec& exec, const JaggedView<T, Space, Offset>& x, const Dense& dense,
                      Out&& out, Index max_length = INT64_MAX) {
  const detail::BagProducts products(exec, "jagged_dense_bmm", x, max_length);
  const Index m = x.width(), n = detail::as_matrix(out).cols();
  products.times_dense(x.values().data(), m, products.matrices("the dense input", dense, m, n), n,
                       false, products.rows("the output", out, n));
}

/// The same into a new tensor of width `n`.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::ArrayOf<Exec, T> Dense>
JaggedTensor<T, Space, Offset> jagged_dense_bmm(const Exec& exec,
                                                const JaggedView<T, Space, Offset>& x,
                                                const Dense& dense, Index n,
                                                Index max_length = INT64_MAX) {
  return detail::like<T>(
      exec, x, n, [&](auto& out) { jagged::jagged_dense_bmm(exec, x, dense, out, max_length); });
}

/// Its gradients, each with the shape of its input.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::ArrayOf<Exec, T> Dense, detail::ArrayOf<Exec, T> Grad,
          detail::OutputOf<Exec, T> GradX, detail::OutputOf<Exec, T> GradDense>
void jagged_dense_bmm_backward(const Exec& exec, const JaggedView<T, Space, Offset>& x,
                               const Dense& dense, const Grad& grad, GradX&& grad_x,
                               GradDense&& grad_dense, Index max_length = INT64_MAX) {
  const detail::BagProducts products(exec, "jagged_dense_bmm_backward", x, max_length);
  const Index m = x.width(), n = detail::as_matrix(grad).cols();
  const T* const from = products.rows("the gradient", grad, n);
  const auto to_dense = products.matrices("the dense gradient", grad_dense, m, n);
  products.times_dense(from, n, products.matrices("the dense input", dense, m, n), m, true,
                       products.rows("the gradient of x", grad_x, m));
  products.times_jagged(x.values().data(), m, from, n, to_dense);
}

/// `X_b^T * Y_b` for each bag: `x` has width m, `y` is `x.capacity()` x n and is indexed by the
/// same offsets, and `out` is bags x (m * n).
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Y,
          detail::OutputOf<Exec, T> Out>
void jagged_jagged_bmm(const Exec& exec, const JaggedView<T, Space, Offset>& x, const Y& y,
                       Out&& out, Index max_length = INT64_MAX) {
  const detail::BagProducts products(exec, "jagged_jagged_bmm", x, max_length);
  const Index m = x.width(), n = detail::as_matrix(y).cols();
  products.times_jagged(x.values().data(), m, products.rows("y", y, n), n,
                        products.matrices("the output", out, m, n));
}

template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Y>
Matrix<T, Space> jagged_jagged_bmm(const Exec& exec, const JaggedView<T, Space, Offset>& x,
                                   const Y& y, Index max_length = INT64_MAX) {
  Matrix<T, Space> out(exec, x.size(), x.width() * detail::as_matrix(y).cols(), uninitialized);
  jagged::jagged_jagged_bmm(exec, x, y, out, max_length);
  return out;
}

/// Its gradients, each with the shape of its input.
template <Real T, class Space, class Offset, ExecutorFor<Space> Exec, detail::ArrayOf<Exec, T> Y,
          detail::ArrayOf<Exec, T> Grad, detail::OutputOf<Exec, T> GradX,
          detail::OutputOf<Exec, T> GradY>
void jagged_jagged_bmm_backward(const Exec& exec, const JaggedView<T, Space, Offset>& x, const Y& y,
                                const Grad& grad, GradX&& grad_x, GradY&& grad_y,
                                Index max_length = INT64_MAX) {
  const detail::BagProducts products(exec, "jagged_jagged_bmm_backward", x, max_length);
  const Index m = x.width(), n = detail::as_matrix(y).cols();
  const auto from = products.matrices("the gradient", grad, m, n);
  T* const to_y = products.rows("the gradient of y", grad_y, n);
  products.times_dense(products.rows("y", y, n), n, from, m, true,
                       products.rows("the gradient of x", grad_x, m));
  products.times_dense(x.values().data(), m, from, n, false, to_y);
}

JAGGED_REFUSE_OTHER_SPACES(jagged_dense_bmm);
JAGGED_REFUSE_OTHER_SPACES(jagged_jagged_bmm);

}  // namespace jagged
