// What the two sharded collections share.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <jagged/dist/local_shards.hpp>
#include <jagged/dist/return_trip.hpp>
#include <jagged/embedding/pooled_lookup.hpp>

namespace jagged {

struct ShardedOptions {
  /// As in CollectionOptions. The initial weights do not depend on the plan.
  std::uint64_t seed = 0;
  BadIds bad_ids = BadIds::error;
  /// The type in which results and gradients travel: fp32, fp16 or bf16.
  Format traffic = Format::fp32;
};

template <UpdateRule Rule, class Space>
class ShardedOptimizer;

namespace detail {

template <class T, class Space>
class ShardedTables {
 public:
  ShardedTables(const ShardedTables&) = delete;
  ShardedTables& operator=(const ShardedTables&) = delete;

  const std::vector<TableConfig>& configs() const { return layout_->configs; }
  const ShardingPlan& plan() const { return layout_->plan; }
  const ShardedOptions& options() const { return options_; }
  const Communicator& communicator() const { return *comm_; }
  /// The keys that a batch needs, in the order of their first use.
  const Keys& keys() const { return whole_->batch_keys(); }

  /// This rank's part of a table, if it has one.
  /// @throws KeyError if there is no such table.
  std::optional<Shard> shard(std::string_view table) const {
    const auto* const held = find(*this, table);
    return held != nullptr ? std::optional(held->shard) : std::nullopt;
  }

  /// That part's weights, or no rows.
  MatrixView<T, Space> weights(std::string_view table) {
    auto* const held = find(*this, table);
    return held != nullptr ? held->weights() : MatrixView<T, Space>();
  }

  MatrixView<const T, Space> weights(std::string_view table) const {
    return const_cast<ShardedTables&>(*this).weights(table);
  }

  /// Checks this rank's batch, and starts sending its ids. They travel until the `forward`, so
  /// start the next batch before training on this one. Ranks may have any number of samples, and
  /// keys in any order. Collective; waits for the executor.
  ///
  /// @throws On every rank alike, whatever a lookup would on any.
  template <ExecutorFor<Space> Exec, IndexType Id, class Offset>
  ShardedBatch<Space, Offset> start(const Exec& exec,
                                    const KeyedJaggedView<Id, Space, Offset>& batch) const {
    ShardedBatch<Space, Offset> input;
    input.flight_ = std::make_unique<BatchInFlight<Space>>();
    BatchInFlight<Space>& flight = *input.flight_;
    flight.layout = layout_;
    flight.number = ++started_;
    flight.pooled = pooled_;
    flight.variable = batch.strides().is_variable();
    const Index nodes = plan().world_size / plan().ranks_per_node;
    flight.pending.emplace(exec, *comm_, "sharded lookup", layout_->lanes_per_rank,
                           layout_->any(Sharding::table_row_wise) ? nodes : 1,
                           [&](Fingerprint& shared) {
                             shared.add(identity_);
                             prepare(exec, batch, input);
                             return flight.routed.lanes->view();
                           });
    if (flight.routed.skipped_ids > 0) count_skipped_ids(exec, flight.routed.skipped_ids);
    return input;
  }

  JAGGED_REFUSE_OTHER_SPACES_AND_IDS(start, const);

 protected:
  template <class Exec>
  ShardedTables(const Exec& exec, const Communicator& comm, std::vector<TableConfig> configs,
                const ShardingPlan& plan, const ShardedOptions& options, bool pooled)
      : comm_(&comm), options_(options), pooled_(pooled) {
    const char* const call = "a sharded collection";
    agree(exec, comm, call, "their tables, plans or options", [&](Proposal& proposal) {
      require_traffic(options.traffic);
      layout_ = std::make_shared<const ShardLayout>(with_pooling(std::move(configs), pooled), plan,
                                                    comm.size());
      layout_->describe(
          proposal.shared.add(options.seed, options.bad_ids, options.traffic, format_of<T>));
      identity_ = proposal.shared.value();
      whole_ = bind_whole(exec, distinct_keys(layout_->features));
    });
    agree(exec, comm, call, "", [&](Proposal& /*proposal*/) {
      for (const bool replicated : {false, true})
        groups_.emplace_back(exec, *layout_, comm.rank(), replicated, options.seed);
    });
  }

