// All of <jagged/jagged.hpp>, and a Communicator over MPI.
#pragma once

#if !__has_include(<mpi.h>)
#error "<jagged/mpi.hpp> needs MPI: compile with mpicxx, or link jagged::mpi"
#endif

#include <mpi.h>
#include <algorithm>

#include <jagged/sharding.hpp>

namespace jagged {

struct MpiOptions {
  /// Gives MPI device addresses, for which it must have been built. Otherwise device memory is
  /// staged through the host. An MPI that uses CUDA IPC needs an executor whose resources call
  /// `cudaMalloc`, as IPC does not take the default pool's memory.
  bool cuda_aware = false;
  /// Longer messages go in pieces, as MPI counts in `int`. The same on every rank.
  int piece_bytes = 1 << 30;
};

/// The ranks of a communicator of yours. It works on a duplicate, so none of its messages can meet
/// one of yours; making and destroying it are therefore collective. It never initializes MPI.
class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(MPI_Comm ranks, MpiOptions options = {}) : options_(options) {
    int initialized = 0;
    MPI_Initialized(&initialized);
    if (initialized == 0 || finalized() || ranks == MPI_COMM_NULL) {
      detail::fail<CommunicationError>(
          ranks == MPI_COMM_NULL ? "MpiCommunicator: the communicator is MPI_COMM_NULL"
                                 : "MpiCommunicator: make it between MPI_Init and MPI_Finalize");
    }
    if (options.piece_bytes < 1)
      detail::fail<ShapeError>("MpiCommunicator: piece_bytes must be positive");
    check(MPI_Comm_rank(ranks, &rank_), "MPI_Comm_rank");
    check(MPI_Comm_size(ranks, &size_), "MPI_Comm_size");
    check(MPI_Comm_dup(ranks, &own_), "MPI_Comm_dup");
  }

  ~MpiCommunicator() override {
    if (!finalized()) MPI_Comm_free(&own_);
  }

  Index rank() const override { return rank_; }
  Index size() const override { return size_; }
  Reach reach() const override {
    return options_.cuda_aware ? Reach::host_and_device : Reach::host;
  }

  std::unique_ptr<Pending> start(Span<const Message> sends, Span<const Message> receives,
                                 StreamHandle /*stream*/) const override {
    auto requests = std::make_unique<Requests>();
    const auto post = [&](Span<const Message> messages, const auto& call, const char* name) {
      for (const auto& [peer, data, bytes] : messages) {
        for (Index at = 0; at < bytes; at += options_.piece_bytes) {
          const auto count = static_cast<int>(std::min<Index>(bytes - at, options_.piece_bytes));
          check(call(static_cast<std::byte*>(data) + at, count, MPI_BYTE, static_cast<int>(peer), 0,
                     own_, &requests->all.emplace_back(MPI_REQUEST_NULL)),
                name);
        }
      }
    };
    // Once one message is under way, a failed allocation would wait for it for ever.
    Index pieces = 0;
    for (const auto messages : {receives, sends}) {
      for (const Message& m : messages)
        pieces += detail::ceil_div<Index>(m.bytes, options_.piece_bytes);
    }
    requests->all.reserve(detail::to_size(pieces));
    post(receives, MPI_Irecv, "MPI_Irecv");
    post(sends, MPI_Isend, "MPI_Isend");
    return requests;
  }

 private:
  struct Requests final : Pending {
    ~Requests() override {
      if (!finalized()) finish();
    }

    void wait(StreamHandle /*stream*/) override { check(finish(), "MPI_Waitall"); }
    int finish() {
      return MPI_Waitall(static_cast<int>(all.size()), all.data(), MPI_STATUSES_IGNORE);
    }

    std::vector<MPI_Request> all;
  };

  static bool finalized() {
    int done = 0;
    MPI_Finalized(&done);
    return done != 0;
  }

  /// MPI returns an error only if the user's communicator had asked for that.
  static void check(int error, const char* call) {
    if (error == MPI_SUCCESS) return;
    char text[MPI_MAX_ERROR_STRING] = {};
    int size = 0;
    MPI_Error_string(error, text, &size);
    detail::fail<CommunicationError>(call, ": ", text);
  }

  MpiOptions options_;
  MPI_Comm own_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace jagged
