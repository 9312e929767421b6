// compat FILES NEW_FOLDER: uses what release 0.2 added to the API, and reads the files that it
// wrote.
#include <filesystem>

#include "files.hpp"
#include "sequences.hpp"

int main(int argc, char** argv) try {
  using namespace compat;
  EXPECT(argc == 3);
  const std::string folder = argv[2];
  std::filesystem::create_directories(folder);
  const cpu::Executor exec;

  use_ranges();
  use_joins_and_cuts(exec);
  use_attention_and_search(exec);
  use_online_training(exec);
  write_files(exec, folder);
  read_files(exec, folder);
  read_files(exec, argv[1]);
  std::printf("passed on %s\n", to_string(exec.simd()));
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
