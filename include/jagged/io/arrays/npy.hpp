// NumPy's .npy files.
#pragma once

#include <jagged/io/arrays/detail/npy_header.hpp>
#include <jagged/io/arrays/named_array.hpp>

namespace jagged {
namespace detail {

/// The elements, little-endian and row after row.
inline Buffer<std::uint8_t> reordered(const NpyHeader& header, Span<const std::uint8_t> stored) {
  const Shape& shape = header.shape();
  const Index size = facts(header.dtype()).bytes, flip = header.is_big_endian() ? size - 1 : 0;
  const bool transposed = header.is_column_major();
  auto out = host_table<std::uint8_t>(stored.size());
  Shape strides{size}, place(shape.size());
  for (const Index length : shape) strides.push_back(strides.back() * length);
  for (Index to = 0, from = 0; to < out.size(); to += size) {
    for (Index i = 0; i < size; ++i) out[to + i] = stored[(transposed ? from : to) + (i ^ flip)];
    for (std::size_t axis = shape.size(); transposed && axis-- > 0;) {
      from += strides[axis];
      if (++place[axis] < shape[axis]) break;
      from -= strides[axis + 1], place[axis] = 0;
    }
  }
  return out;
}

/// As in NumPy, whatever follows the array is ignored.
inline StoredArray read_npy(const std::string& where, Span<const std::uint8_t> bytes,
                            std::shared_ptr<const void> owner) {
  const auto require_bytes = [&](Index count) {
    if (bytes.size() >= count) return;
    fail<ParseError>(where, ": it ends inside its header, after ", bytes.size(), " bytes");
  };
  if (!text_of(bytes).starts_with(npy_magic)) refuse_kind(where, ".npy");
  require_bytes(12);
  if (bytes[6] < 1 || bytes[6] > 3) {
    fail<ParseError>(where, ": .npy version ", bytes[6], ".", bytes[7], " is not one of 1 to 3");
  }
  const Index start = bytes[6] == 1 ? 10 : 12;
  const Index size = bytes[6] == 1 ? Index{load_unaligned<std::uint16_t>(&bytes[8])}
                                   : Index{load_unaligned<std::uint32_t>(&bytes[8])};
  if (size > max_npy_header_bytes) {
    fail<ParseError>(where, ": its header claims ", size, " bytes, over the limit of ",
                     max_npy_header_bytes);
  }
  require_bytes(start + size);
  const NpyHeader header(where, text_of(bytes.subspan(start, size)));
  const Index needed = array_bytes(where, header.dtype(), header.shape());
  bytes = bytes.subspan(start + size, lesser(needed, bytes.size() - start - size));
  if (bytes.size() == needed && (header.is_big_endian() || header.is_column_major())) {
    const auto copy = std::make_shared<const Buffer<std::uint8_t>>(reordered(header, bytes));
    bytes = *copy, owner = copy;
  }
  return {where, header.dtype(), header.shape(), bytes, std::move(owner)};
}

}  // namespace detail

/// Maps a .npy file of version 1 to 3, and reads only its header. One that is big-endian, or in
/// Fortran order, is copied.
/// @throws FileError, or ParseError with the file and the cause.
inline StoredArray open_npy(const std::string& path) {
  const auto file = std::make_shared<const detail::MappedFile>(path);
  return detail::read_npy(path, file->bytes(), file);
}

/// Saves a list, matrix or table, atomically. Waits for the executor.
/// @throws FileError, or ShapeError for bf16, which NumPy lacks.
template <Executor Exec, class Array>
  requires std::constructible_from<NamedArray<detail::SpaceFor<Exec>>, std::string, Array>
void save_npy(const Exec& exec, const std::string& path, const Array& array) {
  const NamedArray<detail::SpaceFor<Exec>> source("", array);
  detail::AtomicFile file(path);
  file.append(detail::npy_preamble(path, source.dtype(), source.shape()));
  stream_bytes(exec, source, [&](std::string_view bytes) { file.append(bytes); });
  file.commit();
}

/// Writes a matrix whose rows come a few at a time. The file appears at `finish()`; until then, and
/// if that is never called, an earlier file of that name stays as it is.
template <Storable T>
class NpyWriter {
 public:
  NpyWriter(const std::string& path, Index cols)
      : file_(path), cols_(detail::require_count("NpyWriter: cols", cols)) {
    file_.append(preamble());
  }

  /// Writes more rows.
  /// @throws ShapeError for another number of columns, or FileError.
  void append(MatrixView<const T> rows) {
    detail::require_shape(file_.path() + ": the matrix of new rows", rows, rows.rows(), cols_);
    const auto bytes = detail::bytes_view(rows);
    const Index run = bytes.is_contiguous() ? bytes.rows() : 1;
    for (Index row = 0; row < bytes.rows(); row += run, rows_ += run) {
      file_.append(detail::text_of({bytes.row(row).data(), run * bytes.cols()}));
    }
  }

  void finish() {
    file_.overwrite(0, preamble());
    file_.commit();
  }

 private:
  std::string preamble() const {
    return detail::npy_preamble(file_.path(), dtype_of<T>, {rows_, cols_});
  }

  detail::AtomicFile file_;
  Index cols_;
  Index rows_ = 0;
};

}  // namespace jagged
