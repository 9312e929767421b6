// JSON from files that may lie, through nlohmann's parser.
#pragma once

#include <jagged/io/arrays/array_file.hpp>

#include <nlohmann/json.hpp>

namespace jagged::detail {

using Json = nlohmann::json;

/// The parser takes any depth, and keeps the last of two equal keys in silence. So this refuses
/// the one, and counts keys for the other.
JAGGED_DEFERRED Index count_json_keys(const std::string& where, std::string_view text) {
  constexpr int max_depth = 16;
  Index keys = 0, depth = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      i += c == '\\' ? 1 : 0;
      continue;
    }
    keys += c == ':' ? 1 : 0;
    depth += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? -1 : 0;
    if (depth > max_depth) fail<ParseError>(where, ": its JSON nests deeper than ", max_depth);
  }
  return keys;
}

JAGGED_DEFERRED Index count_json_keys(const Json& value) {
  if (!value.is_structured()) return 0;
  auto keys = static_cast<Index>(value.is_object() ? value.size() : 0);
  for (const Json& child : value) keys += count_json_keys(child);
  return keys;
}

JAGGED_DEFERRED Json parse_json(const std::string& where, std::string_view text) try {
  const Index keys = count_json_keys(where, text);
  Json value = Json::parse(text);
  if (count_json_keys(value) != keys) fail<ParseError>(where, ": its JSON has a name twice");
  return value;
} catch (const Json::exception& error) {
  fail<ParseError>(where, ": its JSON is malformed: ", excerpt(error.what()));
}

JAGGED_DEFERRED std::string json_text(const std::string& where, const Json& value) try {
  return value.dump();
} catch (const Json::exception&) {
  fail<ShapeError>(where, ": a name or a piece of metadata is not UTF-8");
}

/// A value, whose accessors say where it is if it is not what they want.
JAGGED_DEFERRED class JsonField {
 public:
  JsonField(const Json& value, std::string where) : value_(value), where_(std::move(where)) {}

  const std::string& where() const { return where_; }

  bool has(const std::string& key) const {
    return value_.is_object() && value_.contains(key) && !value_[key].is_null();
  }

  JsonField operator[](const std::string& key) const {
    require(value_.is_object(), "an object");
    if (!has(key)) fail<ParseError>(where_, ": it lacks '", key, "'");
    return {value_[key], message(where_, ": ", key)};
  }

  /// In a file that people edit, a misspelt key must not pass for one that was left out.
  void allow_only(const Keys& keys) const {
    require(value_.is_object(), "an object");
    for (auto item = value_.begin(); item != value_.end(); ++item) {
      if (keys.contains(item.key())) continue;
      fail<ParseError>(where_, ": ", excerpt(item.key()), " is none of ", keys.summary());
    }
  }

  std::vector<JsonField> items() const {
    require(value_.is_array(), "a list");
    std::vector<JsonField> all;
    for (const Json& item : value_) all.emplace_back(item, message(where_, "[", all.size(), "]"));
    return all;
  }

  Index size(Index most = INT64_MAX) const {
    if (!value_.is_number_unsigned() || value_.get<std::uint64_t>() > to_size(most)) {
      refuse(message("a whole number from 0 to ", most));
    }
    return value_.get<Index>();
  }

  /// `least` to `most` of them.
  std::vector<Index> sizes(Index least, Index most) const {
    require(value_.is_array() && in_range(std::ssize(value_) - least, most - least + 1),
            least == most ? message("a list of ", most) : message("a list of at most ", most));
    std::vector<Index> all;
    for (const JsonField& item : items()) all.push_back(item.size());
    return all;
  }

  std::uint64_t bits() const {
    require(value_.is_number_unsigned(), "a whole number from 0 to 2^64");
    return value_.get<std::uint64_t>();
  }

  float real() const {
    require(value_.is_number() && std::abs(value_.get<double>()) <= 0x1.fffffep127, "a float");
    return value_.get<float>();
  }

  bool flag() const {
    require(value_.is_boolean(), "true or false");
    return value_.get<bool>();
  }

  const std::string& text() const {
    require(value_.is_string(), "a string");
    return value_.get_ref<const std::string&>();
  }

  Metadata strings() const {
    require(value_.is_object(), "an object");
    Metadata all;
    for (auto item = value_.begin(); item != value_.end(); ++item) {
      all[item.key()] = JsonField(*item, message(where_, ": ", excerpt(item.key()))).text();
    }
    return all;
  }

  /// The enumerator at the position of this string among `names`.
  template <class Enum, std::size_t Count>
  Enum choice(const char* const (&names)[Count]) const {
    std::string all;
    for (std::size_t i = 0; i < Count; ++i) {
      if (text() == names[i]) return static_cast<Enum>(i);
      all += message(i > 0 ? ", " : "one of ", names[i]);
    }
    refuse(all);
  }

 private:
  void require(bool good, std::string_view expected) const {
    if (!good) refuse(expected);
  }

  [[noreturn]] void refuse(std::string_view expected) const {
    fail<ParseError>(where_, ": it is ", excerpt(value_.dump()), ", but must be ", expected);
  }

  const Json& value_;
  std::string where_;
};

}  // namespace jagged::detail
