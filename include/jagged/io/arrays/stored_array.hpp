// An array that lies in a mapped file.
#pragma once

#include <mutex>

#include <jagged/io/arrays/dtype.hpp>
#include <jagged/tables/table.hpp>

namespace jagged {

/// The size of each dimension, outermost first.
using Shape = std::vector<Index>;

namespace detail {

inline constexpr Index max_dimensions = 64;  // as in NumPy 2

inline std::string shape_text(const Shape& shape) {
  std::string text = "[";
  for (const Index size : shape) text += message(text.size() > 1 ? ", " : "", size);
  return text + "]";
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
  /// The type of its elements, and with `shape()` their number.
  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  /// Those two as text, for messages.
  std::string description() const {
    return detail::message(to_string(dtype_), " ", detail::shape_text(shape_));
  }

  /// The first size.
  Index rows() const { return shape_.empty() ? 1 : shape_.front(); }
  /// The product of the others.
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

  /// The same as a `rows()` x `cols()` matrix.
  template <Storable T>
  MatrixView<const T> matrix() const& {
    return {flat<T>().data(), rows(), cols()};
  }

  template <Storable T, class Advice = detail::advice::keep_the_owner_in_a_variable>
  void flat() const&& = delete;
  template <Storable T, class Advice = detail::advice::keep_the_owner_in_a_variable>
  void matrix() const&& = delete;

  /// The layout of its rows, if it is a quantized table and its file records that.
  const std::optional<Quantization>& quantization() const { return parts_; }

  /// A table over a matrix of fp32, fp16 or bf16, or over one that has a `quantization()`; in place
  /// even if it is askew.
  /// @throws ShapeError if it is not one.
  Table<> table(std::string name = {}) const {
    if (parts_)
      return table((cols() - parts_->scale_bytes()) * 8 / bits_per_value(parts_->format), *parts_,
                   std::move(name));
    if (dtype_ == DType::fp64) {
      refuse(
          "fp32, fp16 or bf16 to be used in place; converted(format).table() and load_state_dict "
          "copy it");
    }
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
    if (parts_ && (parts_->format != how.format || parts_->layout != how.layout)) {
      detail::fail<ShapeError>(where_, ": it was saved as ", detail::layout_text(*parts_),
                               ", not as ", detail::layout_text(how), "; give no Quantization");
    }
    return over_bytes(dim, how, std::move(name));
  }

  /// A copy of floats of any size as fp32, fp16 or bf16.
  /// @throws ValueError, with the row, for a finite value that the format cannot hold.
  StoredArray converted(Format format) const {
    if (dtype_ < DType::fp16 || is_quantized(format))
      refuse("floats, to become fp32, fp16 or bf16");
    return detail::with_floating(format, [&]<class T>(T /*element*/) {
      const auto copy = std::make_shared<Buffer<T>>(detail::host_table<T>(rows() * cols()));
      for (Index i = 0; i < copy->size(); ++i) {
        const double value = real_at(i);
        if (detail::overflows<T>(value))
          detail::fail<ValueError>(where_, ": row ", i / cols(), " is beyond ", to_string(format));
        (*copy)[i] = static_cast<float>(value);
      }
      const Span<const std::uint8_t> bytes(reinterpret_cast<const std::uint8_t*>(copy->data()),
                                           copy->size() * detail::size_of<T>);
      return StoredArray(where_, dtype_of<T>, shape_, bytes, copy);
    });
  }

  /// A copy in the host's own memory.
  StoredArray in_memory() const {
    const auto copy = std::make_shared<const Buffer<std::uint8_t>>(List<std::uint8_t>(bytes_));
    StoredArray result(where_, dtype_, shape_, *copy, copy);
    result.parts_ = parts_;
    return result;
  }

  /// @throws ShapeError that says what this is, and what it should be.
  [[noreturn]] void refuse(std::string_view expected) const {
    detail::fail<ShapeError>(where_, ": it is ", description(), ", but must be ", expected);
  }

 private:
  friend struct detail::Access;

  struct Shared {
    std::shared_ptr<const void> owner;
    std::mutex mutex;
    Buffer<std::uint8_t> aligned;
  };

  double real_at(Index i) const {
    const std::uint8_t* const at = &bytes_[i * detail::facts(dtype_).bytes];
    if (dtype_ == DType::fp64) return detail::load_unaligned<double>(at);
    if (dtype_ == DType::fp32) return detail::load_unaligned<float>(at);
    return dtype_ == DType::fp16 ? float{detail::load_unaligned<Half>(at)}
                                 : float{detail::load_unaligned<BFloat16>(at)};
  }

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
  std::optional<Quantization> parts_;
};

}  // namespace jagged
