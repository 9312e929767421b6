// An id map's arrays in a file: a checkpoint, or a state_dict.
#pragma once

#include <algorithm>

#include <jagged/io/arrays/named_array.hpp>
#include <jagged/training/detail/planes.hpp>

namespace jagged::detail {

struct MapTensor {
  const char* name;
  DType dtype;
  Index cols;
};

/// For each MapPlane.
inline constexpr MapTensor map_tensors[map_planes] = {{"ids", DType::int64, 1},
                                                      {"tags", DType::uint8, 1},
                                                      {"stamps", DType::uint32, 1},
                                                      {"counts", DType::uint32, 1},
                                                      {"sketch", DType::uint8, 4}};

/// `weights` is the name of the table's, which ends in "weight".
inline std::string map_tensor_name(std::string_view weights, Index which) {
  return message(weights.substr(0, weights.rfind('.')), ".id_map.", map_tensors[which].name);
}

template <class Space>
NamedArray<Space> named_map_plane(std::string_view weights, const TableView<Space>& table,
                                  Index which) {
  const Plane<Space> plane = map_plane(table, which);
  const auto as = [&]<class T>(T /*element*/) {
    const MatrixView<const T, Space> matrix(reinterpret_cast<const T*>(plane.data()), plane.rows(),
                                            map_tensors[which].cols);
    return NamedArray<Space>(map_tensor_name(weights, which), matrix);
  };
  const DType dtype = map_tensors[which].dtype;
  if (dtype == DType::int64) return as(Index{});
  return dtype == DType::uint32 ? as(std::uint32_t{}) : as(std::uint8_t{});
}

/// A table, with a server's map over arrays that `owner` keeps alive.
inline Table<> with_slots(const Table<>& table, const Index* ids, const std::uint8_t* tags,
                          std::shared_ptr<const void> owner) {
  require_mappable(table.name(), table.rows());
  auto ledger = share<Ledger<Host>>();
  ledger->slots = {const_cast<Index*>(ids), const_cast<std::uint8_t*>(tags), table.rows(), 0,
                   table.rows()};
  ledger->has_map = true;
  ledger->owner = std::move(owner);
  Table<> mapped = table;
  Access::ledger(mapped) = std::move(ledger);
  return mapped;
}

/// The same in place in a file.
/// @throws ParseError unless they have a slot for each of its rows.
JAGGED_DEFERRED Table<> with_stored_slots(const Table<>& table, const StoredArray& ids,
                                          const StoredArray& tags) {
  const auto arrays = std::make_shared<const std::vector<StoredArray>>(std::vector{ids, tags});
  const Shape shape{padded_slots(table.rows()), 1};
  for (const Index which : {map_raw_ids, map_tags}) {
    const StoredArray& array = (*arrays)[to_size(which)];
    if (array.dtype() == map_tensors[which].dtype && array.shape() == shape) continue;
    fail<ParseError>(array.where(), ": it is ", array.description(), ", but must be ",
                     to_string(map_tensors[which].dtype), " ", shape_text(shape));
  }
  return with_slots(table, (*arrays)[0].flat<Index>().data(),
                    (*arrays)[1].flat<std::uint8_t>().data(), arrays);
}

/// Reads a band of a map.
/// @throws ParseError if an id is where no search would find it, or is there twice.
JAGGED_DEFERRED void check_slots(std::string_view where, const IdSlots& slots) {
  for (Index first = 0; first < slots.rows; first += IdSlots::bucket) {
    Index ids[IdSlots::bucket];
    Index* end = ids;
    for (Index slot = first; slot < first + IdSlots::bucket; ++slot) {
      if (!slots.fits(slot, slots.ids[slot], slots.tags[slot])) {
        fail<ParseError>(where, ": the id map is damaged: id ", slots.ids[slot],
                         " cannot be in row ", slots.first_row + slot, " with that tag");
      }
      if (slots.tags[slot] != 0) *end++ = slots.ids[slot];
    }
    std::sort(ids, end);
    if (const Index* const twice = std::adjacent_find(ids, end); twice != end)
      fail<ParseError>(where, ": the id map is damaged: id ", *twice, " has two rows");
  }
}

/// Gives a table, or a shard, its band of a whole map. All of those ids are then of one age. Waits.
template <class Exec>
void load_slots(const Exec& exec, const TableView<>& from, const TableView<SpaceFor<Exec>>& to) {
  if (!to.has_id_map()) return;
  for (Index which = 0; which < map_planes; ++which) {
    const auto plane = map_plane(to, which);
    if (plane.empty()) continue;
    if (which > map_tags) {
      jagged::fill(exec, plane, 0);
    } else {
      jagged::copy(exec,
                   map_plane(from, which).block(to.origin().row, 0, plane.rows(), plane.cols()),
                   plane);
    }
  }
  restart_ledger(exec, *Access::ledger(to), 0, INT64_MAX);
}

}  // namespace jagged::detail
