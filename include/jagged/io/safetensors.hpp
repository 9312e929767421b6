// safetensors files: a length, a JSON header, and the tensors back to back.
#pragma once

#include <algorithm>
#include <memory>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <jagged/core/system/files.hpp>
#include <jagged/io/json.hpp>
#include <jagged/io/named_array.hpp>

namespace jagged {
namespace detail {

/// The format's own limit.
inline constexpr Index max_safetensors_header_bytes = 100'000'000;
inline constexpr const char* metadata_key = "__metadata__";

inline Span<const std::uint8_t> safetensors_header(const MappedFile& file) {
  const Span<const std::uint8_t> bytes = file.bytes();
  if (bytes.size() < 9 || bytes[8] != '{') {
    fail<ParseError>(file.path(), ": not a safetensors file", other_kind(bytes));
  }
  const auto size = load_unaligned<std::uint64_t>(bytes.data());
  if (size > max_safetensors_header_bytes) {
    fail<ParseError>(file.path(), ": its header claims ", size, " bytes, over the limit of ",
                     max_safetensors_header_bytes);
  }
  if (static_cast<Index>(size) > bytes.size() - 8) {
    fail<ParseError>(file.path(), ": it ends inside its header of ", size,
                     " bytes; it has been cut off");
  }
  return bytes.subspan(8, static_cast<Index>(size));
}

struct TensorEntry {
  Index first;
  Index last;
  std::string name;
};

/// In the order of the file, which they must fill.
inline std::vector<TensorEntry> tensor_entries(const std::string& path, const Json& header,
                                               Index size) {
  std::vector<TensorEntry> entries;
  for (auto item = header.begin(); item != header.end(); ++item) {
    if (item.key() == metadata_key) continue;
    const auto ends = JsonField(*item, tensor_place(path, item.key()))["data_offsets"].sizes(2, 2);
    entries.push_back({ends[0], ends[1], item.key()});
  }
  std::stable_sort(entries.begin(), entries.end(), [](const TensorEntry& a, const TensorEntry& b) {
    return std::tie(a.first, a.last) < std::tie(b.first, b.last);
  });
  Index end = 0;
  for (const auto& [first, last, name] : entries) {
    if (last > size) {
      fail<ParseError>(tensor_place(path, name), ": it ends at byte ", last,
                       " of the data, but there are ", size, "; the file has been cut off");
    }
    if (first != end || last < first) {
      fail<ParseError>(tensor_place(path, name), ": it runs from byte ", first, " to ", last,
                       ", but the tensors before it end at ", end);
    }
    end = last;
  }
  if (end != size) fail<ParseError>(path, ": ", size - end, " bytes follow its last tensor");
  return entries;
}

}  // namespace detail

/// Maps a safetensors file, and reads only its header.
/// @throws FileError, or ParseError with the file, the tensor and the cause.
inline ArrayFile open_safetensors(const std::string& path) {
  const auto file = std::make_shared<const detail::MappedFile>(path);
  const Span<const std::uint8_t> text = detail::safetensors_header(*file);
  const Span<const std::uint8_t> data(text.end(), file->bytes().end() - text.end());
  const detail::Json header = detail::parse_json(path, detail::text_of(text));

  std::vector<std::string> names;
  std::vector<ArrayFile::Entry> arrays;
  for (const auto& [first, last, name] : detail::tensor_entries(path, header, data.size())) {
    const detail::JsonField entry(header[name], detail::tensor_place(path, name));
    const std::string type = entry["dtype"].text();
    names.push_back(name);
    if (const auto dtype = detail::find_dtype(&detail::DTypeFacts::safetensors, type)) {
      arrays.emplace_back(StoredArray(entry.where(), *dtype,
                                      entry["shape"].sizes(0, detail::max_dimensions),
                                      data.subspan(first, last - first), file));
    } else {
      arrays.emplace_back(detail::message(entry.where(), ": its element type ",
                                          detail::excerpt(type), " is not supported"));
    }
  }
  const detail::JsonField all(header, path);
  return {path, std::move(names), std::move(arrays),
          all.has(detail::metadata_key) ? all[detail::metadata_key].strings() : Metadata{}};
}

/// Saves lists, matrices and tables, atomically and aligned. Waits for the executor.
/// @throws FileError; KeyError for a repeated name; ShapeError for one that is not UTF-8.
template <Executor Exec>
void save_safetensors(const Exec& exec, const std::string& path,
                      detail::NamedArraysFor<Exec> arrays, const Metadata& metadata = {}) {
  using Array = NamedArray<typename Exec::space_type>;
  detail::require_distinct_names(path, arrays);
  // The format has no padding, so those that can keep the next one best aligned go first.
  std::vector<Array> sorted = arrays.to_vector();
  const auto alignment = [](const Array& array) {
    return std::countr_zero(detail::to_size(array.size_in_bytes()) | 64);
  };
  std::stable_sort(sorted.begin(), sorted.end(),
                   [&](const Array& a, const Array& b) { return alignment(a) > alignment(b); });

  detail::Json header = detail::Json::object();
  if (!metadata.empty()) header[detail::metadata_key] = metadata;
  Index end = 0;
  for (const Array& array : sorted) {
    if (array.name() == detail::metadata_key) {
      detail::fail<KeyError>(path, ": no tensor may be named '", array.name(), "'");
    }
    header[array.name()] = {{"dtype", detail::facts(array.dtype()).safetensors},
                            {"shape", array.shape()},
                            {"data_offsets", {end, end + array.size_in_bytes()}}};
    end += array.size_in_bytes();
  }
  std::string text = detail::json_text(path, header);
  const Index size = detail::round_up<Index>(std::ssize(text) + 8, 64) - 8;
  if (size > detail::max_safetensors_header_bytes) {
    detail::fail<ShapeError>(path, ": its header would take ", size, " bytes, over the limit of ",
                             detail::max_safetensors_header_bytes);
  }
  text.resize(detail::to_size(size), ' ');

  detail::AtomicFile file(path);
  file.append({reinterpret_cast<const char*>(&size), sizeof size});
  file.append(text);
  for (const Array& array : sorted) {
    stream_bytes(exec, array, [&](std::string_view bytes) { file.append(bytes); });
  }
  file.commit();
}

}  // namespace jagged
