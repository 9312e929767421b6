// Splits each bag among buckets, keeping the order of its ids.
//
// The result is a stable sort by bucket. A CPU thread gets it by counting and then walking each
// bag; a GPU, for which a long bag would be one thread's work, sorts.
#pragma once

#include <jagged/backend/detail/prefetch.hpp>
#include <jagged/ops/arrays/scan.hpp>
#include <jagged/ops/detail/key_table.hpp>
#include <jagged/ops/detail/sorted_pairs.hpp>
#include <jagged/ops/exchange/buckets.hpp>
#include <jagged/ops/result.hpp>

namespace jagged {

/// What else `bucketize` may do.
template <class Space = Host>
struct BucketizeOptions {
  /// Leaves the ids as they are, instead of making them local.
  bool keep_ids = false;
  /// If given, laid out like the input's values: gets each id's position in the result.
  std::optional<Span<Index, Space>> unbucketize_permute = std::nullopt;
  /// If given, as large as the input's values: gets each result id's position in its old bag.
  std::optional<Span<Index, Space>> positions = std::nullopt;
};

namespace detail {

template <class Id, class Offset>
struct BucketizeArgs {
  Bounds<Offset> source;
  const Id* ids;
  const float* weights;
  KeyFinder keys;
  BucketRule rule;
  bool keep_ids;
  Offset* offsets;  // of the result: [bucket][bag]
  Id* out_ids = nullptr;
  float* out_weights = nullptr;
  Index capacity = 0;
  Index* unbucketize;
  Index* positions;

  JAGGED_HOST_DEVICE BucketRule rule_for(Index key) const {
    return rule.for_key(key, keys.rows[key]);
  }
};

/// The counters that a CPU thread keeps, for some bags at a time: [bag][bucket]. The result's own
/// order would put a bag's counters a power of two apart, where they stall one another.
inline constexpr Index walk_counters = 2048;

/// Walks a part of the bags: first to count its ids in each bucket, and then to move them there.
template <class Id, class Offset, bool Counting>
struct WalkBags {
  BucketizeArgs<Id, Offset> args;
  Index parts;
  Offset* part_starts;  // [bucket][part]

  void operator()(Index part, Faults faults) const {
    const Index buckets = args.rule.count, size = ceil_div(args.source.bags, parts);
    Offset cursors[walk_counters];
    for (Index b = 0; b < buckets; ++b) cursors[b] = Counting ? 0 : part_starts[b * parts + part];
    const Index last = lesser((part + 1) * size, args.source.bags), step = walk_counters / buckets;
    for (Index bag = part * size, key = args.keys.key_of(bag); bag < last; ++key) {
      const Index end = lesser(last, args.keys.first_bags[key + 1]);
      const BucketRule rule = args.rule_for(key);
      if constexpr (Counting) {
        count(QuickRule(rule), key, args.source.safe(bag, end - bag), cursors, faults);
      } else {
        for (; bag < end; bag += step) move(QuickRule(rule), bag, lesser(step, end - bag), cursors);
      }
      bag = end;
    }
    for (Index b = 0; Counting && b < buckets; ++b) part_starts[b * parts + part + 1] = cursors[b];
  }

  Element element(Index at) const {
    const Index bag = first_above(args.source.offsets + 1, Index{0}, args.source.bags, at);
    return {bag, at - args.source.offsets[bag], 0, at};
  }

  void count(QuickRule rule, Index key, Extent extent, Offset* counts, Faults faults) const {
    const Id* const ids = args.ids;
    for (Index at = extent.first; at < extent.last; ++at) {
      const BucketPlace place = rule.place(ids[at]);
      if (!place.good) return args.keys.report_bad_id(faults, key, element(at), ids[at]);
      ++counts[place.bucket];
    }
  }

