// A dense matrix whose columns are cut into named blocks: what a pooled lookup returns.
#pragma once

#include <jagged/core/matrix.hpp>
#include <jagged/tensor/keys.hpp>

namespace jagged {

/// Names for consecutive blocks of columns. Copies share their storage.
class KeyedColumns {
 public:
  KeyedColumns() : KeyedColumns({}, {}) {}

  /// @throws ShapeError unless each key has one width, and none is negative.
  JAGGED_NOINLINE KeyedColumns(Keys keys, const IndexList& widths)
      : keys_(std::move(keys)), starts_(detail::prefix_sums("KeyedTensor: widths", widths)) {
    if (widths.size() != keys_.size()) {
      detail::fail<ShapeError>("KeyedTensor: ", widths.size(), " widths for ", keys_.size(),
                               " keys");
    }
  }

  /// The name of each block.
  const Keys& keys() const { return keys_; }
  /// The number of columns in all.
  Index size() const { return starts_.back(); }
  /// The first column of the block at `position`, which has `width(position)` of them.
  Index first(Index position) const { return starts_[position]; }
  Index width(Index position) const { return starts_[position + 1] - starts_[position]; }
  /// Where each block starts, and where the last one ends.
  std::vector<Index> offset_per_key() const { return starts_.to_vector(); }
  /// The width of each block.
  std::vector<Index> length_per_key() const { return detail::differences(starts_); }

  friend bool operator==(const KeyedColumns& a, const KeyedColumns& b) {
    return a.keys_ == b.keys_ && detail::same_elements(a.starts_, b.starts_);
  }

 private:
  Keys keys_;
  detail::SharedList<Index> starts_;
};

template <class T, class Space = Host>
class KeyedTensor;

/// A read-only view of a [batch size, columns] matrix with a name for each block of columns.
template <class T, class Space = Host>
class KeyedView {
 public:
  using value_type = T;
  using space_type = Space;

  KeyedView() = default;

  /// @throws ShapeError if the widths do not add up to the columns of `values`.
  KeyedView(KeyedColumns columns, MatrixView<const T, Space> values)
      : columns_(std::move(columns)), values_(values) {
    if (columns_.size() != values.cols()) {
      detail::fail<ShapeError>("KeyedTensor: the widths add up to ", columns_.size(),
                               ", but there are ", values.cols(), " columns");
    }
  }

  JAGGED_REFUSE_TEMPORARY(KeyedView(const KeyedTensor<T, Space>&& temporary));
  JAGGED_REFUSE_TEMPORARY(KeyedView& operator=(const KeyedTensor<T, Space>&& temporary));

  /// The names of the `columns()`.
  const Keys& keys() const { return columns_.keys(); }
  const KeyedColumns& columns() const { return columns_; }
  /// The whole matrix.
  MatrixView<const T, Space> values() const { return values_; }
  /// This and `length_per_key()` are those of the columns.
  std::vector<Index> offset_per_key() const { return columns_.offset_per_key(); }
  std::vector<Index> length_per_key() const { return columns_.length_per_key(); }

  /// The columns of one key, with no copy.
  /// @throws KeyError if the key is missing or repeated.
  JAGGED_NOINLINE MatrixView<const T, Space> operator[](std::string_view key) const {
    return at(keys().position(key));
  }

  /// The columns of the key at `position`.
  MatrixView<const T, Space> at(Index position) const {
    detail::require_slice("KeyedTensor: keys", position, 1, keys().size());
    return values_.block(0, columns_.first(position), values_.rows(), columns_.width(position));
  }

  /// A copy in the executor's space. Does not wait for it.
  template <Executor Exec>
  KeyedTensor<T, detail::SpaceFor<Exec>> to(const Exec& exec) const {
    return {columns_, detail::clone(exec, exec.allocator(), values_)};
  }

  /// A copy on the host. Waits for the executor, and throws any error that it has recorded.
  KeyedTensor<T> to_host(const ExecutorFor<Space> auto& exec) const {
    return {columns_, detail::after_waiting(exec, detail::clone(exec, host_allocator(), values_))};
  }

 private:
  KeyedColumns columns_;
  MatrixView<const T, Space> values_;
};

template <detail::MatrixLike M>
KeyedView(KeyedColumns, const M&) -> KeyedView<detail::ValueOf<M>, detail::SpaceOf<M>>;

/// A KeyedView that owns its matrix. Copyable on the host, move-only on the device.
template <class T, class Space>
class KeyedTensor : public KeyedView<T, Space> {
 public:
  /// Its base.
  using View = KeyedView<T, Space>;

  KeyedTensor() = default;

  KeyedTensor(KeyedColumns columns, Matrix<T, Space> values)
      : View(std::move(columns), values), values_(std::move(values)) {}

  KeyedTensor(const KeyedTensor& other)
    requires on_host<Space>
      : KeyedTensor(other.columns(), other.values_) {}

  KeyedTensor& operator=(const KeyedTensor& other)
    requires on_host<Space>
  {
    if (this != &other) *this = KeyedTensor(other);
    return *this;
  }

  KeyedTensor(KeyedTensor&&) noexcept = default;
  KeyedTensor& operator=(KeyedTensor&&) noexcept = default;

  /// This as its base, for where a type is deduced.
  const View& view() const& { return *this; }
  JAGGED_REFUSE_TEMPORARY(void view() const&&);

  // The view's accessors, marked as ending with this owner.
  MatrixView<const T, Space> values() const JAGGED_LIFETIMEBOUND { return View::values(); }
  MatrixView<const T, Space> operator[](std::string_view key) const JAGGED_LIFETIMEBOUND {
    return View::operator[](key);
  }
  MatrixView<const T, Space> at(Index position) const JAGGED_LIFETIMEBOUND {
    return View::at(position);
  }

  /// The whole matrix, to write to.
  MatrixView<T, Space> mutable_values() { return values_; }

 private:
  Matrix<T, Space> values_;
};

}  // namespace jagged
