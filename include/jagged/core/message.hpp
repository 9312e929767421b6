// Text put together from strings and numbers, for errors.
#pragma once

#include <concepts>
#include <cstdint>
#include <cstdio>
#include <initializer_list>
#include <string>
#include <string_view>
#include <type_traits>

#include <jagged/core/config.hpp>

namespace jagged::detail {

/// Text or a number. Each message only lists its parts, so that there is little to compile for it.
class MessagePart {
 public:
  MessagePart(std::string_view text) : text_(text.data()), bits_(text.size()) {}
  MessagePart(const char* text) : text_(text), kind_(Kind::c_string) {}
  MessagePart(std::signed_integral auto number)
      : bits_(static_cast<std::uint64_t>(Index{number})), kind_(Kind::signed_number) {}
  MessagePart(std::unsigned_integral auto number) : bits_(number), kind_(Kind::unsigned_number) {}
  MessagePart(std::floating_point auto number)
      : real_(static_cast<double>(number)), kind_(Kind::real) {}
  template <class Text>
    requires std::is_class_v<Text> && std::convertible_to<const Text&, std::string_view>
  MessagePart(const Text& text) : MessagePart(std::string_view(text)) {}

  __attribute__((noinline)) static std::string join(std::initializer_list<MessagePart> parts) {
    std::string all;
    for (const MessagePart& part : parts) {
      char digits[32];
      if (part.kind_ == Kind::text) {
        all += std::string_view(part.text_, part.bits_);
      } else {
        all += part.kind_ == Kind::c_string ? part.text_ : part.print(digits);
      }
    }
    return all;
  }

 private:
  enum class Kind : std::uint8_t { text, c_string, signed_number, unsigned_number, real };

  const char* print(char (&digits)[32]) const {
    if (kind_ == Kind::real) {
      std::snprintf(digits, sizeof digits, "%g", real_);
    } else if (kind_ == Kind::signed_number) {
      std::snprintf(digits, sizeof digits, "%lld", static_cast<long long>(bits_));
    } else {
      std::snprintf(digits, sizeof digits, "%llu", static_cast<unsigned long long>(bits_));
    }
    return digits;
  }

  const char* text_ = nullptr;
  std::uint64_t bits_ = 0;
  double real_ = 0;
  Kind kind_ = Kind::text;
};

template <class... Parts>
std::string message(const Parts&... parts) {
  return MessagePart::join({parts...});
}

}  // namespace jagged::detail
