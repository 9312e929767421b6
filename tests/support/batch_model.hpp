// A keyed jagged tensor as nested vectors, and the way to and from the real one.
#pragma once

#include <optional>
#include <string>

#include "support/check_bags.hpp"

namespace test {

struct KeyModel {
  std::string name;
  Rows<Index> bags;
  V strides;  // for each rank, if variable
  V inverse;
};

/// An id's weight is a quarter of it, so a weight that has left its id shows.
struct BatchModel {
  std::vector<KeyModel> keys;
  bool weighted = false;
  Index ranks = 0;                              // 0 if uniform
  Index stride = 0;                             // if uniform
  std::optional<Index> samples = std::nullopt;  // if there are inverse indices

  BatchModel with(std::vector<KeyModel> others) const {
    return {std::move(others), weighted, ranks, stride, samples};
  }

  jagged::Strides strides() const {
    V entries;
    for (const KeyModel& key : keys)
      entries.insert(entries.end(), key.strides.begin(), key.strides.end());
    return ranks > 0 ? jagged::Strides::variable(std::ssize(keys), ranks, entries)
                     : jagged::Strides::uniform(std::ssize(keys), stride);
  }

  /// With `spare` bad ids before and after the bags.
  template <class Id = Index, class Offset = Index>
  jagged::KeyedJaggedTensor<Id, jagged::Host, Offset> build(Index spare = 0) const {
    std::vector<std::string> names;
    std::vector<Id> ids(spare, -1);
    V offsets{spare};
    std::vector<Offset> inverse;
    for (const KeyModel& key : keys) {
      names.push_back(key.name);
      for (const Index i : key.inverse) inverse.push_back(static_cast<Offset>(i));
      for (const V& bag : key.bags) {
        for (const Index id : bag) ids.push_back(static_cast<Id>(id));
        offsets.push_back(std::ssize(ids));
      }
    }
    ids.resize(ids.size() + spare, -1);
    std::vector<float> weights;
    for (const Id id : ids) weights.push_back(static_cast<float>(id) / 4);
    using Bags = jagged::JaggedTensor<Id, jagged::Host, Offset>;
    std::optional<jagged::Matrix<Offset>> matrix;
    if (samples) matrix.emplace(jagged::Buffer<Offset>(inverse), std::ssize(keys), *samples);
    return {names, strides(),
            weighted ? Bags::from_offsets(ids, offsets, weights) : Bags::from_offsets(ids, offsets),
            matrix};
  }

  /// Uses only the plainest accessors, and no comparison of the library's.
  template <class Id, class Offset>
  bool matches(const jagged::KeyedJaggedView<Id, jagged::Host, Offset>& batch) const {
    const jagged::Strides& shape = batch.strides();
    const auto& inverse = batch.inverse_indices();
    bool same = batch.keys().size() == std::ssize(keys) && batch.is_weighted() == weighted &&
                shape.is_variable() == (ranks > 0) &&
                (ranks > 0 ? shape.num_ranks() == ranks : shape.stride() == stride) &&
                inverse.has_value() == samples.has_value() &&
                (!samples || inverse->cols() == *samples);
    Index bag = 0;
    for (Index k = 0; same && k < std::ssize(keys); ++k) {
      same = batch.keys()[k] == keys[k].name && shape.stride(k) == std::ssize(keys[k].bags);
      for (Index r = 0; r < ranks; ++r) same = same && shape.stride(k, r) == keys[k].strides[r];
      for (Index s = 0; s < samples.value_or(0); ++s)
        same = same && (*inverse)(k, s) == keys[k].inverse[s];
      for (const V& ids : keys[k].bags) {
        if (!same) break;
        Index i = batch.offsets()[bag++];
        same = batch.offsets()[bag] - i == std::ssize(ids) && i >= 0 &&
               batch.offsets()[bag] <= batch.values().size();
        for (const Index id : ids) {
          same = same && batch.values()[i] == id &&
                 (!weighted || batch.weights()[i] == static_cast<float>(id) / 4);
          ++i;
        }
      }
    }
    return same && batch.offsets().size() == bag + 1;
  }

  template <class Id, class Offset>
  bool matches(const Exec& exec, const jagged::KeyedJaggedView<Id, Space, Offset>& batch) const {
    if constexpr (std::same_as<Space, jagged::Host>) {
      return matches(batch);
    } else {
      const auto host = batch.to_host(exec);
      return matches(host) &&
             (!batch.has_totals() || batch.offset_per_key() == host.offset_per_key());
    }
  }
};

/// Bags of the given lengths, key after key, with ids below `rows`.
inline void fill_bags(BatchModel& model, const V& lengths, Index rows, reference::Random& random) {
  auto length = lengths.begin();
  for (KeyModel& key : model.keys) {
    key.bags.resize(model.ranks > 0
                        ? std::accumulate(key.strides.begin(), key.strides.end(), Index{0})
                        : model.stride);
    for (V& bag : key.bags) {
      bag.resize(*length++);
      for (Index& id : bag) id = random.below(rows);
    }
  }
}

}  // namespace test
