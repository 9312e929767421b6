// All of <jagged/gpu.cuh>, and a Communicator over NCCL. It has not yet run on NCCL itself.
#pragma once

#include <jagged/gpu.cuh>
#include <jagged/sharding.hpp>

#include <nccl.h>

static_assert(NCCL_VERSION_CODE >= NCCL_VERSION(2, 8, 0),
              "several messages to a peer in one group need NCCL 2.8");

namespace jagged::experimental {

/// The ranks of a blocking `ncclComm_t` of yours, on the current device. Messages travel on a
/// stream of its own, so that they overlap the executor's work; events order the two.
class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(ncclComm_t ranks) : ranks_(ranks) {
    check(ncclCommUserRank(ranks, &rank_), "ncclCommUserRank");
    check(ncclCommCount(ranks, &size_), "ncclCommCount");
    detail::check_cuda(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking),
                       "NcclCommunicator");
  }

  ~NcclCommunicator() override { detail::ignore_cuda(cudaStreamDestroy(stream_)); }

  Index rank() const override { return rank_; }
  Index size() const override { return size_; }
  Reach reach() const override { return Reach::stream; }

  std::unique_ptr<Pending> start(Span<const Message> sends, Span<const Message> receives,
                                 StreamHandle stream) const override {
    auto event = std::make_unique<Event>();
    event->record(stream);
    event->wait(stream_);

    // A group must be ended even if one of its calls fails.
    check(ncclGroupStart(), "ncclGroupStart");
    ncclResult_t result = ncclSuccess;
    const auto post = [&](Span<const Message> messages, const auto& call) {
      for (const Message& m : messages) {
        if (result != ncclSuccess) return;
        result = call(m.data, detail::to_size(m.bytes), ncclUint8, static_cast<int>(m.peer), ranks_,
                      stream_);
      }
    };
    post(sends, ncclSend);
    post(receives, ncclRecv);
    const ncclResult_t ended = ncclGroupEnd();
    check(result, "ncclSend or ncclRecv");
    check(ended, "ncclGroupEnd");
    event->record(stream_);
    return event;
  }

 private:
  class Event final : public Pending {
   public:
    Event() { check_cuda(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming)); }

    ~Event() override {
      if (!awaited_) detail::ignore_cuda(cudaEventSynchronize(event_));
      detail::ignore_cuda(cudaEventDestroy(event_));
    }

    void record(StreamHandle stream) {
      check_cuda(cudaEventRecord(event_, static_cast<cudaStream_t>(stream)));
      awaited_ = false;
    }

    void wait(StreamHandle stream) override {
      check_cuda(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), event_, 0));
      awaited_ = true;
    }

   private:
    static void check_cuda(cudaError_t error) { detail::check_cuda(error, "NcclCommunicator"); }

    cudaEvent_t event_ = nullptr;
    bool awaited_ = true;
  };

  static void check(ncclResult_t result, const char* call) {
    if (result != ncclSuccess)
      detail::fail<CommunicationError>(call, ": ", ncclGetErrorString(result));
  }

  ncclComm_t ranks_;
  cudaStream_t stream_ = nullptr;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace jagged::experimental
