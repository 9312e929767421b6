// The hidden cases are one story on several world sizes, which checkpoint_story tells.
#include <unistd.h>
#include <csignal>

#include <sys/resource.h>

#include <jagged/storage.hpp>

#include "support/ranks.hpp"
#include "support/temp_file.hpp"

namespace dist_checkpoint_test {

using namespace jagged;
using namespace test;

std::vector<TableConfig> configs() {
  return {{"a", 11, 8, {"x"}},
          {"b", 2, 5, {"x"}},
          {"c", 7, 24, {"x"}},
          {"d", 9, 3, {"x"}},
          {"e", 5, 3, {"x"}}};
}

/// Rank 0 has all the samples, so that a step is the same on any number of ranks.
struct Run {
  explicit Run(Index first_kind) : tables(exec, world(), configs(), plan(first_kind)) {}

  static ShardingPlan plan(Index first_kind) {
    std::vector kinds(shardings, shardings + 5);
    std::rotate(kinds.begin(), kinds.begin() + first_kind, kinds.end());
    return make_plan(configs(), kinds);
  }

  void train(Index first, Index last, bool sharded = true) {
    for (Index step = first; step < last; ++step) {
      const auto all = Batch::from_lengths({"x"}, {step % 2, 1, 0}, {2, 1}).to(exec),
                 none = Batch::from_lengths({"x"}, {}, {}).to(exec);
      twin.step(exec, whole, all, whole.forward(exec, all).values());
      if (!sharded) continue;
      auto input = tables.start(exec, rank() == 0 ? all : none);
      optimizer.step(exec, tables, input, tables.forward(exec, input).values());
    }
  }

  bool matches() const { return same_shards(exec, tables, optimizer, whole, twin, 1e-5f); }