  ShardedTables(ShardedTables&&) noexcept = default;
  ShardedTables& operator=(ShardedTables&&) noexcept = default;
  ~ShardedTables() = default;

  const KeyedColumns& whole_columns() const { return whole_->columns(); }

  /// `make_out()` gives the matrix, and may throw on any rank.
  template <class Exec, class Offset, class MakeOut>
  void look_up(const Exec& exec, ShardedBatch<Space, Offset>& input,
               const MakeOut& make_out) const {
    MatrixView<float, Space> out;
    std::optional<Trips> trips;
    agree(exec, *comm_, "sharded forward", "their collection or batch", [&](Proposal& proposal) {
      accept(exec, input, proposal);
      out = make_out();
      trips.emplace(plan_trips(exec, input, "the output", out));
    });
    if (!pooled_ && input.flight_->routed.skipped_ids > 0) jagged::fill(exec, out, 0.0f);
    for (std::size_t g = 0; g < groups_.size(); ++g) {
      Trip& trip = trips->groups[g];
      jagged::pooled_lookup_flat(exec, *groups_[g].plan, trip.batch, trip.lookup());
      trip.blocks.forward(exec, *comm_, trip.lanes.data(),
                          trips->by_bag ? trips->bags.data() : out.data(), options_.traffic);
    }
    if (trips->by_bag) jagged::expand_pooled(exec, *input.plan_, *input.shape_, trips->bags, out);
  }

  template <class Offset>
  static const auto& shape_of(const ShardedBatch<Space, Offset>& input) {
    return *input.shape_;
  }

  template <class Offset>
  static const std::vector<Index>& first_entries(const ShardedBatch<Space, Offset>& input) {
    return input.flight_->routed.first_entries;
  }

 private:
  template <UpdateRule, class>
  friend class jagged::ShardedOptimizer;

  using WholePlan = LookupPlan<Formats<float>, Space>;

  struct Trip {
    KeyedJaggedView<LocalId, Space, LocalId> batch;
    Index lookup_size;
    ReturnTrip blocks;
    Buffer<float, Space> lanes;

    Span<float, Space> lookup() { return lanes.view().subspan(0, lookup_size); }
  };

  struct Trips {
    std::vector<Trip> groups;
    bool by_bag = false;        // as samples share bags
    Buffer<float, Space> bags;  // and then their rows, in the flat layout
  };

  template <class Self>
  static auto* find(Self& self, std::string_view name) {
    const std::size_t t = find_table(bound_features(*self.whole_)->table_names, name);
    return self.groups_[self.plan().tables[t].sharding == Sharding::replicated ? 1 : 0].find(t);
  }

  /// Gives the names, the checks and the messages of an unsharded collection.
  template <class Exec>
  WholePlan bind_whole(const Exec& exec, const Keys& batch_keys) const {
    std::vector<TableView<Space>> tables;
    for (const TableConfig& config : configs()) {
      tables.emplace_back(MatrixView<const float, Space>(nullptr, config.rows, config.dim),
                          config.name);
    }
    return {exec, tables, layout_->features, batch_keys, options_.bad_ids};
  }

  template <class Exec, class Id, class Offset>
  void prepare(const Exec& exec, const KeyedJaggedView<Id, Space, Offset>& batch,
               ShardedBatch<Space, Offset>& input) const {
    constexpr Label label = "sharded lookup";
    input.plan_ = batch.keys() == keys() ? *whole_ : bind_whole(exec, batch.keys());
    const BoundFeatures<Space>& bound = *bound_features(*input.plan_);
    const ListedIds<Space> listed(exec, label, bound, batch);
    input.flight_->routed = route(exec, *layout_, comm_->rank(), bound, batch, listed.list());

    const bool variable = batch.strides().is_variable();
    if (pooled_ && variable) require_inverse(label, batch.keys(), batch);
    std::optional<Matrix<Offset, Space>> inverse;
    if (const auto& given = batch.inverse_indices()) {
      jagged::validate(exec, batch);
      inverse.emplace(exec, pooled_ ? given->rows() : bound.features.size(), given->cols(),
                      uninitialized);
      for (Index k = 0; k < inverse->rows(); ++k) {
        jagged::copy(exec, given->row(pooled_ ? k : bound.key_positions[to_size(k)]),
                     inverse->view().row(k));
      }
    }
    const Strides strides = !pooled_ ? feature_strides(bound, batch.strides())
                            : variable
                                ? Strides::variable(batch.keys().size(), 1, batch.stride_per_key())
                                : batch.strides();
    Buffer<Offset, Space> offsets(exec, strides.num_bags() + 1, uninitialized);
    if (!pooled_) write_list_offsets<Offset, Space>(exec, listed.list(), strides, offsets.data());
    input.shape_.emplace(pooled_ ? batch.keys() : bound.columns.keys(), strides,
                         JaggedTensor<LocalId, Space, Offset>({exec, 0, 1}, std::move(offsets)),
                         std::move(inverse));
  }

