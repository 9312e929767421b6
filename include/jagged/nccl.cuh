// All of <jagged/gpu.cuh>, and a Communicator over NCCL. That has only sent from a GPU to itself.
#pragma once

#include <jagged/dist/comm/detail/time_limit.hpp>
#include <jagged/gpu.cuh>
#include <jagged/sharding.hpp>

#include <nccl.h>

static_assert(NCCL_VERSION_CODE >= NCCL_VERSION(2, 14, 3), "ncclInProgress needs NCCL 2.14.3");

namespace jagged::experimental {

/// What an NcclCommunicator may be told.
struct NcclOptions {
  /// For each wait on other ranks, which includes the time by which they are behind this one.
  std::chrono::duration<double> time_limit = detail::default_time_limit;
  /// The same ranks over host memory, such as an MpiCommunicator, for the rounds. Without one, a
  /// round queues behind the next batch's ids, which then cannot travel while this batch trains.
  const Communicator* host = nullptr;
};

/// The ranks of an `ncclComm_t` of yours, blocking or not, on the current device. Messages travel
/// on a stream of its own, so that they overlap the executor's work.
///
/// A network error, or a rank that does not answer in time, is a CommunicationError that names the
/// rank, as is every later call. NCCL's kernels would spin for ever, and with them every wait for
/// the device; so this has then called `ncclCommAbort`, and the `ncclComm_t` is gone.
class NcclCommunicator final : public Communicator {
 public:
  /// Collective. NCCL blocks inside the first call to each peer, so this connects to all of them,
  /// and no later call can hang. If `ranks` is not blocking, the time limit covers this call too.
  /// @throws CommunicationError, after which the `ncclComm_t` is gone.
  explicit NcclCommunicator(ncclComm_t ranks, NcclOptions options = {})
      : NcclCommunicator(ranks, options, Unconnected{}) {
    await_call(ncclInProgress, {});
    check(ncclCommUserRank(ranks, &rank_), "ncclCommUserRank");
    check(ncclCommCount(ranks, &size_), "ncclCommCount");
    if (options.host != nullptr &&
        (options.host->rank() != rank_ || options.host->size() != size_)) {
      detail::fail<ShapeError>("NcclCommunicator: the host's communicator has other ranks");
    }
    void* receipts = nullptr;
    check_cuda(cudaMalloc(&receipts, detail::to_size(size_ + 1)));
    receipts_.reset(static_cast<char*>(receipts));
    check_cuda(cudaMemsetAsync(receipts_.get() + size_, 1, 1, stream_));

    std::vector<Index> peers;
    for (Index peer = 0; peer < size_; ++peer) {
      if (peer != rank_) peers.push_back(peer);
    }
    Group receipts_only(*this, peers, peers);
    launch(receipts_only, {}, {});
    receipts_only.wait(stream_);
  }

  ~NcclCommunicator() override { detail::vendor::ignore_failure(cudaStreamDestroy(stream_)); }

  Index rank() const override { return rank_; }
  Index size() const override { return size_; }
  Reach reach() const override { return Reach::stream; }
  const Communicator& for_host_memory() const override {
    return options_.host != nullptr ? *options_.host : *this;
  }

  /// Whether the `ncclComm_t` is gone, and so must not be destroyed.
  bool aborted() const { return !failure_.empty(); }

  std::unique_ptr<Pending> start(Span<const Message> sends, Span<const Message> receives,
                                 StreamHandle stream) const override {
    throw_any_failure();
    auto group = std::make_unique<Group>(*this, peers_of(sends), peers_of(receives));
    check_cuda(cudaEventRecord(group->event, static_cast<cudaStream_t>(stream)));
    check_cuda(cudaStreamWaitEvent(stream_, group->event, 0));
    launch(*group, sends, receives);
    return group;
  }

 private:
  struct Unconnected {};

  /// Once this has run, so will the destructor.
  NcclCommunicator(ncclComm_t ranks, NcclOptions options, Unconnected /*tag*/)
      : ranks_(ranks), options_(options) {
    detail::require_time_limit("NcclCommunicator", options.time_limit);
    check_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }

  struct Group final : Pending {
    Group(const NcclCommunicator& owner, std::vector<Index> send_to,
          std::vector<Index> receive_from)
        : comm(owner), to(std::move(send_to)), from(std::move(receive_from)) {
      check_cuda(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    }

    ~Group() override {
      try {
        if (under_way) comm.finish(*this);
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call throws it
      }
      detail::vendor::ignore_failure(cudaEventDestroy(event));
    }

    void wait(StreamHandle /*stream*/) override {
      under_way = false;
      comm.finish(*this);
    }

    const NcclCommunicator& comm;
    std::vector<Index> to;
    std::vector<Index> from;
    cudaEvent_t event = nullptr;
    bool under_way = false;
  };

  struct FreeDevice {
    void operator()(char* bytes) const { detail::vendor::ignore_failure(cudaFree(bytes)); }
  };

