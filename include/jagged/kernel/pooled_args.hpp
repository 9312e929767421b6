// What a back end's pooled lookup is given.
#pragma once

#include <cstddef>
#include <cstdint>

#include <jagged/core/status.hpp>
#include <jagged/kernel/format.hpp>
#include <jagged/kernel/index_array.hpp>

namespace jagged::detail {

/// Consecutive bags, and where their pooled rows go.
struct BagRun {
  Index first_bag;
  Index bags;
  Index first_sample;  // of its key, for messages
  Index out_offset;    // in elements
  Index out_stride;
};

/// One key looked up in one table. A back end may cut it into tiles of columns.
struct alignas(16) PooledFeature {
  const std::byte* table;
  Index rows;
  Index row_stride;  // in bytes
  std::int32_t dim;
  Format format;
  bool mean;
  bool padded;      // each row may be read up to a multiple of 16 bytes
  bool first_tile;  // the tile that counts skipped ids
  Index key;        // its position in the batch
  Index column;     // its first in the output
  const char* label;
  Index work_before;  // a back end's measure of the features before this one
  Index work;
};

template <class FormatList, class Id, class Out>
struct PooledArgs {
  const PooledFeature* features;
  Index num_features;
  Index total_work;
  const Id* ids;
  Index num_ids;       // the buffer's size
  Index expected_ids;  // how many of them the bags are thought to cover; steers tuning only
  Index num_bags;
  IndexArray offsets;
  const float* weights;  // or null
  const BagRun* runs;    // one for each feature of a variable batch, else null
  Index batch_size;      // the most bags in a run
  Out* out;
  Index out_stride;
  bool skip_bad_ids;

  JAGGED_HOST_DEVICE BagRun run(Index feature) const {
    if (runs != nullptr) return runs[feature];
    return {features[feature].key * batch_size, batch_size, 0, features[feature].column,
            out_stride};
  }

  JAGGED_HOST_DEVICE bool is_bag(Index begin, Index end) const {
    return 0 <= begin && begin <= end && end <= num_ids;
  }
};

/// Orders faults by position, and those of features that share a key by output column.
JAGGED_HOST_DEVICE inline Index fault_order(const PooledFeature& feature, Index position) {
  constexpr Index columns = Index{1} << 22;
  return lesser(position, INT64_MAX / columns - 1) * columns + lesser(feature.column, columns - 1);
}

/// Outranks any bad id, which may be only its symptom.
JAGGED_HOST_DEVICE inline void report_bad_offsets(Faults faults, const PooledFeature& feature,
                                                  Index bag, Index sample, Index begin, Index end,
                                                  Index num_ids) {
  faults.report(FaultKind::offsets, INT64_MIN + fault_order(feature, bag), feature.label,
                "the offsets of sample # run from # to #, which is no range of the # ids", sample,
                begin, end, num_ids);
}

JAGGED_HOST_DEVICE inline void report_bad_id(Faults faults, const PooledFeature& feature,
                                             Index sample, Index place, Index position, Index id) {
  faults.report(FaultKind::index, fault_order(feature, position), feature.label,
                "sample #, position # in its bag: id # is outside the table's # rows", sample,
                place, id, feature.rows);
}

}  // namespace jagged::detail
