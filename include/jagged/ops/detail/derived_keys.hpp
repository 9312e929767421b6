// The keys of an operator's result. While the input's stay the same, they are made once.
#pragma once

#include <jagged/tensor/keys.hpp>

namespace jagged::detail {

/// The last that is kept, or the first keys would hold a chain that grows with each `x =
/// permute(x)`.
inline constexpr int last_generation = 2;

inline int generation_after(const Keys& keys) {
  const auto& table = Access::parts(keys);
  return (table ? lesser(table->generation, last_generation) : last_generation) + 1;
}

/// The result of an earlier `make()` for these keys that `is_wanted`, or else a new one.
template <class T>
Shared<const T> remembered(const Keys& keys, const auto& is_wanted, const auto& make) {
  static char kind;
  const Memo::Origin origin{&kind, keys.begin(), keys.size()};
  const bool keeps = generation_after(keys) <= last_generation;
  Shared<const T> result;
  if (keeps) {
    Access::parts(keys)->memo.find(
        origin, [&](const void* old) { return is_wanted(*static_cast<const T*>(old)); }, result);
  }
  if (result) return result;
  result = Shared<const T>(new T(make()));
  if (keeps) Access::parts(keys)->memo.keep(origin, result);
  return result;
}

JAGGED_SET_UP Buffer<Index> all_positions(const Keys& keys) {
  auto positions = host_table<Index>(keys.size());
  for (Index key = 0; key < keys.size(); ++key) positions[key] = key;
  return positions;
}

/// `keys[positions[i]]` for each `i`, and all that `copies` times over.
JAGGED_SET_UP Keys pick_keys(const Keys& keys, Span<const Index> positions, Index copies = 1) {
  struct Picked {
    std::vector<Index> positions;
    Index copies;
    Keys keys;
  };
  const auto is_wanted = [&](const Picked& old) {
    return old.copies == copies && same_elements(Span(old.positions), positions);
  };
  const auto pick = [&] {
    NameList<> names(checked_product("keys", copies, positions.size()), generation_after(keys));
    for (Index copy = 0; copy < copies; ++copy) {
      for (const Index position : positions) names.add({keys[position]});
    }
    return Picked{{positions.begin(), positions.end()}, copies, names.finish()};
  };
  return remembered<Picked>(keys, is_wanted, pick)->keys;
}

/// All of them, end to end. The names are compared, as two lists that held each other would leak.
JAGGED_SET_UP Keys join_keys(Span<const Keys> parts) {
  Index count = 0;
  for (const Keys& part : parts) count += part.size();
  if (count == 0) return {};
  const auto is_wanted = [&](const Keys& old) {
    bool same = old.size() == count;
    for (Index i = 0, first = 0; same && i < parts.size(); first += parts[i++].size())
      same = old.slice(first, parts[i].size()) == parts[i];
    return same;
  };
  const auto join_all = [&] {
    NameList<> names(count, generation_after(parts[0]));
    for (const Keys& part : parts) {
      for (const std::string& name : part) names.add({name});
    }
    return Keys(names.finish());
  };
  return *remembered<Keys>(parts[0], is_wanted, join_all);
}

}  // namespace jagged::detail
