// A program of its own, for any number of ranks.
#include <jagged/mpi.hpp>

#include "expect.hpp"

int main() try {
  using namespace compat;
  MPI_Init(nullptr, nullptr);
  const MpiCommunicator comm(MPI_COMM_WORLD,
                             MpiOptions{.cuda_aware = false, .piece_bytes = 1 << 20});
  std::vector<float> ranks{1};
  all_reduce(cpu::Executor(), comm, ranks);
  EXPECT(ranks[0] == static_cast<float>(comm.size()) && comm.rank() < comm.size());
  MPI_Finalize();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
