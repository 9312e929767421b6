// Plans, exchanges and sharded collections.
#pragma once

#include <string>

#include "files.hpp"
#include "thread_ranks.hpp"

namespace compat {

static_assert(Communicator::Reach::host_and_device != Communicator::Reach::stream);

inline void use_the_planner() {
  const Topology machines{.world_size = 2,
                          .ranks_per_node = 2,
                          .device_memory = 1e9,
                          .host_memory = 0,
                          .device_bandwidth = 1e12,
                          .host_bandwidth = 1e10,
                          .intra_node_bandwidth = 1e11,
                          .inter_node_bandwidth = 1e10};
  const OptimizerNeeds needs = needs_of<Adam>;
  EXPECT(needs.element_states == 2 && needs.row_states == 0 && needs.elementwise);
  const TrainingJob job{.batch_size = 8,
                        .pooling_factors = {2, 1},
                        .optimizer = needs,
                        .format = Format::fp32,
                        .reserved = 0.1};
  const ShardingPlan plan = plan_sharding(configs(), machines, job);
  RankLoad total;
  for (const RankLoad& load : estimate_loads(plan, configs(), machines, job)) total += load;
  EXPECT(total.seconds > 0 && total.device_bytes >= 120 && total.host_bytes == 0 &&
         to_string(plan).find("users") != std::string::npos);

  const Shard shard = shards_of(plan, TablePlan{"users", Sharding::column_wise}, configs()[0])[1];
  EXPECT(shard.rank == 1 && shard.origin.col == 1 && shard.rows == 3 && shard.cols == 1);
  EXPECT(std::string(to_string(Sharding::table_row_wise)) == "table_row_wise");
}

inline void use_exchanges(const cpu::Executor& exec, const Communicator& comm) {
  const Batch batch = sample();
  PendingBatch<Index> keys = start_keyed_all_to_all(exec, comm, batch, {1, 1}, 1);
  const ReceivedBatch<Index> received = keys.wait(exec);
  const KeyRoute& route = received.route;
  const KeyRoute::Segment segment = route.from(1, 0);
  EXPECT(received.batch.stride() == 4 && route.world_size() == 2 && route.local_keys() == 1 &&
         segment.bags == 2 && segment.values == 2);
  EXPECT(is(route.first_keys, {0, 1, 2}) && route.first_key(1) == 1 && is(route.order, {0, 1}) &&
         is(*route.stride_per_rank, {2, 2}) && route.sent.size() == route.received.size());

  const float mine = comm.rank() == 0 ? 1 : 2;
  const Matrix<float> local = matrix(4, 1, std::vector<float>(4, mine));
  Matrix<float> pooled(exec, 2, 2), rows(exec, 4, 1), back(exec, 4, 1), part(exec, 2, 1);
  PendingRows<Host> pending =
      start_pooled_all_to_all(exec, comm, route, {1, 1}, local, pooled, Format::fp16);
  pending.wait(exec);
  start_pooled_all_to_all_backward(exec, comm, route, {1, 1}, pooled, back).wait(exec);
  EXPECT(is(pooled, {1, 2, 1, 2}) && is(back, {mine, mine, mine, mine}));
  start_sequence_all_to_all(exec, comm, route, local, rows).wait(exec);
  start_sequence_all_to_all_backward(exec, comm, route, rows, back).wait(exec);
  EXPECT(is(rows, {1, 1, 2, 2}) && is(back, {mine, mine, mine, mine}));
  start_reduce_scatter(exec, comm, {2, 2}, rows, part).wait(exec);
  start_all_gather(exec, comm, {2, 2}, part, back).wait(exec);
  all_reduce(exec, comm, back.flat());
  EXPECT(is(back, {4, 4, 8, 8}));
  EXPECT_THROW(ValueError, on_every_rank(exec, comm, [&] {
                 if (comm.rank() == 1) throw ValueError("only here");
               }));
}

/// Saves two more checkpoints, from the files that `write_files` has left in `folder`.
inline void use_sharded_tables(const cpu::Executor& exec, const Communicator& comm,
                               const std::string& folder) {
  ShardedEmbeddingBagCollection<float> tables(
      exec, comm, configs(), saved_plan(),
      ShardedOptions{.seed = 1, .bad_ids = BadIds::error, .traffic = Format::fp32});
  load_state_dict(exec, open_safetensors(folder + "/state_dict.safetensors"), tables);
  EXPECT(tables.plan() == saved_plan() && tables.keys() == sample().keys() &&
         tables.configs().size() == 2 && tables.options().seed == 1);
  EXPECT(tables.shard("users")->rows == tables.weights("users").rows() &&
         &tables.communicator() == &comm);
  EXPECT(is_sample_output(tables.forward(exec, sample()).values()));

  ShardedOptimizer optimizer(exec, tables, saved_rule, {.max_norm = 100, .seed = 3});
  optimizer.set_learning_rate(exec, optimizer.rule().learning_rate);
  optimizer.set_loss_scale(exec, optimizer.options().loss_scale);
  ShardedBatch<Host> input = tables.start(exec, sample());
  Matrix<float> out(exec, input.stride(), tables.columns().size());
  tables.forward(exec, input, out);
  EXPECT(is_sample_output(out));
  fill(exec, out, 1);
  optimizer.step(exec, tables, input, out, ShardedStepOptions{.gradient_scale = 0.5f});
  save_checkpoint(exec, folder + "/sharded.safetensors", tables, optimizer,
                  {.metadata = {{"epoch", "7"}}});
  load_checkpoint(exec, folder + "/checkpoint.safetensors", tables, optimizer);
  EXPECT(optimizer.read_progress(exec).steps == 1 && is(optimizer.state("item"), {0, 4}) &&
         decltype(optimizer)::num_states == 1);

  ShardedEmbeddingCollection<float> sequences(exec, comm, {configs()[1]},
                                              {2, 1, {{"item", Sharding::table_wise, {0}}}});
  load_checkpoint(exec, folder + "/weights.safetensors", sequences);
  save_checkpoint(exec, folder + "/sequences.safetensors", sequences);
  EXPECT(is(sequences.forward(exec, sample()).values(), {9, 10, 9, 10}));
}

}  // namespace compat
