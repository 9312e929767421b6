// An Arrow column, read as bags.
#pragma once

#include <charconv>

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/backend/detail/stored_rows.hpp>
#include <jagged/interop/detail/arrow_abi.hpp>
#include <jagged/io/arrays/dtype.hpp>
#include <jagged/tensor/jagged_tensor.hpp>

namespace jagged::detail {

inline bool is_null(const ArrowArray& array, Index i) {
  if (array.n_buffers == 0) return true;
  const auto* const bits = static_cast<const std::uint8_t*>(array.buffers[0]);
  i += array.offset;
  return array.null_count != 0 && bits != nullptr && (bits[i / 8] >> (i % 8) & 1) == 0;
}

inline void check_arrow(const std::string& where, const ArrowSchema& schema,
                        const ArrowArray& array, Index buffers, Index children) {
  if (schema.dictionary != nullptr) {
    fail<ShapeError>(where, " is dictionary-encoded; decode it, or pass its indices");
  }
  if (array.n_buffers != buffers || array.n_children != children || schema.n_children != children ||
      array.length < 0 || array.offset < 0 || array.length > (Index{1} << 56) - array.offset) {
    fail<ShapeError>(where, ": the array's buffers, children or length do not fit its format '",
                     schema.format, "'");
  }
}

inline void require_unreleased(const ArrowSchema& schema, const ArrowArray& array) {
  if (schema.release != nullptr && array.release != nullptr) return;
  fail<ShapeError>("from_arrow: the schema or the array has been released");
}

/// Lists of numbers, of any kind; strings, as bags of bytes; plain numbers, as bags of one; or only
/// nulls. Making it checks every offset.
class ArrowColumn {
 public:
  ArrowColumn(const ArrowSchema& schema, const ArrowArray& array)
      : where_(message("from_arrow: column '", schema.name != nullptr ? schema.name : "", "'")),
        array_(array) {
    const std::string_view format = schema.format;
    if (format == "+l" || format == "+L") {
      check_arrow(where_, schema, array, 2, 1);
      take_offsets(format == "+L");
      take_values(*schema.children[0], *array.children[0]);
    } else if (format == "+vl" || format == "+vL") {
      check_arrow(where_, schema, array, 3, 1);
      take_offsets(format == "+vL");
      if (size() > 0 && array.buffers[2] == nullptr) fail<ShapeError>(where_, " has no sizes");
      kind_ = Kind::list_views, has_sizes_ = true;
      take_values(*schema.children[0], *array.children[0]);
    } else if (format == "vu" || format == "vz") {
      check_arrow(where_, schema, array, greater<Index>(array.n_buffers, 3), 0);
      if (size() > 0 && array.buffers[1] == nullptr) fail<ShapeError>(where_, " has no views");
      kind_ = Kind::string_views;
      for (Index row = 0; row < size(); ++row) viewed_string(row);
      return;
    } else if (format == "n") {
      take_values(schema, array);
      return;
    } else if (format.starts_with("+w:")) {
      check_arrow(where_, schema, array, 1, 1);
      std::from_chars(format.data() + 3, format.data() + format.size(), fixed_size_ = -1);
      checked_product(where_, require_count(where_ + ": the lists' size", fixed_size_),
                      array.offset + array.length);
      take_values(*schema.children[0], *array.children[0]);
    } else if (format == "u" || format == "z" || format == "U" || format == "Z") {
      check_arrow(where_, schema, array, 3, 0);
      take_offsets(format == "U" || format == "Z");
      values_ = static_cast<const std::byte*>(array.buffers[2]);
      capacity_ = values_ != nullptr ? offset(size()) : 0;  // the interface gives no size
    } else {
      take_values(schema, array);
      capacity_ += array.offset;
      values_ = static_cast<const std::byte*>(array.buffers[1]);
      elements_ = nullptr;
    }
    for (Index row = 0; row < size(); ++row) {
      const auto [first, last] = covered(row);
      if (0 <= first && first <= last && last <= capacity_) continue;
      fail<OffsetError>(where_, ": row ", row, " runs from ", first, " to ", last,
                        ", which is no range of the ", capacity_, " values");
    }
  }

