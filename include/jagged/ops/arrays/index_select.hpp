// Gathers of dense rows, and permutations themselves.
#pragma once

#include <jagged/backend/detail/atomics.hpp>
#include <jagged/ops/bags/segment_reduce.hpp>
#include <jagged/ops/detail/segmented_copy.hpp>
#include <jagged/ops/detail/sorted_pairs.hpp>

namespace jagged {
namespace detail {

struct GatherRows {
  static constexpr bool are_rows = true;

  const std::byte* from;
  Index from_rows;
  Index from_stride;
  IndexArray indices;
  std::byte* to;
  Index to_stride;
  Index row_bytes;

  JAGGED_HOST_DEVICE Index operator[](Index row) const { return row * row_bytes; }

  Addresses addresses(Index row) const {
    return {address_of(to + row * to_stride),
            address_of(from) + to_size(indices[row]) * to_size(from_stride)};
  }

  JAGGED_HOST_DEVICE Segment operator()(Index row, Faults faults) const {
    const Index index = indices[row];
    const bool good = check_index(row, index, from_rows, "index_select", faults);
    return {row * row_bytes, row_bytes, to + row * to_stride,
            from + (good ? index * from_stride : 0), good ? row_bytes : 0};
  }
};

/// The same for rows of one word, for which a segment would cost more than its copy.
template <class Word>
struct GatherWords {
  GatherRows rows;

  JAGGED_HOST_DEVICE void operator()(Index row, Faults faults) const {
    const Segment segment = rows(row, faults);
    Word word = 0;
    if (segment.available > 0)
      __builtin_memcpy(&word, __builtin_assume_aligned(segment.from, sizeof word), sizeof word);
    __builtin_memcpy(__builtin_assume_aligned(segment.to, sizeof word), &word, sizeof word);
  }
};

template <class Exec, class T, class Space>
void gather_rows(const Exec& exec, MatrixView<const T, Space> from, IndexArray indices,
                 MatrixView<T, Space> to) {
  const Index row_bytes = to.cols() * size_of<T>;
  SegmentedCopy copy;
  copy.read_from(from);
  copy.write_to(to);
  const GatherRows rows{bytes_of(from.data()),
                        from.rows(),
                        from.row_stride() * size_of<T>,
                        indices,
                        bytes_of(to.data()),
                        to.row_stride() * size_of<T>,
                        row_bytes};
  const Index word = row_bytes == copy.style().unit ? row_bytes : 0;
  if (word == 4) return for_each_index(exec, to.rows(), GatherWords<std::uint32_t>{rows}, 16);
  if (word == 8) return for_each_index(exec, to.rows(), GatherWords<std::uint64_t>{rows}, 16);
  copy.run(exec, rows, to.rows(), to.rows() * row_bytes);
}

struct FindKeyStarts {
  const Index* sorted_keys;
  Index count;
  Index* starts;
  JAGGED_HOST_DEVICE void operator()(Index key) const {
    starts[key] = first_above(sorted_keys, Index{0}, count, key - 1);
  }
};

/// Row `r` of `out` becomes the sum of the rows of `grad` whose key is `r`. Sorting, and not atomic
/// additions, so that the bits repeat and a frequent row is no slower than the rest.
template <class Exec, class T, class Space>
void sum_by_key(const Exec& exec, Label label, SortedPairs<Exec>& pairs,
                MatrixView<const T, Space> grad, MatrixView<T, Space> out) {
  pairs.sort();
  auto starts = scratch<Index>(exec, out.rows() + 1);
  for_each_index(exec, starts.size(), FindKeyStarts{pairs.keys(), pairs.size(), starts.data()}, 64);
  Matrix<T, Space> sorted(exec.scratch(), grad.rows(), grad.cols(), uninitialized);
  gather_rows(exec, grad, pairs.positions(), sorted.view());
  reduce_bags(exec, label, Reduction::sum, sorted.data(),
              Bounds<Index>{starts.data(), out.rows(), grad.rows()}, out);
}

struct KeyByIndex {
  IndexArray indices;
  Index limit;
  Index* keys;
  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    if (check_index(i, indices[i], limit, "index_select_backward", faults)) keys[i] = indices[i];
  }
};

/// `sum_by_key` with one index for each row of `grad`.
template <class Exec, class T>
void sum_by_index(const Exec& exec, IndexArray indices, MatrixView<const T, SpaceFor<Exec>> grad,
                  MatrixView<T, SpaceFor<Exec>> out) {
  SortedPairs pairs(exec, grad.rows(), out.rows());
  for_each_index(exec, grad.rows(), KeyByIndex{indices, out.rows(), pairs.keys()});
  sum_by_key(exec, "index_select_backward", pairs, grad, out);
}

/// Whether no entry is negative.
template <class T>
bool all_set(const T* entries, Index count) {
  constexpr int block = Stride<1>::block;
  T signs = 0;
  Index i = 0;
  for (; i + block <= count; i += block) {
    for (int k = 0; k < block; ++k) signs |= entries[i + k];
  }
  for (; i < count; ++i) signs |= entries[i];
  return signs >= 0;
}

/// The second pass verifies: of two entries that are equal, one has lost its place.
template <class T, bool Verify>
struct Invert {
  IndexArray permutation;
  Index count;
  T* out;

