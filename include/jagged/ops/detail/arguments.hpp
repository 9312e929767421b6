// How operations take lists of indices and arrays of the caller's.
#pragma once

#include <jagged/ops/detail/traverse.hpp>

namespace jagged::detail {

/// A parameter that takes 32- or 64-bit indices in `Space`, or `{1, 2, 3}` in any space.
template <class Space = Host>
class Indices {
 public:
  Indices() = default;
  Indices(std::initializer_list<Index> items)
      : size_(std::ssize(items)), braced_(items.begin(), items.size()) {}

  template <SpanLike Range>
    requires IndexType<ValueOf<Range>> && std::same_as<SpaceOf<Range>, Space>
  Indices(const Range& range) : array_(Span(range).data()), size_(std::ssize(range)) {}

  Index size() const { return size_; }

  /// The indices where a kernel can read them, for as long as this lives.
  IndexArray on(const ExecutorFor<Space> auto& exec) const {
    if (braced_.empty()) return array_;
    if constexpr (on_host<Space>) {
      return braced_.data();
    } else {
      if (uploaded_.empty()) uploaded_ = detail::upload(exec, braced_);
      return uploaded_.data();
    }
  }

 private:
  IndexArray array_;
  Index size_ = 0;
  Span<const Index> braced_;
  mutable Buffer<Index, Space> uploaded_;
};

template <class Exec>
using IndicesFor = Indices<SpaceFor<Exec>>;

template <class A, class Exec, class T>
concept ArrayOf = ArrayIn<A, Exec> && std::same_as<ValueOf<A>, T>;

template <class A, class Exec, class T>
concept OutputOf = ArrayIn<A, Exec> && std::same_as<ElementOf<A>, T>;

template <class A, class Exec>
concept IndexListIn = SpanLike<A> && ArrayIn<A, Exec> && IndexType<ValueOf<A>>;

template <class A, class Exec>
concept IndexListOut = IndexListIn<A, Exec> && ArrayOut<A, Exec>;

/// `array` as a `rows` x `cols` matrix. A list stands for a contiguous one.
template <ArrayLike A>
MatrixView<ElementOf<A>, SpaceOf<A>> require_shape(std::string_view call, std::string_view name,
                                                   A& array, Index rows, Index cols) {
  const auto matrix = as_matrix(array);
  if constexpr (MatrixLike<A>) {
    if (matrix.rows() == rows && matrix.cols() == cols) return matrix;
    fail<ShapeError>(call, ": ", name, " is ", matrix.rows(), " x ", matrix.cols(),
                     ", but must be ", rows, " x ", cols);
  }
  if (matrix.rows() == checked_product(call, rows, cols)) return {matrix.data(), rows, cols};
  fail<ShapeError>(call, ": ", name, " has ", matrix.rows(), " elements, but must have ",
                   rows * cols);
}

/// The same for an array that is indexed by offsets, whose rows must therefore be adjacent.
template <ArrayLike A>
ElementOf<A>* require_like_values(std::string_view call, std::string_view name, A& array,
                                  Index rows, Index cols) {
  const auto matrix = require_shape(call, name, array, rows, cols);
  if (!matrix.is_contiguous())
    fail<ShapeError>(call, ": the rows of ", name, " must be contiguous");
  return matrix.data();
}

auto* require_like_values(Label call, std::string_view name, auto& array, const auto& bags) {
  return require_like_values(call, name, array, bags.capacity(), bags.width());
}

/// Whether `index` is one of `count`. Reports it if not.
JAGGED_HOST_DEVICE bool check_index(Index position, Index index, Index count, const auto& label,
                                    Faults faults) {
  if (in_range(index, count)) return true;
  faults.report(FaultKind::index, position, label,
                "index # is #, but there are only # to choose from", position, index, count);
  return false;
}

template <class Value, class Space, class Offset>
void require_ids(std::string_view call, const JaggedView<Value, Space, Offset>& bags) {
  if (bags.width() != 1) {
    fail<ShapeError>(call, ": each value is a row of ", bags.width(), ", but must be one id");
  }
}

inline void require_max_length(std::string_view call, Index max_length) {
  if (max_length < 0) require_count(message(call, ": max_length"), max_length);
}

/// One value from the executor's space. Waits.
template <class Exec, class T>
T read_and_wait(const Exec& exec, const T* source) {
  T value{};
  jagged::copy(exec, Span<const T, SpaceFor<Exec>>(source, 1), Span<T>(&value, 1));
  exec.synchronize();
  return value;
}

}  // namespace jagged::detail
