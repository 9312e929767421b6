// The names of a keyed tensor.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <jagged/core/list.hpp>

namespace jagged {

/// An immutable list of names. Copies and slices share it, so a server can make it once and put
/// it in every batch for free. Keys are positional and may repeat.
class Keys {
 public:
  using value_type = std::string;

  Keys() = default;
  Keys(std::initializer_list<std::string> names) : Keys(std::vector<std::string>(names)) {}
  Keys(std::vector<std::string> names)
      : table_(std::make_shared<const Table>(std::move(names))), names_(table_->names) {}

  Index size() const { return names_.size(); }
  bool empty() const { return names_.empty(); }
  const std::string& operator[](Index position) const { return names_[position]; }
  const std::string* begin() const { return names_.begin(); }
  const std::string* end() const { return names_.end(); }

  bool contains(std::string_view name) const { return find(name).first >= 0; }

  /// The position of `name`, in constant time unless it repeats.
  /// @throws KeyError if it is missing or repeated.
  Index position(std::string_view name) const {
    const auto [first, second] = find(name);
    if (first < 0) detail::fail<KeyError>("no key '", name, "' among ", summary());
    if (second >= 0) {
      detail::fail<KeyError>("key '", name, "' is at positions ", first, " and ", second,
                             "; ask for one of them by position");
    }
    return first;
  }

  Keys slice(Index first, Index count) const {
    detail::require_slice("Keys", first, count, size());
    Keys part = *this;
    part.names_ = names_.subspan(first, count);
    return part;
  }

  /// The first few names, for messages.
  std::string summary() const {
    constexpr Index shown = 8;
    std::string text = "[";
    for (Index i = 0; i < detail::lesser(size(), shown); ++i) {
      text += detail::message(i > 0 ? ", '" : "'", names_[i], "'");
    }
    return text + (size() > shown ? detail::message(", and ", size() - shown, " more]") : "]");
  }

  friend bool operator==(const Keys& a, const Keys& b) {
    return a.size() == b.size() &&
           (a.begin() == b.begin() || std::equal(a.begin(), a.end(), b.begin()));
  }

 private:
  // A hash table chained through `next`, in rising order of position.
  struct Table {
    explicit Table(std::vector<std::string> all)
        : names(std::move(all)), heads(std::bit_ceil(names.size()), none), next(names.size()) {
      for (std::size_t i = names.size(); i-- > 0;) {
        next[i] = std::exchange(heads[bucket(names[i])], i);
      }
    }

    std::size_t bucket(std::string_view name) const {
      return std::hash<std::string_view>{}(name) & (heads.size() - 1);
    }

    static constexpr std::size_t none = ~std::size_t{0};
    std::vector<std::string> names;
    std::vector<std::size_t> heads;
    std::vector<std::size_t> next;
  };

  /// The first two positions of `name`, or -1 for each that there is not.
  std::pair<Index, Index> find(std::string_view name) const {
    if (empty()) return {-1, -1};
    Index first = -1;
    for (auto i = table_->heads[table_->bucket(name)]; i != Table::none; i = table_->next[i]) {
      const Index position = &table_->names[i] - begin();
      if (!detail::in_range(position, size()) || names_[position] != name) continue;
      if (first >= 0) return {first, position};
      first = position;
    }
    return {first, -1};
  }

  std::shared_ptr<const Table> table_;
  Span<const std::string> names_;
};

}  // namespace jagged
