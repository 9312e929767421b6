// All that is kept for each row of a table, as matrices of bytes: what saving and growing move.
#pragma once

#include <jagged/training/detail/training_state.hpp>

namespace jagged::detail {

template <class Space>
using Plane = MatrixView<std::uint8_t, Space>;

/// An id map's, in the order in which they follow a table's weights and states.
enum MapPlane : std::uint8_t {
  map_raw_ids,
  map_tags,
  map_stamps,
  map_counts,
  map_sketch,
  map_planes
};
inline constexpr Index map_plane_bytes[map_planes] = {8, 1, 4, 4, 4};

/// With a row for each padded slot; or with no rows and no columns, if there is no such array.
template <class Space>
Plane<Space> map_plane(const TableView<Space>& table, Index which) {
  if (!table.has_id_map()) return {};
  const BoundLedger& map = *Access::ledger(table);
  void* const arrays[map_planes] = {map.slots.ids, map.slots.tags, map.stamps, map.counts,
                                    map.sketch};
  if (arrays[which] == nullptr) return {};
  return {static_cast<std::uint8_t*>(arrays[which]), padded_slots(table.rows()),
          map_plane_bytes[which]};
}

/// Whoever writes to it owns the rows. The caller flushes any cache, as for the states.
template <class Space>
Plane<Space> weight_plane(TableView<Space> table) {
  Access::cache(table) = {};
  const auto bytes = table.bytes();
  return {const_cast<std::uint8_t*>(bytes.data()), bytes.rows(), bytes.cols(), bytes.row_stride()};
}

/// The weights, the states at `place`, and the map's planes.
template <class Space>
std::vector<Plane<Space>> planes_of(const TableView<Space>& table, const TableState& place) {
  std::vector<Plane<Space>> planes{weight_plane(table)};
  for (Index which = 0; which < place.element_states + place.row_states; ++which) {
    const MatrixView<float, Space> state = state_at(table, place, which);
    planes.push_back(bytes_view(state));
  }
  for (Index which = 0; which < map_planes; ++which) planes.push_back(map_plane(table, which));
  return planes;
}

struct RestartLedger {
  LedgerState* state;
  LedgerState fresh;

  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const {
    const std::uint32_t version = state->saved_version;
    *state = fresh;
    state->saved_version = version;
  }
};

/// After a load: sets a map's clock, and clears its statistics.
void restart_ledger(const Executor auto& exec, const BoundLedger& map, Index clock, Index steps,
                    Index evictions = 0) {
  for_each_index(
      exec, 1,
      RestartLedger{map.state,
                    {.clock = clock, .steps = steps, .stats = {.evictions = evictions}}});
}

struct MoveRows {
  const std::uint8_t* from;
  Index from_stride;
  std::uint8_t* to;
  Index to_stride;
  const Index* rows;  // -1 leaves one out
  bool scatters;

  JAGGED_HOST_DEVICE void operator()(Index i, Index first, Index last, Faults /*faults*/) const {
    if (rows[i] < 0) return;
    __builtin_memcpy(to + (scatters ? rows[i] : i) * to_stride + first,
                     from + (scatters ? i : rows[i]) * from_stride + first, to_size(last - first));
  }
};

/// `to[i] = from[rows[i]]`; or if it `scatters`, `to[rows[i]] = from[i]`. The rows are trusted.
template <class Exec>
void move_rows(const Exec& exec, MatrixView<const std::uint8_t, SpaceFor<Exec>> from,
               Plane<SpaceFor<Exec>> to, Span<const Index, SpaceFor<Exec>> rows, bool scatters) {
  for_rows(
      exec, rows.size(), lesser(from.cols(), to.cols()), 2,
      MoveRows{from.data(), from.row_stride(), to.data(), to.row_stride(), rows.data(), scatters});
}

}  // namespace jagged::detail
