// Our side of the dist/ cases.
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <optional>

#include <jagged/mpi.hpp>

#include "inputs/workload.hpp"

namespace {

using namespace jagged;

/// MPI, with the bytes that this rank gives it counted.
class CountedMpi final : public Communicator {
 public:
  Index rank() const override { return mpi_.rank(); }
  Index size() const override { return mpi_.size(); }
  Reach reach() const override { return mpi_.reach(); }

  std::unique_ptr<Pending> start(Span<const Message> sends, Span<const Message> receives,
                                 StreamHandle stream) const override {
    for (const Message& message : sends) bytes_sent += message.bytes;
    return mpi_.start(sends, receives, stream);
  }

  mutable Index bytes_sent = 0;

 private:
  MpiCommunicator mpi_{MPI_COMM_WORLD};
};

const CountedMpi& world() {
  int already = 0;  // by another build of this library
  MPI_Initialized(&already);
  [[maybe_unused]] static const bool started = already == 0 &&
                                               MPI_Init(nullptr, nullptr) == MPI_SUCCESS &&
                                               std::atexit([] { MPI_Finalize(); }) == 0;
  static const CountedMpi comm;
  return comm;
}

}  // namespace

JAGGED_EXPORT Index take_bytes_sent() { return std::exchange(world().bytes_sent, 0); }

/// A table whose owner is -1 is split by rows. Every row of table `t` starts as `w->tables[t]`.
JAGGED_EXPORT bench::Job* make_sharded_step(const bench::Workload* w, const Index* owners,
                                            float* out, const float* grad) {
  const auto& exec = bench::executor();
  std::vector<TableConfig> configs;
  ShardingPlan plan{world().size(), world().size()};
  for (Index t = 0; t < w->num_tables; ++t) {
    configs.push_back({"feature_" + std::to_string(t), w->rows[t], w->dims[t]});
    plan.tables.push_back(owners[t] < 0
                              ? TablePlan{configs.back().name, Sharding::row_wise}
                              : TablePlan{configs.back().name, Sharding::table_wise, {owners[t]}});
  }
  const auto tables =
      std::make_shared<ShardedEmbeddingBagCollection<float>>(exec, world(), configs, plan);
  for (Index t = 0; t < w->num_tables; ++t) {
    const auto weights = tables->weights(plan.tables[static_cast<std::size_t>(t)].name);
    for (Index r = 0; r < weights.rows(); ++r)
      std::copy_n(static_cast<const float*>(w->tables[t]), weights.cols(), &weights(r, 0));
  }
  const auto optimizer = std::make_shared<ShardedOptimizer<Sgd>>(exec, *tables, Sgd{});
  return bench::make_job([=](Index number) {
    const auto& now = bench::executor();
    const Index bags = w->num_tables * w->batch_size, columns = tables->columns().size();
    const auto* const offsets = static_cast<const Index*>(w->offsets[number]);
    const JaggedView<Index> ids({static_cast<const Index*>(w->ids[number]), offsets[bags]},
                                {offsets, bags + 1});
    auto input = tables->start(now, KeyedJaggedView<Index>(tables->keys(), ids));
    tables->forward(now, input, MatrixView(out, w->batch_size, columns));
    optimizer->step(now, *tables, input, MatrixView(grad, w->batch_size, columns));
  });
}

/// A lookup and an SGD step of `count` ids in one bag, in a table that is split by rows.
JAGGED_EXPORT bench::Job* make_sequence_step(Index deduplicate, Index rows, Index dim,
                                             const Index* const* ids, Index count, float* out,
                                             const float* grad) {
  const auto& exec = bench::executor();
  const auto tables = std::make_shared<ShardedEmbeddingCollection<float>>(
      exec, world(), std::vector<TableConfig>{{"items", rows, dim}},
      ShardingPlan{world().size(), world().size(), {{"items", Sharding::row_wise}}},
      ShardedOptions{.deduplicate = deduplicate != 0});
  const auto optimizer = std::make_shared<ShardedOptimizer<Sgd>>(exec, *tables, Sgd{});
  return bench::make_job([=](Index number) {
    const Index offsets[] = {0, count};
    const JaggedView<Index> bag({ids[number], count}, {offsets, 2});
    auto input = tables->start(exec, KeyedJaggedView<Index>(tables->keys(), bag));
    std::copy_n(tables->forward(exec, input).values().data(), dim, out);
    optimizer->step(exec, *tables, input, MatrixView(grad, count, dim));
  });
}

JAGGED_EXPORT bench::Job* make_plan(Index count, const Index* rows, const Index* dims,
                                    const Index* lengths, Index ranks) {
  std::vector<TableConfig> tables;
  for (Index t = 0; t < count; ++t) tables.push_back({std::to_string(t), rows[t], dims[t]});
  const TrainingJob work{.batch_size = 512,
                         .pooling_factors = {lengths, lengths + count},
                         .optimizer = needs_of<Adagrad>};
  return bench::make_job([=](Index) { plan_sharding(tables, {ranks, 8}, work); });
}