  JAGGED_HOST_DEVICE void operator()(Index i, Faults faults) const {
    const Index to = permutation[i];
    if (!check_index(i, to, count, "invert_permutation", faults)) return;
    if constexpr (!Verify) {
      store_shared(out[to], static_cast<T>(i));
    } else if (out[to] != i) {
      faults.report(FaultKind::index, i, "invert_permutation", "entries # and # are both #",
                    lesser<Index>(i, out[to]), greater<Index>(i, out[to]), to);
    }
  }
};

}  // namespace detail

/// `out[i] = rows[indices[i]]`, for the rows of a matrix or the elements of a list.
///
/// @throws IndexError for an index outside the rows, which a GPU records.
template <Executor Exec, detail::ArrayIn<Exec> In, detail::OutputOf<Exec, detail::ValueOf<In>> Out>
void index_select(const Exec& exec, const In& rows, const detail::IndicesFor<Exec>& indices,
                  Out&& out) {
  const MatrixView<const detail::ValueOf<In>, detail::SpaceOf<In>> from = detail::as_matrix(rows);
  detail::gather_rows(
      exec, from, indices.on(exec),
      detail::require_shape("index_select", "the output", out, indices.size(), from.cols()));
}

template <Executor Exec, detail::ArrayIn<Exec> In>
Matrix<detail::ValueOf<In>, detail::SpaceFor<Exec>> index_select(
    const Exec& exec, const In& rows, const detail::IndicesFor<Exec>& indices) {
  Matrix<detail::ValueOf<In>, detail::SpaceFor<Exec>> out(
      exec, indices.size(), detail::as_matrix(rows).cols(), uninitialized);
  jagged::index_select(exec, rows, indices, out);
  return out;
}

/// The gradient of `index_select`: each row of `out`, which has the shape of the input, becomes the
/// sum of the rows of `grad` that chose it. The same bits on every run.
template <Executor Exec, detail::ArrayOut<Exec> Out,
          detail::ArrayOf<Exec, detail::ValueOf<Out>> Grad>
  requires Number<detail::ValueOf<Out>>
void index_select_backward(const Exec& exec, const detail::IndicesFor<Exec>& indices,
                           const Grad& grad, Out&& out) {
  constexpr detail::Label label = "index_select_backward";
  const auto to = detail::as_matrix(out);
  const MatrixView<const detail::ValueOf<Out>, detail::SpaceFor<Exec>> from =
      detail::require_shape(label, "the gradient", grad, indices.size(), to.cols());
  detail::sum_by_index(exec, indices.on(exec), from, to);
}

/// `out[permutation[i]] = i`.
///
/// @throws IndexError if an entry is out of range or repeated, which a GPU records.
template <Executor Exec, detail::IndexListOut<Exec> Out>
void invert_permutation(const Exec& exec, const detail::IndicesFor<Exec>& permutation, Out&& out) {
  const Index count = permutation.size();
  auto* const to = detail::require_shape("invert_permutation", "the output", out, count, 1).data();
  if (!detail::IndexOutput(to).holds(count - 1)) {
    detail::fail<OverflowError>("invert_permutation: ", count, " positions do not fit in 32 bits");
  }
  using T = detail::ValueOf<Out>;
  // A repeated entry leaves a gap, which a CPU finds faster than it verifies.
  constexpr bool seeks_gaps = on_host<detail::SpaceFor<Exec>>;
  if constexpr (seeks_gaps) jagged::fill(exec, out, T{-1});
  for_each_index(exec, count, detail::Invert<T, false>{permutation.on(exec), count, to});
  if (seeks_gaps && detail::all_set(to, count)) return;
  for_each_index(exec, count, detail::Invert<T, true>{permutation.on(exec), count, to});
}

JAGGED_REFUSE_OTHER_SPACES(index_select);

}  // namespace jagged
