// A plan's features and tables as kernels see them, and the faults of their ids.
#pragma once

#include <jagged/backend/detail/index_array.hpp>
#include <jagged/backend/detail/stored_rows.hpp>
#include <jagged/core/status.hpp>

namespace jagged {

/// What a lookup does with an id outside its table: fail, or let it add nothing and count it (see
/// the executor's `take_skipped_id_count()`). A skipped id still counts in a mean's divisor.
enum class BadIds : std::uint8_t { error, skip };

}  // namespace jagged

namespace jagged::detail {

/// One key looked up in one table. For pooling, a back end may cut it into tiles of columns.
struct alignas(16) BoundFeature {
  const std::byte* table;
  Index rows;
  Index row_stride;  // in bytes
  std::int32_t dim;
  Format format;
  bool mean;
  bool padded;          // each row may be read up to a multiple of 16 bytes
  bool first_tile;      // the tile that counts skipped ids
  Index key;            // its position in the batch
  std::int32_t use;     // how many earlier features have that key
  std::int32_t number;  // among the plan's features
  Index column;         // its first in the output
  Index first_serial;
  const char* label;
  Index work_before;  // a back end's measure of the features before this one
  Index work;
  RowScales scales;  // if it is quantized
  bool mapped;       // its ids are raw, and one that has no row is no fault
  // The CPU's layout sets these two.
  std::uint8_t last_byte = 0;           // of a row, if only its two ends need prefetches
  std::uint16_t row_cost = UINT16_MAX;  // of an id or a bag in a list; too high, unless set
  std::int32_t table_number;

  /// Its table's rows for a batch's `ids`. Id maps have put theirs in `found`, in planes.
  JAGGED_HOST_DEVICE IndexArray rows_among(IndexArray ids, IndexArray found, Index plane) const {
    return mapped ? found + use * plane : ids;
  }
};

/// A table's padding id, if it has one.
struct PaddingId {
  Index id = 0;
  bool any = false;

  PaddingId() = default;
  PaddingId(const std::optional<Index>& given) : id(given.value_or(0)), any(given.has_value()) {}

  JAGGED_HOST_DEVICE bool is(Index other) const { return any && other == id; }
};

/// What the tuned kernels do not know of a feature (lookup/detail/special_features.hpp).
struct SpecialFeature {
  StoredRows rows;  // those of any cache
  std::int32_t dim;
  bool takes_max;
  bool has_map;
  PaddingId padding;

  JAGGED_HOST_DEVICE bool is_special() const { return takes_max || padding.any; }
};

/// Whether a later value replaces the maximum so far. The first NaN stays.
JAGGED_HOST_DEVICE inline bool beats(float later, float best) {
  return !(later <= best) && best <= best;  // NOLINT(misc-redundant-expression)
}

/// A row's *serial* is its table's `first_serial` plus its number, so one sort groups the ids of
/// all tables. Each table has one serial more than it has rows, for its bad ids.
struct alignas(16) BoundTable {
  std::byte* weights;
  Index rows;
  Index row_stride;  // in bytes
  Index first_serial;
  std::int32_t dim;
  Format format;
  const std::int32_t* slot_of = nullptr;  // each row, if `weights` is a cache

  JAGGED_HOST_DEVICE std::byte* row(Index number) const {
    return weights + (slot_of != nullptr ? slot_of[number] : number) * row_stride;
  }
};

/// Orders faults by position, and those of features that share a key by output column.
JAGGED_HOST_DEVICE inline Index fault_order(const BoundFeature& feature, Index position) {
  constexpr Index columns = Index{1} << 22;
  return lesser(position, INT64_MAX / columns - 1) * columns + lesser(feature.column, columns - 1);
}

/// Outranks any bad id, which may be only its symptom.
JAGGED_HOST_DEVICE inline void report_bad_offsets(Faults faults, const BoundFeature& feature,
                                                  Index bag, Index sample, Index begin, Index end,
                                                  Index num_ids) {
  faults.report(FaultKind::offsets, INT64_MIN + fault_order(feature, bag), feature.label,
                "the offsets of sample # run from # to #, which is no range of the # ids", sample,
                begin, end, num_ids);
}

JAGGED_HOST_DEVICE inline void report_bad_id(Faults faults, const BoundFeature& feature,
                                             Index sample, Index place, Index position, Index id) {
  faults.report(FaultKind::index, fault_order(feature, position), feature.label,
                "sample #, position # in its bag: id # is outside the table's # rows", sample,
                place, id, feature.rows);
}

/// `place` is the result's sample, or in a sequence its entry.
JAGGED_HOST_DEVICE inline void report_beyond_fp16(Faults faults, const BoundFeature& feature,
                                                  Index place) {
  faults.report(FaultKind::value, INT64_MAX / 2 + place, feature.label,
                "result # is beyond fp16; look it up as float or BFloat16", place);
}

/// Reports a row of fp16 results that holds an infinity. Threads may share the work, each taking
/// every `step`th column from `first`.
JAGGED_HOST_DEVICE inline void check_fp16_row(Faults faults, const BoundFeature& feature,
                                              Index place, const Half* row, int first = 0,
                                              int step = 1) {
  int infinite = 0, col = first;
  const auto check = [&](int at) { infinite |= (row[at].bits & 0x7fff) == 0x7c00; };
#ifndef JAGGED_DEVICE_CODE
  for (; step == 1 && feature.dim - col >= 16; col += 16) {  // which compilers vectorize
    for (int i = 0; i < 16; ++i) check(col + i);
  }
#endif
  JAGGED_NO_UNROLL
  for (; col < feature.dim; col += step) check(col);
  if (infinite != 0) report_beyond_fp16(faults, feature, place);
}

}  // namespace jagged::detail
