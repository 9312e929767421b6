// The owner of a matrix.
#pragma once

#include <jagged/core/buffer.hpp>

namespace jagged {

/// A contiguous row-major matrix in `Space`, owned as a Buffer is.
template <class T, class Space>
class Matrix {
 public:
  using value_type = T;
  using space_type = Space;

  Matrix() = default;

  /// Takes over `elements`.
  /// @throws ShapeError unless there are `rows` x `cols` of them.
  Matrix(Buffer<T, Space> elements, Index rows, Index cols)
      : elements_(std::move(elements)), rows_(rows), cols_(cols) {
    if (elements_.size() != area(rows, cols)) {
      detail::fail<ShapeError>("Matrix: ", elements_.size(), " elements cannot make ", rows, " x ",
                               cols);
    }
  }

  Matrix(const Allocator<Space>& allocator, Index rows, Index cols, Uninitialized tag)
      : elements_(allocator, area(rows, cols), tag), rows_(rows), cols_(cols) {}

  template <ExecutorFor<Space> Exec>
  Matrix(const Exec& exec, Index rows, Index cols, Uninitialized tag)
      : Matrix(exec.allocator(), rows, cols, tag) {}

  /// `rows` x `cols` zeros.
  Matrix(const ExecutorFor<Space> auto& exec, Index rows, Index cols)
      : Matrix(Buffer<T, Space>(exec, area(rows, cols)), rows, cols) {}

  /// The first element. There are `rows()` x `cols()`, and `row_stride()` is the latter.
  T* data() JAGGED_LIFETIMEBOUND { return elements_.data(); }
  const T* data() const JAGGED_LIFETIMEBOUND { return elements_.data(); }
  Index rows() const { return rows_; }
  Index cols() const { return cols_; }
  Index row_stride() const { return cols_; }

  /// All the elements.
  MatrixView<T, Space> view() JAGGED_LIFETIMEBOUND { return *this; }
  MatrixView<const T, Space> view() const JAGGED_LIFETIMEBOUND { return *this; }

  /// All elements, row after row.
  Span<T, Space> flat() JAGGED_LIFETIMEBOUND { return elements_; }
  Span<const T, Space> flat() const JAGGED_LIFETIMEBOUND { return elements_; }

  // clang-format off
  /// @pre The element is in the matrix.
  T& operator()(Index row, Index col) requires on_host<Space> { return view()(row, col); }
  const T& operator()(Index row, Index col) const requires on_host<Space> { return view()(row, col); }
  // clang-format on

  /// A copy in the executor's space. Does not wait.
  template <Executor Exec>
  Matrix<T, detail::SpaceFor<Exec>> to(const Exec& exec) const {
    return {elements_.to(exec), rows_, cols_};
  }

  /// A copy on the host. Waits for the executor, and throws any error that it has recorded.
  Matrix<T> to_host(const ExecutorFor<Space> auto& exec) const {
    return {elements_.to_host(exec), rows_, cols_};
  }

 private:
  JAGGED_NOINLINE static Index area(Index rows, Index cols) {
    return detail::checked_product("Matrix", detail::require_count("Matrix: rows", rows),
                                   detail::require_count("Matrix: cols", cols));
  }

  Buffer<T, Space> elements_;
  Index rows_ = 0;
  Index cols_ = 0;
};

namespace detail {

template <class Exec, class Space, MatrixLike M>
auto clone(const Exec& exec, const Allocator<Space>& allocator, const M& from) {
  Matrix<ValueOf<M>, Space> result(allocator, from.rows(), from.cols(), uninitialized);
  jagged::copy(exec, from, result);
  return result;
}

}  // namespace detail
}  // namespace jagged
