// The JSON with which a safetensors file begins.
#pragma once

#include <algorithm>
#include <tuple>

#include <jagged/io/arrays/detail/json.hpp>
#include <jagged/io/arrays/safetensors.hpp>

namespace jagged::detail {

/// The format's own limit.
inline constexpr Index max_safetensors_header_bytes = 100'000'000;
inline constexpr const char* metadata_key = "__metadata__";

JAGGED_DEFERRED Span<const std::uint8_t> safetensors_header(const MappedFile& file) {
  const Span<const std::uint8_t> bytes = file.bytes();
  if (bytes.size() < 9 || bytes[8] != '{') refuse_kind(file.path(), "safetensors");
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
JAGGED_DEFERRED std::vector<TensorEntry> tensor_entries(const std::string& path, const Json& header,
                                                        Index size) {
  std::vector<TensorEntry> entries;
  for (auto item = header.begin(); item != header.end(); ++item) {
    if (item.key() == metadata_key) continue;
    auto ends = JsonField<>(*item, tensor_place(path, item.key()))["data_offsets"].sizes(2, 2);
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

template <class>
ArrayFile read_safetensors(const std::string& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const Span<const std::uint8_t> text = safetensors_header(*file);
  const Span<const std::uint8_t> data(text.end(), file->bytes().end() - text.end());
  const Json header = parse_json(path, text_of(text));

  std::vector<std::string> names;
  std::vector<ArrayFile::Entry> arrays;
  for (const auto& [first, last, name] : tensor_entries(path, header, data.size())) {
    const JsonField<> entry(header[name], tensor_place(path, name));
    const std::string type = entry["dtype"].text();
    names.push_back(name);
    if (const auto dtype = find_dtype(&DTypeFacts::safetensors, type)) {
      arrays.emplace_back(StoredArray(entry.where(), *dtype,
                                      entry["shape"].sizes(0, max_dimensions),
                                      data.subspan(first, last - first), file));
    } else {
      arrays.emplace_back(
          message(entry.where(), ": its element type ", excerpt(type), " is not supported"));
    }
  }
  const JsonField<> all(header, path);
  return {path, std::move(names), std::move(arrays),
          all.has(metadata_key) ? all[metadata_key].strings() : Metadata{}};
}

template <class>
std::string safetensors_start(const std::string& path, Span<const TensorFacts> tensors,
                              const Metadata& metadata) {
  Json header = Json::object();
  if (!metadata.empty()) header[metadata_key] = metadata;
  Index end = 0;
  for (const auto& [name, dtype, shape, bytes] : tensors) {
    if (name == metadata_key) fail<KeyError>(path, ": no tensor may be named '", name, "'");
    header[name] = {{"dtype", facts(dtype).safetensors},
                    {"shape", shape},
                    {"data_offsets", {end, end + bytes}}};
    end += bytes;
  }
  std::string text = json_text(path, header);
  const Index size = round_up<Index>(std::ssize(text) + 8, 64) - 8;
  if (size > max_safetensors_header_bytes) {
    fail<ShapeError>(path, ": its header would take ", size, " bytes, over the limit of ",
                     max_safetensors_header_bytes);
  }
  text.resize(to_size(size), ' ');
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

}  // namespace jagged::detail
