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

/// Text from a file, fit for a message: quoted, short, and printable.
JAGGED_SET_UP std::string excerpt(std::string_view text, std::size_t most = 200) {
  std::string shown = "'";
  for (const char c : text.substr(0, most)) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte >= ' ' && byte <= '~') {
      shown += c;
    } else {
      shown += {'\\', 'x', "0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
    }
  }
  return shown += text.size() > most ? "...'" : "'";
}

}  // namespace jagged::detail
