// A batch between the calls of a sharded collection.
#pragma once

#include <jagged/dist/collections/detail/batch_in_flight.hpp>

namespace jagged {
namespace detail {

template <class Space, class Offset>
struct ShardedBatchParts {
  // Copies of the batch's, or for sequences the result's. The flight points into them.
  std::optional<Matrix<Offset, Space>> inverse;
  Buffer<Offset, Space> offsets;
  Index samples = 0;
  Shared<BatchInFlight<Space>> flight;
};

template <class T, class Space>
class ShardedTables;

}  // namespace detail

/// What a sharded collection's `start` returns, for its `forward` and then the step. It does not
/// refer to the batch. Move-only.
template <class Space = Host, IndexType Offset = std::int64_t>
class ShardedBatch {
 public:
  ShardedBatch(ShardedBatch&&) noexcept = default;
  ShardedBatch& operator=(ShardedBatch&&) noexcept = default;

  /// This rank's samples.
  Index stride() const { return parts_.samples; }

 private:
  friend struct detail::Access;
  template <class, class>
  friend class detail::ShardedTables;

  ShardedBatch() = default;

  detail::ShardedBatchParts<Space, Offset> parts_;
};

}  // namespace jagged
