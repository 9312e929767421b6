// A path loads as one whole checkpoint, whatever has happened to it or runs beside it.
#include <jagged/storage.hpp>

#include "support/failing_resource.hpp"
#include "support/heap_counter.hpp"
#include "support/tables.hpp"
#include "support/temp_file.hpp"
#include "support/thread_world.hpp"

namespace durable_test {

using namespace jagged;
using namespace test;
namespace fs = std::filesystem;

void write(const std::string& path, const std::string& bytes) {
  std::ofstream(path, std::ios::binary) << bytes;
}

struct Whole {
  explicit Whole(const std::vector<TableConfig>& configs = {{"t", 5, 2}})
      : tables(exec, configs), optimizer(exec, tables, Adagrad{}) {}

  void step() {
    const auto keys = tables.keys().size();
    Matrix<float> grad(exec, 1, tables.columns().size());
    fill(exec, grad, 1);
    optimizer.step(exec, tables,
                   Batch::from_lengths(tables.keys(), std::vector<Index>(keys, 4),
                                       std::vector<Index>(keys, 1)),
                   grad);
  }
  auto contents(const std::string& table = "t") const {
    return std::pair(to_rows(exec, tables.weights(table)), to_rows(exec, optimizer.state(table)));
  }

  Exec exec;
  EmbeddingBagCollection<float> tables;
  Optimizer<Adagrad> optimizer;
};

struct Sharded {
  explicit Sharded(const Communicator& comm,
                   const std::vector<TableConfig>& configs = {{"t", 5, 2}})
      : tables(exec, comm, configs, by_rows(comm, configs)), optimizer(exec, tables, Adagrad{}) {}

  static ShardingPlan by_rows(const Communicator& comm, const std::vector<TableConfig>& configs) {
    ShardingPlan plan{comm.size(), 1};
    for (const TableConfig& config : configs)
      plan.tables.push_back({config.name, Sharding::row_wise});
    return plan;
  }

  void save(const std::string& path, float value) {
    fill(exec, tables.weights("t"), value);
    const std::vector<float> dense(3000, value);
    save_checkpoint(exec, path, tables, optimizer, {.arrays = {{"dense", dense}}});
  }

