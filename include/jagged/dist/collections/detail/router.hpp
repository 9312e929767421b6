// Deals a batch's ids to channels, making them local, and checks each on the way.
//
// Mapping: one walker for each bag of each feature, which alone touches that bag's counters in
//          every channel. So there are no atomics, and ids keep their order. It counts, then moves.
#pragma once

#include <jagged/dist/collections/detail/shard_layout.hpp>
#include <jagged/lookup/detail/listed_ids.hpp>
#include <jagged/ops/keyed/read_back.hpp>
#include <jagged/ops/keyed/validate.hpp>

namespace jagged::detail {

/// Local ids and offsets have 32 bits, which halves their traffic. Raw ids take two.
using LocalId = std::int32_t;

struct FeatureChannels {
  Index first;      // in the list of the channels' first bags
  Index copies;     // channels that get every id, if it is not split by rows
  Index band_rows;  // if it is, else 0
  Index first_scale;
  bool mapped;  // its ids are raw: each goes as it is, to the band of its home
  bool by_id;   // each id is a bag of its own
  PaddingId padding;
};

template <class Id, bool Counting>
struct WalkFeatures {
  IdList list;
  const Id* ids;
  const float* weights;
  const FeatureChannels* features;
  const Index* first_bags;
  LocalId* counters;  // for each bag of each channel: its length, and then its next place
  float* scales;
  Index* padding_ids;
  LocalId* out_ids = nullptr;
  float* out_weights = nullptr;
  LocalId* entries = nullptr;
  bool pooled = false;
  bool wide = false;  // `out_ids` holds 64-bit ones
  std::uint8_t* sent = nullptr;

  JAGGED_HOST_DEVICE void operator()(Index f, Index first, Index last, Faults faults) const {
    const BoundFeature& feature = list.features[f];
    const FeatureChannels channels = features[f];
    const Index first_bag = list.first_bag(feature.key), rows = feature.rows,
                shift = pooled ? 0 : list.shift(f);
    Index bad = -1;
    for (Index bag = first; bag < lesser(last, list.first_bag(feature.key + 1) - first_bag);
         ++bag) {
      const Index begin = list.offset(first_bag + bag), end = list.offset(first_bag + bag + 1);
      if constexpr (Counting) measure(channels, feature.mean, bag, begin, end);
      JAGGED_NO_UNROLL
      for (Index channel = channels.first; channel < channels.first + channels.copies; ++channel) {
        // In a register, if there is one band.
        LocalId next = channels.band_rows == 0 ? counters[first_bags[channel] + bag] : 0;
        JAGGED_NO_UNROLL
        for (Index at = begin; at < end; ++at) {
          const Index id = ids[at];
          if (channels.padding.is(id)) continue;
          if (!in_range(id, rows) && !channels.mapped) [[unlikely]] {
            bad = bad < 0 ? at : bad;
          } else if (channels.band_rows == 0) {
            put(next++, id, at, shift);
          } else {
            const Index row = channels.mapped ? scaled_by(IdSlots::hash(id), rows) : id;
            const Index band = quotient(row, channels.band_rows);
            const Index own_bag = channels.by_id ? at - list.offset(first_bag) : bag;
            if (!Counting && channels.by_id) sent[list.starts[f] + own_bag] = 1;
            put(counters[first_bags[channel + band] + own_bag]++,
                channels.mapped ? id : id - band * channels.band_rows, at, shift);
          }
        }
        if (channels.band_rows == 0) counters[first_bags[channel] + bag] = next;
      }
    }
    if (Counting && bad >= 0 && !list.skip_bad_ids) list.report_bad_id_at(faults, feature, bad);
  }

  JAGGED_HOST_DEVICE void measure(const FeatureChannels& channels, bool mean, Index bag,
                                  Index begin, Index end) const {
    Index padding = 0;
    JAGGED_NO_UNROLL
    for (Index at = begin; channels.padding.any && at < end; ++at)
      padding += channels.padding.is(ids[at]) ? 1 : 0;
    if (padding > 0) fetch_add(*padding_ids, padding);
    const auto length = static_cast<float>(greater<Index>(end - begin - padding, 1));
    if (mean) scales[channels.first_scale + bag] = 1 / length;
  }

