// The cells of a delimited line, and the numbers in them.
#pragma once

#include <array>

#include <jagged/core/error.hpp>

namespace jagged::detail {

inline bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// Strips spaces, no-break spaces, and tabs that are not the delimiter.
JAGGED_DEFERRED std::string_view trim(std::string_view text) {
  constexpr std::string_view no_break_space = "\xc2\xa0";
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    if (text.starts_with(' ') || text.starts_with('\t')) text.remove_prefix(1);
    if (text.ends_with(' ') || text.ends_with('\t')) text.remove_suffix(1);
    if (text.starts_with(no_break_space)) text.remove_prefix(2);
    if (text.ends_with(no_break_space)) text.remove_suffix(2);
  }
  return text;
}

/// A cell without its padding and quotes. An unmatched quote stays, so the cell is no number.
JAGGED_DEFERRED std::string_view bare(std::string_view cell) {
  cell = trim(cell);
  const bool quoted = cell.size() >= 2 && (cell.front() == '"' || cell.front() == '\'') &&
                      cell.back() == cell.front();
  return quoted ? trim(cell.substr(1, cell.size() - 2)) : cell;
}

/// Cuts `line` at each delimiter that is not inside double quotes.
JAGGED_DEFERRED void split_cells(std::string_view line, char delimiter,
                                 std::vector<std::string_view>& cells) {
  cells.clear();
  std::size_t start = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < line.size(); ++i) {
    if (line[i] == '"') quoted = !quoted && line.find('"', i + 1) != line.npos;
    if (line[i] != delimiter || quoted) continue;
    cells.push_back(bare(line.substr(start, i - start)));
    start = i + 1;
  }
  cells.push_back(bare(line.substr(start)));
}

/// Exactly eight hexadecimal digits, all handled at once as the bytes of one word.
inline std::optional<std::uint32_t> parse_eight_hex(const char* text) {
  constexpr std::uint64_t each = 0x0101010101010101;
  std::uint64_t word = 0;
  std::memcpy(&word, text, sizeof word);
  if constexpr (std::endian::native == std::endian::little) word = __builtin_bswap64(word);
  // Sets the top bit of each ASCII byte from `low` to `high`.
  const auto between = [](std::uint64_t bytes, std::uint64_t low, std::uint64_t high) {
    return (bytes + (0x80 - low) * each) & ~(bytes + (0x7f - high) * each);
  };
  const std::uint64_t letters = between(word | 0x20 * each, 'a', 'f');
  if (((between(word, '0', '9') | letters) & ~word & 0x80 * each) != 0x80 * each)
    return std::nullopt;
  word = (word & 0x0f * each) + (letters >> 7 & each) * 9;
  word = (word | word >> 4) & 0x00ff00ff00ff00ff;
  word = (word | word >> 8) & 0x0000ffff0000ffff;
  return static_cast<std::uint32_t>(word | word >> 16);
}

struct LeadingDigits {
  int count;
  std::int64_t value;
};

