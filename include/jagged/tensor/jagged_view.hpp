// A view of bags of different lengths.
#pragma once

#include <jagged/core/buffer.hpp>
#include <jagged/core/list.hpp>
#include <jagged/tensor/detail/bag_iterator.hpp>

namespace jagged {

/// The types of offsets and of ids.
template <class T>
concept IndexType = std::same_as<T, std::int32_t> || std::same_as<T, std::int64_t>;

template <class Value, class Space = Host, IndexType Offset = std::int64_t>
class JaggedTensor;

/// The positions `[first, last)` that some bags cover in a buffer of values.
struct Extent {
  Index first = 0;
  Index last = 0;
  /// The number of values.
  JAGGED_HOST_DEVICE Index size() const { return last - first; }
};

/// Bag `b` is `values()[offsets()[b] .. offsets()[b + 1])`. The offsets need not start at 0 nor
/// reach the end, so slicing copies nothing and a buffer may have room to spare. A value may be a
/// row of `width()` elements; offsets and weights then count rows.
///
/// A view is read-only, and does not read its offsets when it is made: kernels check them. On the
/// host it is a random-access range of its bags, each a Span.
template <class Value, class Space = Host, IndexType Offset = std::int64_t>
class JaggedView {
 public:
  using value_type = Value;
  using space_type = Space;
  using offset_type = Offset;
  /// One weight for each value, or none.
  using Weights = std::optional<Span<const float, Space>>;

  /// No bags.
  JaggedView()
    requires on_host<Space>
      : JaggedView(Span<const Value>(), {&zero, 1}) {}

  JaggedView(Span<const Value, Space> values, Span<const Offset, Space> offsets,
             Weights weights = std::nullopt)
      : JaggedView(detail::as_matrix(values), offsets, weights) {}

  /// @throws ShapeError for no offset, rows that lie apart, or weights that are too few or many.
  JaggedView(MatrixView<const Value, Space> rows, Span<const Offset, Space> offsets,
             Weights weights = std::nullopt)
      : rows_(rows.data(), rows.rows(), rows.cols()), offsets_(offsets), weights_(weights) {
    if (offsets.empty()) {
      detail::fail<ShapeError>("JaggedView: offsets is empty, but even no bags have one offset");
    }
    if (!rows.is_contiguous()) {
      detail::fail<ShapeError>("JaggedView: rows of ", rows.cols(), " values have stride ",
                               rows.row_stride(), ", but must be contiguous");
    }
    if (weights && weights->size() != rows.rows()) {
      detail::fail<ShapeError>("JaggedView: ", weights->size(), " weights for ", rows.rows(),
                               " values");
    }
  }

  JAGGED_REFUSE_TEMPORARY(JaggedView(const JaggedTensor<Value, Space, Offset>&& temporary));
  JAGGED_REFUSE_TEMPORARY(
      JaggedView& operator=(const JaggedTensor<Value, Space, Offset>&& temporary));

  /// The number of bags.
  Index size() const { return offsets_.size() - 1; }
  /// The number of values that the buffer has room for.
  Index capacity() const { return rows_.rows(); }
  /// The number of elements in a value.
  Index width() const { return rows_.cols(); }
  /// Whether it has weights, even if it has no values.
  bool is_weighted() const { return weights_.has_value(); }

  /// The whole underlying buffer, which `offsets()` indexes. For one key of a batch it holds the
  /// other keys' values too; `own_values()` does not.
  Span<const Value, Space> values() const { return {rows_.data(), capacity() * width()}; }
  /// The same as a `capacity()` x `width()` matrix.
  MatrixView<const Value, Space> value_rows() const { return rows_; }
  Span<const Offset, Space> offsets() const { return offsets_; }
  /// One for each value, or none.
  Span<const float, Space> weights() const { return weights_.value_or(Span<const float, Space>()); }

  /// The elements of these bags alone, end to end: a part of `values()`. Never waits.
  /// @throws OffsetError; on a device, ShapeError unless there is a `known_extent()`.
  Span<const Value, Space> own_values() const {
    const Extent own = own_extent();
    return values().subspan(own.first * width(), own.size() * width());
  }

  /// The weights of those values, or none. Throws as `own_values`.
  Span<const float, Space> own_weights() const {
    const Extent own = is_weighted() ? own_extent() : Extent{};
    return weights().subspan(own.first, own.size());
  }

