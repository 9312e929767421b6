// A batch of ids without its types, so that the work on it is compiled once.
#pragma once

#include <jagged/backend/inverse.hpp>
#include <jagged/ops/detail/arguments.hpp>
#include <jagged/tensor/keyed_jagged_view.hpp>

namespace jagged::detail {

template <class Value, class Space, class Offset>
std::optional<Inverse> inverse_of(const KeyedJaggedView<Value, Space, Offset>& batch) {
  const auto& matrix = batch.inverse_indices();
  if (!matrix) return std::nullopt;
  return Inverse{matrix->data(), matrix->row_stride(), matrix->cols()};
}

inline Inverse require_inverse(std::string_view call, const std::optional<Inverse>& inverse) {
  if (inverse) return *inverse;
  fail<ShapeError>(call, ": a variable batch needs inverse indices to give a row for each sample; ",
                   "pooled_lookup_flat gives one for each bag");
}

/// Refers to the view that it was made from.
struct IdBatch {
  template <class Id, class Space, class Offset>
  IdBatch(std::string_view call, const KeyedJaggedView<Id, Space, Offset>& batch)
      : keys(batch.keys()),
        strides(batch.strides()),
        offsets(batch.offsets().data()),
        ids(batch.values().data()),
        capacity(batch.bags().capacity()),
        expected_ids(capacity),
        weights(batch.weights().data()),
        weighted(batch.is_weighted()),
        totals(Access::totals(batch)),
        inverse(inverse_of(batch)) {
    require_ids(call, batch.bags());
    if constexpr (!on_host<Space>) {
      expected_ids = batch.bags().known_extent().value_or(Extent{0, capacity}).size();
    }
  }

  const Keys& keys;
  const Strides& strides;
  IndexArray offsets;
  IndexArray ids;
  Index capacity;
  Index expected_ids;        // for tuning only, so it neither waits nor trusts the offsets
  const float* weights;      // or null
  bool weighted;             // even if there are no ids
  Span<const Index> totals;  // offset_per_key, if a device view knows it
  std::optional<Inverse> inverse;
};

}  // namespace jagged::detail
