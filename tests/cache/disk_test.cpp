// Tables in files: failures of the disk, threads, and serving.
#include <csignal>

#include <sys/resource.h>
#include <sys/wait.h>

#include <jagged/storage.hpp>

#include "support/cached.hpp"
#include "support/failing_resource.hpp"
#include "support/heap_counter.hpp"

namespace disk_test {

using namespace jagged;
using test::Ids, test::ids_from, test::Twins;

/// While it lives, no write reaches beyond so many bytes of a file.
class FullDisk {
 public:
  explicit FullDisk(rlim_t bytes) : handler_(std::signal(SIGXFSZ, SIG_IGN)) {
    getrlimit(RLIMIT_FSIZE, &before_);
    const rlimit now{bytes, before_.rlim_max};
    setrlimit(RLIMIT_FSIZE, &now);
  }
  FullDisk(const FullDisk&) = delete;
  FullDisk& operator=(const FullDisk&) = delete;
  ~FullDisk() { setrlimit(RLIMIT_FSIZE, &before_), std::signal(SIGXFSZ, handler_); }

 private:
  void (*handler_)(int);
  rlimit before_{};
};

/// Catch must not write its own log meanwhile.
std::string error_when_full(rlim_t bytes, const auto& job) {
  try {
    const FullDisk full(bytes);
    job();
  } catch (const FileError& error) {
    return error.what();
  }
  return "";
}

/// Paths through which this process's nameless files can be reached.
std::vector<std::string> open_scratch_files() {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    if (read_symlink(entry, gone).string().find("jagged-rows-") != std::string::npos)
      paths.push_back(entry.path());
  }
  return paths;
}

TEST_CASE("a disk that is too small, or no folder, is known at once; and no file is left") {
  const auto make = [](const std::string& folder) {
    return EmbeddingBagCollection<float>(
        cpu::Executor(), {test::cached({"t", 1000, 4}, Placement::disk, 8)}, {.folder = folder});
  };
  const test::TempFolder folder;
  CHECK_THAT(error_when_full(1000, [&] { make(folder / ""); }),
             Catch::Matchers::StartsWith(folder / ": cannot reserve 16000 bytes"));
  CHECK_ERROR(FileError, make(folder / "none"), folder / "none", "No such file");
  {
    const auto tables = make(folder / "");
    CHECK(std::filesystem::is_empty(folder / ""));
    CHECK(open_scratch_files().size() == 1);
  }
  CHECK(open_scratch_files().empty());
}

TEST_CASE("rows that cannot be written stay in the cache") {
  Twins twins(test::each_thread_count(), {"t", 1000, 4}, Placement::disk, 50);
  twins.train(ids_from(100, 50));
  const auto fails = [&](const auto& job) {
    return error_when_full(120 * 16 + 5, job).find("cannot write a row of table 't'") !=
           std::string::npos;
  };
  CHECK(fails([&] { twins.own.look_up(ids_from(500, 50)); }));
  CHECK(fails([&] { twins.own.step(ids_from(600, 50)); }));
  CHECK(fails([&] { twins.own.weights("t"); }));
  twins.train(ids_from(500, 50));
  CHECK(twins.agree());
}

TEST_CASE("a short read is an error, and a later one may succeed") {
  Twins<Sgd> twins(cpu::Executor(), {"t", 1000, 4}, Placement::disk, 8);
  twins.train(ids_from(0, 8));
  const std::string file = open_scratch_files().at(0), whole = test::contents_of(file);
  std::filesystem::resize_file(file, 999 * 16 + 8);
  CHECK_ERROR(FileError, twins.own.look_up({20, 999}), "cannot read a row of table 't'",
              "cut short");
  std::ofstream(file, std::ios::binary | std::ios::app) << whole.substr(999 * 16 + 8);
  CHECK(twins.own.look_up({20, 999}) == twins.plain.look_up({20, 999}));
  CHECK(twins.agree());
}