/// The decimal digits with which eight bytes begin, with no branch on how many they are.
inline LeadingDigits parse_leading_digits(const char* text) {
  constexpr std::uint64_t each = 0x0101010101010101;
  std::uint64_t word = 0;
  std::memcpy(&word, text, sizeof word);
  if constexpr (std::endian::native == std::endian::big) word = __builtin_bswap64(word);
  word ^= '0' * each;
  // A byte carries into the next only if it is no digit itself.
  const int count = std::countr_zero((word | (word + (0x80 - 10) * each)) & 0x80 * each) / 8;
  word = word << (32 - 4 * count) << (32 - 4 * count);
  word = (word * 10 + (word >> 8)) & 0x00ff00ff00ff00ff;
  word = (word * 100 + (word >> 16)) & 0x0000ffff0000ffff;
  return {count, static_cast<std::uint32_t>(word * 10'000 + (word >> 32))};
}

/// One to eight hexadecimal digits.
JAGGED_DEFERRED std::optional<std::uint32_t> parse_hex(std::string_view text) {
  std::array<char, 8> padded{'0', '0', '0', '0', '0', '0', '0', '0'};
  if (text.empty() || text.size() > padded.size()) return std::nullopt;
  text.copy(&padded[padded.size() - text.size()], text.size());
  return parse_eight_hex(padded.data());
}

/// A number as a spreadsheet shows it, with an ASCII sign and without the marks between its groups
/// of thousands. A single point or comma with nothing after its group stays, as it may begin
/// decimals.
JAGGED_DEFERRED std::string ungrouped(std::string_view shown) {
  std::string text(shown);
  for (const auto& [from, to] :
       std::initializer_list<std::pair<std::string_view, const char*>>{{"\xe2\x88\x92", "-"},
                                                                       {"\xc2\xa0", " "},
                                                                       {"\xe2\x80\xaf", " "},
                                                                       {"\xe2\x80\x89", " "},
                                                                       {"\xa0", " "},
                                                                       {"\xe2\x80\x99", "'"}}) {
    for (auto at = text.find(from); at != text.npos; at = text.find(from, at))
      text.replace(at, from.size(), to);
  }
  const auto end_of_digits = [&](std::size_t at) {
    return lesser(text.find_first_not_of("0123456789", at), text.size());
  };
  const std::size_t first = text.starts_with('-') || text.starts_with('+') ? 1 : 0;
  const std::size_t lead = end_of_digits(first);
  if (lead == first || lead > first + 3 || lead == text.size() || text[first] == '0') return text;
  const char mark = text[lead];
  std::string digits = text.substr(0, lead);
  std::size_t at = lead;
  for (; at < text.size() && text[at] == mark && end_of_digits(at + 1) == at + 4; at += 4)
    digits.append(text, at + 1, 3);
  const bool decimals =
      at < text.size() && text[at] != mark && (text[at] == '.' || text[at] == ',');
  const bool groups =
      mark == ' ' || mark == '\'' || ((mark == '.' || mark == ',') && (decimals || at > lead + 4));
  return groups && (at == text.size() || decimals) ? digits + text.substr(at) : text;
}

struct ParsedInteger {
  std::int64_t value = 0;
  const char* problem = nullptr;  // completes "'text' ..."
};

/// An integer as programs write one: `-3`, `+3`, `260.0`, `1e+05`. Unless cells end at commas, the
/// decimal mark may be one, and so either mark could instead group thousands.
JAGGED_DEFERRED ParsedInteger parse_integer(std::string_view shown, bool comma_delimited) {
  const std::string plain = ungrouped(shown);
  std::string_view text = plain;
  constexpr ParsedInteger malformed{0, "is not an integer"};
  constexpr ParsedInteger too_large{0, "has more than 18 digits"};
  const auto take = [&](std::string_view any_of) {
    if (text.empty() || any_of.find(text.front()) == any_of.npos) return '\0';
    const char taken = text.front();
    text.remove_prefix(1);
    return taken;
  };
  const auto take_digits = [&] {
    const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
    text.remove_prefix(digits.size());
    return digits;
  };

  const bool negative = take("+-") == '-';
  const std::string_view whole = take_digits();
  const char mark = take(".,");
  const std::string_view fraction = take_digits();
  if (whole.empty()) return malformed;
  if (text.empty() && fraction.size() == 3 && whole.size() <= 3 && whole.front() != '0' &&
      !(comma_delimited && mark == '.')) {
    return {0, "is ambiguous: its mark may group thousands or begin decimals; write plain digits"};
  }

  Index exponent = 0;
  if (take("eE") != '\0') {
    const char sign = take("+-");  // required, or a misplaced id such as 12345e03 would pass
    const std::string_view digits = take_digits();
    if (sign == '\0' || digits.empty() || digits.size() > 3) return malformed;
    for (const char c : digits) exponent = exponent * 10 + (sign == '-' ? '0' - c : c - '0');
  }
  if (!text.empty()) return malformed;

  std::int64_t value = 0;
  const Index point = std::ssize(whole) + exponent;
  for (Index i = 0; i < greater<Index>(point, std::ssize(whole) + std::ssize(fraction)); ++i) {
    const std::size_t at = to_size(i);
    const char c = at < whole.size()                     ? whole[at]
                   : at - whole.size() < fraction.size() ? fraction[at - whole.size()]
                                                         : '0';
    if (i >= point) {
      if (c != '0') return malformed;
    } else if (value >= 100'000'000'000'000'000) {
      return too_large;
    } else {
      value = value * 10 + (c - '0');
    }
  }
  return {negative ? -value : value};
}

}  // namespace jagged::detail
