// Python's description of an embedding case: one feature for each table, and some batches.
#pragma once

#include <string>
#include <vector>

#include "job.hpp"

namespace bench {

struct Workload {
  using Plan = jagged::LookupPlan<jagged::Host, jagged::Formats<float, jagged::Half>>;

  Index num_tables;
  Index element_bytes;
  void* const* tables;
  const Index* rows;
  const Index* dims;
  Index batch_size;
  Index num_batches;
  Index index_bytes;
  const void* const* ids;
  const void* const* offsets;

  template <class T>
  jagged::TableView<> table(Index t) const {
    return jagged::MatrixView(static_cast<T*>(tables[t]), rows[t], dims[t]);
  }

  Plan plan() const {
    std::vector<jagged::TableView<>> views;
    std::vector<jagged::Feature> features;
    std::vector<std::string> names;
    for (Index t = 0; t < num_tables; ++t) {
      views.push_back(element_bytes == 4 ? table<float>(t) : table<jagged::Half>(t));
      features.push_back({names.emplace_back("feature_" + std::to_string(t)), t});
    }
    return {executor(), views, features, names};
  }

  template <class Id, class AnyPlan>
  jagged::KeyedJaggedView<Id, jagged::Host, Id> batch(const AnyPlan& bound, Index input) const {
    const Index bags = num_tables * batch_size;
    const auto* const starts = static_cast<const Id*>(offsets[input]);
    return {bound.batch_keys(),
            jagged::JaggedView<Id, jagged::Host, Id>(
                {static_cast<const Id*>(ids[input]), starts[bags]}, {starts, bags + 1})};
  }
};

}  // namespace bench
