// Arrays on their way to a file.
#pragma once

#include <jagged/io/arrays/array_file.hpp>

namespace jagged {
/// A name, and a view of a list or matrix in `Space` or on the host.
template <class Space = Host>
class NamedArray {
 public:
  template <detail::ArrayLike A>
    requires Storable<detail::ValueOf<A>> &&
                 (std::same_as<detail::SpaceOf<A>, Space> || on_host<detail::SpaceOf<A>>)
  NamedArray(std::string name, const A& array)
      : name_(std::move(name)),
        dtype_(dtype_of<detail::ValueOf<A>>),
        on_host_(on_host<detail::SpaceOf<A>>) {
    const auto bytes = detail::bytes_view(array);
    bytes_ = {bytes.data(), bytes.rows(), bytes.cols(), bytes.row_stride()};
    shape_ = {bytes.rows()};
    if constexpr (detail::MatrixLike<A>) shape_.push_back(array.cols());
  }

  /// A table's floats; or its quantized rows as uint8, without their padding.
  NamedArray(std::string name, const TableView<Space>& table)
      : NamedArray(std::move(name), table, on_host<Space>) {}

  NamedArray(std::string name, const TableView<Host>& table)
    requires(!on_host<Space>)
      : NamedArray(std::move(name), table, true) {}

  /// The file will have it under this name, with this `dtype()` and `shape()`.
  const std::string& name() const { return name_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// The layout of its rows, if it is a quantized table.
  const std::optional<Quantization>& quantization() const { return quantization_; }
  /// That of its elements alone.
  Index size_in_bytes() const { return bytes_.rows() * bytes_.cols(); }

 private:
  template <class Where>
  NamedArray(std::string name, const TableView<Where>& table, bool is_on_host)
      : name_(std::move(name)),
        dtype_(detail::dtype_of_format(table.format())),
        shape_{table.rows(), table.bytes().cols() / detail::facts(dtype_).bytes},
        on_host_(is_on_host) {
    const auto bytes = table.bytes();
    bytes_ = {bytes.data(), bytes.rows(), bytes.cols(), bytes.row_stride()};
    if (const auto layout = table.scale_layout())
      quantization_ = Quantization{table.format(), *layout};
    if (is_quantized(table.format()) && !quantization_) {
      detail::fail<ShapeError>("table '", table.name(),
                               "' keeps its scales apart, so it is not one ",
                               "array; save its codes, scales and biases");
    }
  }

  /// Calls `sink(text)` on its bytes, piece by piece. Those of a device pass through a buffer of
  /// `staging_bytes`, or of one row if that is more. Waits.
  template <ExecutorFor<Space> Exec, class Sink>
  friend void stream_bytes(const Exec& exec, const NamedArray& array, const Sink& sink) {
    const auto& bytes = array.bytes_;
    exec.synchronize();
    if (bytes.empty()) return;
    if (array.on_host_ && bytes.is_contiguous())
      return sink(detail::text_of({bytes.data(), array.size_in_bytes()}));
    const auto step = detail::clamped<Index>(detail::staging_bytes / bytes.cols(), 1, bytes.rows());
    Matrix<std::uint8_t> buffer(host_allocator(), step, bytes.cols(), uninitialized);
    for (Index first = 0; first < bytes.rows(); first += step) {
      const Index rows = detail::lesser(step, bytes.rows() - first);
      jagged::copy(exec, bytes.block(first, 0, rows, bytes.cols()),
                   buffer.view().block(0, 0, rows, bytes.cols()));
      exec.synchronize();
      sink(detail::text_of({buffer.data(), rows * bytes.cols()}));
    }
  }

  std::string name_;
  DType dtype_;
  Shape shape_;
  MatrixView<const std::uint8_t, Space> bytes_;  // an executor's copies also reach the host
  bool on_host_;
  std::optional<Quantization> quantization_;
};

namespace detail {

template <class Exec>
using NamedArraysFor = List<std::type_identity_t<NamedArray<detail::SpaceFor<Exec>>>>;

template <class Space>
void require_distinct_names(const std::string& path, Span<const NamedArray<Space>> arrays) {
  NameList<> names(arrays.size());
  for (const NamedArray<Space>& array : arrays) names.add({array.name()});
  const Index twice = first_repeat(names.finish());
  if (twice >= 0) fail<KeyError>(path, ": two tensors are named '", arrays[twice].name(), "'");
}

}  // namespace detail
}  // namespace jagged
