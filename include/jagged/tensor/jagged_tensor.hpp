// The owner of bags of different lengths.
#pragma once

#include <jagged/core/matrix.hpp>
#include <jagged/tensor/jagged_view.hpp>

namespace jagged {
namespace detail {

/// A parameter that takes host values in braces, in a container, or as the rows of a matrix.
template <class T>
struct HostValues : MatrixView<const T> {
  HostValues() : MatrixView<const T>(nullptr, 0, 1) {}
  HostValues(std::initializer_list<T> items)
      : MatrixView<const T>(items.begin(), std::ssize(items), 1) {}

  template <ArrayLike A>
    requires Holds<const A, const T, Host>
  HostValues(const A& array) : MatrixView<const T>(as_matrix(array)) {}

  Matrix<T> to_matrix() const {
    Matrix<T> result(host_allocator(), this->rows(), this->cols(), uninitialized);
    if (this->empty()) return result;
    const Index run = this->is_contiguous() ? this->rows() : 1;
    for (Index row = 0; row < this->rows(); row += run) {
      std::memcpy(&result(row, 0), &(*this)(row, 0), to_size(run * this->cols()) * sizeof(T));
    }
    return result;
  }
};

template <class Offset>
Offset narrow_offset(std::string_view call, Index offset, Index position) {
  if (offset > std::numeric_limits<Offset>::max()) {
    fail<OverflowError>(call, ": offset ", position, " is ", offset,
                        ", too large for 32 bits; use 64-bit offsets");
  }
  return static_cast<Offset>(offset);
}

template <class Offset>
Buffer<Offset> offsets_from_lengths(Span<const Index> lengths, Index num_values) {
  auto offsets = host_table<Offset>(lengths.size() + 1);
  offsets[0] = 0;
  Index total = 0;
  for (Index bag = 0; bag < lengths.size(); ++bag) {
    if (lengths[bag] < 0) {
      fail<OffsetError>("from_lengths: length ", bag, " is negative (", lengths[bag], ")");
    }
    total = checked_sum("from_lengths", total, lengths[bag]);
    offsets[bag + 1] = narrow_offset<Offset>("from_lengths", total, bag + 1);
  }
  if (total != num_values) {
    fail<OffsetError>("from_lengths: the lengths add up to ", total, ", but there are ", num_values,
                      " values");
  }
  return offsets;
}

template <class Offset>
Buffer<Offset> checked_offsets(Span<const Index> given, Index num_values) {
  auto offsets = host_table<Offset>(given.size());
  for (Index i = 0; i < given.size(); ++i) {
    if (given[i] < 0 || given[i] > num_values) {
      fail<OffsetError>("from_offsets: offset ", i, " is ", given[i], ", but there are ",
                        num_values, " values");
    }
    if (i > 0 && given[i] < given[i - 1]) {
      fail<OffsetError>("from_offsets: offsets fall from ", given[i - 1], " to ", given[i],
                        " at position ", i, "; if these are lengths, use from_lengths()");
    }
    offsets[i] = narrow_offset<Offset>("from_offsets", given[i], i);
  }
  return offsets;
}

}  // namespace detail

/// A JaggedView that owns its buffers, so every call that takes a view takes this too. Copyable on
/// the host, move-only on the device; its views stay valid when it is moved.
template <class Value, class Space, IndexType Offset>
class JaggedTensor : public JaggedView<Value, Space, Offset> {
 public:
  /// Its base.
  using View = JaggedView<Value, Space, Offset>;
  /// One weight for each value, or none.
  using WeightBuffer = std::optional<Buffer<float, Space>>;

  /// No bags.
  JaggedTensor()
    requires on_host<Space>
      : JaggedTensor(from_lengths({}, {})) {}

  /// Takes over buffers, without reading them.
  JaggedTensor(Matrix<Value, Space> rows, Buffer<Offset, Space> offsets,
               WeightBuffer weights = std::nullopt, std::optional<Extent> extent = std::nullopt)
      : View(rows, offsets, weights ? typename View::Weights(weights->view()) : std::nullopt),
        rows_(std::move(rows)),
        offsets_(std::move(offsets)),
        weights_(std::move(weights)) {
    this->set_extent(extent);
  }