  Exec exec = make_executor();
  ShardedEmbeddingBagCollection<float, Space> tables;
  ShardedOptimizer<Adam, Space> optimizer{exec, tables, Adam{.epsilon = 1e-3f}};
  EmbeddingBagCollection<float, Space> whole{exec, configs()};
  Optimizer<Adam, Space> twin{exec, whole, Adam{.epsilon = 1e-3f}};
};

/// Rank 0's, on every rank.
std::string shared_path(const Exec& exec, const std::string& own) {
  std::vector<float> codes(4096);
  if (rank() == 0) std::copy(own.begin(), own.end(), codes.begin());
  auto sent = to_backend(exec, codes);
  all_reduce(exec, world(), sent);
  std::string path;
  for (const float code : to_vector(exec, sent)) path += static_cast<char>(code);
  return path.substr(0, path.find('\0'));
}

TEST_CASE("any plan loads what any other saved") {
  const TempFolder folder;
  Run first(0);
  const Exec& exec = first.exec;
  const std::string path = shared_path(exec, folder / "c");
  first.train(0, 2);
  save_checkpoint(exec, path, first.tables);
  save_checkpoint(exec, path, first.tables, first.optimizer, {.metadata = {{"epoch", "1"}}});
  CHECK(folder.files() == (rank() == 0 ? 1 + ranks() : 0));

  Run second(1);
  CHECK(
      load_checkpoint(exec, path, second.tables, second.optimizer).file().metadata().at("epoch") ==
      "1");
  load_checkpoint(exec, Checkpoint(path), second.whole, second.twin);
  CHECK(same_shards(exec, first.tables, first.optimizer, second.whole, second.twin, 0));
  CHECK(same_shards(exec, second.tables, second.optimizer, second.whole, second.twin, 0));
  second.train(2, 3);
  CHECK(second.matches());

  on_every_rank(exec, world(), [&] {
    if (rank() == 0) save_checkpoint(exec, path + "1", second.whole, second.twin);
  });
  load_checkpoint(exec, path + "1", first.tables, first.optimizer);
  CHECK(same_shards(exec, first.tables, first.optimizer, second.whole, second.twin, 1e-5f));
  Run third(2);
  load_state_dict(exec, open_safetensors(path + "1"), third.tables);
  load_checkpoint(exec, Checkpoint(path + "1"), third.whole);
  CHECK(same_shards(exec, third.tables, third.optimizer, third.whole, third.twin, 0));

  const bool odd = rank() == ranks() - 1;
  CHECK_ERROR(FileError, load_checkpoint(exec, odd ? path + "2" : path, third.tables),
              "c2: cannot open");
  CHECK(same_shards(exec, third.tables, third.optimizer, third.whole, third.twin, 0));
  CHECK_ERROR(KeyError,
              save_checkpoint(exec, path, third.tables, {.metadata = {{"jagged.checkpoint", ""}}}),
              "rank 0");
  load_checkpoint(exec, path, third.tables, third.optimizer);
  CHECK(third.optimizer.read_progress(exec).steps == 2);
  CHECK(folder.files() == (rank() == 0 ? 2 + ranks() : 0));
  on_every_rank(exec, world(), [] {});  // before the folder goes
}

TEST_CASE("a manifest that is linked to, or kept under another name, keeps its shards") {
  namespace fs = std::filesystem;
  const TempFolder folder;
  Run run(0);
  const Exec& exec = run.exec;
  const std::string top = shared_path(exec, folder / "");
  const auto on_first = [&](const auto& action) {
    on_every_rank(exec, world(), [&] {
      if (rank() == 0) action();
    });
  };
  on_first([&] { fs::create_directory(top + "run"); });
  save_checkpoint(exec, top + "run/c", run.tables, run.optimizer);
  on_first([&] {
    fs::copy(top + "run/c", top + "run/best"), fs::create_symlink("run/c", top + "latest");
  });
  run.train(0, 1);
  save_checkpoint(exec, top + "latest", run.tables, run.optimizer);
  for (const Index steps : {0, 1}) {
    load_checkpoint(exec, top + (steps == 0 ? "run/best" : "latest"), run.tables, run.optimizer);
    CHECK(run.optimizer.read_progress(exec).steps == steps);
  }
}

TEST_CASE("trains, saves, trains on, and loses a rank while saving", "[.save_and_die]") {
  Run run(0);
  run.train(0, 4);
  save_checkpoint(run.exec, "story", run.tables, run.optimizer);
  run.train(4, 6);
  if (rank() == std::stoi(std::getenv("VICTIM"))) {
    std::signal(SIGXFSZ, [](int) { std::raise(SIGKILL); });
    const rlim_t bytes = rank() == 0 ? 4000 : 300;  // rank 0 dies in the manifest, after its shards
    const rlimit room{bytes, bytes};
    setrlimit(RLIMIT_FSIZE, &room);
  }
  save_checkpoint(run.exec, "story", run.tables, run.optimizer,
                  {.metadata = {{"filler", std::string(4000, 'x')}}});
  FAIL("the save should never have ended");
}

TEST_CASE("resumes from the last whole checkpoint", "[.resume]") {
  Run run(3);
  load_checkpoint(run.exec, "story", run.tables, run.optimizer);
  run.train(0, 4, /*sharded=*/false);
  CHECK(run.matches());
  run.train(4, 8);
  CHECK(run.matches());
  save_checkpoint(run.exec, "story", run.tables, run.optimizer);
}

TEST_CASE("trains, saves, and hears of a rank that has stalled or lost its link",
          "[.lose_a_rank]") {
  Run run(0);
  run.train(0, 4);
  save_checkpoint(run.exec, "story", run.tables, run.optimizer);
  run.train(4, 5);
  // NOLINTNEXTLINE(bugprone-command-processor,cert-env33-c)
  if (rank() == 1) REQUIRE(std::system(std::getenv("FAULT")) == 0);
  for (int call = 0; call < 2; ++call) {
    try {
      run.train(5, 6);
    } catch (const CommunicationError& error) {
      std::printf("%d heard: %s\n", static_cast<int>(rank()), error.what());
    }
  }
  std::fflush(stdout);
  sleep(2);  // for the others to speak, before the launcher ends them
  std::_Exit(1);
}

}  // namespace dist_checkpoint_test
