// A sharded collection's contents, and its lookup: ids out, a local lookup, and sums back.
#pragma once

#include <jagged/dist/collections/detail/local_shards.hpp>
#include <jagged/dist/collections/detail/return_trip.hpp>
#include <jagged/dist/collections/options.hpp>
#include <jagged/dist/collections/sharded_batch.hpp>
#include <jagged/lookup/pooled_lookup.hpp>
#include <jagged/lookup/sequence_lookup.hpp>

namespace jagged::detail {

template <class Space>
struct ShardedParts {
  const Communicator* comm = nullptr;
  ShardedOptions options;
  Format format = Format::fp32;
  bool pooled = true;
  Shared<const ShardLayout> layout;
  std::uint64_t identity = 0;
  /// Of whole tables with no memory: the names, the checks and the messages of an unsharded one.
  SharedPlan<Space> whole;
  SharedPlan<Space> by_feature;  // the same with a key for each feature, to deduplicate
  LocalShards<Space> local;
  Index started = 0;
  mutable Lineage lineage = {};  // which a save moves on
  Share settled = {};

  BlockOptions block_options() const {
    return {options.seed, options.track_changes, options.folder};
  }
};

/// All but the shards.
template <class Exec>
ShardedParts<SpaceFor<Exec>> lay_out_tables(const Exec& exec, const Communicator& comm,
                                            std::vector<TableConfig>&& configs,
                                            const ShardingPlan& plan, const ShardedOptions& options,
                                            bool pooled, Format format) {
  using Space = SpaceFor<Exec>;
  require_traffic(options.traffic);
  if (pooled && options.deduplicate)
    fail<ShapeError>("deduplicate is for sequences; a pooled lookup gets one row for each bag");
  const auto layout =
      share<const ShardLayout>(lay_out_shards(std::move(configs), pooled, plan, comm.size()));
  Fingerprint identity;
  describe(*layout, identity.add(options.seed, options.bad_ids, options.traffic,
                                 options.track_changes, options.deduplicate, format));
  std::vector<TableView<Space>> views;
  for (const TableConfig& config : layout->configs) {
    views.emplace_back(MatrixView<const float, Space>(nullptr, config.rows, config.dim),
                       config.name);
  }
  const auto whole =
      bind_plan(exec, make_table_set(exec, std::move(views)), layout->features,
                distinct_keys(layout->features), options.bad_ids, FloatFormats::contains);
  require_distinct_outputs(whole->columns.keys());
  SharedPlan<Space> by_feature;
  if (options.deduplicate) {
    std::vector<Feature> features = layout->features;
    for (Index f = 0; f < std::ssize(features); ++f) features[to_size(f)].key = message(f);
    by_feature = bind_plan(exec, whole->tables, features, distinct_keys(features), BadIds::error,
                           FloatFormats::contains);
  }
  return {&comm, options, format, pooled, layout, identity.value(), whole, by_feature, {}};
}

template <class Exec>
Shared<ShardedParts<SpaceFor<Exec>>> make_sharded_tables(const Exec& exec, const Communicator& comm,
                                                         std::vector<TableConfig>&& configs,
                                                         const ShardingPlan& plan,
                                                         const ShardedOptions& options, bool pooled,
                                                         Format format, MakeBlock<Exec> make) {
  using Space = SpaceFor<Exec>;
  const char* const call = "a sharded collection";
  Shared<ShardedParts<Space>> parts;
  agree(exec, comm, call, "their tables, plans or options", [&](Proposal& proposal) {
    parts = share<ShardedParts<Space>>(
        lay_out_tables(exec, comm, std::move(configs), plan, options, pooled, format));
    proposal.shared.add(parts->identity);
  });
  agree_on_success(exec, comm, call, [&] {
    parts->local =
        make_local_shards(exec, *parts->layout, comm.rank(), parts->block_options(), make);
    parts->settled = settle(exec);
  });
  return parts;
}

/// Copies what the results need of a batch, which may be gone by then.
template <class Exec, class Id, class Space, class Offset>
void keep_shape(const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch,
                const IdList& list, ShardedBatchParts<Space, Offset>& input) {
  BatchInFlight<Space>& flight = *input.flight;
  const BoundPlan<Space>& whole = *flight.whole;
  const bool shares_bags = flight.pooled && batch.strides().is_variable();
  if (shares_bags) require_inverse("sharded lookup", inverse_of(batch));
  if (const auto& given = batch.inverse_indices()) {
    jagged::validate(exec, batch);
    auto& kept = input.inverse.emplace(exec, flight.pooled ? given->rows() : list.num_features,
                                       given->cols(), uninitialized);
    for (Index k = 0; k < kept.rows(); ++k) {
      jagged::copy(exec, given->row(flight.pooled ? k : whole.key_of(k)), kept.view().row(k));
    }
    if (shares_bags) flight.shared_bags = {kept.data(), kept.cols(), kept.cols()};
  }
  if (shares_bags)
    flight.strides = Strides::variable(batch.keys().size(), 1, batch.stride_per_key());
  if (!flight.pooled) {
    flight.strides = feature_strides(whole.key_positions, batch.strides());
    input.offsets = {exec, flight.strides.num_bags() + 1, uninitialized};
    write_list_offsets(exec, list, flight.strides, input.offsets.data());
  }
  input.samples = flight.samples =
      flight.pooled || input.inverse ? batch.stride() : flight.strides.stride();
}

template <class Exec, class Space>
Routed<Space> route_distinct(const Exec& exec, const ShardedParts<Space>& tables,
                             const DistinctIds<Space>& distinct) {
  constexpr Label label = "sharded lookup";
  const BoundPlan<Space>& plan = *tables.by_feature;
  const auto batch = distinct.batch(*tables.layout, plan.batch_keys);
  const IdBatch ids(label, batch);
  const auto listed = list_ids(exec, label, plan, ids, nullptr);
  auto routed = route<Index>(exec, *tables.layout, tables.comm->rank(), plan, ids, listed.list);
  routed.skipped_ids = distinct.skipped_ids;
  return routed;
}

/// Checks this rank's batch, deals its ids to the channels, and starts sending them.
template <class Exec, class Id, class Offset>
void start_batch(const Exec& exec, ShardedParts<SpaceFor<Exec>>& tables,
                 const KeyedJaggedView<Id, SpaceFor<Exec>, Offset>& batch,
                 ShardedBatchParts<SpaceFor<Exec>, Offset>& input) {
  constexpr Label label = "sharded lookup";
  const ShardLayout& layout = *tables.layout;
  input.flight = share<BatchInFlight<SpaceFor<Exec>>>();
  auto& flight = *input.flight;
  flight.layout = tables.layout;
  flight.number = ++tables.started;
  flight.pooled = tables.pooled;
  const auto deal_ids = [&](Fingerprint& shared) {
    shared.add(tables.identity);
    flight.whole = batch.keys() == tables.whole->batch_keys
                       ? tables.whole
                       : bind_plan(exec, tables.whole->tables, layout.features, batch.keys(),
                                   tables.options.bad_ids, FloatFormats::contains);
    IdBatch ids(label, batch);
    ids.weighted &= tables.pooled;
    const auto listed = list_ids(exec, label, *flight.whole, ids, nullptr);
    flight.routed =
        tables.options.deduplicate
            ? route_distinct(exec, tables, flight.distinct.emplace(exec, layout, listed.list))
            : route<Id>(exec, layout, tables.comm->rank(), *flight.whole, ids, listed.list);
    if (layout.has_sender_maxima)
      flight.maxima.emplace(exec, layout, *flight.whole, ids.strides, listed.list, flight.routed);
    keep_shape(exec, batch, listed.list, input);
    return flight.routed.channels->view();
  };
  flight.pending.emplace(exec, *tables.comm, label, layout.channels_per_rank, layout.stagger(),
                         deal_ids);
  if (flight.routed.skipped_ids > 0) count_skipped_ids(exec, flight.routed.skipped_ids);
}

/// Waits for the ids of a batch, which must be the same one on all ranks.
template <class Exec, class Space>
void accept_batch(const Exec& exec, const ShardedParts<Space>& tables, BatchInFlight<Space>* flight,
                  Proposal& proposal) {
  if (flight == nullptr || flight->layout.get() != tables.layout.get()) {
    fail<ShapeError>("this ShardedBatch has been moved from, or is another collection's, or was ",
                     "started before a table grew");
  }
  proposal.shared.add(tables.identity, flight->number);
  flight->arrive(exec, tables.local.channels);
}

/// The way between this rank's channels and the samples, and the scratch at its ends.
template <class Space>
struct Trip {
  FlatLayout flat;  // of the local lookup
  ReturnTrip blocks;
  Buffer<float, Space> channels;
  Buffer<float, Space> bags;         // if samples share bags: their rows, in the flat layout
  std::vector<FeaturePlace> places;  // among those, or else among the samples' rows
  Buffer<float, Space> id_rows;      // of any SenderMaxima
  Matrix<float, Space> distinct_rows;
  Legs<Space> legs = {};

