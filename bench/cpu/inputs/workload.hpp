// Python's description of an embedding case: one feature for each table, and some batches.
#pragma once

#include <string>
#include <vector>

#include "../../harness/job.hpp"

namespace bench {

struct Workload {
  Index num_tables;
  Index bits;  // of a value
  void* const* tables;
  const Index* rows;
  const Index* dims;
  Index batch_size;
  Index num_batches;
  Index index_bytes;
  const void* const* ids;
  const void* const* offsets;

  /// Quantized rows are laid out as FBGEMM's.
  Index row_bytes(Index t) const { return dims[t] * bits / 8 + (bits < 16 ? 4 : 0); }

  jagged::TableView<> table(Index t) const {
    using namespace jagged;
    if (bits == 32) return MatrixView(static_cast<float*>(tables[t]), rows[t], dims[t]);
    if (bits == 16) return MatrixView(static_cast<Half*>(tables[t]), rows[t], dims[t]);
    return {MatrixView(static_cast<const std::uint8_t*>(tables[t]), rows[t], row_bytes(t)), dims[t],
            Quantization{bits == 8 ? Format::int8 : Format::int4, ScaleLayout::fp16_first}};
  }

  template <class FormatList = jagged::Formats<float, jagged::Half>>
  jagged::LookupPlan<FormatList, jagged::Host> plan() const {
    std::vector<jagged::TableView<>> views;
    std::vector<jagged::Feature> features;
    std::vector<std::string> names;
    for (Index t = 0; t < num_tables; ++t) {
      views.push_back(table(t));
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
