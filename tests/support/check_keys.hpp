// Every operation on a keyed batch, against the model.
#pragma once

#include <set>

#include "support/batch_model.hpp"

namespace test {

template <class Id = Index, class Offset = Index>
class KeyChecks {
 public:
  /// The ids must be below `rows`.
  KeyChecks(const Exec& exec, const BatchModel& model, Index rows, Index seed)
      : exec_(exec),
        model_(model),
        keys_(std::ssize(model.keys)),
        rows_(rows),
        random_(seed),
        spare_(seed % 2),
        host_(model.build<Id, Offset>(spare_)),
        batch_(host_.to(exec)) {}

  const jagged::KeyedJaggedView<Id, Space, Offset>& batch() const { return batch_; }

  void accessors() {
    jagged::validate(exec_, batch_);
    V strides, starts{spare_};
    Rows<Index> matrix;
    jagged::NestedKeys<Id> nested;
    for (const KeyModel& key : model_.keys) {
      strides.push_back(std::ssize(key.bags));
      starts.push_back(starts.back() + std::ssize(reference::flatten(key.bags)));
      if (model_.ranks > 0) matrix.push_back(key.strides);
      nested.emplace_back();
      for (const V& bag : key.bags) nested.back().emplace_back(bag.begin(), bag.end());
    }
    const Index largest = keys_ > 0 ? *std::max_element(strides.begin(), strides.end()) : 0;
    EXPECT_EQUAL(batch_.stride(),
                 model_.samples.value_or(model_.ranks > 0 ? largest : model_.stride));
    EXPECT_EQUAL(batch_.stride_per_key(), strides);
    EXPECT_EQUAL(batch_.stride_per_key_per_rank(), matrix);
    EXPECT_EQUAL(batch_.offset_per_key(), starts);
    EXPECT_EQUAL(jagged::read_offset_per_key(exec_, batch_), starts);
    EXPECT_EQUAL(jagged::to_nested(host_), nested);
    EXPECT_EQUAL(host_, model_.build<Id, std::int32_t>(2));
    EXPECT(jagged::equal(exec_, batch_, batch_));
    const std::string text = jagged::to_string(host_);
    EXPECT_EQUAL(std::count(text.begin(), text.end(), '\n'), std::min<Index>(keys_, 65));
  }

  void permute(const V& order) {
    std::vector<KeyModel> chosen;
    for (const Index key : order) chosen.push_back(model_.keys[key]);
    EXPECT(model_.with(std::move(chosen)).matches(exec_, jagged::permute(exec_, batch_, order)));
  }

  /// All lists of up to as many keys as there are, and one that is longer.
  void every_permutation() {
    for (Index size = 0, count = 1; size <= keys_; ++size, count *= keys_) {
      for (Index number = 0; number < count; ++number) {
        V order;
        for (Index i = 0, rest = number; i < size; ++i, rest /= keys_)
          order.push_back(rest % keys_);
        permute(order);
      }
    }
    if (keys_ > 0) permute(V(keys_ + 1, random_.below(keys_)));
  }

  void split_and_concat(const V& counts) {
    const auto parts = jagged::split(batch_, counts);
    auto first = model_.keys.begin();
    for (std::size_t i = 0; i < counts.size(); first += counts[i++]) {
      EXPECT(model_.with({first, first + counts[i]}).matches(exec_, parts[i]));
    }
    EXPECT(model_.matches(exec_, jagged::concat(exec_, parts)));
  }

  /// Into three parts, any of which may be empty.
  void every_split() {
    for (Index a = 0; a <= keys_; ++a) {
      for (Index b = 0; a + b <= keys_; ++b) split_and_concat({a, b, keys_ - a - b});
    }
  }

  void select_samples() {
    if (model_.ranks > 0 && !model_.samples) return;
    const Index size = batch_.stride();
    V samples(size > 0 ? random_.below(size + 3) : 0);
    for (Index& sample : samples) sample = random_.below(size);
    BatchModel expected{{}, model_.weighted, 0, std::ssize(samples)};
    for (const KeyModel& key : model_.keys) {
      auto& bags = expected.keys.emplace_back(KeyModel{key.name, {}, {}, {}}).bags;
      for (const Index s : samples) bags.push_back(key.bags[model_.samples ? key.inverse[s] : s]);
    }
    EXPECT(
        expected.matches(exec_, jagged::select_samples(exec_, batch_, to_backend(exec_, samples))));
  }

