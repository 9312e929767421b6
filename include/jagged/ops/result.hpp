// Where an operation puts a jagged result whose size depends on the data.
#pragma once

#include <jagged/ops/detail/arguments.hpp>
#include <jagged/tensor/keyed_jagged_tensor.hpp>

namespace jagged {

/// Asks for a new tensor with room for this many values, so that a GPU call need not wait to learn
/// the size. With no number, the tensor is exactly as large as the result.
struct Capacity {
  /// The room, or none for just enough.
  std::optional<Index> values = std::nullopt;
};

/// The caller's buffers for a result, which may be larger than it. The call returns a view of them.
template <class Value, class Space = Host, IndexType Offset = std::int64_t>
struct JaggedOut {
  /// `weights` needs one for each value that there is room for, if the input has weights.
  /// `inverse_indices` needs keys x batch size, if the result has them.
  JaggedOut(Span<Value, Space> values_out, Span<Offset, Space> offsets_out,
            Span<float, Space> weights_out = {}, Span<Offset, Space> inverse_indices_out = {})
      : values(values_out),
        offsets(offsets_out),
        weights(weights_out),
        inverse_indices(inverse_indices_out) {}

  /// For values that are rows.
  /// @throws ShapeError unless they are contiguous.
  JaggedOut(MatrixView<Value, Space> rows, Span<Offset, Space> offsets_out,
            Span<float, Space> weights_out = {}, Span<Offset, Space> inverse_indices_out = {})
      : JaggedOut(Span<Value, Space>(detail::require_like_values("JaggedOut", "the values", rows,
                                                                 rows.rows(), rows.cols()),
                                     rows.rows() * rows.cols()),
                  offsets_out, weights_out, inverse_indices_out) {}

  /// The buffers, with `weights` and `inverse_indices` as above. `offsets` needs one more entry
  /// than there are bags.
  Span<Value, Space> values;
  Span<Offset, Space> offsets;
  Span<float, Space> weights;
  Span<Offset, Space> inverse_indices;
};

template <class Values, class Offsets, class... Rest>
JaggedOut(Values&&, Offsets&&, Rest&&...)
    -> JaggedOut<detail::ValueOf<Values>, detail::SpaceOf<Values>, detail::ValueOf<Offsets>>;

namespace detail {

template <class Dest, class Value, class Space, class Offset>
concept Destination =
    std::same_as<Dest, Capacity> || std::same_as<Dest, JaggedOut<Value, Space, Offset>>;

struct CheckTotal {
  IndexArray total;
  Index capacity;
  Index max_offset;
  Label label;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/, Faults faults) const {
    if (total[0] > max_offset) {
      faults.report(FaultKind::overflow, 0, label,
                    "the result has # values, too many for 32 bits; use 64-bit offsets", total[0]);
    } else if (total[0] > capacity) {
      faults.report(FaultKind::capacity, 0, label,
                    "the result needs room for # values, but there is room for #", total[0],
                    capacity);
    }
  }
};

/// A result in the making: offsets, then room for values. It ends as an owner or as a view.
template <class Exec, class Value, class Offset, class Dest>
class Result {
  using Space = SpaceFor<Exec>;
  using Out = JaggedOut<Value, Space, Offset>;
  static constexpr bool owns = std::same_as<Dest, Capacity>;
  static constexpr Index max_offset = std::numeric_limits<Offset>::max();

 public:
  Result(const Exec& exec, Label label, const Dest& dest, Index bags, Index width, bool weighted)
      : exec_(exec), label_(label), dest_(dest), bags_(bags), width_(width), weighted_(weighted) {
    out_.offsets = take(own_offsets_, bags + 1, &Out::offsets, "offsets");
  }

  /// Whether the result will be exactly as large as its values.
  bool exact() const {
    if constexpr (owns) return !dest_.values;
    return false;
  }

  Offset* offsets() const { return out_.offsets.data(); }
  Value* values() const { return out_.values.data(); }
  float* weights() const { return out_.weights.data(); }
  Bounds<Offset> bounds() const { return {offsets(), bags_, capacity_}; }

  /// Finds room for the `*total` values that queued work counts. Waits for that only if the result
  /// is to be exact and the count is not `known`. A kernel checks that there was room.
  template <class T>
  void allocate(const T* total, std::optional<Index> known = std::nullopt) {
    make_room(known ? *known : exact() ? Index{read_and_wait(exec_, total)} : 0);
    for_each_index(exec_, 1, CheckTotal{total, capacity_, max_offset, label_});
  }

