// Text put together from strings and numbers, for errors.
#pragma once

#include <cstdio>

#include <jagged/core/config.hpp>

namespace jagged::detail {

/// Text or a number. A message only lists its parts, so it is quick to compile.
struct MessagePart {
  enum class Kind : std::uint8_t { c_string, view, signed_number, unsigned_number, real_number };

  MessagePart(const char* part) : kind(Kind::c_string), text(part) {}
  MessagePart(std::string_view part) : kind(Kind::view), view(part) {}
  MessagePart(const std::string& part) : MessagePart(std::string_view(part)) {}
  MessagePart(std::signed_integral auto part) : kind(Kind::signed_number), whole(part) {}
  MessagePart(std::unsigned_integral auto part) : kind(Kind::unsigned_number), count(part) {}
  MessagePart(std::floating_point auto part)
      : kind(Kind::real_number), real(static_cast<double>(part)) {}

  Kind kind;
  union {
    const char* text;
    std::string_view view;
    long long whole;
    unsigned long long count;
    double real;
  };
};

using MessageParts = std::initializer_list<MessagePart>;

JAGGED_SET_UP void append(std::string& all, MessageParts parts) {
  using Kind = MessagePart::Kind;
  for (const MessagePart& part : parts) {
    char digits[32];
    if (part.kind == Kind::real_number) std::snprintf(digits, sizeof digits, "%g", part.real);
    if (part.kind == Kind::signed_number) std::snprintf(digits, sizeof digits, "%lld", part.whole);
    if (part.kind == Kind::unsigned_number)
      std::snprintf(digits, sizeof digits, "%llu", part.count);
    all += part.kind == Kind::view
               ? part.view
               : std::string_view(part.kind == Kind::c_string ? part.text : digits);
  }
}

JAGGED_SET_UP std::string join(MessageParts parts) {
  std::string all;
  append(all, parts);
  return all;
}

std::string message(const auto&... parts) { return join({parts...}); }

/// The bytes of the UTF-8 character with which `text` begins, or 0 if it is malformed.
inline std::size_t utf8_length(std::string_view text) {
  const auto lead = static_cast<std::uint8_t>(text.front());
  if (lead < 0x80) return 1;
  const auto size = to_size(std::countl_one(lead));
  if (size < 2 || size > 4 || size > text.size()) return 0;
  int code = lead & (0x7f >> size);
  for (std::size_t i = 1; i < size; ++i) {
    if ((text[i] & 0xc0) != 0x80) return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  const int least = size == 2 ? 0x80 : size == 3 ? 0x800 : 0x10000;
  return code < least || code > 0x10ffff || code >> 11 == 0xd800 >> 11 ? 0 : size;
}

/// Text that stays on its line, and that a terminal only shows: control characters, and bytes that
/// are not UTF-8, become `\xNN`.
JAGGED_SET_UP std::string printable(std::string_view text, bool only_ascii = false) {
  std::string shown;
  while (!text.empty()) {
    const auto byte = static_cast<std::uint8_t>(text.front());
    const std::size_t size = only_ascii && byte >= 0x80 ? 0 : utf8_length(text);
    const bool plain =
        size > 0 && byte >= ' ' && byte != 0x7f && (byte != 0xc2 || (text[1] & 0x60) != 0);
    const char escape[] = {'\\', 'x', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    append(shown, {plain ? text.substr(0, size) : std::string_view(escape, sizeof escape)});
    text.remove_prefix(plain ? size : 1);
  }
  return shown;
}

/// Adds the text with which a kernel begins its errors, and the NUL that ends it.
JAGGED_SET_UP void add_label(std::string& labels, MessageParts parts) {
  append(labels, {printable(join(parts)), std::string_view("\0", 1)});
}

/// Text from a file, fit for a message: quoted, short, and printable.
JAGGED_SET_UP std::string excerpt(std::string_view text, std::size_t most = 200) {
  return message("'", printable(text.substr(0, most), /*only_ascii=*/true),
                 text.size() > most ? "...'" : "'");
}

}  // namespace jagged::detail
