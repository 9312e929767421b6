// The header of a .npy file: a Python dictionary with three keys.
#pragma once

#include <charconv>

#include <jagged/io/arrays/array_file.hpp>

namespace jagged::detail {

inline constexpr std::string_view npy_magic = "\x93NUMPY";
inline constexpr Index max_npy_header_bytes = 1 << 16;

class NpyHeader {
 public:
  NpyHeader(const std::string& where, std::string_view text) : where_(where), rest_(text) {
    expect("{");
    while (!accept("}")) {
      read_entry();
      if (!accept(",") && !rest_.starts_with('}')) refuse("',' or '}'");
    }
    if (!accept("") || !rest_.empty()) refuse("its end");
    if (!descr_ || !fortran_order_ || !shape_) {
      fail<ParseError>(where_, ": the header lacks 'descr', 'fortran_order' or 'shape'");
    }
  }

  DType dtype() const {
    const std::string_view descr = *descr_;
    const bool ordered = descr.find_first_of("<>|=") == 0;
    const auto type = find_dtype(&DTypeFacts::npy, descr.substr(ordered ? 1 : 0));
    if (!type) fail<ParseError>(where_, ": its element type ", excerpt(descr), " is not supported");
    return *type;
  }

  const Shape& shape() const { return *shape_; }
  bool is_big_endian() const { return descr_->starts_with('>') && facts(dtype()).bytes > 1; }

  /// Both orders are the same if only one size is above 1.
  bool is_column_major() const {
    Index long_axes = 0;
    for (const Index size : *shape_) long_axes += size > 1 ? 1 : 0;
    return *fortran_order_ && long_axes > 1;
  }

 private:
  void read_entry() {
    const std::string_view key = read_string();
    expect(":");
    if (key == "descr" && !descr_) {
      if (accept("[")) fail<ParseError>(where_, ": structured element types are not supported");
      descr_ = read_string();
    } else if (key == "fortran_order" && !fortran_order_) {
      fortran_order_ = accept("True");
      if (!*fortran_order_) expect("False");
    } else if (key == "shape" && !shape_) {
      read_shape(shape_.emplace());
    } else {
      fail<ParseError>(where_, ": the header has an unknown or repeated key ", excerpt(key));
    }
  }

  void read_shape(Shape& shape) {
    expect("(");
    while (!accept(")")) {
      if (std::ssize(shape) == max_dimensions) {
        fail<ParseError>(where_, ": it has more than ", max_dimensions, " dimensions");
      }
      const auto [end, error] =
          std::from_chars(rest_.data(), rest_.data() + rest_.size(), shape.emplace_back());
      if (error != std::errc()) refuse("a size below 2^63");
      rest_.remove_prefix(to_size(end - rest_.data()));
      accept("L");  // Python 2
      if (!accept(",") && !rest_.starts_with(')')) refuse("',' or ')'");
    }
  }

  std::string_view read_string() {
    const char quote = accept("'") ? '\'' : accept("\"") ? '"' : '\0';
    const std::size_t end = rest_.find(quote);
    if (quote == '\0' || end == std::string_view::npos) refuse("a string");
    const std::string_view text = rest_.substr(0, end);
    rest_.remove_prefix(end + 1);
    return text;
  }

  bool accept(std::string_view token) {
    rest_.remove_prefix(lesser(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
    if (!rest_.starts_with(token)) return false;
    rest_.remove_prefix(token.size());
    return true;
  }

  void expect(std::string_view token) {
    if (!accept(token)) refuse(excerpt(token));
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail<ParseError>(where_, ": the header is malformed: expected ", expected, " at ",
                     excerpt(rest_.substr(0, 24)));
  }

  const std::string& where_;
  std::string_view rest_;
  std::optional<std::string_view> descr_;
  std::optional<bool> fortran_order_;
  std::optional<Shape> shape_;
};

/// All that comes before the elements, in version 1. With one or two sizes it is always 128 bytes.
inline std::string npy_preamble(const std::string& where, DType type, const Shape& shape) {
  if (facts(type).npy.empty()) {
    fail<ShapeError>(where, ": NumPy has no ", to_string(type), "; use safetensors");
  }
  std::string text = message(npy_magic, std::string_view("\1\0\x76\0", 4), "{'descr': '",
                             facts(type).bytes == 1 ? "|" : "<", facts(type).npy,
                             "', 'fortran_order': False, 'shape': (", shape[0],
                             shape.size() == 1 ? "," : message(", ", shape[1]), "), }");
  text.resize(127, ' ');
  return text + '\n';
}

}  // namespace jagged::detail
