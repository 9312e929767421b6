// Copies blocks of host tables of any format into matrices, converting a few rows at a time.
#pragma once

#include <jagged/io/arrays/array_file.hpp>
#include <jagged/tables/quantize.hpp>

namespace jagged::detail {

/// Only making it and `check` can fail, so that a collection is never left half loaded.
template <class T>
class TableCopier {
 public:
  explicit TableCopier(const std::vector<Table<>>& tables) {
    Index size = 0;
    for (const Table<>& table : tables) {
      if (table.format() == format_of<T>) continue;
      size = greater(size, lesser(step(table), table.rows()) * table.dim());
    }
    staging_ = host_table<T>(size);
  }

  /// @throws ValueError for a row that `T` cannot hold.
  void check(const TableView<>& from, const TableBlock& block) {
    if (from.format() == format_of<T> || std::same_as<T, float>) return;
    std::string label;
    add_label(label, {"load_state_dict: table '", from.name(), "'"});
    for (Index first = 0; first < block.rows; first += step(from))
      convert(from, block, first, label.c_str());
  }

  template <class Space>
  void copy(const Executor auto& exec, const TableView<>& from, MatrixView<T, Space> to,
            Origin origin = {}) {
    if (from.format() == format_of<T>) {
      const auto bytes = from.bytes().block(origin.row, origin.col * size_of<T>, to.rows(),
                                            to.cols() * size_of<T>);
      return jagged::copy(exec, bytes, bytes_view(to));
    }
    for (Index first = 0; first < to.rows(); first += step(from)) {
      const MatrixView<T> rows = convert(from, {origin, to.rows(), to.cols()}, first, "");
      jagged::copy(exec, rows, to.block(first, 0, rows.rows(), to.cols()));
      exec.synchronize();
    }
  }

 private:
  static Index step(const TableView<>& table) {
    return greater<Index>(staging_bytes / size_of<T> / table.dim(), 1);
  }

  /// Some rows of a block, from its `first`.
  MatrixView<T> convert(const TableView<>& from, const TableBlock& block, Index first,
                        const char* label) {
    const MatrixView<T> rows(staging_.data(), lesser(step(from), block.rows - first), from.dim());
    Status status;
    for (Index r = 0; r < rows.rows(); ++r) {
      const DequantizeRows<T> convert_row{Access::parts(from), &rows(r, 0), 0, label};
      convert_row(block.origin.row + first + r, block.origin.col, block.origin.col + block.cols,
                  Faults(&status));
    }
    status.poll();
    return rows.block(0, block.origin.col, rows.rows(), block.cols);
  }

  Buffer<T> staging_;
};

}  // namespace jagged::detail