  /// Queues a copy of `source` in memory from `allocator`.
  template <Executor Exec, class From>
  JaggedTensor(const Exec& exec, const Allocator<Space>& allocator,
               const JaggedView<Value, From, Offset>& source)
      : JaggedTensor(detail::clone(exec, allocator, source.value_rows()),
                     detail::clone(exec, allocator, source.offsets()),
                     source.is_weighted()
                         ? WeightBuffer(detail::clone(exec, allocator, source.weights()))
                         : std::nullopt,
                     source.known_extent()) {}

  JaggedTensor(const JaggedTensor& other)
    requires on_host<Space>
      : JaggedTensor(other.rows_, other.offsets_, other.weights_) {}

  JaggedTensor& operator=(const JaggedTensor& other)
    requires on_host<Space>
  {
    if (this != &other) *this = JaggedTensor(other);
    return *this;
  }

  JaggedTensor(JaggedTensor&&) noexcept = default;
  JaggedTensor& operator=(JaggedTensor&&) noexcept = default;

  /// Copies `values`, and cuts them into bags of the given lengths.
  /// @throws OffsetError if a length is negative, or they do not add up to the values.
  /// @throws OverflowError if `Offset` cannot hold their sum.
  static JaggedTensor from_lengths(const detail::HostValues<Value>& values,
                                   const IndexList& lengths)
    requires on_host<Space>
  {
    return {values.to_matrix(), detail::offsets_from_lengths<Offset>(lengths, values.rows())};
  }

  static JaggedTensor from_lengths(const detail::HostValues<Value>& values,
                                   const IndexList& lengths, List<float> weights)
    requires on_host<Space>
  {
    return {values.to_matrix(), detail::offsets_from_lengths<Offset>(lengths, values.rows()),
            Buffer<float>(weights)};
  }

  /// Copies `values` and `offsets`. Values before the first offset or after the last are spare.
  /// @throws OffsetError if the offsets fall, or leave the values.
  static JaggedTensor from_offsets(const detail::HostValues<Value>& values,
                                   const IndexList& offsets)
    requires on_host<Space>
  {
    return {values.to_matrix(), detail::checked_offsets<Offset>(offsets, values.rows())};
  }

  static JaggedTensor from_offsets(const detail::HostValues<Value>& values,
                                   const IndexList& offsets, List<float> weights)
    requires on_host<Space>
  {
    return {values.to_matrix(), detail::checked_offsets<Offset>(offsets, values.rows()),
            Buffer<float>(weights)};
  }

  /// This as its base, for where a type is deduced.
  const View& view() const& { return *this; }
  JAGGED_REFUSE_TEMPORARY(void view() const&&);

  // The view's accessors, marked as ending with this owner.
  Span<const Value, Space> values() const JAGGED_LIFETIMEBOUND { return View::values(); }
  Span<const Offset, Space> offsets() const JAGGED_LIFETIMEBOUND { return View::offsets(); }
  Span<const float, Space> weights() const JAGGED_LIFETIMEBOUND { return View::weights(); }
  Span<const Value, Space> own_values() const JAGGED_LIFETIMEBOUND { return View::own_values(); }
  Span<const float, Space> own_weights() const JAGGED_LIFETIMEBOUND { return View::own_weights(); }
  Span<const Value> operator[](Index bag) const JAGGED_LIFETIMEBOUND {
    return View::operator[](bag);
  }

  /// The whole buffer to write to, as `mutable_weights()` is.
  Span<Value, Space> mutable_values() { return rows_.flat(); }
  Span<float, Space> mutable_weights() {
    return weights_ ? weights_->view() : Span<float, Space>();
  }

  /// Forgets the known extent, since the caller may change it.
  Span<Offset, Space> mutable_offsets() {
    this->set_extent(std::nullopt);
    return offsets_;
  }

 private:
  Matrix<Value, Space> rows_;
  Buffer<Offset, Space> offsets_;
  WeightBuffer weights_;
};

}  // namespace jagged
