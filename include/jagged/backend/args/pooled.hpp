// What a back end's pooled lookup is given.
#pragma once

#include <jagged/backend/bag_offsets.hpp>
#include <jagged/backend/feature.hpp>
#include <jagged/backend/inverse.hpp>

namespace jagged::detail {

/// Consecutive bags, and where their pooled rows go.
struct BagRun {
  Index first_bag;
  Index bags;
  Index first_sample;  // of its key, for messages
  Index out_offset;    // in elements
  Index out_stride;
};

/// All of a variable batch's layout, if it is small enough for a kernel's parameters. A back end
/// that has `pools_shared_bags` then writes each sample's row itself.
struct SharedBags {
  static constexpr Index max_keys = 127;

  Inverse inverse;
  std::int32_t first_bags[max_keys + 1];  // each feature's key has some
};

/// Names the types that a lookup's kernels are compiled for. Its arguments are plain, so that all
/// which leads to the kernels is compiled once.
template <class FormatList, class Id, class Out>
struct LookupTypes {
  static constexpr Format out_format = format_of<Out>;
};

struct PooledArgs {
  const BoundFeature* features;
  Index num_features;
  Index total_work;
  IndexArray ids;
  Index num_ids;       // the buffer's size
  Index expected_ids;  // how many of them the bags are thought to cover; steers tuning only
  Index num_bags;
  IndexArray offsets;
  const float* weights;           // or null
  const BagRun* runs;             // one for each feature of a flat output, else null
  const SharedBags* shared_bags;  // on the host, or null
  Index batch_size;               // the most bags in a run
  void* out;
  Index out_stride;
  bool skip_bad_ids;
  std::int32_t most_bytes;  // that an id or a bag moves for its key's features; steers tuning only
  IndexArray rows = {};     // that id maps have found
  const SpecialFeature* special = nullptr;  // for each feature of the plan, if any is
  Index num_special = 0;                    // the last of `features`
  Index widest_special = 0;

  JAGGED_HOST_DEVICE IndexArray ids_of(const BoundFeature& feature) const {
    return feature.rows_among(ids, rows, num_ids);
  }

  JAGGED_HOST_DEVICE BagRun run(Index feature) const {
    if (runs != nullptr) return runs[feature];
    return {features[feature].key * batch_size, batch_size, 0, features[feature].column,
            out_stride};
  }

  JAGGED_HOST_DEVICE bool is_bag(Index begin, Index end) const {
    return is_range(begin, end, num_ids);
  }
};

}  // namespace jagged::detail