  /// Where one bag lies among the values and weights.
  /// @throws IndexError if there is no such bag, or OffsetError if it leaves the values.
  Extent extent(Index bag) const
    requires on_host<Space>
  {
    detail::require_slice("JaggedView: bags", bag, 1, size());
    return checked({offsets_[bag], offsets_[bag + 1]});
  }

  /// The elements of one bag. Throws as `extent`.
  Span<const Value> operator[](Index bag) const
    requires on_host<Space>
  {
    const Extent place = extent(bag);
    return values().subspan(place.first * width(), place.size() * width());
  }

  // clang-format off
  /// The ends of the range of bags. Reading one throws as `extent`.
  auto begin() const requires on_host<Space> { return detail::BagIterator<JaggedView>(*this, 0); }
  auto end() const requires on_host<Space> { return begin() + size(); }
  // clang-format on

  /// A view of `count` bags from `first`.
  JaggedView slice(Index first, Index count) const {
    detail::require_slice("JaggedView: bags", first, count, size());
    return count == size() ? *this
                           : JaggedView(rows_, offsets_.subspan(first, count + 1), weights_);
  }

  /// The first and last offset, if the host knows them: always for a host view, and for a device
  /// view that was told. With them, an operation can size its result without waiting.
  std::optional<Extent> known_extent() const {
    if constexpr (on_host<Space>) return checked({offsets_.front(), offsets_.back()});
    return extent_;
  }

  /// This view, told its first and last offset.
  JaggedView with_extent(Extent known) const {
    JaggedView told = *this;
    told.extent_ = checked(known);
    return told;
  }

  /// A copy of the whole buffers in the executor's space. Does not wait for it.
  template <Executor Exec>
  JaggedTensor<Value, detail::SpaceFor<Exec>, Offset> to(const Exec& exec) const {
    return {exec, exec.allocator(), *this};
  }

  /// A copy on the host. Waits for the executor, and throws any error that it has recorded.
  JaggedTensor<Value, Host, Offset> to_host(const ExecutorFor<Space> auto& exec) const {
    return detail::after_waiting(exec,
                                 JaggedTensor<Value, Host, Offset>(exec, host_allocator(), *this));
  }

 protected:
  void set_extent(std::optional<Extent> known) { extent_ = known; }

 private:
  static constexpr Offset zero = 0;

  Extent own_extent() const {
    if (const std::optional<Extent> known = known_extent()) return *known;
    detail::fail<ShapeError>(
        "JaggedView: the host does not know where this device tensor's own values lie; use "
        "with_extent(), or give its batch the result of read_offset_per_key(), which waits");
  }

  Extent checked(Extent known) const {
    if (known.first < 0 || known.last < known.first || known.last > capacity()) {
      detail::fail<OffsetError>("JaggedView: offsets run from ", known.first, " to ", known.last,
                                ", which is no range of the ", capacity(), " values");
    }
    return known;
  }

  MatrixView<const Value, Space> rows_;
  Span<const Offset, Space> offsets_;
  Weights weights_;
  std::optional<Extent> extent_;
};

template <detail::ArrayLike Values, detail::SpanLike Offsets, class... Weights>
JaggedView(const Values&, const Offsets&, const Weights&...)
    -> JaggedView<detail::ValueOf<Values>, detail::SpaceOf<Values>, detail::ValueOf<Offsets>>;

/// The weights as bags of their own, in any space, to pad, reduce or nest like any others.
/// @throws ShapeError if there are none.
template <class Value, class Space, class Offset>
JaggedView<float, Space, Offset> weight_bags(const JaggedView<Value, Space, Offset>& bags) {
  if (!bags.is_weighted()) detail::fail<ShapeError>("weight_bags: the tensor has no weights");
  return {bags.weights(), bags.offsets()};
}

}  // namespace jagged

// So `batch["item"]` may be piped into a range adaptor. An owner is a plain container.
template <class Value, class Offset>
inline constexpr bool std::ranges::enable_view<jagged::JaggedView<Value, jagged::Host, Offset>> =
    true;
template <class Value, class Offset>
inline constexpr bool
    std::ranges::enable_borrowed_range<jagged::JaggedView<Value, jagged::Host, Offset>> = true;
