#include <csignal>
#include <set>

#include <sys/resource.h>
#include <sys/wait.h>

#include <jagged/storage.hpp>

#include "support/backend.hpp"
#include "support/temp_file.hpp"

namespace atomic_test {

using namespace jagged;
using namespace test;

void save(const std::string& path, float value) {
  const Exec exec;
  EmbeddingBagCollection<float> tables(exec, {{"a", 10, 8}, {"b", 10, 8}});
  Optimizer optimizer(exec, tables, Adagrad{});
  for (const char* name : {"a", "b"})
    fill(exec, tables.weights(name), value), fill(exec, optimizer.state(name), value);
  save_checkpoint(exec, path, tables, optimizer);
}

/// The one value that all of it has.
float saved_value(const std::string& path) {
  const Checkpoint saved(path);
  std::set<float> values;
  for (const std::string& name : saved.file().names()) {
    const auto all = saved.file()[name].flat<float>();
    values.insert(all.begin(), all.end());
  }
  REQUIRE(values.size() == 1);
  return *values.begin();
}

template <class Action>
pid_t in_child(const Action& action) {
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child > 0) return child;
  try {
    action();
  } catch (const FileError& error) {
    std::_Exit(
        std::string(error.what()).find("c: cannot write: File too large") != std::string::npos ? 3
                                                                                               : 4);
  }
  std::_Exit(0);
}

int status_of(pid_t child) {
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status;
}

TEST_CASE("a kill or a full disk at any byte leaves the old checkpoint") {
  const TempFolder folder;
  save(folder / "c", 1);
  const auto size = std::filesystem::file_size(folder / "c");
  const bool killed = GENERATE(false, true);
  for (rlim_t limit = 0; limit < size;
       limit += limit + 97 < size ? 97 : std::max<rlim_t>(size - 1 - limit, 1)) {
    const int status = status_of(in_child([&] {
      std::signal(SIGXFSZ, killed ? +[](int) { std::raise(SIGKILL); } : SIG_IGN);
      const rlimit room{limit, limit};
      setrlimit(RLIMIT_FSIZE, &room);
      save(folder / "c", 2);
    }));
    CHECK((killed ? WIFSIGNALED(status) : WEXITSTATUS(status) == 3));
    CHECK(saved_value(folder / "c") == 1);
    CHECK(folder.files() == (killed ? 2 : 1));  // what one leaves, the next takes over
  }
  save(folder / "c", 2);
  CHECK(saved_value(folder / "c") == 2);
  CHECK(folder.files() == 1);
}

TEST_CASE("readers see only whole checkpoints while two writers race, and are killed") {
  const TempFolder folder;
  save(folder / "c", 0);
  const auto writer = [&](float value) {
    return in_child([&] {
      for (int i = 0; i < 100000; ++i) save(folder / "c", value);
    });
  };
  const pid_t writers[] = {writer(1), writer(2)};
  float last = 0;
  for (int changes = 0, reads = 0; changes < 10 && reads < 20000; ++reads) {
    const float before = std::exchange(last, saved_value(folder / "c"));
    changes += before != last ? 1 : 0;
  }
  for (const pid_t child : writers) {
    kill(child, SIGKILL);
    CHECK(WIFSIGNALED(status_of(child)));
  }
  CHECK(saved_value(folder / "c") > 0);
}

TEST_CASE("saving keeps a link, a mode, and a mapping of the old file") {
  namespace fs = std::filesystem;
  const TempFolder folder;
  save(folder / "c", 1);
  fs::permissions(folder / "c", fs::perms::owner_read | fs::perms::owner_write);
  fs::create_symlink("c", folder / "latest");
  const Checkpoint old(folder / "latest");
  save(folder / "latest", 2);
  CHECK(fs::is_symlink(folder / "latest"));
  CHECK(saved_value(folder / "c") == 2);
  CHECK(fs::status(folder / "c").permissions() == (fs::perms::owner_read | fs::perms::owner_write));
  CHECK(old.file()["a.momentum1"].flat<float>().back() == 1);
  CHECK_ERROR(FileError, save(folder / "", 1), "not a regular file");
  CHECK_ERROR(FileError, save(folder / "no/c", 1), "no/c: cannot write: No such file");
}

}  // namespace atomic_test
