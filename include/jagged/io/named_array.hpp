// Arrays on their way to a file.
#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <unordered_set>
#include <utility>

#include <jagged/io/stored_array.hpp>

namespace jagged {

/// A name, and a view of a list or matrix in `Space` or on the host.
template <class Space = Host>
class NamedArray {
 public:
  template <detail::ArrayLike A>
    requires Storable<detail::ValueOf<A>> &&
                 (std::same_as<detail::SpaceOf<A>, Space> || std::same_as<detail::SpaceOf<A>, Host>)
  NamedArray(std::string name, const A& array)
      : name_(std::move(name)),
        dtype_(dtype_of<detail::ValueOf<A>>),
        on_host_(std::same_as<detail::SpaceOf<A>, Host>) {
    const auto bytes = detail::bytes_view(array);
    bytes_ = {bytes.data(), bytes.rows(), bytes.cols(), bytes.row_stride()};
    shape_ = {bytes.rows()};
    if constexpr (detail::MatrixLike<A>) shape_.push_back(array.cols());
  }

  /// A table's floats; or its quantized rows as uint8, without their padding.
  NamedArray(std::string name, const TableView<Space>& table)
      : name_(std::move(name)),
        dtype_(detail::dtype_of_format(table.format())),
        shape_{table.rows(), table.bytes().cols() / detail::facts(dtype_).bytes},
        bytes_(table.bytes()),
        on_host_(std::same_as<Space, Host>) {
    if (is_quantized(table.format()) && !table.scale_layout()) {
      detail::fail<ShapeError>("table '", table.name(),
                               "' keeps its scales apart, so it is not one ",
                               "array; save its codes, scales and biases");
    }
  }

  const std::string& name() const { return name_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  Index size_in_bytes() const { return bytes_.rows() * bytes_.cols(); }

  /// Calls `sink(text)` on its bytes, piece by piece. Those of a device pass through a buffer of
  /// `buffer_bytes`, or of one row if that is more. Waits.
  template <ExecutorFor<Space> Exec, class Sink>
  void stream(const Exec& exec, const Sink& sink) const {
    exec.synchronize();
    if (bytes_.empty()) return;
    if (on_host_ && bytes_.contiguous())
      return sink(detail::text_of({bytes_.data(), size_in_bytes()}));
    const Index step = detail::clamped<Index>(buffer_bytes / bytes_.cols(), 1, bytes_.rows());
    Matrix<std::uint8_t> buffer(host_allocator(), step, bytes_.cols(), uninitialized);
    for (Index first = 0; first < bytes_.rows(); first += step) {
      const Index rows = detail::lesser(step, bytes_.rows() - first);
      jagged::copy(exec, bytes_.block(first, 0, rows, bytes_.cols()),
                   buffer.view().block(0, 0, rows, bytes_.cols()));
      exec.synchronize();
      sink(detail::text_of({buffer.data(), rows * bytes_.cols()}));
    }
  }

  static constexpr Index buffer_bytes = 8 << 20;

 private:
  std::string name_;
  DType dtype_;
  Shape shape_;
  MatrixView<const std::uint8_t, Space> bytes_;  // an executor's copies also reach the host
  bool on_host_;
};

namespace detail {

template <class Exec>
using NamedArraysFor = List<std::type_identity_t<NamedArray<typename Exec::space_type>>>;

template <class Space>
void require_distinct_names(const std::string& path, Span<const NamedArray<Space>> arrays) {
  std::unordered_set<std::string_view> seen;
  for (const NamedArray<Space>& array : arrays) {
    if (!seen.insert(array.name()).second) {
      fail<KeyError>(path, ": two tensors are named '", array.name(), "'");
    }
  }
}

}  // namespace detail
}  // namespace jagged