  void bucketize(Index count, bool cyclic) {
    const Index block = (rows_ + count - 1) / count, capacity = batch_.bags().capacity();
    BatchModel expected = model_.with({});
    expected.samples.reset();
    V local_ids, positions, places(capacity, -1);
    for (Index bucket = 0; bucket < count; ++bucket) {
      Index from = spare_;
      for (const KeyModel& key : model_.keys) {
        auto& bags = expected.keys.emplace_back(KeyModel{key.name, {}, key.strides, {}}).bags;
        for (const V& bag : key.bags) {
          bags.emplace_back();
          for (Index i = 0; i < std::ssize(bag); ++i, ++from) {
            if ((cyclic ? bag[i] % count : bag[i] / block) != bucket) continue;
            bags.back().push_back(bag[i]);
            places[from] = std::ssize(positions);
            positions.push_back(i);
            local_ids.push_back(cyclic ? bag[i] / count : bag[i] % block);
          }
        }
      }
    }
    positions.resize(capacity, -1);

    const auto buckets =
        cyclic ? jagged::Buckets::cyclic(count) : jagged::Buckets::block(count, V(keys_, rows_));
    auto got_places = to_backend(exec_, V(capacity, -1)),
         got_positions = to_backend(exec_, V(capacity, -1));
    EXPECT(expected.matches(
        exec_, jagged::bucketize(exec_, batch_, buckets, {true, got_places, got_positions})));
    EXPECT_EQUAL(to_vector(exec_, got_places), places);
    EXPECT_EQUAL(to_vector(exec_, got_positions), positions);
    const auto local = jagged::bucketize(exec_, batch_, buckets).to_host(exec_);
    EXPECT_EQUAL(V(local.values().begin(), local.values().end()), local_ids);
  }

  /// Even keys share one table, and odd keys another; a third has none.
  void unique_and_bounds() {
    V tables, replaced(spare_, -7);
    std::vector<std::set<Index>> distinct(3);
    for (const KeyModel& key : model_.keys) {
      tables.push_back(std::ssize(tables) % 2 * 2);
      for (const Index id : reference::flatten(key.bags)) {
        distinct[tables.back()].insert(id);
        replaced.push_back(id < rows_ / 2 ? id : 0);
      }
    }
    replaced.resize(batch_.bags().capacity(), -7);
    auto inverse = to_backend(exec_, V(replaced.size(), -1));
    const auto result =
        jagged::unique(exec_, batch_, tables, {rows_, 5, rows_}, inverse).to_host(exec_);
    for (Index t = 0; t < 3; ++t)
      EXPECT_EQUAL(V(result[t].begin(), result[t].end()),
                   V(distinct[t].begin(), distinct[t].end()));
    const V places = to_vector(exec_, inverse), starts = host_.offset_per_key();
    for (Index k = 0; k < keys_; ++k) {
      const jagged::Extent table = result.extent(tables[k]);
      for (Index i = starts[k]; i < starts[k + 1]; ++i) {
        EXPECT(table.first <= places[i]);
        EXPECT(places[i] < table.last);
        EXPECT_EQUAL(result.values()[places[i]], host_.values()[i]);
      }
    }

    jagged::check_ids(exec_, batch_, V(keys_, rows_));
    auto out = to_backend(exec_, std::vector<Id>(replaced.size(), -7));
    jagged::replace_bad_ids(exec_, batch_, V(keys_, rows_ / 2), out);
    const auto got = to_vector(exec_, out);
    EXPECT_EQUAL(V(got.begin(), got.end()), replaced);
  }

 private:
  const Exec& exec_;
  const BatchModel& model_;
  Index keys_;
  Index rows_;
  reference::Random random_;
  Index spare_;
  jagged::KeyedJaggedTensor<Id, jagged::Host, Offset> host_;
  jagged::KeyedJaggedTensor<Id, Space, Offset> batch_;
};

}  // namespace test
