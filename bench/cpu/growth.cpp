// Runs each job at its usual size and at ten times that, and compares their time and memory.
#include <cstdio>
#include <fstream>
#include <numeric>
#include <random>

#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <jagged/storage.hpp>

#include "../../tests/support/temp_file.hpp"

namespace {

using namespace jagged;
using Batch = KeyedJaggedTensor<Index>;
using Tables = EmbeddingBagCollection<float>;

struct OneRank final : Communicator {
  Index rank() const override { return 0; }
  Index size() const override { return 1; }
  Reach reach() const override { return Reach::host; }
  std::unique_ptr<Pending> start(Span<const Message> /*sends*/, Span<const Message> /*receives*/,
                                 StreamHandle /*stream*/) const override {
    throw CommunicationError("one rank has no peers");
  }
};

std::vector<TableConfig> make_configs(Index tables, Index rows) {
  std::vector<TableConfig> configs;
  for (Index t = 0; t < tables; ++t) configs.push_back({"t" + std::to_string(t), rows, 16});
  return configs;
}

Batch make_batch(const Keys& keys, Index samples, Index length, Index rows) {
  std::minstd_rand random;
  const std::vector<Index> lengths(detail::to_size(keys.size() * samples), length);
  std::vector<Index> ids(lengths.size() * detail::to_size(length));
  for (Index& id : ids) id = static_cast<Index>(random()) % rows;
  return Batch::from_lengths(keys, ids, lengths);
}

void train(const cpu::Executor& exec, Tables& tables, Index samples, Index length) {
  std::vector<Index> backwards(detail::to_size(tables.keys().size()));
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  const Batch batch = permute(
      exec, make_batch(tables.keys(), samples, length, tables.configs()[0].rows), backwards);
  Optimizer(exec, tables, Adagrad{})
      .step(exec, tables, batch, tables.forward(exec, batch).values());
}

void ids(const cpu::Executor& exec, Index count) {
  Tables tables(exec, make_configs(26, 1000));
  train(exec, tables, count / 26 / 8, 8);
}

void keys(const cpu::Executor& exec, Index count) {
  TableConfig config{"t", 100, 16};
  for (Index key = 0; key < count; ++key) config.features.push_back(std::to_string(key));
  Tables tables(exec, {config});
  train(exec, tables, 32, 2);
}

void tables(const cpu::Executor& exec, Index count) {
  Tables all(exec, make_configs(count, 100));
  train(exec, all, 32, 2);
}

void saved_tables(const cpu::Executor& exec, Index count, Index rows) {
  const test::TempFolder folder;
  Tables all(exec, make_configs(count, rows));
  Optimizer optimizer(exec, all, Adagrad{});
  save_checkpoint(exec, folder / "saved", all, optimizer);
  load_state_dict(exec, load_checkpoint(exec, folder / "saved", all, optimizer).file(), all);
}

void sharded_tables(const cpu::Executor& exec, Index count) {
  const test::TempFolder folder;
  const OneRank comm;
  const std::vector<TableConfig> configs = make_configs(count, 100);
  save_plan(folder / "plan", plan_sharding(configs, {}));
  ShardedEmbeddingBagCollection<float> all(exec, comm, configs, load_plan(folder / "plan"));
  ShardedOptimizer optimizer(exec, all, Adagrad{});
  auto input = all.start(exec, make_batch(all.keys(), 32, 2, 100));
  optimizer.step(exec, all, input, all.forward(exec, input).values());
  save_checkpoint(exec, folder / "saved", all, optimizer);
  load_checkpoint(exec, folder / "saved", all, optimizer);
}

void criteo_rows(const cpu::Executor& /*exec*/, Index count) {
  const test::TempFolder folder;
  std::string row = "1";
  for (int cell = 0; cell < 39; ++cell) row += cell < 13 ? "\t25" : "\t0a1b2c3d";
  std::ofstream file(folder / "day");
  for (Index i = 0; i < count; ++i) file << row << '\n';
  file.close();
  for (CriteoReader reader(folder / "day"); reader.next();) continue;
}

/// Twice as many raw ids as rows, so that half are evicted; then a larger map, and a delta.
void mapped_rows(const cpu::Executor& exec, Index rows) {
  const test::TempFolder folder;
  Tables all(exec, {{.name = "t", .rows = rows, .dim = 16, .id_map = IdMapConfig{}}},
             {.track_changes = true});
  Optimizer optimizer(exec, all, Adagrad{});
  const auto learn = [&](Index distinct) {
    const Batch batch = make_batch(all.keys(), rows / 8, 8, distinct);
    admit(exec, all, optimizer, batch);
    optimizer.step(exec, all, batch, all.forward(exec, batch).values());
  };
  learn(INT32_MAX), learn(1 << 30);
  grow(exec, all, optimizer, "t", 2 * rows);
  save_checkpoint(exec, folder / "saved", all);
  LiveTables<EmbeddingBagCollection<Formats<float>>> live(exec, Checkpoint(folder / "saved"));
  learn(1 << 29);
  expire(exec, all, optimizer, "t", 1);
  save_delta(exec, folder / "delta", all, all.saved_version());
  live.apply(exec, folder / "delta");
}

void mapped_tables(const cpu::Executor& exec, Index count) {
  const test::TempFolder folder;
  std::vector<TableConfig> configs = make_configs(count, 128);
  RuleGroups<Adagrad> rules;
  for (TableConfig& config : configs)
    config.id_map = IdMapConfig{}, rules.add({config.name}, Adagrad{});
  Tables all(exec, configs, {.track_changes = true});
  Optimizer optimizer(exec, all, rules);
  save_checkpoint(exec, folder / "saved", all);
  LiveTables<EmbeddingBagCollection<Formats<float>>> live(exec, Checkpoint(folder / "saved"));
  const Batch batch = make_batch(all.keys(), 32, 2, INT32_MAX);
  admit(exec, all, optimizer, batch);
  optimizer.step(exec, all, batch, all.forward(exec, batch).values());
  save_delta(exec, folder / "delta", all, all.saved_version());
  live.apply(exec, folder / "delta");
}

void cached_ids(const cpu::Executor& exec, Index count) {
  Tables all(exec, {{.name = "t",
                     .rows = 4 * count,
                     .dim = 16,
                     .placement = Placement::managed,
                     .cache_rows = count}});
  for (const Index length : {8, 4}) train(exec, all, count / length, length);
}

void maximum_ids(const cpu::Executor& exec, Index count) {
  Tables all(exec,
             {{.name = "t", .rows = 1000, .dim = 16, .pooling = Pooling::max, .padding_id = 0}});
  train(exec, all, count / 8, 8);
}

void sequence_values(const cpu::Executor& exec, Index count) {
  const Batch batch = make_batch({"t"}, count / 100, 100, 1000);
  const auto joined = interleave_bags(exec, {batch.bags(), batch.bags()});
  const auto [head, tail] = split_bags(exec, concat_bags(exec, {joined, batch.bags()}), 50);
  top_k(exec, last_in_bags(exec, tail, 200), 10);
}

void attended_rows(const cpu::Executor& exec, Index bags, Index length) {
  const Matrix<float> rows(exec, bags * length, 32);
  const DenseBags all(exec, rows, length);
  const AttentionOptions options{.heads = 2, .causal = true, .window = 100};
  attention_backward(exec, all, all, all, attention(exec, all, all, all, options).value_rows(),
                     options);
}

void searched_rows(const cpu::Executor& exec, Index rows) {
  const Tables all(exec, make_configs(1, rows));
  search(exec, all, "t0", all.weights("t0").block(0, 0, 64, 16), 100);
}

struct Job {
  const char* name;
  Index usual;
  void (*run)(const cpu::Executor&, Index);
};

struct Cost {
  double seconds = 1e9;
  double megabytes = 0;
};

/// Processor time, so that waiting for the disk does not count; the least of three processes.
Cost measure(const Job& job, Index size) {
  Cost least;
  for (int turn = 0; turn < 3; ++turn) {
    const pid_t child = fork();
    if (child == 0) job.run(cpu::Executor(), size), _exit(0);
    int status = 0;
    rusage usage{};
    if (wait4(child, &status, 0, &usage) != child || status != 0)
      throw std::runtime_error(job.name);
    const auto seconds = [](timeval time) {
      return static_cast<double>(time.tv_sec) + 1e-6 * static_cast<double>(time.tv_usec);
    };
    least = {std::min(least.seconds, seconds(usage.ru_utime) + seconds(usage.ru_stime)),
             static_cast<double>(usage.ru_maxrss) / 1024};
  }
  return least;
}

}  // namespace