  /// The same without that check. `total` matters only if the result is to be exact.
  void make_room([[maybe_unused]] Index total) {
    if constexpr (owns) {
      capacity_ = dest_.values ? require_count("Capacity", *dest_.values) : total;
      if (exact() && capacity_ > max_offset) capacity_ = 0;  // for the check to report
    } else {
      capacity_ = width_ > 0  ? dest_.values.size() / width_
                  : weighted_ ? dest_.weights.size()
                              : max_offset;
    }

    out_.values =
        take(own_values_, checked_product(label_, capacity_, width_), &Out::values, "values");
    if (weighted_) out_.weights = take(own_weights_, capacity_, &Out::weights, "weights");
  }

  MatrixView<Offset, Space> allocate_inverse_indices(Index keys, Index samples) {
    out_.inverse_indices =
        take(own_inverse_, keys * samples, &Out::inverse_indices, "inverse indices");
    return inverse_.emplace(out_.inverse_indices.data(), keys, samples);
  }

  auto finish() {
    if constexpr (owns) {
      using Tensor = JaggedTensor<Value, Space, Offset>;
      return Tensor(
          {std::move(own_values_), capacity_, width_}, std::move(own_offsets_),
          weighted_ ? typename Tensor::WeightBuffer(std::move(own_weights_)) : std::nullopt,
          exact() ? std::optional(Extent{0, capacity_}) : std::nullopt);
    } else {
      using View = JaggedView<Value, Space, Offset>;
      return View(MatrixView<const Value, Space>(values(), capacity_, width_), out_.offsets,
                  weighted_ ? typename View::Weights(out_.weights) : std::nullopt);
    }
  }

  auto finish(Keys keys, Strides strides) {
    if constexpr (owns) {
      std::optional<Matrix<Offset, Space>> inverse;
      if (inverse_) inverse.emplace(std::move(own_inverse_), inverse_->rows(), inverse_->cols());
      return KeyedJaggedTensor<Value, Space, Offset>(std::move(keys), std::move(strides), finish(),
                                                     std::move(inverse));
    } else {
      const KeyedJaggedView<Value, Space, Offset> view(std::move(keys), std::move(strides),
                                                       finish());
      return inverse_ ? view.with_inverse_indices(*inverse_) : view;
    }
  }

 private:
  template <class T>
  Span<T, Space> take(Buffer<T, Space>& own, Index size, Span<T, Space> Out::* given,
                      const char* name) {
    if constexpr (owns) {
      own = {exec_, size, uninitialized};
      return own;
    } else {
      if ((dest_.*given).size() < size) {
        fail<CapacityError>(label_, ": the output needs room for ", size, " ", name, ", but has ",
                            (dest_.*given).size());
      }
      return (dest_.*given).subspan(0, size);
    }
  }

  const Exec& exec_;
  Label label_;
  Dest dest_;
  Index bags_;
  Index width_;
  bool weighted_;
  Index capacity_ = 0;
  Out out_{Span<Value, Space>(), {}};
  std::optional<MatrixView<Offset, Space>> inverse_;
  Buffer<Value, Space> own_values_;
  Buffer<Offset, Space> own_offsets_;
  Buffer<float, Space> own_weights_;
  Buffer<Offset, Space> own_inverse_;
};

/// A row for each of `bags.capacity()`, to fill in. Spare rows are zeros.
template <class T, class Exec, class Value, class Space, class Offset>
Matrix<T, Space> rows_like(const Exec& exec, const JaggedView<Value, Space, Offset>& bags,
                           Index width) {
  Matrix<T, Space> rows(exec, bags.capacity(), width, uninitialized);
  const std::optional<Extent> extent = bags.known_extent();
  if (!extent || extent->size() != bags.capacity()) jagged::fill(exec, rows, T{});
  return rows;
}

/// A new tensor laid out like `bags`, whose values `write` fills in. Spare rows are zeros.
template <class T, class Exec, class Value, class Space, class Offset, class Write>
JaggedTensor<T, Space, Offset> like(const Exec& exec, const JaggedView<Value, Space, Offset>& bags,
                                    Index width, const Write& write) {
  Matrix<T, Space> values = rows_like<T>(exec, bags, width);
  write(values);
  return {std::move(values), detail::clone(exec, exec.allocator(), bags.offsets()), std::nullopt,
          bags.known_extent()};
}

}  // namespace detail
}  // namespace jagged
