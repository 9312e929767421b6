// A mapped file of named arrays.
#pragma once

#include <map>
#include <variant>

#include <jagged/core/detail/system/files.hpp>
#include <jagged/io/arrays/stored_array.hpp>

namespace jagged {

using Metadata = std::map<std::string, std::string>;

/// The named arrays of a .npz or safetensors file.
class ArrayFile {
 public:
  /// An array, or why it cannot be read: one of a type that we lack does not spoil the others.
  using Entry = std::variant<StoredArray, std::string>;

  ArrayFile(std::string path, std::vector<std::string> names, std::vector<Entry> entries,
            Metadata metadata = {})
      : path_(std::move(path)),
        names_(std::move(names)),
        entries_(std::move(entries)),
        metadata_(std::move(metadata)) {}

  const std::string& path() const { return path_; }
  /// In the order of the file.
  const Keys& names() const { return names_; }
  bool contains(std::string_view name) const { return names_.contains(name); }
  const Metadata& metadata() const { return metadata_; }

  /// @throws KeyError if there is no such array, or ParseError if it cannot be read.
  const StoredArray& operator[](std::string_view name) const& {
    if (!contains(name)) {
      detail::fail<KeyError>(path_, ": no tensor '", name, "' among ", names_.summary());
    }
    const Entry& entry = entries_[detail::to_size(names_.position(name))];
    if (const auto* const reason = std::get_if<std::string>(&entry)) throw ParseError(*reason);
    return std::get<StoredArray>(entry);
  }

  StoredArray operator[](std::string_view name) const&& { return (*this)[name]; }

 private:
  std::string path_;
  Keys names_;
  std::vector<Entry> entries_;
  Metadata metadata_;
};

namespace detail {

/// Of a buffer through which an array passes on its way to or from a file.
inline constexpr Index staging_bytes = 8 << 20;

inline std::string tensor_place(const std::string& path, std::string_view name) {
  return message(path, ": tensor ", excerpt(name));
}

inline std::string_view text_of(Span<const std::uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), to_size(bytes.size())};
}

[[noreturn]] inline void refuse_kind(const std::string& path, std::string_view kind) {
  fail<ParseError>(path, ": not a ", kind, " file; open_npy reads .npy, open_npz .npz, and ",
                   "open_safetensors safetensors");
}

}  // namespace detail
}  // namespace jagged
