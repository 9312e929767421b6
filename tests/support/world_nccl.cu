#include <cstdlib>
#include <stdexcept>

#include <mpi.h>

#include <jagged/mpi.hpp>
#include <jagged/nccl.cuh>

#include "support/world.hpp"

namespace {

/// Before `main`, so that every stream is on this rank's GPU. MPI only carries NCCL's id.
ncclComm_t join() noexcept {
  int rank = 0, size = 0, devices = 0;
  if (cudaGetDeviceCount(&devices) != cudaSuccess || devices == 0) return nullptr;
  MPI_Init(nullptr, nullptr);
  std::atexit([] { MPI_Finalize(); });
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  cudaSetDevice(rank % devices);
  ncclUniqueId id{};
  if (rank == 0) ncclGetUniqueId(&id);
  MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, MPI_COMM_WORLD);
  ncclComm_t joined = nullptr;
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = std::getenv("NOT_BLOCKING") == nullptr ? 1 : 0;
  const ncclResult_t result = ncclCommInitRankConfig(&joined, size, id, rank, &config);
  if (result != ncclSuccess && result != ncclInProgress) MPI_Abort(MPI_COMM_WORLD, 1);
  return joined;
}

ncclComm* const ranks = join();

}  // namespace

const jagged::Communicator& test::world() {
  static const jagged::MpiCommunicator host(MPI_COMM_WORLD);
  static const jagged::experimental::NcclCommunicator comm(
      ranks, {time_limit(), std::getenv("ROUNDS_OVER_MPI") != nullptr ? &host : nullptr});
  return comm;
}