  template <class Exec, class Offset>
  void accept(const Exec& exec, ShardedBatch<Space, Offset>& input, Proposal& proposal) const {
    if (!input.flight_ || input.flight_->layout != layout_) {
      fail<ShapeError>("this ShardedBatch has been moved from, or is another collection's");
    }
    proposal.shared.add(identity_, input.flight_->number);
    input.flight_->arrive(exec);
  }

  template <class Exec, class Offset>
  Trips plan_trips(const Exec& exec, const ShardedBatch<Space, Offset>& input,
                   const std::string& name, MatrixView<const float, Space> rows) const {
    const BatchInFlight<Space>& flight = *input.flight_;
    const KeyedColumns& columns = whole_columns();
    require_shape("sharded lookup: " + name, rows,
                  pooled_ ? input.stride() : flight.routed.first_entries.back(),
                  pooled_ ? columns.size() : bound_features(*whole_)->widest);
    Trips trips{{}, pooled_ && flight.variable, {}};
    std::vector<FeaturePlace> places;
    Index size = 0;
    for (Index f = 0; f < columns.keys().size(); ++f) {
      places.push_back(trips.by_bag
                           ? FeaturePlace{size, columns.width(f)}
                           : FeaturePlace{pooled_ ? columns.first(f) : 0, rows.row_stride()});
      size += (flight.routed.first_bags[to_size(f + 1)] - flight.routed.first_bags[to_size(f)]) *
              columns.width(f);
    }
    if (trips.by_bag) trips.bags = scratch<float>(exec, size);

    Index first = 0;
    for (const LocalShards<T, Space>& group : groups_) {
      const auto batch = flight.local->slice(std::exchange(first, first + std::ssize(group.lanes)),
                                             std::ssize(group.lanes));
      const FlatLayout flat(*group.plan, batch.strides());
      const ReturnTrip blocks(flight, comm_->rank(), !trips.groups.empty(), group.lanes, flat,
                              batch.strides(), places);
      trips.groups.push_back({batch, flat.size(), blocks, scratch<float>(exec, blocks.size())});
    }
    return trips;
  }

  template <class Exec, class Offset>
  static void sum_shared_bags(const Exec& exec, const ShardedBatch<Space, Offset>& input,
                              Trips& trips, MatrixView<const float, Space> grad) {
    if (trips.by_bag)
      jagged::expand_pooled_backward(exec, *input.plan_, *input.shape_, grad, trips.bags);
  }

  /// Fills each group's lanes with their gradient.
  template <class Exec>
  void send_gradient(const Exec& exec, Trips& trips, MatrixView<const float, Space> grad,
                     float factor) const {
    for (Trip& trip : trips.groups) {
      trip.blocks.backward(exec, *comm_, trips.by_bag ? trips.bags.data() : grad.data(), factor,
                           trip.lanes.data(), options_.traffic);
    }
  }

  const Communicator* comm_;
  ShardedOptions options_;
  bool pooled_;
  std::shared_ptr<const ShardLayout> layout_;
  std::uint64_t identity_ = 0;
  std::optional<WholePlan> whole_;
  std::vector<LocalShards<T, Space>> groups_;  // the others, and then the replicated tables
  mutable Index started_ = 0;
};

}  // namespace detail
}  // namespace jagged
