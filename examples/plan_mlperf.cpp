// Plans the full-size tables of MLPerf's DLRM-DCNv2 for 2, 8 and 64 H100s. It needs no GPU.
#include <algorithm>
#include <cstdio>
#include <exception>
#include <vector>

#include <jagged/sharding.hpp>

int main() try {
  const std::vector<jagged::Index> rows{
      40000000, 39060,    17295,    7424,     20265,  3,     7122, 1543, 63,
      40000000, 3067956,  405282,   10,       2209,   11938, 155,  4,    976,
      14,       40000000, 40000000, 40000000, 590152, 12973, 108,  36};
  const std::vector<double> lengths{3, 2, 1, 2, 6, 1, 1,  1,   1,  7,  3, 8, 1,
                                    6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};
  std::vector<jagged::TableConfig> tables;
  for (const std::string& key : jagged::criteo_keys())
    tables.push_back({key, rows[tables.size()], 128});

  for (const jagged::Index gpus : {2, 8, 64}) {
    const jagged::Topology machines{.world_size = gpus,
                                    .ranks_per_node = std::min<jagged::Index>(gpus, 8),
                                    .host_memory = 1e12};
    const jagged::TrainingJob work{.batch_size = 65536 / gpus,
                                   .pooling_factors = lengths,
                                   .optimizer = jagged::needs_of<jagged::Adagrad>};
    const jagged::ShardingPlan plan = jagged::plan_sharding(tables, machines, work);

    double slowest = 0, mean = 0, fullest = 0, managed = 0;
    for (const jagged::RankLoad& load : jagged::estimate_loads(plan, tables, machines, work)) {
      slowest = std::max(slowest, load.seconds), mean += load.seconds / static_cast<double>(gpus);
      fullest = std::max(fullest, load.device_bytes), managed += load.host_bytes;
    }
    std::printf(
        "%sestimate: the slowest rank takes %.2f times the mean; %.1f GB on the fullest GPU, %.1f "
        "GB managed\n\n",
        to_string(plan).c_str(), slowest / mean, fullest / 1e9, managed / 1e9);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
