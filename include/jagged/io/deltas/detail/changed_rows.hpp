// Finds the rows that have changed since a version, and brings them to the host.
#pragma once

#include <array>

#include <jagged/ops/arrays/scan.hpp>
#include <jagged/training/detail/planes.hpp>

namespace jagged::detail {

/// Counts a chunk's changed rows; then, with those counts summed, lists them.
struct ListChangedRows {
  static constexpr Index chunk = IdSlots::bucket;  // to which the versions are padded

  const std::uint32_t* versions;
  std::uint32_t since;
  Index* before;
  Index* rows = nullptr;

  JAGGED_HOST_DEVICE void operator()(Index c) const {
    const std::uint32_t* const own = versions + c * chunk;
    if (rows == nullptr) {
      std::uint32_t count = 0;
      for (Index i = 0; i < chunk; ++i) count += own[i] > since ? 1 : 0;
      before[c + 1] = count;
      return;
    }
    for (Index i = 0, next = before[c], end = before[c + 1]; next < end; ++i) {
      rows[next] = c * chunk + i;
      next += own[i] > since ? 1 : 0;
    }
  }
};

/// Some rows of a table or of a shard, on the host.
struct ChangedRows {
  Buffer<Index> rows;  // rising, in the whole table
  Matrix<std::uint8_t> weights;
  Matrix<std::uint8_t> ids;  // with no columns unless it has a map
  Matrix<std::uint8_t> tags;

  ChangedRows(Index count, Index row_bytes, bool mapped)
      : rows(host_table<Index>(count)),
        weights(host_allocator(), count, row_bytes, uninitialized),
        ids(host_allocator(), count, mapped ? map_plane_bytes[map_raw_ids] : 0, uninitialized),
        tags(host_allocator(), count, mapped ? map_plane_bytes[map_tags] : 0, uninitialized) {}

  /// All of it, the weights last.
  std::array<Plane<Host>, 4> planes() {
    return {bytes_view(rows), ids.view(), tags.view(), weights.view()};
  }
};

/// Waits.
template <class Exec>
ChangedRows read_changed_rows(const Exec& exec, const TableView<SpaceFor<Exec>>& table,
                              Index since) {
  using Space = SpaceFor<Exec>;
  const Index chunks = ceil_div(table.rows(), ListChangedRows::chunk);
  auto before = scratch<Index>(exec, chunks + 1);
  ListChangedRows list{Access::ledger(table)->versions, static_cast<std::uint32_t>(since),
                       before.data()};
  constexpr Index chunk_bytes = ListChangedRows::chunk * size_of<std::uint32_t>;
  for_each_index(exec, chunks, list, chunk_bytes);
  scan_in_place(exec, "save_delta", before.data(), chunks);
  const Index count = read_and_wait(exec, before.data() + chunks);
  Buffer<Index, Space> rows(exec, count, uninitialized);
  list.rows = rows.data();
  if (count > 0) for_each_index(exec, chunks, list, chunk_bytes);

  const Plane<Space> weights = weight_plane(table.read_only().flushed(exec));
  ChangedRows changed(count, weights.cols(), table.has_id_map());
  const auto gather = [&](Plane<Space> from, Matrix<std::uint8_t>& to) {
    if constexpr (on_host<Space>) {
      move_rows(exec, from, to, rows, /*scatters=*/false);
    } else {
      Matrix<std::uint8_t, Space> gathered(exec, count, to.cols(), uninitialized);
      move_rows(exec, from, gathered, rows, /*scatters=*/false);
      jagged::copy(exec, gathered, to);
    }
  };
  if constexpr (on_host<Space>) {
    PageRequests<> requests;
    for (Index i = 0; table.placement() == Placement::disk && i < count; ++i)
      requests.add(weights.row(rows[i]).data(), weights.cols());
  }
  gather(weights, changed.weights);
  gather(map_plane(table, map_raw_ids), changed.ids);
  gather(map_plane(table, map_tags), changed.tags);
  jagged::copy(exec, rows, changed.rows);
  exec.synchronize();
  for (Index& row : changed.rows) row += table.origin().row;
  return changed;
}

}  // namespace jagged::detail
