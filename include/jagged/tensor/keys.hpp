// The names of a keyed tensor.
#pragma once

#include <jagged/core/buffer.hpp>
#include <jagged/tensor/detail/memo.hpp>

namespace jagged {

namespace detail {

/// A hash table chained through `next`, in rising order of position.
struct NameTable {
  std::vector<std::string> names;
  int generation = 0;  // how many operators made it of a user's list
  mutable Memo memo = {};
  Buffer<Index> heads = {};  // each is a position, or -1
  Buffer<Index> next = {};

  Index bucket(std::string_view name) const {
    const std::size_t hash = std::hash<std::string_view>()(name);
    return static_cast<Index>(hash & to_size(heads.size() - 1));
  }
};

/// Up to `room` names, on their way to being Keys.
JAGGED_DEFERRED class NameList {
 public:
  JAGGED_NOINLINE explicit NameList(Index room, int generation = 0)
      : table_(new NameTable{std::vector<std::string>(to_size(room)), generation}) {}
  explicit NameList(std::vector<std::string>&& names)
      : table_(new NameTable{std::move(names)}), size_(std::ssize(table_->names)) {}

  /// Adds one name, made of parts as a message is.
  JAGGED_NOINLINE void add(MessageParts parts) { append(table_->names[to_size(size_++)], parts); }

  JAGGED_NOINLINE Shared<const NameTable> finish() {
    NameTable& table = *table_;
    table.heads = host_table<Index>(static_cast<Index>(std::bit_ceil(to_size(size_))));
    table.next = host_table<Index>(size_);
    for (Index& head : table.heads) head = -1;
    for (Index i = size_; i-- > 0;) {
      table.next[i] = std::exchange(table.heads[table.bucket(table.names[to_size(i)])], i);
    }
    return std::move(table_);
  }

 private:
  Shared<NameTable> table_;
  Index size_ = 0;
};

JAGGED_SET_UP Shared<const NameTable> copy_names(Span<const std::string> names) {
  NameList<> copies(names.size());
  for (const std::string& name : names) copies.add({name});
  return copies.finish();
}

JAGGED_SET_UP std::string summarize_names(Span<const std::string> names) {
  constexpr Index shown = 8;
  std::string text = "[";
  for (Index i = 0; i < lesser(names.size(), shown); ++i)
    append(text, {i > 0 ? ", '" : "'", names[i], "'"});
  if (names.size() > shown) append(text, {", and ", names.size() - shown, " more"});
  append(text, {"]"});
  return text;
}

}  // namespace detail

/// An immutable list of names. Copies and slices share it, so a server can make it once and put
/// it in every batch for free. Keys are positional and may repeat.
class Keys {
 public:
  using value_type = std::string;

  Keys() = default;
  Keys(std::initializer_list<std::string> names)
      : Keys(detail::copy_names({names.begin(), names.size()})) {}
  Keys(const std::vector<std::string>& names) : Keys(detail::copy_names(names)) {}
  Keys(std::vector<std::string>&& names) : Keys(detail::NameList<>(std::move(names)).finish()) {}
  template <class Table>
  Keys(detail::Shared<Table>&& table)
      : parts_(std::move(table)), names_(parts_->names.data(), parts_->next.size()) {}

  /// The number of names, which is 0 if it is `empty()`.
  Index size() const { return names_.size(); }
  bool empty() const { return names_.empty(); }
  /// @pre `0 <= position < size()`.
  const std::string& operator[](Index position) const { return names_[position]; }
  const std::string* begin() const { return names_.begin(); }
  const std::string* end() const { return names_.end(); }

  /// Whether any key has that name.
  bool contains(std::string_view name) const { return find(name).first >= 0; }

  /// The first position of `name`, or -1.
  Index first_position(std::string_view name) const { return find(name).first; }

  /// The position of `name`, in constant time unless it repeats.
  /// @throws KeyError if it is missing or repeated.
  JAGGED_NOINLINE Index position(std::string_view name) const {
    const auto [first, second] = find(name);
    if (first < 0) detail::fail<KeyError>("no key '", name, "' among ", summary());
    if (second >= 0) {
      detail::fail<KeyError>("key '", name, "' is at positions ", first, " and ", second,
                             "; ask for one of them by position");
    }
    return first;
  }

  /// `count` names from `first`, which share this one's storage.
  Keys slice(Index first, Index count) const {
    detail::require_slice("Keys", first, count, size());
    Keys part = *this;
    part.names_ = names_.subspan(first, count);
    return part;
  }

  /// The first few names, for messages.
  std::string summary() const { return detail::summarize_names(names_); }

  friend bool operator==(const Keys& a, const Keys& b) {
    return (a.size() == b.size() && a.begin() == b.begin()) ||
           detail::same_elements(a.names_, b.names_);
  }

 private:
  friend struct detail::Access;

  /// The first two positions of `name`, each -1 if there is none.
  JAGGED_NOINLINE std::pair<Index, Index> find(std::string_view name) const {
    std::pair<Index, Index> found{-1, -1};
    if (empty()) return found;
    const Index skipped = begin() - parts_->names.data();
    for (Index i = parts_->heads[parts_->bucket(name)]; i >= 0 && found.second < 0;
         i = parts_->next[i]) {
      if (!detail::in_range(i - skipped, size()) || names_[i - skipped] != name) continue;
      (found.first < 0 ? found.first : found.second) = i - skipped;
    }
    return found;
  }

  detail::Shared<const detail::NameTable> parts_;
  Span<const std::string> names_;
};

namespace detail {

/// The position of the first name that is there more than once, or -1.
JAGGED_SET_UP Index first_repeat(const Keys& names) {
  for (Index i = 0; i < names.size(); ++i) {
    if (names.first_position(names[i]) < i) return i;
  }
  return -1;
}

}  // namespace detail
}  // namespace jagged
