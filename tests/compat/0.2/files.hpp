// Each kind of file that is new in release 0.2. files/ holds what it wrote with these functions.
#pragma once

#include "../0.1/thread_ranks.hpp"
#include "online.hpp"

namespace compat {

inline ShardingPlan plan_with_a_cache() {
  return {.world_size = 2,
          .ranks_per_node = 2,
          .tables = {{.name = "raw", .sharding = Sharding::row_wise},
                     {.name = "words",
                      .sharding = Sharding::column_wise,
                      .ranks = {1, 0},
                      .placement = Placement::managed,
                      .cache_rows = 3},
                     {.name = "fixed", .sharding = Sharding::replicated}}};
}

/// Rank 0 has the one sample.
inline void write_shards(const cpu::Executor& exec, const Communicator& comm,
                         const std::string& path) {
  ShardedEmbeddingBagCollection<float> tables(exec, comm, online_configs(), plan_with_a_cache(),
                                              {.track_changes = true});
  ShardedOptimizer optimizer(exec, tables, online_rules(1));
  const bool first = comm.rank() == 0;
  auto input = tables.start(
      exec, first ? sample_of(first_id, 1) : Batch::from_lengths(tables.keys(), {}, {}));
  admit(exec, tables, optimizer, input);
  tables.forward(exec, input);
  const Matrix<float> grad = first ? online_gradient() : Matrix<float>(exec, 0, 6);
  ShardedGradient sum(exec, tables);
  sum.add(exec, tables, input, grad);
  optimizer.step(exec, tables, sum);
  EXPECT(read_id_map_stats(exec, tables, "raw").occupied == 1);
  save_checkpoint(exec, path, tables, optimizer);
}

inline void write_files(const cpu::Executor& exec, const std::string& folder) {
  save_plan(folder + "/plan.json", plan_with_a_cache());
  on_two_ranks([&](const cpu::Executor& own, const Communicator& comm) {
    write_shards(own, comm, folder + "/sharded.safetensors");
  });

  Tables tables(exec, online_configs(), {.track_changes = true});
  Optimizer optimizer(exec, tables, online_rules(1));
  train(exec, tables, optimizer, sample_of(first_id, 1));
  save_checkpoint(exec, folder + "/checkpoint.safetensors", tables, optimizer);
  save_state_dict(exec, folder + "/state_dict.safetensors", tables);
  const Quantization how{.format = Format::int8};
  const EmbeddingBagCollection<Formats<Int8>> small(exec, online_configs(),
                                                    quantize_tables(exec, tables.tables(), how));
  save_state_dict(exec, folder + "/quantized.safetensors", small);

  const Index since = tables.saved_version();
  train(exec, tables, optimizer, sample_of(second_id, 2));
  save_delta(exec, folder + "/delta.safetensors", tables, since);
  save_delta(exec, folder + "/quantized_delta.safetensors", tables, since, {.quantization = {how}});
}

inline void read_checkpoint(const cpu::Executor& exec, const std::string& path) {
  const Checkpoint saved(path);
  saved.verify();
  std::vector<TableConfig> configs = saved.configs();
  EXPECT(configs[0].id_map == online_configs()[0].id_map && configs[1].padding_id == 0 &&
         configs[1].pooling == Pooling::max && saved.saved_rows("raw") == 200);
  configs[0].rows = 400;
  Tables tables(exec, configs);
  Optimizer optimizer(exec, tables, online_rules(7));
  load_checkpoint(exec, saved, tables, optimizer, {.allow_growth = true});
  EXPECT(is_trained(exec, tables, sample_of(first_id, 1)));
  EXPECT(is(optimizer.state(exec, "words", 0), {0, 0, 9, 9, 0, 0, 0, 0}));
  EXPECT(optimizer.read_learning_rate(exec) == 1 && optimizer.read_progress(exec).steps == 1);
}

/// To the precision of 8-bit rows.
inline bool is_nearly_trained(const cpu::Executor& exec, const auto& tables, const Batch& batch) {
  const auto pooled = tables.forward(exec, batch);
  const float expected[] = {4, 8, 1, -1, 0, 0};
  return std::ranges::equal(pooled.values().row(0), expected,
                            [](float a, float b) { return a - b < 0.02f && b - a < 0.02f; });
}

inline void read_files(const cpu::Executor& exec, const std::string& folder) {
  using Served = EmbeddingBagCollection<AllFormats>;
  const Batch first = sample_of(first_id, 1), second = sample_of(second_id, 2);
  EXPECT(load_plan(folder + "/plan.json") == plan_with_a_cache());
  read_checkpoint(exec, folder + "/checkpoint.safetensors");
  read_checkpoint(exec, folder + "/sharded.safetensors");

  Tables tables(exec, online_configs());
  load_state_dict(exec, open_safetensors(folder + "/state_dict.safetensors"), tables);
  EXPECT(is_trained(exec, tables, first));
  const ArrayFile quantized = open_safetensors(folder + "/quantized.safetensors");
  EXPECT(is_nearly_trained(
      exec, Served(exec, online_configs(), state_dict_tables(quantized, online_configs())), first));

  const Checkpoint base(folder + "/checkpoint.safetensors");
  LiveTables<Served> live(exec, base), small(exec, base, {{Format::int8}});
  EXPECT(live.version() == base.version() && !is_trained(exec, *live.read(), second));
  EXPECT(live.apply(exec, folder + "/delta.safetensors") && is_trained(exec, *live.read(), second));
  EXPECT(small.apply(exec, folder + "/quantized_delta.safetensors"));
  EXPECT(is_nearly_trained(exec, *small.read(), second) && is_trained(exec, *live.read(), first));
}

}  // namespace compat
