// Pooled lookup of any batch, flat and expanded, against the model.
#pragma once

#include "support/batch_model.hpp"
#include "support/tables.hpp"

namespace test {

/// Each key goes to a table of `dim` columns, last key first, and the first to a narrow one too.
class PoolingChecks {
 public:
  PoolingChecks(const Exec& exec, const jagged::Keys& keys, Index rows, Index dim)
      : exec_(exec),
        rows_{numbered_rows(rows, dim), numbered_rows(rows, 1)},
        wide_(exec, rows_[0], dim),
        narrow_(exec, rows_[1], 1),
        features_(features_for(keys)),
        plan_(exec, {wide_.view(), narrow_.view()}, features_, keys) {}

  void check(const BatchModel& model, const jagged::KeyedJaggedView<Index, Space>& batch) const {
    const Index ranks = std::max<Index>(model.ranks, 1), features = std::ssize(features_);
    std::vector<Rows<float>> pooled(features);  // [feature][bag]
    Rows<Index> places(features);
    std::vector<float> flat;
    for (Index rank = 0; rank < ranks; ++rank) {
      for (Index f = 0; f < features; ++f) {
        const KeyModel& key = key_of(model, f);
        for (Index n = model.ranks > 0 ? key.strides[rank] : model.stride; n > 0; --n) {
          const V& bag = key.bags[pooled[f].size()];
          std::vector<float> weights;
          for (const Index id : model.weighted ? bag : V{})
            weights.push_back(static_cast<float>(id) / 4);
          const auto sum = reference::pool(rows_[features_[f].table], plan_.columns().width(f), bag,
                                           weights, false);
          pooled[f].emplace_back(sum.begin(), sum.end());
          places[f].push_back(std::ssize(flat));
          flat.insert(flat.end(), pooled[f].back().begin(), pooled[f].back().end());
        }
      }
    }
    EXPECT_EQUAL(to_vector(exec_, jagged::pooled_lookup_flat(exec_, plan_, batch)), flat);
    if (model.ranks > 0 && !model.samples) return;

    Rows<float> expanded(batch.stride());
    std::vector<float> grad_flat(flat.size());
    for (Index s = 0; s < batch.stride(); ++s) {
      for (Index f = 0; f < features; ++f) {
        const Index bag = model.samples ? key_of(model, f).inverse[s] : s;
        expanded[s].insert(expanded[s].end(), pooled[f][bag].begin(), pooled[f][bag].end());
        for (std::size_t c = 0; c < pooled[f][bag].size(); ++c)
          grad_flat[places[f][bag] + c] += pooled[f][bag][c];
      }
    }
    const auto result = jagged::pooled_lookup(exec_, plan_, batch);
    EXPECT_EQUAL(to_rows(exec_, result.values()), expanded);
    if (!model.samples) return;
    auto out = to_backend(exec_, std::vector<float>(flat.size(), NAN));
    jagged::expand_pooled_backward(exec_, plan_, batch, result.values(), out);
    EXPECT_EQUAL(to_vector(exec_, out), grad_flat);
  }

 private:
  static std::vector<jagged::Feature> features_for(const jagged::Keys& keys) {
    std::vector<jagged::Feature> features;
    for (Index k = keys.size() - 1; k >= 0; --k) features.push_back({keys[k], 0});
    if (!keys.empty()) features.push_back({keys[0], 1});
    return features;
  }

  const KeyModel& key_of(const BatchModel& model, Index f) const {
    return model.keys[plan_.batch_keys().position(features_[f].key)];
  }

  const Exec& exec_;
  std::vector<Rows<float>> rows_;
  Placed<float> wide_, narrow_;
  std::vector<jagged::Feature> features_;
  Plan<> plan_;
};

}  // namespace test