  const std::string& where() const { return where_; }
  Index size() const { return array_.length; }

  Index offset(Index row) const {
    if (offsets_ == nullptr) return (array_.offset + row) * fixed_size_;
    return wide_ ? load_unaligned<std::int64_t>(offsets_ + 8 * row)
                 : load_unaligned<std::int32_t>(offsets_ + 4 * row);
  }

  /// Empty for a null, even if it covers some values.
  Extent bag(Index row) const {
    if (kind_ == Kind::nulls || is_null(array_, row)) return {};
    return kind_ == Kind::string_views ? Extent{0, viewed_string(row).size()} : covered(row);
  }

  template <class Offset>
  const Offset* offsets_in_place() const {
    const bool fit =
        size() > 0 && wide_ == (sizeof(Offset) == 8) && is_aligned(offsets_, sizeof(Offset));
    return fit ? reinterpret_cast<const Offset*>(offsets_) : nullptr;
  }

  /// The values, if they are of this type and the offsets alone describe the bags.
  template <class Value>
  std::optional<Span<const Value>> values_in_place() const {
    if (kind_ != Kind::offsets || !is_same_bits<Value>() || !is_aligned(values_, sizeof(Value)))
      return std::nullopt;
    const bool nulls = array_.null_count != 0 || (elements_ && elements_->null_count != 0);
    for (Index row = 0; nulls && row < size(); ++row) {
      if (bag(row).size() != offset(row + 1) - offset(row)) return std::nullopt;
      refuse_null_values(row);
    }
    return Span<const Value>(reinterpret_cast<const Value*>(values_), capacity_);
  }

  template <class Value>
  void require_convertible() const {
    if (kind_ == Kind::nulls || is_same_bits<Value>() ||
        (std::integral<Value> && type_ <= DType::int64) ||
        (!std::integral<Value> && type_ > DType::int64)) {
      return;
    }
    fail<ShapeError>(where_, " holds ", to_string(type_), ", which cannot become ",
                     to_string(dtype_of<Value>));
  }

  /// Returns the end of what it has written.
  template <class Value>
  Value* copy_bag(Index row, Value* out) const {
    refuse_null_values(row);
    const std::byte* const values =
        kind_ == Kind::string_views ? viewed_string(row).data() : values_;
    for (Extent rest = bag(row); rest.first < rest.last; ++rest.first) {
      *out++ = converted<Value>(row, values + rest.first * facts(type_).bytes);
    }
    return out;
  }

 private:
  enum class Kind : std::uint8_t { offsets, list_views, string_views, nulls };

  Extent covered(Index row) const {
    if (!has_sizes_) return {offset(row), offset(row + 1)};
    const IndexArray sizes = wide_ ? IndexArray(static_cast<const std::int64_t*>(array_.buffers[2]))
                                   : static_cast<const std::int32_t*>(array_.buffers[2]);
    return {offset(row), checked_sum(where_, offset(row), sizes[array_.offset + row])};
  }

  /// A view has 16 bytes: the length, and then the string itself or its buffer and place. The last
  /// buffer has the sizes of those.
  Span<const std::byte> viewed_string(Index row) const {
    if (is_null(array_, row)) return {};
    const auto* const view =
        static_cast<const std::byte*>(array_.buffers[1]) + 16 * (array_.offset + row);
    const auto field = [&](int at) { return Index{load_unaligned<std::int32_t>(view + at)}; };
    const Index length = field(0), buffer = field(8), first = field(12);
    if (in_range(length, 13)) return {view + 4, length};
    const auto* const sizes =
        static_cast<const std::int64_t*>(array_.buffers[array_.n_buffers - 1]);
    if (length < 0 || first < 0 || !in_range(buffer, array_.n_buffers - 3) ||
        first + length > sizes[buffer]) {
      fail<OffsetError>(where_, ": the string of row ", row, " is outside its buffers");
    }
    return {static_cast<const std::byte*>(array_.buffers[2 + buffer]) + first, length};
  }

