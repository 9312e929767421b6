// A view of an embedding table, whatever its format.
#pragma once

#include <concepts>
#include <cstddef>
#include <string>
#include <utility>

#include <jagged/core/matrix.hpp>
#include <jagged/kernel/format.hpp>

namespace jagged {

/// Rows of one of the Formats in `Space`. Any stride and alignment works. A GPU reads 16 bytes at
/// a time when the rows start on 16-byte boundaries, and are either a multiple of that or `padded`.
template <class Space = Host>
class TableView {
 public:
  using space_type = Space;

  /// A table over a Matrix or MatrixView of float, Half or BFloat16. `name` appears in errors.
  template <detail::MatrixLike M>
    requires Floating<detail::ValueOf<M>> && std::same_as<detail::SpaceOf<M>, Space>
  TableView(const M& weights, std::string name = {})
      : data_(reinterpret_cast<const std::byte*>(weights.data())),
        rows_(weights.rows()),
        dim_(weights.cols()),
        row_bytes_(weights.row_stride() * detail::size_of<detail::ValueOf<M>>),
        format_(format_of<detail::ValueOf<M>>),
        name_(std::move(name)) {}

  template <class T>
  TableView(const Matrix<T, Space>&& temporary, std::string = {}) = delete;

  /// This view, with the promise that the last row too may be read up to its stride.
  TableView padded() const {
    TableView result = *this;
    result.padded_ = true;
    return result;
  }

  const std::byte* data() const { return data_; }
  Index rows() const { return rows_; }
  Index dim() const { return dim_; }
  /// The distance between rows.
  Index row_bytes() const { return row_bytes_; }
  Format format() const { return format_; }
  bool is_padded() const { return padded_; }
  const std::string& name() const { return name_; }

 private:
  const std::byte* data_;
  Index rows_;
  Index dim_;
  Index row_bytes_;
  Format format_;
  bool padded_ = false;
  std::string name_;
};

template <detail::MatrixLike M>
TableView(const M&, std::string = {}) -> TableView<detail::SpaceOf<M>>;

}  // namespace jagged
