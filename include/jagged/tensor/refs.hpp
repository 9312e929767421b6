// What a kernel of yours takes in place of a jagged tensor.
#pragma once

#include <jagged/tensor/keyed_jagged_view.hpp>

namespace jagged {

/// A JaggedView for device code: small, trivially copyable, and passed to a kernel by value. Index
/// it only where its `Space` can be addressed.
///
///     __global__ void count_zeros(JaggedRef<Index, Device> bags, int* out) {
///       for (const Index id : bags[blockIdx.x]) out[blockIdx.x] += id == 0;
///     }
///
/// A kernel cannot throw, so a bag whose offsets fall or leave the values is empty here, and
/// nothing outside the buffers is read. `validate` reports such offsets.
template <class Value, class Space = Host, IndexType Offset = std::int64_t>
class JaggedRef {
 public:
  /// No bags.
  JaggedRef() = default;

  /// The bags of a view or an owner, whose buffers must outlive its use.
  JaggedRef(const JaggedView<Value, Space, Offset>& bags)
      : values_(bags.values().data()),
        offsets_(bags.offsets().data()),
        weights_(bags.weights().data()),
        size_(bags.size()),
        capacity_(bags.capacity()),
        width_(bags.width()) {}

  JAGGED_REFUSE_TEMPORARY(JaggedRef(const JaggedTensor<Value, Space, Offset>&& temporary));

  /// The number of bags.
  JAGGED_HOST_DEVICE Index size() const { return size_; }
  /// The number of elements in a value.
  JAGGED_HOST_DEVICE Index width() const { return width_; }

  /// Where one bag lies among the values, and so in any array that is laid out like them.
  /// @pre `0 <= bag < size()`, here and below.
  JAGGED_HOST_DEVICE Extent extent(Index bag) const {
    const Extent place{offsets_[bag], offsets_[bag + 1]};
    const bool is_range = place.first >= 0 && place.first <= place.last && place.last <= capacity_;
    return is_range ? place : Extent{};
  }

  /// The elements of one bag, row after row.
  JAGGED_HOST_DEVICE Span<const Value, Space> operator[](Index bag) const {
    const Extent place = extent(bag);
    return {values_ + place.first * width_, place.size() * width_};
  }

  /// The weights of one bag, or none if the tensor has none.
  JAGGED_HOST_DEVICE Span<const float, Space> weights(Index bag) const {
    const Extent place = weights_ != nullptr ? extent(bag) : Extent{};
    return {weights_ + place.first, place.size()};
  }

  /// A ref of `count` bags from `first`.
  /// @pre They are among its own.
  JAGGED_HOST_DEVICE JaggedRef slice(Index first, Index count) const {
    JaggedRef part = *this;
    part.offsets_ += first;
    part.size_ = count;
    return part;
  }

 private:
  const Value* values_ = nullptr;
  const Offset* offsets_ = nullptr;
  const float* weights_ = nullptr;
  Index size_ = 0;
  Index capacity_ = 0;
  Index width_ = 1;
};

/// The same for a uniform batch: `batch[key][sample]` is a bag. Names stay on the host, so a key
/// goes by its position.
template <class Value, class Space = Host, IndexType Offset = std::int64_t>
class KeyedJaggedRef {
 public:
  /// No keys.
  KeyedJaggedRef() = default;

  /// The bags of a view or an owner, whose buffers must outlive its use.
  /// @throws ShapeError for a variable batch, whose strides are on the host.
  KeyedJaggedRef(const KeyedJaggedView<Value, Space, Offset>& batch)
      : bags_(batch.bags()), num_keys_(batch.keys().size()), stride_(batch.stride()) {
    if (batch.strides().is_variable()) {
      detail::fail<ShapeError>(
          "KeyedJaggedRef: a variable batch has its strides on the host; give the kernel a "
          "JaggedRef of each key, and any inverse_indices()");
    }
  }

  JAGGED_REFUSE_TEMPORARY(
      KeyedJaggedRef(const KeyedJaggedTensor<Value, Space, Offset>&& temporary));

  /// The number of keys.
  JAGGED_HOST_DEVICE Index num_keys() const { return num_keys_; }
  /// The number of samples.
  JAGGED_HOST_DEVICE Index stride() const { return stride_; }
  /// The bags of all keys.
  JAGGED_HOST_DEVICE const JaggedRef<Value, Space, Offset>& bags() const { return bags_; }

  /// The bags of the key at `position`.
  /// @pre `0 <= position < num_keys()`.
  JAGGED_HOST_DEVICE JaggedRef<Value, Space, Offset> operator[](Index position) const {
    return bags_.slice(position * stride_, stride_);
  }

 private:
  JaggedRef<Value, Space, Offset> bags_;
  Index num_keys_ = 0;
  Index stride_ = 0;
};

}  // namespace jagged
