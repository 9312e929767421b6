// Arrays that lie in mapped files.
#pragma once

#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <jagged/core/system/mapped_file.hpp>
#include <jagged/embedding/table.hpp>
#include <jagged/io/dtype.hpp>

namespace jagged {

using Shape = std::vector<Index>;
using Metadata = std::map<std::string, std::string>;

namespace detail {

inline constexpr Index max_dimensions = 32;

inline std::string shape_text(const Shape& shape) {
  std::string text = "[";
  for (const Index size : shape) text += message(text.size() > 1 ? ", " : "", size);
  return text + "]";
}

/// Text from a file, fit for a message.
inline std::string excerpt(std::string_view text) {
  constexpr std::size_t limit = 200;
  std::string shown(text.substr(0, limit));
  for (char& c : shown) c = static_cast<unsigned char>(c) < ' ' ? '?' : c;
  return message("'", shown, text.size() > limit ? "...'" : "'");
}

/// The product of the sizes that are not 0 must fit too, so that no slice's can overflow.
inline Index array_bytes(const std::string& where, DType type, const Shape& shape) {
  Index bytes = facts(type).bytes;
  bool empty = false;
  for (const Index size : shape) {
    empty |= size == 0;
    if (size < 0 || __builtin_mul_overflow(bytes, greater<Index>(size, 1), &bytes)) {
      fail<ParseError>(where, ": its shape ", shape_text(shape), " is negative or too large");
    }
  }
  return empty ? 0 : bytes;
}

}  // namespace detail

/// A row-major array in a mapped file. Copies are cheap, and keep the mapping alive, as do the
/// results of `table()`; the views last as long as any of those. Threads may share it.
class StoredArray {
 public:
  /// `where` begins each error's message.
  /// @throws ParseError unless `bytes` has the size of such an array.
  StoredArray(std::string where, DType dtype, Shape shape, Span<const std::uint8_t> bytes,
              std::shared_ptr<const void> owner)
      : where_(std::move(where)),
        dtype_(dtype),
        shape_(std::move(shape)),
        bytes_(bytes),
        shared_(std::make_shared<Shared>()) {
    shared_->owner = std::move(owner);
    const Index needed = detail::array_bytes(where_, dtype_, shape_);
    if (needed == bytes.size()) return;
    detail::fail<ParseError>(where_, ": ", description(), " takes ", needed,
                             " bytes, but there are ", bytes.size(),
                             needed > bytes.size() ? "; it may have been cut off" : "");
  }

  /// The file's path, and the array's name in it.
  const std::string& where() const { return where_; }
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::string description() const {
    return detail::message(to_string(dtype_), " ", detail::shape_text(shape_));
  }

  /// The first size, and the product of the others.
  Index rows() const { return shape_.empty() ? 1 : shape_.front(); }
  Index cols() const {
    Index product = 1;
    for (std::size_t i = 1; i < shape_.size(); ++i) product *= shape_[i];
    return product;
  }

  /// Each row's bytes, in place.
  MatrixView<const std::uint8_t> bytes() const {
    return {bytes_.data(), rows(), cols() * detail::facts(dtype_).bytes};
  }

  /// Whether the elements lie at multiples of their size. NumPy leaves most members of a .npz
  /// askew, and then `flat` and `matrix` view a copy, made on the first call.
  bool is_aligned() const { return detail::is_aligned(bytes_.data(), detail::facts(dtype_).bytes); }

  /// All elements.
  /// @throws ShapeError unless they are of type `T`.
  template <Storable T>
  Span<const T> flat() const& {
    if (dtype_of<T> != dtype_) refuse(to_string(dtype_of<T>));
    return {reinterpret_cast<const T*>(aligned_bytes()), bytes_.size() / detail::size_of<T>};
  }

  template <Storable T>
  MatrixView<const T> matrix() const& {
    return {flat<T>().data(), rows(), cols()};
  }

  template <Storable T>
  void flat() const&& = delete;
  template <Storable T>
  void matrix() const&& = delete;

  /// A table over a matrix of fp32, fp16 or bf16, in place even if it is askew.
  /// @throws ShapeError if it is not one.
  Table<> table(std::string name = {}) const {
    for (const Format format : {Format::fp32, Format::fp16, Format::bf16}) {
      if (shape_.size() != 2 || dtype_ != detail::dtype_of_format(format)) continue;
      return over_bytes(cols(), {format}, std::move(name));
    }
    refuse(dtype_ == DType::uint8 ? "a matrix of floats; a quantized table needs its Quantization"
                                  : "a matrix of fp32, fp16 or bf16");
  }

  /// A table over a matrix of bytes, whose rows hold `dim` values as `how` says.
  Table<> table(Index dim, const Quantization& how, std::string name = {}) const {
    if (shape_.size() != 2 || dtype_ != DType::uint8) refuse("a matrix of uint8");
    return over_bytes(dim, how, std::move(name));
  }

  /// A copy in the host's own memory.
  StoredArray in_memory() const {
    const auto copy = std::make_shared<const Buffer<std::uint8_t>>(List<std::uint8_t>(bytes_));
    return {where_, dtype_, shape_, *copy, copy};
  }

  /// @throws ShapeError that says what this is, and what it should be.
  [[noreturn]] void refuse(std::string_view expected) const {
    detail::fail<ShapeError>(where_, ": it is ", description(), ", but must be ", expected);
  }

 private:
  struct Shared {
    std::shared_ptr<const void> owner;
    std::mutex mutex;
    Buffer<std::uint8_t> aligned;
  };

  const std::uint8_t* aligned_bytes() const {
    if (is_aligned()) return bytes_.data();
    const std::lock_guard lock(shared_->mutex);
    if (shared_->aligned.empty())
      shared_->aligned = Buffer<std::uint8_t>(List<std::uint8_t>(bytes_));
    return shared_->aligned.data();
  }

  Table<> over_bytes(Index dim, const Quantization& how, std::string name) const try {
    return {TableView<>(bytes(), dim, how, std::move(name)), shared_->owner};
  } catch (const ShapeError& error) {
    detail::fail<ShapeError>(where_, ": ", error.what());
  }

  std::string where_;
  DType dtype_;
  Shape shape_;
  Span<const std::uint8_t> bytes_;
  std::shared_ptr<Shared> shared_;
};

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

inline std::string tensor_place(const std::string& path, std::string_view name) {
  return message(path, ": tensor ", excerpt(name));
}

inline std::string_view text_of(Span<const std::uint8_t> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), to_size(bytes.size())};
}

/// A clause that names what a file is, for one that is not what its reader wants.
inline const char* other_kind(Span<const std::uint8_t> bytes) {
  const std::string_view text = text_of(bytes);
  if (text.empty()) return "; it is empty";
  if (text.starts_with("\x93NUMPY")) return "; it is a .npy file, for open_npy";
  if (text.starts_with("PK\3\4")) return "; it is a zip: a .npz for open_npz, or from torch.save";
  if (text.starts_with("\x1f\x8b\x08")) return "; it is compressed with gzip";
  if (text.starts_with("version https://git-lfs")) return "; it is a Git LFS pointer";
  if (text.size() > 8 && text[8] == '{' && text[7] == '\0' && text[6] == '\0') {
    return "; it seems to be safetensors, for open_safetensors";
  }
  return "";
}

}  // namespace detail
}  // namespace jagged
