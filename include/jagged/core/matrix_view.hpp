// A view of a row-major matrix whose rows may lie apart.
#pragma once

#include <jagged/core/error.hpp>
#include <jagged/core/span.hpp>

namespace jagged {

template <class T, class Space = Host>
class Matrix;

/// `rows` x `cols` elements in `Space`, each row `row_stride` elements after the one before.
/// Needs no alignment beyond that of `T`.
template <class T, class Space = Host>
class MatrixView {
 public:
  using element_type = T;
  using value_type = std::remove_const_t<T>;
  using space_type = Space;

  constexpr MatrixView() = default;

  MatrixView(T* data, Index rows, Index cols) : MatrixView(data, rows, cols, cols) {}

  /// @throws ShapeError if a size is negative or the rows overlap.
  MatrixView(T* data, Index rows, Index cols, Index row_stride)
      : data_(data), rows_(rows), cols_(cols), row_stride_(row_stride) {
    if (rows < 0 || cols < 0 || row_stride < cols) {
      detail::fail<ShapeError>("MatrixView: ", rows, " x ", cols, " with row stride ", row_stride,
                               ": sizes cannot be negative, nor the stride less than a row");
    }
  }

  template <detail::MatrixLike M>
    requires detail::Holds<M, T, Space>
  constexpr MatrixView(M& other)
      : data_(other.data()),
        rows_(other.rows()),
        cols_(other.cols()),
        row_stride_(other.row_stride()) {}

  template <class U, class Advice = detail::advice::keep_the_owner_in_a_variable>
  MatrixView(const Matrix<U, Space>&& temporary) = delete;

  template <class U>
    requires std::same_as<const U, T>
  constexpr MatrixView(const MatrixView<U, Space>&& temporary) : MatrixView(temporary) {}

  /// The first element, unless it is `empty()`.
  JAGGED_HOST_DEVICE constexpr T* data() const { return data_; }
  JAGGED_HOST_DEVICE constexpr Index rows() const { return rows_; }
  JAGGED_HOST_DEVICE constexpr Index cols() const { return cols_; }
  JAGGED_HOST_DEVICE constexpr Index row_stride() const { return row_stride_; }
  JAGGED_HOST_DEVICE constexpr bool empty() const { return rows_ == 0 || cols_ == 0; }
  /// Whether each row begins where the one before ends.
  JAGGED_HOST_DEVICE constexpr bool is_contiguous() const {
    return rows_ <= 1 || row_stride_ == cols_;
  }

  /// @pre `0 <= row < rows()`.
  JAGGED_HOST_DEVICE constexpr Span<T, Space> row(Index row) const {
    return {data_ + row * row_stride_, cols_};
  }

  // clang-format off
  /// One element, where its space can be addressed. The indices are not checked.
  constexpr T& operator()(Index row, Index col) const requires on_host<Space> {
    return data_[row * row_stride_ + col];
  }
#ifdef JAGGED_GPU_COMPILER
  JAGGED_DEVICE T& operator()(Index row, Index col) const requires(!on_host<Space>) {
    return data_[row * row_stride_ + col];
  }
#endif
  // clang-format on

  /// The `rows` x `cols` block whose first element is (`first_row`, `first_col`).
  /// @throws ShapeError if it does not lie inside this view.
  MatrixView block(Index first_row, Index first_col, Index rows, Index cols) const {
    if (first_row < 0 || first_col < 0 || rows > rows_ - first_row || cols > cols_ - first_col) {
      detail::fail<ShapeError>("MatrixView: a ", rows, " x ", cols, " block at (", first_row, ", ",
                               first_col, ") does not fit in ", rows_, " x ", cols_);
    }
    T* const first = rows == 0 || empty() ? data_ : data_ + first_row * row_stride_ + first_col;
    return {first, rows, cols, row_stride_};
  }

 private:
  T* data_ = nullptr;
  Index rows_ = 0;
  Index cols_ = 0;
  Index row_stride_ = 0;
};

template <detail::MatrixLike M>
MatrixView(M&) -> MatrixView<detail::ElementOf<M>, detail::SpaceOf<M>>;

namespace detail {

/// A matrix, or a list that stands for a matrix of one column.
template <class A>
concept ArrayLike = MatrixLike<A> || SpanLike<A>;

template <ArrayLike A>
MatrixView<ElementOf<A>, SpaceOf<A>> as_matrix(A& array) {
  if constexpr (MatrixLike<A>) {
    return {array.data(), array.rows(), array.cols(), array.row_stride()};
  } else {
    return {PointerTraitsOf<A>::raw(array.data()), std::ssize(array), 1};
  }
}

/// The same rows, as their bytes.
template <ArrayLike A>
auto bytes_view(A& array) {
  using Byte = std::conditional_t<std::is_const_v<ElementOf<A>>, const std::uint8_t, std::uint8_t>;
  const auto matrix = as_matrix(array);
  constexpr Index size = size_of<ValueOf<A>>;
  return MatrixView<Byte, SpaceOf<A>>(reinterpret_cast<Byte*>(matrix.data()), matrix.rows(),
                                      matrix.cols() * size, matrix.row_stride() * size);
}

template <class T, class Space>
void require_shape(std::string_view what, MatrixView<T, Space> matrix, Index rows, Index cols) {
  if (matrix.rows() != rows || matrix.cols() != cols) {
    fail<ShapeError>(what, " is ", matrix.rows(), " x ", matrix.cols(), ", but must be ", rows,
                     " x ", cols);
  }
}

}  // namespace detail
}  // namespace jagged