  static std::vector<Index> peers_of(Span<const Message> messages) {
    std::set<Index> peers;
    for (const Message& message : messages) peers.insert(message.peer);
    return {peers.begin(), peers.end()};
  }

  void launch(Group& group, Span<const Message> sends, Span<const Message> receives) const {
    check_cuda(cudaMemsetAsync(receipts_.get(), 0, detail::to_size(size_), stream_));

    // A group must be ended even if one of its calls fails.
    check(ncclGroupStart(), "ncclGroupStart");
    ncclResult_t result = ncclSuccess;
    const auto post = [&](const auto& call, const Message& m) {
      if (result != ncclSuccess && result != ncclInProgress) return;
      result = call(m.data, detail::to_size(m.bytes), ncclUint8, static_cast<int>(m.peer), ranks_,
                    stream_);
    };
    for (const Message& send : sends) post(ncclSend, send);
    for (const Message& receive : receives) post(ncclRecv, receive);
    // NCCL does not say whom it waits for. So each peer's messages end in a byte that shows it.
    for (const Index peer : group.to) post(ncclSend, {peer, receipts_.get() + size_, 1});
    for (const Index peer : group.from) post(ncclRecv, {peer, receipts_.get() + peer, 1});
    const ncclResult_t ended = ncclGroupEnd();
    if (result != ncclInProgress) check(result, "ncclSend or ncclRecv");
    await_call(ended, group.to);
    check_cuda(cudaEventRecord(group.event, stream_));
    group.under_way = true;
  }

  /// Until a call that may not have blocked has queued its work.
  void await_call(ncclResult_t state, const std::vector<Index>& peers) const {
    detail::poll_until(options_.time_limit, [&] {
      if (state == ncclInProgress) state = async_state();
      return state != ncclInProgress;
    });
    if (state != ncclSuccess) give_up(state, peers);
  }

  ncclResult_t async_state() const {
    ncclResult_t state = ncclSuccess;
    check(ncclCommGetAsyncError(ranks_, &state), "ncclCommGetAsyncError");
    return state;
  }

  /// After an error, or with `ncclInProgress`, after the time limit.
  void give_up(ncclResult_t state, const std::vector<Index>& peers) const {
    abort_with(state == ncclInProgress
                   ? detail::no_answer(peers, options_.time_limit)
                   : detail::message("while waiting for ", detail::name_ranks(peers), ": ",
                                     ncclGetErrorString(state), ": ", ncclGetLastError(ranks_)));
  }

  void abort_with(std::string failure) const {
    failure_ = std::move(failure);
    ncclCommAbort(ranks_);
    throw_any_failure();
  }

  /// On the host, as only polling shows a network error.
  void finish(const Group& group) const {
    throw_any_failure();
    ncclResult_t state = ncclInProgress;
    detail::poll_until(options_.time_limit, [&] {
      const cudaError_t kernel = cudaEventQuery(group.event);
      if (kernel != cudaErrorNotReady) check_cuda(kernel);
      state = async_state();
      if (state == ncclSuccess && kernel != cudaSuccess) state = ncclInProgress;
      return state != ncclInProgress;
    });
    if (state != ncclSuccess) give_up(state, silent_peers(group));
  }

  /// Those whose receipt has not come; or if all have, those that may not be receiving.
  std::vector<Index> silent_peers(const Group& group) const {
    std::vector<char> came(detail::to_size(size_));
    cudaStream_t aside = nullptr;
    if (cudaStreamCreateWithFlags(&aside, cudaStreamNonBlocking) == cudaSuccess) {
      detail::vendor::ignore_failure(cudaMemcpyAsync(came.data(), receipts_.get(), came.size(),
                                                     cudaMemcpyDeviceToHost, aside));
      detail::vendor::ignore_failure(cudaStreamSynchronize(aside));
      detail::vendor::ignore_failure(cudaStreamDestroy(aside));
    }
    std::vector<Index> silent = group.from;
    std::erase_if(silent, [&](Index peer) { return came[detail::to_size(peer)] != 0; });
    return silent.empty() ? group.to : silent;
  }

  void throw_any_failure() const {
    if (aborted())
      detail::fail<CommunicationError>("NcclCommunicator: ", failure_,
                                       "; it has been aborted, so end the job");
  }

  static void check_cuda(cudaError_t error) {
    detail::vendor::check_call(error, "NcclCommunicator");
  }

  void check(ncclResult_t result, const char* call) const {
    if (result != ncclSuccess) abort_with(detail::message(call, ": ", ncclGetErrorString(result)));
  }

  ncclComm_t ranks_;
  NcclOptions options_;
  cudaStream_t stream_ = nullptr;
  int rank_ = 0;
  int size_ = 0;
  std::unique_ptr<char, FreeDevice> receipts_;  // one from each rank, and then the 1 that is sent
  mutable std::string failure_;
};

}  // namespace jagged::experimental
