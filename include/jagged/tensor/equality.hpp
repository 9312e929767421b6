// Equality of host tensors: of what they hold, not of where it lies in their buffers. Values and
// weights compare exactly, so a NaN equals nothing.
#pragma once

#include <jagged/tensor/keyed_jagged_view.hpp>
#include <jagged/tensor/keyed_tensor.hpp>

namespace jagged {
namespace detail {

template <class A, class B>
bool same_elements(MatrixView<A> a, MatrixView<B> b) {
  bool same = a.rows() == b.rows() && a.cols() == b.cols();
  for (Index row = 0; same && !a.empty() && row < a.rows(); ++row)
    same = same_elements(a.row(row), b.row(row));
  return same;
}

}  // namespace detail

/// @throws OffsetError if a bag leaves its values.
template <class Value, class OffsetA, class OffsetB>
bool operator==(const JaggedView<Value, Host, OffsetA>& a,
                const JaggedView<Value, Host, OffsetB>& b) {
  if (a.size() != b.size() || a.width() != b.width() || a.is_weighted() != b.is_weighted())
    return false;
  for (Index bag = 0; bag < a.size(); ++bag) {
    const Extent x = a.extent(bag), y = b.extent(bag);
    if (x.size() != y.size() || !detail::same_elements(a[bag], b[bag]) ||
        (a.is_weighted() && !detail::same_elements(a.weights().subspan(x.first, x.size()),
                                                   b.weights().subspan(y.first, y.size())))) {
      return false;
    }
  }
  return true;
}

/// Keys, strides (and so being variable), inverse indices and bags must all agree.
template <class Value, class OffsetA, class OffsetB>
bool operator==(const KeyedJaggedView<Value, Host, OffsetA>& a,
                const KeyedJaggedView<Value, Host, OffsetB>& b) {
  const auto& x = a.inverse_indices();
  const auto& y = b.inverse_indices();
  return a.keys() == b.keys() && a.strides() == b.strides() && x.has_value() == y.has_value() &&
         (!x || detail::same_elements(*x, *y)) && a.bags() == b.bags();
}

template <class T>
bool operator==(const KeyedView<T>& a, const KeyedView<T>& b) {
  return a.columns() == b.columns() && detail::same_elements(a.values(), b.values());
}

}  // namespace jagged
