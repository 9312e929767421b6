// The JSON with which a safetensors file begins.
#pragma once

#include <algorithm>
#include <tuple>

#include <jagged/io/arrays/detail/json.hpp>
#include <jagged/io/arrays/safetensors.hpp>

namespace jagged::detail {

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

JAGGED_DEFERRED std::optional<Quantization> recorded_layout(const Metadata& metadata,
                                                            const std::string& tensor,
                                                            const std::string& where) {
  const auto found = metadata.find(layout_key + tensor);
  if (found == metadata.end()) return std::nullopt;
  for (const Format format : {Format::int8, Format::int4, Format::int2}) {
    for (const auto layout :
         {ScaleLayout::fp16_last, ScaleLayout::fp32_last, ScaleLayout::fp16_first}) {
      if (found->second == layout_text({format, layout})) return Quantization{format, layout};
    }
  }
  fail<ParseError>(where, ": its layout ", excerpt(found->second),
                   " is not one that this release knows");
}

template <class>
ArrayFile read_safetensors(const std::string& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  const Span<const std::uint8_t> text = safetensors_header(*file);
  const Span<const std::uint8_t> data(text.end(), file->bytes().end() - text.end());
  const JsonDocument<> document(path, text_of(text));
  const Json& header = document.root();
  const JsonField<> all(header, path);
  Metadata metadata = all.has(metadata_key) ? all[metadata_key].strings() : Metadata{};

  std::vector<std::string> names;
  std::vector<ArrayFile::Entry> arrays;
  for (const auto& [first, last, name] : tensor_entries(path, header, data.size())) {
    const JsonField<> entry(header[name], tensor_place(path, name));
    const std::string type = entry["dtype"].text();
    names.push_back(name);
    const auto dtype = find_dtype(&DTypeFacts::safetensors, type);
    if (!dtype) {
      arrays.emplace_back([where = entry.where(), type]() -> StoredArray {
        fail<ParseError>(where, ": its element type ", excerpt(type), " is not supported");
      });
      continue;
    }
    StoredArray array(entry.where(), *dtype, entry["shape"].sizes(0, max_dimensions),
                      data.subspan(first, last - first), file);
    if (*dtype == DType::uint8)
      Access::parts(array) = recorded_layout(metadata, name, entry.where());
    arrays.emplace_back(std::move(array));
  }
  ArrayFile result(path, std::move(names), std::move(arrays), std::move(metadata));
  Access::parts(result) = file;
  return result;
}

template <class>
std::string safetensors_start(const std::string& path, Span<const TensorFacts> tensors,
                              const Metadata& metadata) {
  std::string text = "{";
  const auto add = [&](const std::string& name, const std::string& value) {
    append(text, {text.back() == '{' ? "" : ",", json_string(path, name), ":", value});
  };
  if (!metadata.empty()) {
    add(metadata_key, "{");
    for (const bool first : {true, false}) {
      for (const auto& [key, value] : metadata) {
        if ((key == checksums_key) == first) add(key, json_string(path, value));
      }
    }
    text += '}';
  }
  Index end = 0;
  for (const auto& [name, dtype, shape, bytes] : tensors) {
    if (name == metadata_key) fail<KeyError>(path, ": no tensor may be named '", name, "'");
    add(name, json_object({{"data_offsets", json_list({end, end + bytes})},
                           {"dtype", message("\"", facts(dtype).safetensors, "\"")},
                           {"shape", json_list(shape)}}));
    end += bytes;
  }
  text += '}';
  const Index size = round_up<Index>(std::ssize(text) + 8, 64) - 8;
  if (size > max_safetensors_header_bytes) {
    fail<ShapeError>(path, ": its header would take ", size, " bytes, over the limit of ",
                     max_safetensors_header_bytes);
  }
  text.resize(to_size(size), ' ');
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + text;
}

}  // namespace jagged::detail
