#include <cstdlib>

#include <jagged/mpi.hpp>

#include "support/world.hpp"

const jagged::Communicator& test::world() {
  [[maybe_unused]] static const bool started =
      MPI_Init(nullptr, nullptr) == MPI_SUCCESS && std::atexit([] { MPI_Finalize(); }) == 0;
  // Small pieces, so that the tests' messages are cut as those over 2^31 bytes are.
  static const jagged::MpiCommunicator comm(MPI_COMM_WORLD,
                                            {.piece_bytes = 200, .time_limit = time_limit()});
  return comm;
}