  /// Goes by blocks of ids, so that nothing branches on a bag's length.
  void move(QuickRule rule, Index first_bag, Index bags, Offset* cursors) const {
    constexpr Index block = 512;
    const Index buckets = args.rule.count;
    const Offset* const starts = args.source.offsets + first_bag;
    Offset* const offsets = args.offsets + first_bag;
    Id* const out = args.out_ids;
    Offset lengths[walk_counters];
    std::memset(lengths, 0, to_size(bags * buckets) * sizeof *lengths);
    // Each bucket's run of offsets is too short for the hardware to prefetch.
    for (Index b = 0; b < buckets; ++b)
      prefetch(offsets + b * args.source.bags, 0, bags * size_of<Offset>);

    std::int32_t row = 0;  // of the current bag's lengths
    for (Index first = starts[0], next = 0; first < starts[bags]; first += block) {
      const Index count = lesser<Index>(block, starts[bags] - first);
      const Id* const ids = args.ids + first;
      std::int32_t rows[block];
      Offset places[block];
      std::memset(rows, 0, to_size(count) * sizeof *rows);
      for (; starts[next] < first + count; ++next)
        rows[starts[next] - first] = static_cast<std::int32_t>(next * buckets);
      for (Index k = 0; k < count; ++k) {
        const BucketPlace place = rule.place(ids[k]);
        row = greater(row, rows[k]);
        ++lengths[row + place.bucket];
        Id* const to = out + (places[k] = cursors[place.bucket]++);
        *to = static_cast<Id>(place.local_id);
        prefetch(to, 2 * cache_line);
      }
      for (Index k = 0; args.keep_ids && k < count; ++k) out[places[k]] = ids[k];
      for (Index k = 0; args.weights && k < count; ++k)
        args.out_weights[places[k]] = args.weights[first + k];
      for (Index k = 0; args.unbucketize && k < count; ++k) args.unbucketize[first + k] = places[k];
      for (Index k = 0; args.positions && k < count; ++k) {
        const Index bag = first_above(starts + 1, Index{0}, next, first + k);
        args.positions[places[k]] = first + k - starts[bag];
      }
    }

    // Each bag ends where the next begins, and the last at the cursor.
    for (Index b = 0; b < buckets; ++b) {
      Offset* const ends = offsets + b * args.source.bags + 1;
      Offset end = cursors[b];
      for (Index i = bags - 1; i >= 0; --i)
        ends[i] = std::exchange(end, end - lengths[i * buckets + b]);
    }
  }
};

/// Sorts by the result's bag, but only on the bucket's bits: the ids are in order of bag already.
template <class Id, class Offset>
struct KeyByBucket {
  BucketizeArgs<Id, Offset> args;
  Index* buckets;
  Index* bags;
  JAGGED_HOST_DEVICE void operator()(const Element& e, Faults faults) const {
    const Index key = args.keys.key_of(e.bag);
    const BucketPlace place = args.rule_for(key).place(args.ids[e.at]);
    if (!place.good) args.keys.report_bad_id(faults, key, e, args.ids[e.at]);
    buckets[e.at] = place.bucket;
    bags[e.at] = e.bag;
  }
};

template <class Id, class Offset>
struct ReadSorted {
  BucketizeArgs<Id, Offset> args;
  const Index* buckets;
  const Index* origins;
  const Index* bags;
  bool moving;

  /// The result's bag that holds sorted id `i`.
  JAGGED_HOST_DEVICE Index operator[](Index i) const {
    return buckets[i] * args.source.bags + (buckets[i] < args.rule.count ? bags[origins[i]] : 0);
  }

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    if (!moving) {
      args.offsets[i] =
          static_cast<Offset>(first_above(*this, Index{0}, args.source.capacity, i - 1));
    } else if (buckets[i] < args.rule.count && i < args.capacity) {
      const Index from = origins[i], bag = bags[from];
      const BucketPlace place = args.rule_for(args.keys.key_of(bag)).place(args.ids[from]);
      args.out_ids[i] = args.keep_ids ? args.ids[from] : static_cast<Id>(place.local_id);
      if (args.weights) args.out_weights[i] = args.weights[from];
      if (args.unbucketize) args.unbucketize[from] = i;
      if (args.positions) args.positions[i] = from - args.source.safe(bag).first;
    }
  }
};

template <class Exec, class Id, class Offset, class Allocate>
void bucketize_by_walking(const Exec& exec, BucketizeArgs<Id, Offset>& args,
                          const Allocate& allocate) {
  constexpr Index part_items = 1 << 14, most_parts = 1024;
  const Index bags = args.source.bags, total = args.source.safe(0, bags).size();
  const Index parts =
      lesser(ceil_div(total + args.rule.count * bags, part_items), lesser(bags, most_parts));
  auto starts = scratch<Offset>(exec, args.rule.count * parts + 1);
  allocate(&total);
  args.offsets[0] = 0;
  for_each_index(exec, parts, WalkBags<Id, Offset, true>{args, parts, starts.data()},
                 8 * part_items);
  scan_in_place(exec, "bucketize", starts.data(), starts.size() - 1);
  for_each_index(exec, parts, WalkBags<Id, Offset, false>{args, parts, starts.data()},
                 8 * part_items);
}

template <class Exec, class Id, class Offset, class Allocate>
void bucketize_by_sorting(const Exec& exec, BucketizeArgs<Id, Offset>& args,
                          const Allocate& allocate) {
  const Index slots = args.rule.count * args.source.bags;
  SortedPairs pairs(exec, args.source.capacity, args.rule.count);
  auto bags = scratch<Index>(exec, pairs.size());
  for_elements(exec, args.source, 1, KeyByBucket<Id, Offset>{args, pairs.keys(), bags.data()});
  pairs.sort();
  using Read = ReadSorted<Id, Offset>;
  for_each_index(exec, slots + 1, Read{args, pairs.keys(), pairs.positions(), bags.data(), false});
  allocate(args.offsets + slots);
  for_each_index(exec, pairs.size(),
                 Read{args, pairs.keys(), pairs.positions(), bags.data(), true});
}

/// The same keys and strides, `count` times over.
inline std::pair<Keys, Strides> repeat_keys(const Keys& keys, const Strides& strides, Index count) {
  std::vector<Index> entries;
  for (Index copy = 0; strides.is_variable() && copy < count; ++copy) {
    for (Index i = 0; i < keys.size() * strides.num_ranks(); ++i)
      entries.push_back(strides.stride(0, i));
  }
  const Buffer<Index> positions = all_positions(keys);
  const Keys names = pick_keys(keys, positions, count);
  return {names, strides.is_variable()
                     ? Strides::variable(names.size(), strides.num_ranks(), entries)
                     : Strides::uniform(names.size(), strides.stride())};
}

}  // namespace detail