  void take_offsets(bool wide) {
    wide_ = wide;
    fixed_size_ = 0;
    if (size() == 0) return;  // and then there may be no buffer
    if (array_.buffers[1] == nullptr) fail<ShapeError>(where_, " has no offsets");
    offsets_ = static_cast<const std::byte*>(array_.buffers[1]) + array_.offset * (wide ? 8 : 4);
  }

  void take_values(const ArrowSchema& schema, const ArrowArray& array) {
    if (std::string_view(schema.format) ==
        "n") {  // which Arrow infers for a feature with no values
      kind_ = Kind::nulls;
      capacity_ = require_count(where_ + ": the length", array.length);
      return;
    }
    const auto type = find_dtype(&DTypeFacts::arrow, schema.format);
    if (!type) {
      fail<ShapeError>(where_, " has format '", schema.format, "', but must be numbers, lists of ",
                       "numbers, or strings");
    }
    check_arrow(where_, schema, array, 2, 0);
    type_ = *type;
    elements_ = &array;
    if (array.buffers[1] == nullptr) return;
    values_ = static_cast<const std::byte*>(array.buffers[1]) + array.offset * facts(type_).bytes;
    capacity_ = array.length;
  }

  /// Raw 64-bit ids keep their bits whatever their sign, as do bytes.
  template <class Value>
  bool is_same_bits() const {
    return type_ == dtype_of<Value> ||
           (std::integral<Value> && type_ <= DType::int64 && facts(type_).bytes == sizeof(Value) &&
            (sizeof(Value) == 1 || sizeof(Value) == 8));
  }

  void refuse_null_values(Index row) const {
    if (elements_ == nullptr || elements_->null_count == 0) return;
    for (Index i = bag(row).first; i < bag(row).last; ++i) {
      if (!is_null(*elements_, i)) continue;
      fail<ValueError>(where_, ": row ", row, " has a null at position ", i - offset(row),
                       "; only whole lists may be null");
    }
  }

  template <class Value>
  Value converted(Index row, const std::byte* from) const {
    if (is_same_bits<Value>()) return load_unaligned<Value>(from);
    if constexpr (std::integral<Value>) {
      const Index unused = 64 - 8 * facts(type_).bytes;
      std::uint64_t bits = 0;
      std::memcpy(&bits, from, to_size(facts(type_).bytes));
      const bool negative =
          static_cast<int>(type_) % 2 == 0 && static_cast<Index>(bits << unused) < 0;
      const Index value =
          negative ? static_cast<Index>(bits << unused) >> unused : static_cast<Index>(bits);
      if (static_cast<Index>(static_cast<Value>(value)) == value && negative == (value < 0) &&
          (!negative || std::is_signed_v<Value>)) {
        return static_cast<Value>(value);
      }
      fail<OverflowError>(where_, ": row ", row, " holds ",
                          negative ? std::to_string(value) : std::to_string(bits),
                          ", which does not fit in ", to_string(dtype_of<Value>));
    } else {
      using Wide = std::conditional_t<std::same_as<Value, double>, double, float>;
      const double value = type_ == DType::fp64   ? load_unaligned<double>(from)
                           : type_ == DType::fp32 ? load_unaligned<float>(from)
                                                  : static_cast<float>(load_unaligned<Half>(from));
      if (!overflows<Value>(value)) return static_cast<Wide>(value);
      fail<OverflowError>(where_, ": row ", row, " holds ", value, ", which does not fit in ",
                          to_string(dtype_of<Value>));
    }
  }

  std::string where_;
  const ArrowArray& array_;
  const ArrowArray* elements_ = nullptr;  // of a list, which have nulls of their own
  const std::byte* offsets_ = nullptr;
  bool wide_ = false;
  bool has_sizes_ = false;
  Kind kind_ = Kind::offsets;
  Index fixed_size_ = 1;
  const std::byte* values_ = nullptr;
  DType type_ = DType::uint8;
  Index capacity_ = 0;
};

}  // namespace jagged::detail
