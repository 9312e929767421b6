// What a kernel over the ids of a batch needs to know of its keys.
#pragma once

#include <jagged/ops/detail/arguments.hpp>
#include <jagged/ops/detail/derived_keys.hpp>
#include <jagged/tensor/keyed_jagged_view.hpp>

namespace jagged::detail {

struct KeyFinder {
  const Index* first_bags;  // one for each key, and the end
  const Index* rows;        // of each key's table
  const Index* label_starts;
  const char* labels;
  Index keys;

  JAGGED_HOST_DEVICE Index key_of(Index bag) const {
    return first_above(first_bags + 1, Index{0}, keys, bag);
  }

  JAGGED_HOST_DEVICE void report_bad_id(Faults faults, Index key, const Element& e,
                                        Index id) const {
    faults.report(FaultKind::index, e.at, labels + label_starts[key],
                  "sample #, position # in its bag: id # is outside the table's # rows",
                  e.bag - first_bags[key], e.rank, id, rows[key]);
  }
};

/// What begins a call's message about each key.
struct KeyLabels {
  std::string call;
  std::string text;
  std::vector<Index> starts;
};

JAGGED_SET_UP Shared<const KeyLabels> label_keys(std::string_view call, const Keys& keys) {
  const auto label_all = [&] {
    KeyLabels labels{std::string(call), {}, {}};
    for (const std::string& key : keys) {
      labels.starts.push_back(std::ssize(labels.text));
      add_label(labels.text, {call, " of key '", key, "'"});
    }
    return labels;
  };
  return remembered<KeyLabels>(
      keys, [&](const KeyLabels& old) { return old.call == call; }, label_all);
}

template <class Space>
class KeyTable {
 public:
  template <class Exec, class Id, class Offset>
  KeyTable(const Exec& exec, std::string_view call, const KeyedJaggedView<Id, Space, Offset>& batch,
           Span<const Index> rows_per_key)
      : keys_(batch.keys().size()) {
    require_ids(call, batch.bags());
    if (rows_per_key.size() != keys_) {
      fail<ShapeError>(call, ": ", rows_per_key.size(), " table sizes for ", keys_, " keys");
    }
    const auto labels = label_keys(call, batch.keys());
    auto numbers = host_table<Index>(3 * keys_ + 1);
    for (Index key = 0; key <= keys_; ++key) numbers[key] = batch.strides().first_bag(key);
    for (Index key = 0; key < keys_; ++key) {
      const Index rows = rows_per_key[key];
      if (rows < 0) fail<ShapeError>(call, ": a table cannot have ", rows, " rows");
      numbers[keys_ + 1 + key] = rows;
      numbers[2 * keys_ + 1 + key] = labels->starts[to_size(key)];
    }
    numbers_ = upload(exec, numbers);
    labels_ = upload(exec, labels->text);
  }

  KeyFinder finder() const {
    const Index* const all = numbers_.data();
    return {all, all + keys_ + 1, all + 2 * keys_ + 1, labels_.data(), keys_};
  }

 private:
  Index keys_;
  Buffer<Index, Space> numbers_;
  Buffer<char, Space> labels_;
};

}  // namespace jagged::detail
