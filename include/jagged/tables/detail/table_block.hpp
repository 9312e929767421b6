// The blocks into which a table is cut. Checkpoints store only the count, so these cannot change.
#pragma once

#include <jagged/tables/table_view.hpp>

namespace jagged::detail {

struct TableBlock {
  Origin origin;
  Index rows;
  Index cols;
};

/// Block `i` of `count` runs of `ceil(rows / count)` rows. Those of a table with an id map are
/// rounded up to whole buckets, so that every number of ranks has the same map.
inline TableBlock band_of_rows(Index rows, Index dim, Index count, Index i, bool mapped) {
  Index run = rows / count + (rows % count > 0 ? 1 : 0);
  if (mapped && run < INT64_MAX - IdSlots::bucket) run = padded_slots(run);
  const Index first = run > 0 && i > rows / run ? rows : i * run;
  return {{first, 0}, lesser(run, rows - first), dim};
}

/// The same for nearly equal runs of columns, which are multiples of 4 if the width allows.
inline TableBlock band_of_columns(Index rows, Index dim, Index count, Index i) {
  const Index unit = dim % 4 == 0 && dim >= 4 * count ? 4 : 1;
  const auto start = [&](Index part) { return dim / unit * part / count * unit; };
  return {{0, start(i)}, rows, start(i + 1) - start(i)};
}

}  // namespace jagged::detail
