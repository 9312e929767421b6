// Checks, lists and prefetches the rows of small features. Choosing a loop for each of those would
// take longer than pooling it, so one kernel then pools many (simd/embeddings/pool_listed.inl).
#pragma once

#include <jagged/cpu/detail/lookup_passes.hpp>

namespace jagged::detail::cpu_backend {

inline bool may_list(const cpu::Executor& exec, const PooledArgs& args) {
  return args.runs == nullptr && args.weights == nullptr && args.batch_size > 0 &&
         with_target(exec.simd(), []<class Target>(Target) { return Target::pools_lists; });
}

/// See ListedBags for the arrays.
struct RowList {
  static constexpr Index room =
      (tuning::most_list_cost + tuning::small_feature_cost) / tuning::least_row_cost;

  Index cost;
  std::uint16_t borders[room + 1];
  Index places[room];
};

/// Of the `count` ids before `ids_end`, at least one. Returns the highest, as unsigned. Given a
/// `Level`, it prefetches both ends of each row.
template <Cache... Level, class Id>
__attribute__((always_inline)) inline std::size_t list_places(const BoundFeature& feature,
                                                              const Id* ids_end, Index count,
                                                              Index* places_end) {
  const std::size_t stride = to_size(feature.row_stride);
  [[maybe_unused]] const std::uintptr_t first = address_of(feature.table),
                                        last = first + feature.last_byte;
  std::size_t highest = 0;
  Index i = -count;
  do {
    const std::size_t id = to_size(ids_end[i]), place = id * stride;
    highest = greater(highest, id);
    places_end[i] = static_cast<Index>(place);
    ((prefetch_line<Level>(first + place), prefetch_line<Level>(last + place)), ...);
  } while (++i != 0);
  return highest;
}

/// Lists the end of each bag, after the start of the first. Returns whether no offset falls.
template <class Offset>
bool list_borders(const Offset* offsets, Index bags, std::uint16_t* borders) {
  Offset before = offsets[0];
  const std::size_t shift = borders[0] - to_size(before);
  for (Index bag = 1; bag <= bags; ++bag) {
    if (offsets[bag] < before) [[unlikely]]
      return false;
    before = offsets[bag];
    borders[bag] = static_cast<std::uint16_t>(to_size(before) + shift);
  }
  return true;
}

/// Lists features until the list is full, or one is large or has a bad id or offset, and returns
/// the next. @pre `may_list`, and there is a feature.
template <class Id>
const BoundFeature* list_rows(const PooledArgs& args, const BoundFeature* feature,
                              const BoundFeature* end, const tuning::Memory& memory,
                              RowList& list) {
  std::uint16_t* borders = list.borders;
  Index listed = *borders = 0;
  list.cost = 0;
  const Index full = lesser(memory.lookup_bytes, tuning::most_list_cost);
  do {
    const Index bags = args.batch_size, bag = feature->key * bags;
    const Index first = args.offsets[bag], last = args.offsets[bag + bags];
    if (to_size(last) > to_size(args.num_ids) || to_size(first) > to_size(last)) [[unlikely]]
      break;
    const Index count = last - first, cost = (count + bags) * feature->row_cost;
    if (cost > tuning::small_feature_cost) [[unlikely]]
      break;
    list.cost += cost;

    if (count > 0) [[likely]] {
      const Id* ids = args.ids.as<Id>();
      if (feature->mapped) [[unlikely]]
        ids = args.ids_of(*feature).as<Id>();
      Index* const places = list.places + (listed += count);
      std::size_t highest = 0;
      if (feature->last_byte == 0) [[unlikely]] {
        highest = list_places(*feature, ids + last, count, places);
        prefetch_first_rows(*feature, ids + first, count, memory.to_l1);
      } else if (memory.to_l1) [[likely]] {
        highest = list_places<Cache::l1>(*feature, ids + last, count, places);
      } else {
        highest = list_places<Cache::l2>(*feature, ids + last, count, places);
      }
      if (highest >= to_size(feature->rows)) [[unlikely]]
        break;
    }
    if (bags == 1) [[likely]] {
      *++borders = static_cast<std::uint16_t>(listed);
    } else {
      const auto list_own = [&](const auto* all) {
        return list_borders(all + feature->key * bags, bags, borders);
      };
      if (!args.offsets.visit(list_own)) break;
      borders += bags;
    }
  } while (++feature < end && list.cost < full);
  return feature;
}

}  // namespace jagged::detail::cpu_backend
