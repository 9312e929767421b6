// Backward and update for sharded collections.
#pragma once

#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include <jagged/dist/replica_gradient.hpp>
#include <jagged/dist/sharded_tables.hpp>
#include <jagged/embedding/optimizer.hpp>

namespace jagged {
namespace detail {

/// What must see the gradient of each sample, before it is shared out or summed.
struct ScreenGradient {
  const float* in;
  Index in_stride;
  Index cols;
  float factor;
  float limit;  // or 0
  float* out;   // or null
  float largest;
  std::int32_t* not_finite;

  JAGGED_HOST_DEVICE void operator()(Index row, Index first, Index last, Faults /*faults*/) const {
    bool any = false;
    for (Index col = first; col < last; ++col) {
      const float g = factor * in[row * in_stride + col];
      any |= (bit_cast<std::int32_t>(g) & INT32_MAX) > bit_cast<std::int32_t>(largest);
      if (out != nullptr) out[row * cols + col] = clamped(g, -limit, limit);
    }
    if (any) raise_flag(not_finite);
  }
};

struct SkipStep {
  Progress* progress;
  JAGGED_HOST_DEVICE void operator()(Index /*i*/) const {
    ++progress->skipped_steps;
    progress->last_skipped = true;
  }
};

}  // namespace detail

struct ShardedStepOptions {
  /// What the gradient is multiplied by. The reciprocal of the world size averages over the ranks.
  float gradient_scale = 1;
};

/// An Optimizer for a sharded collection; each rank keeps the state of its shards. A step is that
/// of the unsharded collection on the samples of all ranks: gradients are summed over them. Making
/// it and `step` are collective, and wait for the executor. Move-only.
template <UpdateRule Rule, class Space = Host>
class ShardedOptimizer {
 public:
  /// @throws ShapeError also if a table is split by columns and the rule, or `max_norm`, needs
  ///         whole rows.
  template <ExecutorFor<Space> Exec, class T>
  ShardedOptimizer(const Exec& exec, const detail::ShardedTables<T, Space>& tables,
                   const Rule& rule, const OptimizerOptions& options = {})
      : layout_(tables.layout_), options_(options) {
    detail::agree(exec, tables.communicator(), "ShardedOptimizer",
                  "their collection, rule or options", [&](detail::Proposal& proposal) {
                    detail::checked_settings(rule, options);
                    refuse_split_rows();
                    proposal.shared.add(tables.identity_, detail::rule_name<Rule>(), num_states,
                                        options.max_gradient.value_or(0.0f),
                                        options.max_norm.value_or(0.0f), options.check_finite,
                                        options.stochastic_rounding, options.seed);
                    if constexpr (detail::is_built_in<Rule>) {
                      proposal.shared.add(
                          std::string_view(reinterpret_cast<const char*>(&rule), sizeof rule));
                    }
                    OptimizerOptions local = options;
                    local.max_gradient.reset();
                    local.check_finite = false;
                    for (const auto& group : tables.groups_)
                      parts_.emplace_back(exec, *group.plan, rule, local);
                    replicas_.emplace(exec, tables.groups_[1]);
                  });
  }

  /// One step, from the gradient of this rank's `forward` of `input`.
  ///
  /// @throws On every rank alike, with nothing changed: ShapeError if a gradient has another shape,
  ///         or the ranks differ in their batch, learning rate or loss scale.
  template <ExecutorFor<Space> Exec, class T, class Offset>
  void step(const Exec& exec, detail::ShardedTables<T, Space>& tables,
            ShardedBatch<Space, Offset>& input, detail::FloatsIn<Exec> grad,
            const ShardedStepOptions& step_options = {}) {
    float scale = step_options.gradient_scale;
    const Communicator& comm = tables.communicator();
    std::optional<typename detail::ShardedTables<T, Space>::Trips> trips;
    Matrix<float, Space> clipped;
    const auto notes = detail::agree(
        exec, comm, "ShardedOptimizer::step",
        "their collection, batch, learning rate or loss scale", [&](detail::Proposal& proposal) {
          require_own(tables);
          tables.accept(exec, input, proposal);
          const float loss_scale = detail::fetch(exec, parts_[0].loss_scale().data());
          proposal.shared.add(detail::fetch(exec, parts_[0].learning_rate().data()), loss_scale);
          bool finite = true;
          const float largest =
              tables.options().traffic == Format::fp16 ? 65504 : std::numeric_limits<float>::max();
          if (options_.max_gradient)
            clipped = {exec.scratch(), grad.rows(), grad.cols(), uninitialized};
          if (options_.max_gradient || options_.check_finite) {
            finite = screen(exec, grad, scale, options_.max_gradient.value_or(0) * loss_scale,
                            clipped.data(), largest);
          }
          if (options_.max_gradient) grad = clipped.view(), scale = 1;
          trips.emplace(tables.plan_trips(exec, input, "the gradient", grad));
          tables.sum_shared_bags(exec, input, *trips, grad);
          if (options_.check_finite)
            finite &= screen(exec, {trips->bags.data(), 1, trips->bags.size()}, scale, 0, nullptr,
                             largest);
          for (const auto& trip : trips->groups) {
            if (options_.check_finite)
              finite &= screen(exec, {trip.batch.weights().data(), 1, trip.batch.weights().size()},
                               1, 0, nullptr);
          }
          for (detail::Note& note : proposal.notes) note[0] = options_.check_finite && !finite;
        });
    if (std::any_of(notes.begin(), notes.end(),
                    [](const detail::Note& note) { return note[0] != 0; })) {
      for (auto& part : parts_) for_each_index(exec, 1, detail::SkipStep{part.progress().data()});
      return;
    }

    tables.send_gradient(exec, *trips, grad, scale);
    auto &own = trips->groups[0], &copies = trips->groups[1];
    replicas_->sum(exec, comm, *tables.groups_[1].plan, copies.batch, copies.lookup());
    parts_[0].step(exec, *tables.groups_[0].plan, own.batch, own.lookup());
    parts_[1].step(exec, *tables.groups_[1].by_table, replicas_->batch(), replicas_->gradient());
  }