TEST_CASE("after a kill, the last checkpoint is whole and the folder clean") {
  const cpu::Executor exec;
  const test::TempFolder folder;
  const TableConfig config{"t", 1000, 4};
  test::Trainer<Adam> plain(exec, {config}), resumed(exec, {config});
  plain.train(ids_from(0, 50));
  const pid_t child = fork();
  if (child == 0) {
    test::Trainer<Adam> own(exec, {test::cached(config, Placement::disk, 50)}, {},
                            {.folder = folder / ""});
    own.train(ids_from(0, 50));
    save_checkpoint(exec, folder / "c", own.tables, own.optimizer);
    own.train(ids_from(25, 50));
    own.look_up(ids_from(200, 50));
    std::raise(SIGKILL);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  CHECK(WTERMSIG(status) == SIGKILL);
  CHECK(std::distance(std::filesystem::directory_iterator(folder / ""), {}) == 1);
  load_checkpoint(exec, folder / "c", resumed.tables, resumed.optimizer);
  CHECK(
      (resumed.weights("t") == plain.weights("t") && resumed.state("t", 1) == plain.state("t", 1)));
}

TEST_CASE("a step that runs out of memory leaves its caches in order") {
  Twins twins(cpu::Executor(), {"t", 1000, 4}, Placement::disk, 20);
  twins.train(ids_from(0, 20));
  twins.plain.train(ids_from(15, 20));
  Index failures = 0;
  for (; twins.own.optimizer.read_progress(cpu::Executor()).steps == 1; ++failures) {
    const auto scarce = std::make_shared<test::FailingResource>();
    scarce->left = failures;
    twins.own.exec = cpu::Executor({.scratch = scarce});
    try {
      twins.own.look_up(ids_from(100 + failures, 20));
      twins.own.step(ids_from(15, 20));
    } catch (const OutOfMemory&) {  // NOLINT(bugprone-empty-catch): the next try has more
    }
  }
  twins.own.exec = cpu::Executor();
  CHECK(failures > 5);
  CHECK(twins.agree());
}

TEST_CASE("a pool that throws between two passes loses no row, and one that re-enters is told") {
  constexpr Index slots = 8000;
  Twins<Sgd> twins(cpu::Executor(), {"t", 2 * slots, 4}, Placement::managed, slots);
  const auto batch = test::one_each({"t"}, ids_from(slots, slots));
  for (const bool flushes : {false, true}) {
    for (int calls = 0, left = -1; left < 0; ++calls) {
      twins.train(ids_from(0, slots));
      left = calls;
      const cpu::Executor failing({.threads = {2, [&](int, cpu::Task task) {
                                                 if (left-- == 0)
                                                   throw std::range_error("no thread");
                                                 task();
                                               }}});
      try {
        flushes ? void(twins.own.tables.weights(failing, "t"))
                : void(twins.own.tables.forward(failing, batch));
        CHECK(calls > 0);
      } catch (const std::range_error&) {  // NOLINT(bugprone-empty-catch): the rows are what counts
      }
      CHECK(twins.own.look_up(ids_from(slots, slots)) ==
            twins.plain.look_up(ids_from(slots, slots)));
      CHECK(twins.agree());
    }
  }
  const cpu::Executor eager({.threads = {2, [&](int, cpu::Task) { twins.own.look_up({1}); }}});
  CHECK_ERROR(ShapeError, twins.own.tables.forward(eager, batch), "this thread is using already");
}

TEST_CASE("threads may look up and prefetch a cached table at once") {
  Twins twins(cpu::Executor(), {"t", 500, 4}, Placement::disk, 30);
  twins.train(ids_from(0, 30));
  std::atomic<int> right = 0;
  const auto look_up = [&](Index first) {
    const cpu::Executor exec;
    for (Index round = 0; round < 100; ++round) {
      const auto batch = test::one_each({"t"}, ids_from((first + 17 * round) % 470, 30));
      prefetch(exec, twins.own.tables, batch);
      right += test::to_rows(exec, twins.own.tables.forward(exec, batch).values()) ==
               test::to_rows(exec, twins.plain.tables.forward(exec, batch).values());
    }
  };
  {
    const std::jthread one(look_up, 0), other(look_up, 200);
  }
  CHECK(right == 200);
}

#ifndef JAGGED_TEST_EMULATED  // qemu-user drops advice about pages
TEST_CASE(
    "a prefetch of a mapped table asks for its rows' pages and no others, with no allocation") {
  const cpu::Executor exec;
  const test::TempFolder folder;
  const Index page = static_cast<Index>(detail::page_bytes());
  const std::vector<TableConfig> configs{
      {.name = "t", .rows = 3000, .dim = page / 4, .placement = Placement::disk}};
  const EmbeddingBagCollection<float> trained(exec, {{"t", 3000, page / 4}});
  save_state_dict(exec, folder / "t", trained);
  const EmbeddingBagCollection<Formats<float>> served(
      exec, configs, state_dict_tables(open_safetensors(folder / "t"), configs));
  const auto is_near = [&](Index row) {
    unsigned char flags = 0;
    const auto address = detail::address_of(&served.tables()[0].bytes()(row, 0));
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    mincore(reinterpret_cast<void*>(address - address % page), 1, &flags);
    return (flags & 1) != 0;
  };
  const detail::Descriptor file(open((folder / "t").c_str(), O_RDONLY));
  posix_fadvise(file.get(), 0, 0, POSIX_FADV_DONTNEED);
  const bool was_dropped = !is_near(2500);  // which it cannot be from a file system in memory

  const auto batch = test::one_each({"t"}, {2500, 2000, 2001, 2500}),
             bad = test::one_each({"t"}, {-1, 3000});
  prefetch(exec, served, bad);
  const Index allocations = test::heap_allocations();
  prefetch(exec, served, batch);
  CHECK(test::heap_allocations() == allocations);
  for (int tries = 0; tries < 10'000 && !(is_near(2500) && is_near(2001)); ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  CHECK((is_near(2500) && is_near(2000) && is_near(2001)));
  CHECK(test::to_rows(exec, served.forward(exec, batch).values()) ==
        test::to_rows(exec, trained.forward(exec, batch).values()));
  served.forward(exec, test::one_each({"t"}, {2800}));
  CHECK(is_near(2505) != was_dropped);
  CHECK(is_near(2805) != was_dropped);
}
#endif

}  // namespace disk_test