int main() try {
  const Job jobs[] = {
      {"Ids in a step", 440'000, ids},
      {"Keys of one table in a step", 2000, keys},
      {"Tables in a step", 1000, tables},
      {"Tables in a checkpoint", 1000,
       [](const cpu::Executor& exec, Index count) { saved_tables(exec, count, 100); }},
      {"Sharded tables: plan, step and checkpoint", 1000, sharded_tables},
      {"Rows in a checkpoint", 400'000,
       [](const cpu::Executor& exec, Index rows) { saved_tables(exec, 1, rows); }},
      {"Rows of Criteo text", 100'000, criteo_rows},
      {"Rows of an id map: admit, step, grow, expire and delta", 100'000, mapped_rows},
      {"Tables with a map and a rule each: step and delta", 300, mapped_tables},
      {"Ids in steps through a cache", 100'000, cached_ids},
      {"Ids in a step with a maximum", 200'000, maximum_ids},
      {"Values in joins, cuts and `top_k`", 500'000, sequence_values},
      {"Bags in attention and its gradient", 200,
       [](const cpu::Executor& exec, Index bags) { attended_rows(exec, bags, 100); }},
      {"The length of one such bag, with a window", 20'000,
       [](const cpu::Executor& exec, Index length) { attended_rows(exec, 1, length); }},
      {"Rows in a search", 400'000, searched_rows}};
  std::puts(
      "| Job | Size | Time | At ten times | Peak memory | At ten times |\n| --- | --: | --: | --: "
      "| --: | --: |");
  for (const Job& job : jobs) {
    static_cast<void>(std::fflush(stdout));
    const Cost usual = measure(job, job.usual), large = measure(job, 10 * job.usual);
    std::printf("| %s | %lld | %.0f ms | %.1f | %.0f MB | %.1f |\n", job.name,
                static_cast<long long>(job.usual), 1e3 * usual.seconds,
                large.seconds / usual.seconds, usual.megabytes, large.megabytes / usual.megabytes);
  }
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "failed: %s\n", error.what()));
  return 1;
}