  /// The array that is at the samples' end, given that of the `samples`.
  float* end_for(const BatchInFlight<Space>& flight, const float* samples) {
    if (flight.distinct) return distinct_rows.data();
    return flight.shared_bags ? bags.data() : const_cast<float*>(samples);
  }
};

/// `rows` is the output or the gradient of this rank's samples, as `name` says.
template <class Exec, class Space>
Trip<Space> plan_trip(const Exec& exec, const ShardedParts<Space>& tables,
                      const BatchInFlight<Space>& flight, const std::string& name,
                      MatrixView<const float, Space> rows) {
  const KeyedColumns& columns = tables.whole->columns;
  require_shape("sharded lookup: " + name, rows,
                flight.pooled ? flight.samples : flight.first_entries().back(),
                flight.pooled ? columns.size() : tables.whole->widest);
  Matrix<float, Space> distinct_rows;
  if (flight.distinct) rows = distinct_rows = flight.distinct->make_rows(exec, rows.cols());
  std::vector<FeaturePlace> places;
  Index size = 0;
  for (Index f = 0; f < columns.keys().size(); ++f) {
    places.push_back(
        flight.shared_bags
            ? FeaturePlace{nullptr, size, columns.width(f)}
            : FeaturePlace{nullptr, flight.pooled ? columns.first(f) : 0, rows.row_stride()});
    if (flight.shared_bags)
      size += flight.strides.stride(flight.whole->key_of(f)) * columns.width(f);
  }
  std::vector<FeaturePlace> ends = places;
  Buffer<float, Space> id_rows;
  if (flight.maxima) id_rows = flight.maxima->make_rows(exec, ends);
  const Strides& strides = flight.local->strides();
  const FlatLayout flat(*tables.local.plan, strides);
  const ReturnTrip way(flight, tables.comm->rank(), tables.local.channels, flat, strides, ends);
  return {flat,
          way,
          scratch<float>(exec, way.size()),
          scratch<float>(exec, size),
          std::move(places),
          std::move(id_rows),
          std::move(distinct_rows)};
}

/// `make_out()` gives the matrix, and may throw on any rank.
template <class Exec>
void sharded_forward(const Exec& exec, const ShardedParts<SpaceFor<Exec>>& tables,
                     BatchInFlight<SpaceFor<Exec>>* flight,
                     FunctionRef<MatrixView<float, SpaceFor<Exec>>()> make_out,
                     PooledKernel<Exec> kernel) {
  using Space = SpaceFor<Exec>;
  MatrixView<float, Space> out;
  std::optional<Trip<Space>> trip;
  const Communicator& comm = *tables.comm;
  const Format traffic = tables.options.traffic;
  const auto look_up = [&](Proposal& proposal) {
    accept_batch(exec, tables, flight, proposal);
    out = make_out();
    trip = plan_trip<Exec, Space>(exec, tables, *flight, "the output", out);
    trip->legs = trip->blocks.forward(exec, comm, trip->channels.data(),
                                      trip->end_for(*flight, out.data()), traffic);
    if (flight->pooled ? trip->blocks.leaves_gaps() : flight->routed.unsent_ids > 0)
      flight->shared_bags ? jagged::fill(exec, trip->bags, 0.0f) : jagged::fill(exec, out, 0.0f);
    const BoundPlan<Space>& plan = *tables.local.plan;
    const IdBatch ids = flight->ids("sharded lookup");
    Buffer<Winner, Space> winners(exec, count_winners(plan, ids.strides), uninitialized);
    pool_flat(exec, plan, ids, trip->flat, trip->channels.data(), kernel, winners.data());
    flight->winners = std::move(winners);
    trip->legs.pack(exec);
    proposal.tell_all(flight->shared_bags.has_value());
  };
  const bool any_expands =
      any_says_so(agree(exec, comm, "sharded forward", "their collection or batch", look_up));
  trip->legs.travel(exec, comm, /*narrows_sums=*/traffic != Format::fp32);
  if (flight->distinct) flight->distinct->expand(exec, trip->distinct_rows, out);
  if (flight->maxima) {
    flight->maxima->template compare<true>(exec, flight->routed, trip->id_rows.data(),
                                           trip->end_for(*flight, out.data()), trip->places);
  }
  if (!any_expands) return;
  agree_on_success(exec, comm, "sharded forward", [&] {
    if (!flight->shared_bags) return;
    expand_to_samples(exec, *flight->whole, flight->strides, *flight->shared_bags,
                      trip->bags.data(), out);
  });
}

}  // namespace jagged::detail
