// A loop that ends in a decision.
#pragma once

#include <jagged/backend/detail/maximum.hpp>
#include <jagged/ops/detail/traverse.hpp>

namespace jagged::detail {

/// For a functor of `find_largest` over the elements of a matrix: the largest result of
/// `visit(row, first_col, last_col)`, which takes every Step-th column.
template <int Step>
JAGGED_HOST_DEVICE unsigned largest_of_rows(Index first, Index last, Index cols,
                                            const auto& visit) {
  unsigned largest = 0;
  while (first < last) {
    const Index row = quotient(first, cols), start = row * cols, stop = lesser(last, start + cols);
    largest = greater<unsigned>(largest, visit(row, first - start, stop - start));
    first += round_up<Index>(stop - first, Step);
  }
  return largest;
}

template <class Op>
struct RaiseLargest {
  Op op;
  Maximum* largest;

  template <class Step>
  JAGGED_HOST_DEVICE void operator()(Index first, Index last, Step stride, Faults faults) const {
    largest->raise_to(op(first, last, stride, faults));
  }
};

template <class Then>
struct TellLargest {
  Then then;
  const Maximum* largest;

  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    then(i, static_cast<unsigned>(largest->value), faults);
  }
};

/// `for_strides` with an `op` that returns an unsigned number, and after it `then(i, largest,
/// faults)` for each of a few `i`. On a GPU that is one launch.
template <class Exec, class Op, class Then>
void find_largest(const Exec& exec, Index count, Index item_bytes, const Op& op, const Then& then,
                  Index then_count = 1) {
  if constexpr (HasLargest<Exec>) {
    run_largest(exec, VisitStrides<Op>::threads_for(count), VisitStrides<Op>{count, op}, then_count,
                then);
  } else {
    static_assert(on_host<SpaceFor<Exec>>, "a device's back end needs run_largest for this");
    Maximum largest;
    for_strides(exec, count, item_bytes, RaiseLargest<Op>{op, &largest});
    for_each_index(exec, then_count, TellLargest<Then>{then, &largest});
  }
}

}  // namespace jagged::detail
