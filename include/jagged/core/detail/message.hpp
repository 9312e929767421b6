// Text put together from strings and numbers, for errors.
#pragma once

#include <cstdio>

#include <jagged/core/config.hpp>

namespace jagged::detail {

/// Text or a number, in two words. A message only lists its parts, so it is quick to compile.
struct MessagePart {
  static constexpr Index c_string = -1, signed_number = -2, unsigned_number = -3, real_number = -4;

  MessagePart(const char* part) : text(part), size_or_kind(c_string) {}
  MessagePart(std::string_view part) : text(part.data()), size_or_kind(std::ssize(part)) {}
  MessagePart(const std::string& part) : MessagePart(std::string_view(part)) {}
  MessagePart(std::signed_integral auto part) : whole(part), size_or_kind(signed_number) {}
  MessagePart(std::unsigned_integral auto part)
      : whole(static_cast<long long>(part)), size_or_kind(unsigned_number) {}
  MessagePart(std::floating_point auto part)
      : real(static_cast<double>(part)), size_or_kind(real_number) {}

  union {
    const char* text;
    long long whole;
    double real;
  };
  Index size_or_kind;
};

using MessageParts = std::initializer_list<MessagePart>;

JAGGED_SET_UP void append(std::string& all, MessageParts parts) {
  for (const MessagePart& part : parts) {
    const Index kind = part.size_or_kind;
    char digits[32];
    if (kind == MessagePart::real_number) std::snprintf(digits, sizeof digits, "%g", part.real);
    if (kind == MessagePart::signed_number)
      std::snprintf(digits, sizeof digits, "%lld", part.whole);
    if (kind == MessagePart::unsigned_number) {
      std::snprintf(digits, sizeof digits, "%llu", static_cast<unsigned long long>(part.whole));
    }
    const char* const text = kind >= MessagePart::c_string ? part.text : digits;
    all += kind >= 0 ? std::string_view(text, to_size(kind)) : std::string_view(text);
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