/// A batch with all the keys for bucket 0, then all for bucket 1, and so on, each bag holding those
/// of its ids, and weights, that fall in the bucket. Inverse indices are left behind.
///
///     // 10 rows on 3 ranks: [9, 0, 4], [7, 3] becomes [0], [3];  [0], [3];  [1], []
///     const auto shards = bucketize(exec, batch, Buckets::block(3, {10}));
///
/// Does not wait. `dest` is a Capacity or a JaggedOut; with neither, the result has room for the
/// input's values, or for its whole buffer if the host does not know how many they are.
///
/// @throws IndexError for an id that no bucket owns, or OffsetError; a GPU records both.
template <IndexType Id, class Space, class Offset, ExecutorFor<Space> Exec,
          detail::Destination<Id, Space, Offset> Dest = Capacity>
auto bucketize(const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch,
               const Buckets& buckets,
               const std::type_identity_t<BucketizeOptions<Space>>& options = {}, Dest dest = {}) {
  constexpr detail::Label label = "bucketize";
  const auto& bags = batch.bags();
  const auto optional_output = [&](const char* name, const std::optional<Span<Index, Space>>& out) {
    return out ? detail::require_like_values(label, name, *out, bags.capacity(), 1) : nullptr;
  };
  const std::vector<Index> rows =
      buckets.rows_per_key().value_or(std::vector<Index>(detail::to_size(batch.keys().size())));
  for (const Index size : rows) detail::checked_sum(label, size, buckets.total_blocks());
  const detail::KeyTable<Space> keys(exec, label, batch, rows);
  const auto boundaries = detail::upload(exec, buckets.boundaries());
  detail::check_offsets(exec, label, detail::bounds_of(bags));

  const std::optional<Extent> extent = bags.known_extent();
  if constexpr (std::same_as<Dest, Capacity>) {
    if (!dest.values && !extent) dest.values = bags.capacity();
  }
  detail::Result<Exec, Id, Offset, Dest> result(
      exec, label, dest, detail::checked_product(label, buckets.count(), bags.size()), 1,
      bags.is_weighted());
  detail::BucketizeArgs<Id, Offset> args{
      .source = detail::bounds_of(bags),
      .ids = bags.values().data(),
      .weights = bags.weights().data(),
      .keys = keys.finder(),
      .rule = {buckets.count(), buckets.total_blocks(), buckets.wraps(), boundaries.data()},
      .keep_ids = options.keep_ids,
      .offsets = result.offsets(),
      .unbucketize = optional_output("unbucketize_permute", options.unbucketize_permute),
      .positions = optional_output("positions", options.positions)};
  const auto allocate = [&](const auto* total) {
    result.allocate(total, extent ? std::optional(extent->size()) : std::nullopt);
    args.out_ids = result.values();
    args.out_weights = result.weights();
    args.capacity = result.bounds().capacity;
  };
  bool walked = false;
  if constexpr (on_host<Space>) {
    walked = buckets.count() <= detail::walk_counters;
    if (walked) detail::bucketize_by_walking(exec, args, allocate);
  }
  if (!walked) detail::bucketize_by_sorting(exec, args, allocate);
  auto [names, strides] = detail::repeat_keys(batch.keys(), batch.strides(), buckets.count());
  return result.finish(std::move(names), std::move(strides));
}

JAGGED_REFUSE_OTHER_SPACES_AND_IDS(bucketize);

}  // namespace jagged
