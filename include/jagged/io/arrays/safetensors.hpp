// safetensors files: a length, a JSON header, and the tensors back to back.
#pragma once

#include <jagged/io/arrays/detail/checksums.hpp>
#include <jagged/io/arrays/named_array.hpp>

namespace jagged {
namespace detail {

/// The format's own limit.
inline constexpr Index max_safetensors_header_bytes = 100'000'000;

/// With a quantized table's name after it, the metadata that holds its layout.
inline constexpr const char* layout_key = "jagged.layout.";

struct TensorFacts {
  std::string name;
  DType dtype;
  Shape shape;
  Index bytes;
};

// Defined in detail/safetensors_header.hpp.
JAGGED_DEFERRED ArrayFile read_safetensors(const std::string& path);
JAGGED_DEFERRED std::string safetensors_start(const std::string& path,
                                              Span<const TensorFacts> tensors,
                                              const Metadata& metadata);

template <class Exec>
void write_safetensors(const Exec& exec, const std::string& path, NamedArraysFor<Exec> arrays,
                       Metadata metadata, bool with_checksums) {
  require_distinct_names(path, arrays);
  Index data_bytes = 0;
  for (const auto& array : arrays) {
    data_bytes += array.size_in_bytes();
    if (const auto& how = array.quantization())
      metadata[layout_key + array.name()] = layout_text(*how);
  }
  if (with_checksums) metadata[checksums_key] = std::string(checksums_size(data_bytes), '0');
  // The format has no padding, so those that can keep the next one best aligned go first.
  std::vector<Index> order;
  std::vector<TensorFacts> tensors;
  for (int alignment = 6; alignment >= 0; --alignment) {
    for (const auto& array : arrays) {
      if (std::countr_zero(to_size(array.size_in_bytes()) | 64) != alignment) continue;
      order.push_back(&array - arrays.data());
      tensors.push_back({array.name(), array.dtype(), array.shape(), array.size_in_bytes()});
    }
  }
  std::string start = safetensors_start(path, tensors, metadata);
  AtomicFile file(path);
  file.append(start);
  ChecksumWriter checksums;
  for (const Index i : order) {
    stream_bytes(exec, arrays[i], [&](std::string_view bytes) {
      file.append(bytes);
      if (with_checksums) checksums.add(bytes);
    });
  }
  if (with_checksums) {
    checksums.finish(start);
    file.overwrite(0, start);
  }
  file.commit();
}

}  // namespace detail

/// Maps a safetensors file, and reads only its header.
/// @throws FileError, or ParseError with the file, the tensor and the cause.
inline ArrayFile open_safetensors(const std::string& path) {
  return detail::read_safetensors(path);
}

/// Saves lists, matrices and tables, atomically and aligned. Waits for the executor.
/// @throws FileError; KeyError for a repeated name; ShapeError for one that is not UTF-8.
template <Executor Exec>
void save_safetensors(const Exec& exec, const std::string& path,
                      detail::NamedArraysFor<Exec> arrays, const Metadata& metadata = {}) {
  detail::write_safetensors(exec, path, arrays, metadata, /*with_checksums=*/false);
}

}  // namespace jagged
