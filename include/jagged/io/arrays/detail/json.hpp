// JSON from files that may lie, through nlohmann's parser.
#pragma once

#include <jagged/io/arrays/array_file.hpp>

#include <nlohmann/json.hpp>

namespace jagged::detail {

using Json = nlohmann::json;

/// A parsed text. The library's own tree would take any depth, keep the last of two equal keys in
/// silence, and end the program if the heap failed while it was freed.
JAGGED_DEFERRED class JsonDocument {
 public:
  JsonDocument(const std::string& where, std::string_view text) {
    Builder builder{where, tree_.root};
    Json::sax_parse(text, &builder);
  }

  const Json& root() const { return tree_.root; }

 private:
  struct Tree {
    Json root;
    ~Tree() { dismantle(root); }  // NOLINT(bugprone-exception-escape): it only frees

    /// Only an empty list or object is freed without an allocation.
    static void dismantle(Json& value) {
      if (!value.is_structured()) return;
      for (Json& child : value) dismantle(child);
      value.clear();
    }
  };

  struct Builder {
    static constexpr std::size_t max_depth = 16;
    const std::string& where;
    Json& root;
    Json* member = &root;  // that the next value is, unless it is in a list
    std::vector<Json*> open = {};

    Json& add(Json value) {
      Json& place =
          !open.empty() && open.back()->is_array() ? open.back()->emplace_back() : *member;
      return place = std::move(value);
    }
    bool begin(Json empty) {
      if (open.size() == max_depth)
        fail<ParseError>(where, ": its JSON nests deeper than ", max_depth);
      return open.push_back(&add(std::move(empty))), true;
    }
    bool key(const std::string& name) {
      if (open.back()->contains(name))
        fail<ParseError>(where, ": its JSON has a name twice: ", excerpt(name));
      return member = &(*open.back())[name], true;
    }
    bool null() { return add(nullptr), true; }
    bool boolean(bool value) { return add(value), true; }
    bool number_integer(std::int64_t value) { return add(value), true; }
    bool number_unsigned(std::uint64_t value) { return add(value), true; }
    bool number_float(double value, const std::string& /*text*/) { return add(value), true; }
    bool string(std::string& value) { return add(std::move(value)), true; }
    static bool binary(Json::binary_t& /*value*/) { return false; }
    bool start_object(std::size_t /*size*/) { return begin(Json::object()); }
    bool start_array(std::size_t /*size*/) { return begin(Json::array()); }
    bool end_object() { return open.pop_back(), true; }
    bool end_array() { return open.pop_back(), true; }
    bool parse_error(std::size_t /*at*/, const std::string& /*token*/,
                     const std::exception& error) const {
      fail<ParseError>(where, ": its JSON is malformed: ", excerpt(error.what()));
    }
  };

  Tree tree_;
};

// JSON is written as text, with no tree to free.

JAGGED_DEFERRED std::string json_string(const std::string& where, const std::string& text) try {
  return Json(text).dump();
} catch (const Json::exception&) {
  fail<ShapeError>(where, ": the name or metadata ", excerpt(text), " is not UTF-8");
}

/// Of a number or a flag, or of nothing.
std::string json_text(const auto& value) {
  if constexpr (requires { value.has_value(); }) {
    return value ? json_text(*value) : "null";
  } else {
    return Json(value).dump();
  }
}

std::string json_list(const auto& items, const auto& text_of_item) {
  std::string text = "[";
  for (const auto& item : items) append(text, {text.size() > 1 ? "," : "", text_of_item(item)});
  return text + "]";
}

inline std::string json_list(List<Index> numbers) {
  return json_list(numbers, [](Index number) { return number; });
}

struct JsonMember {
  const char* name;   // which needs no escapes
  MessagePart value;  // as JSON
};

JAGGED_DEFERRED std::string json_object(std::initializer_list<JsonMember> members) {
  std::string text = "{";
  for (const auto& [name, value] : members)
    append(text, {text.size() > 1 ? ",\"" : "\"", name, "\":", value});
  return text + "}";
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

  Index integer() const {
    const bool fits = !value_.is_number_unsigned() || value_.get<std::uint64_t>() <= INT64_MAX;
    require(value_.is_number_integer() && fits, "a whole number of 64 bits");
    return value_.get<Index>();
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