  /// As an Optimizer's. Every rank must make the same calls.
  template <ExecutorFor<Space> Exec>
  void set_learning_rate(const Exec& exec, float rate) {
    for (auto& part : parts_) part.set_learning_rate(exec, rate);
  }

  template <ExecutorFor<Space> Exec>
  void set_loss_scale(const Exec& exec, float scale) {
    for (auto& part : parts_) part.set_loss_scale(exec, scale);
  }

  template <ExecutorFor<Space> Exec>
  Progress read_progress(const Exec& exec) const {
    return parts_[0].read_progress(exec);
  }

  const Rule& rule() const { return parts_[0].rule(); }

  OptimizerOptions options() const {
    OptimizerOptions now = options_;
    now.seed = parts_[0].options().seed;
    return now;
  }

  /// One of the states of this rank's shard of a table.
  /// @throws KeyError if it has none.
  MatrixView<float, Space> state(std::string_view table, Index which = 0) {
    return parts_[part_of(table)].state(table, which);
  }
  MatrixView<const float, Space> state(std::string_view table, Index which = 0) const {
    return parts_[part_of(table)].state(table, which);
  }

  static constexpr Index num_states = Optimizer<Rule, Space>::num_states;

 private:
  using Parts = std::vector<Optimizer<Rule, Space>>;

  friend Parts& local_optimizers(ShardedOptimizer& self) { return self.parts_; }
  friend const Parts& local_optimizers(const ShardedOptimizer& self) { return self.parts_; }

  template <class T>
  void require_own(const detail::ShardedTables<T, Space>& tables) const {
    if (tables.layout_ == layout_) return;
    detail::fail<ShapeError>("this ShardedOptimizer is another collection's");
  }

  template <class T>
  friend void require_tables(const ShardedOptimizer& self,
                             const detail::ShardedTables<T, Space>& tables) {
    self.require_own(tables);
  }

  std::size_t part_of(std::string_view table) const {
    return shapes_of(parts_[1]).table_names.contains(table) ? 1 : 0;
  }

  void refuse_split_rows() const {
    for (std::size_t t = 0; t < layout_->configs.size(); ++t) {
      if (layout_->shards[t].back().origin.col == 0 ||
          (detail::is_elementwise<Rule> && !options_.max_norm))
        continue;
      detail::fail<ShapeError>(
          "ShardedOptimizer: table '", layout_->configs[t].name, "' is split by columns, but ",
          options_.max_norm ? "max_norm" : "a rule that is not `elementwise`", " needs whole rows");
    }
  }

  /// Returns whether all is finite, and fits on the wire. Waits.
  template <class Exec>
  static bool screen(const Exec& exec, detail::FloatsIn<Exec> in, float factor, float limit,
                     float* out, float largest = std::numeric_limits<float>::max()) {
    auto found = detail::scratch<std::int32_t>(exec, 1);
    jagged::fill(exec, found, 0);
    detail::for_rows(exec, in.rows(), in.cols(), 8,
                     detail::ScreenGradient{in.data(), in.row_stride(), in.cols(), factor, limit,
                                            out, largest, found.data()});
    return detail::fetch(exec, found.data()) == 0;
  }

  std::shared_ptr<const detail::ShardLayout> layout_;
  OptimizerOptions options_;
  Parts parts_;  // as the collection's groups
  std::optional<detail::ReplicaGradient<Space>> replicas_;
};

template <Executor Exec, class Tables, class Rule>
ShardedOptimizer(const Exec&, const Tables&, const Rule&, const OptimizerOptions& = {})
    -> ShardedOptimizer<Rule, typename Exec::space_type>;

}  // namespace jagged
