// A view of an embedding table, whatever its format.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <type_traits>
#include <utility>

#include <jagged/core/matrix.hpp>
#include <jagged/kernel/format.hpp>

namespace jagged {

/// Where a GPU keeps a table. `managed` is CUDA's managed memory, which stays on the host and is
/// read and written over the bus: for tables larger than the GPU. A CPU treats both alike.
enum class Placement : std::uint8_t { device, managed };

/// Rows of one of the Formats in `Space`. Any stride and alignment works. A GPU reads 16 bytes at
/// a time when the rows start on 16-byte boundaries, and are either a multiple of that or `padded`.
template <class Space = Host>
class TableView {
 public:
  using space_type = Space;

  /// A table over a Matrix or MatrixView of float, Half or BFloat16; read-only if their elements
  /// are const. `name` appears in errors.
  template <detail::MatrixLike M>
    requires Floating<detail::ValueOf<M>> && std::same_as<detail::SpaceOf<M>, Space>
  TableView(M&& weights, std::string name = {})  // NOLINT(bugprone-forwarding-reference-overload)
      : data_(reinterpret_cast<const std::byte*>(weights.data())),
        rows_(weights.rows()),
        dim_(weights.cols()),
        row_bytes_(weights.row_stride() * detail::size_of<detail::ValueOf<M>>),
        format_(format_of<detail::ValueOf<M>>),
        writable_(!std::is_const_v<detail::ElementOf<M>>),
        name_(std::move(name)) {}

  template <class T>
  TableView(Matrix<T, Space>&& temporary, std::string = {}) = delete;
  template <class T>
  TableView(const Matrix<T, Space>&& temporary, std::string = {}) = delete;

  /// This view, with the promise that the last row too may be read up to its stride.
  TableView padded() const {
    TableView result = *this;
    result.padded_ = true;
    return result;
  }

  /// This view, with a note of where it lies, so that an optimizer can put its state there too.
  TableView placed(Placement placement) const {
    TableView result = *this;
    result.placement_ = placement;
    return result;
  }

  const std::byte* data() const { return data_; }
  Index rows() const { return rows_; }
  Index dim() const { return dim_; }
  /// The distance between rows.
  Index row_bytes() const { return row_bytes_; }
  Format format() const { return format_; }
  bool is_padded() const { return padded_; }
  bool is_writable() const { return writable_; }
  Placement placement() const { return placement_; }
  const std::string& name() const { return name_; }

 private:
  const std::byte* data_;
  Index rows_;
  Index dim_;
  Index row_bytes_;
  Format format_;
  bool padded_ = false;
  bool writable_;
  Placement placement_ = Placement::device;
  std::string name_;
};

template <detail::MatrixLike M>
TableView(M&&, std::string = {}) -> TableView<detail::SpaceOf<M>>;

}  // namespace jagged