  JAGGED_HOST_DEVICE void put(LocalId place, Index id, Index at, Index shift) const {
    if constexpr (Counting) return;
    if (wide) {
      reinterpret_cast<Index*>(out_ids)[place] = id;
    } else {
      out_ids[place] = static_cast<LocalId>(id);
    }
    if (out_weights != nullptr) out_weights[place] = weights[at];
    entries[place] = static_cast<LocalId>(at - shift);
  }
};

/// A batch with a key for each channel, and what its sender needs to put the results together.
template <class Space>
struct Routed {
  std::optional<KeyedJaggedTensor<LocalId, Space, LocalId>> channels;
  std::vector<Index> first_bags;     // of each feature, among those of all; and the end
  std::vector<Index> first_entries;  // the same for ids
  Buffer<float, Space> scales;       // for each of those bags that is pooled by the mean
  // Of each id that is sent: its place in a sequence's output, or if it is pooled, among the ids.
  Buffer<LocalId, Space> entries;
  Buffer<std::uint8_t, Space> sent;  // whether each entry was, if it is a bag of its own
  Index capacity = 0;                // of the batch
  Index unsent_ids = 0;
  Index skipped_ids = 0;  // those of them that are not padding
};

/// Of each feature, and the end. Waits, so the offsets are then known to be good.
template <class Exec>
std::vector<Index> read_first_entries(const Exec& exec, const IdList& list) {
  std::vector<Index> entries(to_size(list.num_features + 1));
  jagged::copy(exec, Span<const Index, SpaceFor<Exec>>(list.starts, entries.size()), entries);
  exec.synchronize();
  return entries;
}

/// A channel of a replicated table on another rank gets no bags. Any weights go along. Waits.
template <class Id, class Exec, class Space>
Routed<Space> route(const Exec& exec, const ShardLayout& layout, Index self,
                    const BoundPlan<Space>& bound, const IdBatch& batch, const IdList& list) {
  constexpr Label label = "sharded lookup";
  Routed<Space> routed;
  routed.first_entries = read_first_entries(exec, list);

  routed.first_bags = {0};
  std::vector<FeatureChannels> features;
  Index count = 0, most_ids = 0;
  for (const Feature& feature : layout.features) {
    const std::size_t f = features.size();
    const std::vector<Shard>& shards = layout.shards[to_size(feature.table)];
    const Sharding sharding = layout.plan.tables[to_size(feature.table)].sharding;
    const TableConfig& config = layout.configs[to_size(feature.table)];
    const Index entries = routed.first_entries[f + 1] - routed.first_entries[f];
    const bool by_id = layout.compares_at_sender(static_cast<Index>(f));
    features.push_back({count, sharding == Sharding::column_wise ? std::ssize(shards) : 1,
                        splits_rows(sharding) && shards.size() > 1 ? shards.front().rows : 0,
                        routed.first_bags.back(), config.id_map.has_value(), by_id,
                        config.padding_id});
    count += sharding == Sharding::replicated ? 1 : std::ssize(shards);
    routed.first_bags.push_back(
        routed.first_bags.back() +
        (by_id ? entries : batch.strides.stride(bound.key_of(static_cast<Index>(f)))));
    most_ids += features.back().copies * entries;
  }
  if (most_ids > INT32_MAX) {
    fail<OverflowError>(label, ": this rank would send ", most_ids, " ids, but the limit is 2^31");
  }

  std::vector<Index> strides, first_bags(to_size(count));
  Index bags = 0;
  for (const Channel& channel : layout.channels) {
    const std::size_t f = to_size(channel.feature);
    const bool replicated = channel.sharding == Sharding::replicated,
               used = !replicated || channel.shard.rank == self;
    if (used) first_bags[to_size(features[f].first + (replicated ? 0 : channel.number))] = bags;
    bags += strides.emplace_back(used ? routed.first_bags[f + 1] - routed.first_bags[f] : 0);
  }

  const auto feature_table = upload(exec, features);
  const auto bag_table = upload(exec, first_bags);
  const bool weighted = batch.weighted;
  Buffer<Index, Space> padding_ids(exec, layout.has_padding ? 1 : 0);
  Buffer<LocalId, Space> offsets(exec, bags + 1);
  routed.scales = {exec, routed.first_bags.back(), uninitialized};
  const Index bag_bytes = 16 * (most_ids / greater<Index>(routed.first_bags.back(), 1) + 1);
  for_rows(exec, list.num_features, list.batch_size, bag_bytes,
           WalkFeatures<Id, true>{list, batch.ids.as<Id>(), nullptr, feature_table.data(),
                                  bag_table.data(), offsets.data() + 1, routed.scales.data(),
                                  padding_ids.data()});
  scan_in_place(exec, label, offsets.data(), bags);

  Matrix<LocalId, Space> ids(exec, most_ids, layout.has_maps ? 2 : 1, uninitialized);
  std::optional<Buffer<float, Space>> weights;
  if (weighted) weights.emplace(exec, most_ids, uninitialized);
  routed.entries = {exec, most_ids, uninitialized};
  routed.capacity = batch.capacity;
  if (layout.has_sender_maxima)
    routed.sent = Buffer<std::uint8_t, Space>(exec, routed.first_entries.back());
  auto places = clone(exec, exec.scratch(), offsets);
  for_rows(exec, list.num_features, list.batch_size, bag_bytes,
           WalkFeatures<Id, false>{list, batch.ids.as<Id>(), batch.weights, feature_table.data(),
                                   bag_table.data(), places.data(), nullptr, nullptr, ids.data(),
                                   weighted ? weights->data() : nullptr, routed.entries.data(),
                                   bound.pooled, layout.has_maps, routed.sent.data()});
  auto& channels = routed.channels.emplace(
      layout.channel_keys, Strides::variable(std::ssize(strides), 1, strides),
      JaggedTensor<LocalId, Space, LocalId>(std::move(ids), std::move(offsets),
                                            std::move(weights)));
  channels.set_totals(jagged::read_offset_per_key(exec, channels));

  routed.unsent_ids = routed.first_entries.back();
  const std::vector<Index> sent = channels.length_per_key();
  for (std::size_t i = 0; i < sent.size(); ++i) {
    if (layout.channels[i].shard.origin.col == 0) routed.unsent_ids -= sent[i];
  }
  routed.skipped_ids =
      routed.unsent_ids - (layout.has_padding ? read_and_wait(exec, padding_ids.data()) : 0);
  return routed;
}

}  // namespace jagged::detail
