// The few calls of NCCL that we use, over MPI, so that our side of them can run without two GPUs.
// Like NCCL it takes only device memory, in the order of its stream, and only inside a group.
// With STAND_IN_FAULT=stall or network, a group that has not ended in two seconds never does.
// With NOT_BLOCKING=1, a group's end is only known from a later ncclCommGetAsyncError.
#include <algorithm>
#include <cstdlib>
#include <string>
#include <utility>
#include <vector>

#include <cuda_runtime.h>
#include <mpi.h>
#include <nccl.h>

namespace {

struct Call {
  void* data;
  std::vector<char> bytes;
  int peer;
  bool sending;
  cudaStream_t stream;
};

std::vector<Call> group;
bool open = false;
bool stuck = false;  // a group has not ended, as NCCL's kernel would not
ncclResult_t async_error = ncclSuccess;
int polls_in_progress = 0;
bool connected = false;

ncclResult_t post(void* data, std::size_t count, ncclDataType_t type, int peer, bool sending,
                  cudaStream_t stream) {
  cudaPointerAttributes memory{};
  cudaPointerGetAttributes(&memory, data);
  if (polls_in_progress > 0) return ncclInvalidUsage;
  if (!open || type != ncclUint8 || memory.type != cudaMemoryTypeDevice) return ncclInvalidArgument;
  group.push_back({data, std::vector<char>(count), peer, sending, stream});
  return ncclSuccess;
}

}  // namespace

ncclResult_t ncclGetUniqueId(ncclUniqueId* /*id*/) { return ncclSuccess; }
ncclResult_t ncclCommInitRankConfig(ncclComm_t*, int, ncclUniqueId, int, ncclConfig_t*) {
  return ncclSuccess;
}
const char* ncclGetErrorString(ncclResult_t /*result*/) { return "the stand-in refuses"; }

ncclResult_t ncclCommUserRank(ncclComm_t /*comm*/, int* rank) {
  return MPI_Comm_rank(MPI_COMM_WORLD, rank), ncclSuccess;
}
ncclResult_t ncclCommCount(ncclComm_t /*comm*/, int* count) {
  return MPI_Comm_size(MPI_COMM_WORLD, count), ncclSuccess;
}
ncclResult_t ncclGroupStart() { return open = true, ncclSuccess; }

ncclResult_t ncclSend(const void* data, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t /*comm*/, cudaStream_t stream) {
  return post(const_cast<void*>(data), count, type, peer, true, stream);
}

ncclResult_t ncclRecv(void* data, std::size_t count, ncclDataType_t type, int peer,
                      ncclComm_t /*comm*/, cudaStream_t stream) {
  return post(data, count, type, peer, false, stream);
}

namespace {

ncclResult_t run_group() {
  std::vector<MPI_Request> requests;
  for (auto& [data, bytes, peer, sending, stream] : group) {
    const auto count = static_cast<int>(bytes.size());
    if (sending) {
      cudaMemcpyAsync(bytes.data(), data, bytes.size(), cudaMemcpyDeviceToHost, stream);
      cudaStreamSynchronize(stream);
      MPI_Isend(bytes.data(), count, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests.emplace_back());
    } else {
      MPI_Irecv(bytes.data(), count, MPI_BYTE, peer, 0, MPI_COMM_WORLD, &requests.emplace_back());
    }
  }
  const char* const fault = std::getenv("STAND_IN_FAULT");
  const double end = MPI_Wtime() + 2;
  ncclResult_t result = ncclSuccess;
  for (std::size_t i = 0; i < group.size(); ++i) {
    auto& [data, bytes, peer, sending, stream] = group[i];
    int done = 0, count = 0;
    MPI_Status status;
    do {
      MPI_Test(&requests[i], &done, &status);
    } while (done == 0 && (fault == nullptr || MPI_Wtime() < end));
    stuck |= done == 0;
    if (sending || done == 0) continue;
    MPI_Get_count(&status, MPI_BYTE, &count);
    if (count != std::ssize(bytes)) result = ncclInvalidUsage;  // which MPI would allow
    cudaMemcpyAsync(data, bytes.data(), bytes.size(), cudaMemcpyHostToDevice, stream);
    cudaStreamSynchronize(stream);
  }
  if (stuck && fault == std::string("network")) async_error = ncclRemoteError;
  if (!stuck) group.clear();
  open = false;
  return result;
}

}  // namespace

ncclResult_t ncclGroupEnd() {
  int ranks = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  // NCCL's first call to a peer blocks, so no group after the constructor's may be that.
  if (!std::exchange(connected, true) && std::ssize(group) != 2L * (ranks - 1)) std::abort();
  if (std::getenv("NOT_BLOCKING") == nullptr) return run_group();
  polls_in_progress = 3;
  return ncclInProgress;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t /*comm*/, ncclResult_t* error) {
  if (std::exchange(polls_in_progress, std::max(polls_in_progress - 1, 0)) == 1) {
    const ncclResult_t result = run_group();
    if (result != ncclSuccess) async_error = result;
  }
  *error = polls_in_progress > 0 ? ncclInProgress : async_error;
  return ncclSuccess;
}
const char* ncclGetLastError(ncclComm_t /*comm*/) { return "the stand-in lost its link"; }
ncclResult_t ncclCommAbort(ncclComm_t /*comm*/) { return stuck = false, ncclSuccess; }

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker's --wrap
extern "C" cudaError_t __real_cudaEventQuery(cudaEvent_t event);
extern "C" cudaError_t __wrap_cudaEventQuery(cudaEvent_t event) {
  return stuck ? cudaErrorNotReady : __real_cudaEventQuery(event);
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
