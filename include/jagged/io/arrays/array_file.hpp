// A mapped file of named arrays.
#pragma once

#include <functional>
#include <map>
#include <mutex>
#include <variant>

#include <jagged/core/detail/system/files.hpp>
#include <jagged/io/arrays/stored_array.hpp>

namespace jagged {

/// The texts that a safetensors file keeps beside its arrays.
using Metadata = std::map<std::string, std::string>;

/// The named arrays of a .npz or safetensors file.
class ArrayFile {
 public:
  /// An array, or what reads it when it is first asked for: one that is compressed then costs
  /// nothing until then, and one of a type that we lack does not spoil the others.
  using Entry = std::variant<StoredArray, std::function<StoredArray()>>;

  ArrayFile(std::string path, std::vector<std::string> names, std::vector<Entry> entries,
            Metadata metadata = {})
      : path_(std::move(path)),
        names_(std::move(names)),
        entries_(new Entries{std::move(entries), {}}),
        metadata_(std::move(metadata)) {}

  /// The one that it was opened by.
  const std::string& path() const { return path_; }
  /// In the order of the file.
  const Keys& names() const { return names_; }
  /// Whether it has an array of that name.
  bool contains(std::string_view name) const { return names_.contains(name); }
  /// None in a .npz.
  const Metadata& metadata() const { return metadata_; }

  /// @throws KeyError if there is no such array, or ParseError if it cannot be read.
  const StoredArray& operator[](std::string_view name) const& {
    if (!contains(name)) {
      detail::fail<KeyError>(path_, ": no tensor '", name, "' among ", names_.summary());
    }
    const std::lock_guard lock(entries_->mutex);
    Entry& entry = entries_->all[detail::to_size(names_.position(name))];
    if (entry.index() == 1) entry = std::get<1>(entry)();
    return std::get<StoredArray>(entry);
  }

  StoredArray operator[](std::string_view name) const&& { return (*this)[name]; }

 private:
  friend struct detail::Access;

  struct Entries {
    std::vector<Entry> all;
    std::mutex mutex;
  };

  std::string path_;
  Keys names_;
  std::shared_ptr<Entries> entries_;
  Metadata metadata_;
  std::shared_ptr<const detail::MappedFile> parts_;  // if it is safetensors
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
