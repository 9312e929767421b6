// What an executor is, and the two calls that need nothing more: copy and fill.
//
// Operations reach a back end through free functions that take its executor first and are found
// by argument-dependent lookup; docs/architecture.md lists them.
#pragma once

#include <jagged/core/matrix_view.hpp>
#include <jagged/core/memory.hpp>
#include <jagged/core/status.hpp>

namespace jagged {

/// A cheap, copyable handle that says where work runs and where its memory comes from.
template <class E>
concept Executor = std::copy_constructible<E> && requires(const E& exec) {
  { exec.allocator() } -> std::same_as<Allocator<typename E::space_type>>;
  { exec.scratch() } -> std::same_as<Allocator<typename E::space_type>>;
  exec.synchronize();
};

/// An executor whose kernels can address memory in `Space`.
template <class E, class Space>
concept ExecutorFor = Executor<E> && std::same_as<typename E::space_type, Space>;

/// Asks an owner not to zero its memory.
struct Uninitialized {
  explicit Uninitialized() = default;
};
/// The one value of Uninitialized.
inline constexpr Uninitialized uninitialized{};

namespace experimental {

/// The argument of a back end's `copy_bytes`. Either side may be on the host. Never empty.
struct ByteCopy {
  /// `rows` runs of `row_bytes` go from `from` to `to`, `from_pitch` and `to_pitch` bytes apart.
  const void* from;
  Index from_pitch;
  void* to;
  Index to_pitch;
  Index row_bytes;
  Index rows;
};

/// Where a kernel reports bad input.
using Faults = detail::Faults;

/// Calls a functor of `for_each_index`, which takes the Faults only if it can fail.
template <class Op>
JAGGED_HOST_DEVICE void invoke_at(const Op& op, Index i, Faults faults) {
  if constexpr (std::is_invocable_v<const Op&, Index, Faults>) {
    op(i, faults);
  } else {
    op(i);
  }
}

}  // namespace experimental

namespace detail {

template <class A, class Exec>
concept ArrayIn = ArrayLike<A> && std::same_as<SpaceOf<A>, typename Exec::space_type>;

template <class A, class Exec>
concept ArrayOut = ArrayIn<A, Exec> && !std::is_const_v<ElementOf<A>>;

template <class A, class Exec>
concept Reachable = ArrayLike<A> && (ArrayIn<A, Exec> || on_host<SpaceOf<A>>);

template <class T>
struct Fill {
  T* out;
  Index cols;
  Index gap;  // between rows
  T value;
  JAGGED_HOST_DEVICE void operator()(Index i) const {
    out[gap == 0 ? i : i + i / cols * gap] = value;
  }
};

/// The same a range at a time.
template <class T>
struct FillRange : Fill<T> {
  void operator()(Index first, Index last, Faults /*faults*/) const {
    constexpr Index block = 16;  // a fixed count, which compilers vectorize
    for (; this->gap == 0 && last - first >= block; first += block) {
      for (Index i = 0; i < block; ++i) this->out[first + i] = this->value;
    }
    for (; first < last; ++first) Fill<T>::operator()(first);
  }
};

}  // namespace detail

/// Copies a list or matrix to one of the same shape. Each may be on the host or in the executor's
/// space. On a GPU the copy is queued: call `synchronize()` before reading a host destination.
///
/// @throws ShapeError if the shapes differ.
template <Executor Exec, detail::Reachable<Exec> From, detail::Reachable<Exec> To>
  requires std::same_as<detail::ValueOf<From>, detail::ElementOf<To>>
void copy(const Exec& exec, const From& from, To&& to) {
  const auto source = detail::as_matrix(from);
  const auto target = detail::as_matrix(to);
  detail::require_shape("copy: the destination", target, source.rows(), source.cols());
  if (source.empty()) return;
  constexpr Index element = detail::size_of<detail::ValueOf<From>>;
  experimental::ByteCopy bytes{source.data(),           source.row_stride() * element,
                               target.data(),           target.row_stride() * element,
                               source.cols() * element, source.rows()};
  if (source.is_contiguous() && target.is_contiguous()) {
    bytes.from_pitch = bytes.to_pitch = bytes.row_bytes *= bytes.rows;
    bytes.rows = 1;
  }
  copy_bytes(exec, bytes);
}

/// Sets every element of a list or matrix.
template <Executor Exec, detail::ArrayOut<Exec> Out>
void fill(const Exec& exec, Out&& out, detail::ValueOf<Out> value) {
  using T = detail::ValueOf<Out>;
  const auto target = detail::as_matrix(out);
  const Index gap = target.row_stride() - target.cols();
  const Index count = target.rows() * target.cols();
  const detail::Fill<T> each{target.data(), target.cols(), gap, value};
  if constexpr (on_host<detail::SpaceOf<Out>> &&
                requires { for_each_range(exec, count, each, count); }) {
    for_each_range(exec, count, detail::FillRange<T>{each}, detail::size_of<T>);
  } else {
    for_each_index(exec, count, each);
  }
}

}  // namespace jagged