  Exec exec;
  ShardedEmbeddingBagCollection<float> tables;
  ShardedOptimizer<Adagrad> optimizer;
};

void save_sharded(const std::string& path, float value) {
  on_threads(2, [&](const Communicator& comm) { Sharded(comm).save(path, value); });
}

/// The one value that a whole checkpoint holds, or -1.
float loaded(const std::string& path) {
  Whole whole;
  const Checkpoint saved = load_checkpoint(whole.exec, path, whole.tables, whole.optimizer);
  const float value = saved.file()["dense"].flat<float>().back();
  return whole.contents().first == Rows<float>(5, {value, value}) ? value : -1;
}

std::vector<std::string> shards_in(const TempFolder& folder, const std::string& name) {
  std::vector<std::string> paths;
  for (const auto& entry : fs::directory_iterator(folder / "")) {
    if (entry.path().filename().string().starts_with(name + ".shard-"))
      paths.push_back(entry.path().string());
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

TEST_CASE("a flipped bit in any byte of a checkpoint or a shard is refused, with nothing changed") {
  const TempFolder folder;
  Whole saved, target;
  saved.step();
  save_checkpoint(saved.exec, folder / "c", saved.tables, saved.optimizer,
                  {.arrays = {{"dense", List<float>{1, 2}}}});
  save_sharded(folder / "s", 7);
  const auto before = target.contents();
  for (const auto& [file, path] :
       {std::pair(folder / "c", folder / "c"), {shards_in(folder, "s")[1], folder / "s"}}) {
    std::string bytes = contents_of(file);
    for (char& byte : bytes) {
      byte ^= 1;
      write(file, bytes);
      CHECK_THROWS_AS(load_checkpoint(target.exec, path, target.tables, target.optimizer),
                      ParseError);
      byte ^= 1;
    }
    write(file, bytes);
  }
  CHECK(target.contents() == before);
  CHECK(loaded(folder / "s") == 7);

  const auto shards = shards_in(folder, "s");
  write(shards[1], contents_of(shards[0]));
  CHECK_ERROR(ParseError, loaded(folder / "s"), "not the shard that was saved");
}

TEST_CASE("checksums cover every mebibyte, and serving reads none of them") {
  const TempFolder folder;
  Whole whole({{"t", 100000, 7}});
  save_checkpoint(whole.exec, folder / "c", whole.tables, whole.optimizer);
  Checkpoint(folder / "c").verify();
  const std::string good = contents_of(folder / "c");
  for (std::size_t at = 5000; at < good.size(); at += 1 << 20) {
    std::string bytes = good;
    bytes[at] ^= 1;
    write(folder / "c", bytes);
    const Checkpoint opened(folder / "c");
    CHECK(opened.tables(whole.exec).size() == 1);
    CHECK_ERROR(ParseError, opened.verify(), "mebibyte " + std::to_string(at >> 20));
    CHECK_ERROR(ParseError, load_checkpoint(whole.exec, opened, whole.tables, whole.optimizer),
                "damaged");
  }
}

TEST_CASE("a run resumes after a table grew, or one was added") {
  const TempFolder folder;
  Whole old;
  old.step();
  save_checkpoint(old.exec, folder / "c", old.tables, old.optimizer);
  const std::vector<TableConfig> configs{{"t", 8, 2}, {"u", 6, 2}};
  Whole grown(configs);
  auto expected = grown.contents();
  std::ranges::copy(old.contents().first, expected.first.begin());
  std::ranges::copy(old.contents().second, expected.second.begin());
  const auto fresh = grown.contents("u");
  fill(grown.exec, grown.optimizer.state("t"), 9), fill(grown.exec, grown.optimizer.state("u"), 9);

  CHECK_ERROR(ShapeError, load_checkpoint(grown.exec, folder / "c", grown.tables, grown.optimizer),
              "allow_growth");
  const Checkpoint saved = load_checkpoint(grown.exec, folder / "c", grown.tables, grown.optimizer,
                                           {.allow_growth = true});
  CHECK(grown.contents() == expected);
  CHECK(grown.contents("u") == fresh);
  CHECK(grown.optimizer.read_progress(grown.exec).steps == 1);
  CHECK(saved.saved_rows("t") == 5);
  CHECK(saved.saved_rows("u") == 0);

  on_threads(3, [&](const Communicator& comm) {
    Sharded run(comm, configs);
    load_checkpoint(run.exec, folder / "c", run.tables, run.optimizer, {.allow_growth = true});
    save_checkpoint(run.exec, folder / "s", run.tables, run.optimizer);
  });
  grown.step();
  load_checkpoint(grown.exec, folder / "s", grown.tables, grown.optimizer);
  CHECK(grown.contents() == expected);
  for (const TableConfig& other : {TableConfig{"t", 8, 3}, {"t", 4, 2}}) {
    Whole unfit({other});
    CHECK_ERROR(ShapeError,
                load_checkpoint(unfit.exec, saved, unfit.tables, {.allow_growth = true}),
                "saved as fp32 5 x 2");
  }
}

TEST_CASE("a save removes only what saves to its path wrote") {
  const TempFolder folder;
  const std::vector<std::string> others{"model.shard-plan.json", "model.shard-notes.txt",
                                        "model.shard-1-0", "model.shard-12345678901234-0"};
  for (const std::string& name : others) write(folder / name, "some text of the user's");
  save_sharded(folder / "model.shard-by-rows", 1);
#ifdef JAGGED_HAS_POSIX  // without its locks, that save may be alive
  write(folder / "model.shard-99999999999999-1.jagged-partial0", "of a save that was killed");
  write(folder / "model.shard-99999999999999-lock.jagged-partial0", "");
#endif
  for (const float value : {2.0f, 3.0f}) save_sharded(folder / "model", value);
  for (const std::string& name : others) CHECK(fs::exists(folder / name));
  CHECK(loaded(folder / "model.shard-by-rows") == 1);
  CHECK(folder.files() == 4 + 3 + 3);

  const Whole whole;
  save_checkpoint(whole.exec, folder / "model", whole.tables);
  CHECK(folder.files() == 4 + 3 + 1);
}

TEST_CASE("a copy of a manifest keeps its shards while it is half done") {
  for (const std::size_t copied : {0, 4, 8, 30, 300, 6000}) {
    CAPTURE(copied);
    const TempFolder folder;
    save_sharded(folder / "last", 1);
    const std::string manifest = contents_of(folder / "last");
    write(folder / "best", manifest.substr(0, copied));
    save_sharded(folder / "last", 2);
    write(folder / "best", manifest);
    CHECK(loaded(folder / "best") == 1);

    fs::remove(folder / "best");
    write(folder / "notes", "hi\n"), write(folder / "_SUCCESS", ""),
        fs::create_directory(folder / "logs");
    fs::last_write_time(folder / "_SUCCESS",
                        fs::file_time_type::clock::now() - std::chrono::hours(1));
    save_sharded(folder / "last", 3);
    CHECK(shards_in(folder, "last").size() == 2);
  }
}

#ifdef _WIN32
constexpr std::chrono::milliseconds tick_of_file_times(1020);
#else
constexpr std::chrono::milliseconds tick_of_file_times(20);
#endif

TEST_CASE("short files of other kinds do not make old shards pile up") {
  const TempFolder folder;
  write(folder / "step.bin", std::string("\1\2\0\0\0\0\0\0", 8));
  fs::last_write_time(folder / "step.bin",
                      fs::file_time_type::clock::now() - std::chrono::hours(1));
  for (int i = 0; i < 8; ++i) {
    std::this_thread::sleep_for(tick_of_file_times);
    write(folder / "heartbeat", "");
    save_sharded(folder / "last", 1);
  }
  CHECK(shards_in(folder, "last").size() <= 3 * 2);
  fs::remove(folder / "heartbeat");
  save_sharded(folder / "last", 1);
  CHECK(shards_in(folder, "last").size() == 2);
}

TEST_CASE("a device that fails on one rank, in any round of a save, leaves a whole checkpoint") {
  struct Failing : cpu::Executor {
    int* waits_left;
    void synchronize() const {
      if ((*waits_left)-- <= 0) throw DeviceError("the device has gone");
    }
  };
  for (int waits = 0; waits < 10; ++waits) {
    CAPTURE(waits);
    const TempFolder folder;
    save_sharded(folder / "c", 1);
    std::atomic<int> failures = 0;
    on_threads(2, [&](const Communicator& comm) {
      Sharded run(comm);
      int left = comm.rank() == 1 ? waits : INT32_MAX;
      try {
        save_checkpoint(Failing{{}, &left}, folder / "c", run.tables);
      } catch (const DeviceError&) {
        ++failures;
      }
    });
    CHECK((failures == 2 || (failures == 0 && waits > 3)));
    CHECK_NOTHROW(Checkpoint(folder / "c").verify());
  }
}

TEST_CASE("loads beside two jobs that save to one path each get a whole checkpoint") {
  const TempFolder folder;
  save_sharded(folder / "c", 0);
  const auto job = [&](float base) {
    on_threads(2, [&](const Communicator& comm) {
      Sharded run(comm);
      for (int i = 0; i < 40; ++i) run.save(folder / "c", base + static_cast<float>(i));
    });
  };
  auto first = std::async(std::launch::async, job, 100),
       second = std::async(std::launch::async, job, 200);
  const auto running = [](auto& task) {
    return task.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
  };
  while (running(first) || running(second)) {
    REQUIRE(loaded(folder / "c") >= 0);
    float found[2] = {};
    on_threads(2, [&](const Communicator& comm) {
      Sharded run(comm);
      load_checkpoint(run.exec, folder / "c", run.tables);
      found[comm.rank()] = run.tables.weights("t")(0, 0);
    });
    REQUIRE(found[0] == found[1]);
  }
  first.get(), second.get();
  CHECK(loaded(folder / "c") >= 139);
  save_sharded(folder / "c", 1);
  CHECK(folder.files() == 3);
}

TEST_CASE("a manifest does not grow with the ranks") {
  const TempFolder folder;
  std::vector<TableConfig> configs{{"t", 100, 2}};
  for (int t = 0; t < 20; ++t) configs.push_back({"t" + std::to_string(t), 100, 2});
  for (const Index ranks : {2, 32}) {
    on_threads(ranks, [&](const Communicator& comm) {
      Sharded(comm, configs).save(folder / std::to_string(ranks), 3);
    });
  }
  CHECK(fs::file_size(folder / "32") <= fs::file_size(folder / "2") + 128);
  Whole whole(configs);
  load_checkpoint(whole.exec, folder / "32", whole.tables, whole.optimizer);
  CHECK(whole.contents().first == Rows<float>(100, {3, 3}));
}

TEST_CASE("a heap that runs out for good while a file is opened or saved gives an exception") {
  const TempFolder folder;
  const Whole whole;
  const std::string path = folder / "c", plan = folder / "p";
  save_plan(plan, {1, 1, {{"t"}}});
  const std::function<void()> calls[] = {
      [&] { save_checkpoint(whole.exec, path, whole.tables, whole.optimizer); },
      [&] { static_cast<void>(Checkpoint(path)); }, [&] { load_plan(plan); }};
  for (const auto& call : calls) {
    Index failures = 0;
    for (bool failed = true; failed; failures += failed ? 1 : 0) {
      fail_allocation_after(failures, /*for_good=*/true);
      try {
        call();
        failed = false;
      } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch)
      }
      fail_allocation_after(-1);
    }
    CHECK(failures > 10);
  }
}

TEST_CASE("each allocation that fails on one rank is an OutOfMemory on all, with no row changed") {
  const Sharding sharding =
      GENERATE(Sharding::row_wise, Sharding::replicated, Sharding::table_row_wise);
  const Index samples = GENERATE(3, 3000);
  Index failures = 0;
  for (;; ++failures) {
    std::string outcomes[2];
    on_threads(2, [&](const Communicator& comm) {
      Exec roomy;
      ShardedEmbeddingBagCollection<float> tables(
          roomy, comm, {{"t", 5, 40}}, {2, 2, {{"t", sharding}}}, {.traffic = Format::bf16});
      ShardedOptimizer optimizer(roomy, tables, Adagrad{});
      const auto before = to_rows(roomy, tables.weights("t"));
      Matrix<float> grad(roomy, samples, 40);
      fill(roomy, grad, 1);
      const auto memory = std::make_shared<FailingResource>();
      const Exec exec({.results = memory, .scratch = memory});
      memory->left = comm.rank() == 1 ? failures : -1;
      try {
        auto input = tables.start(exec, Batch::from_lengths({"t"}, std::vector<Index>(samples, 4),
                                                            std::vector<Index>(samples, 1)));
        tables.forward(exec, input);
        optimizer.step(exec, tables, input, grad);
      } catch (const OutOfMemory& error) {
        const bool unchanged = to_rows(roomy, tables.weights("t")) == before &&
                               optimizer.read_progress(roomy).steps == 0;
        outcomes[comm.rank()] = unchanged ? error.what() : "changed";
      }
    });
    REQUIRE(outcomes[0] == outcomes[1]);
    if (outcomes[0].empty()) break;
    CHECK(outcomes[0] == "rank 1: scarce");
  }
  CHECK(failures > 10);
}

TEST_CASE("a failure that the ranks cannot agree on is of another type, and says to end the job") {
  struct Broken final : Communicator {
    Index rank() const override { return 0; }
    Index size() const override { return 2; }
    Reach reach() const override { return Reach::host; }
    std::unique_ptr<Pending> start(Span<const Message> /*sends*/, Span<const Message> /*receives*/,
                                   StreamHandle /*stream*/) const override {
      throw OutOfMemory("no room for a request");
    }
  };
  CHECK_ERROR(CommunicationError, Sharded(Broken()), "no room for a request", "end the job");
}

}  // namespace durable_test
