// compat FILES NEW_FOLDER: uses the API of release 0.1, and reads the files that it wrote.
#include <filesystem>

#include "core.hpp"
#include "embedding.hpp"
#include "inputs.hpp"
#include "operators.hpp"
#include "sharding.hpp"
#include "tensors.hpp"

int main(int argc, char** argv) try {
  using namespace compat;
  EXPECT(argc == 3);
  const std::string folder = argv[2];
  std::filesystem::create_directories(folder);
  const cpu::Executor exec;

  use_executors();
  use_arrays(exec);
  use_jagged_tensors(exec);
  use_batches(exec);
  use_keyed_tensors(exec);
  use_key_operators(exec);
  use_the_exchange(exec);
  use_list_operators(exec);
  use_bag_operators(exec);
  use_lookup(exec);
  use_training(exec);
  use_tables(exec);
  use_criteo(exec, folder);
  use_arrow();
  use_dlpack();
  use_the_planner();
  on_two_ranks(use_exchanges);

  write_files(exec, folder);
  on_two_ranks([&](const cpu::Executor& own, const Communicator& comm) {
    use_sharded_tables(own, comm, folder);
  });
  read_files(exec, folder);
  read_files(exec, argv[1]);

  for (const auto part : other_parts()) part(make_tables(exec));
  std::printf("passed on %s, with %zu other parts\n", to_string(exec.simd()), other_parts().size());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
