// All of <jagged/jagged.hpp>, and a Communicator over MPI.
#pragma once

#if !__has_include(<mpi.h>)
#error "<jagged/mpi.hpp> needs MPI: compile with mpicxx, or link jagged::mpi"
#endif

#include <mpi.h>

#include <jagged/dist/comm/detail/time_limit.hpp>
#include <jagged/sharding.hpp>

#if __has_include(<mpi-ext.h>)
#include <mpi-ext.h>
#endif

namespace jagged {

/// What an MpiCommunicator may be told.
struct MpiOptions {
  /// Gives MPI device addresses, unless it says that it was not built for them. Otherwise device
  /// memory is staged through the host. An MPI that uses CUDA IPC needs an executor whose resources
  /// call `cudaMalloc`, as IPC does not take the default pool's memory.
  bool cuda_aware = false;
  /// Longer messages go in pieces, as MPI counts in `int`. The same on every rank.
  int piece_bytes = 1 << 30;
  /// For each wait on other ranks, which includes the time by which they are behind this one.
  std::chrono::duration<double> time_limit = detail::default_time_limit;
};

/// The ranks of a communicator of yours. It works on a duplicate, so none of its messages can meet
/// one of yours; making and destroying it are therefore collective. It never initializes MPI.
///
/// A failed message, or a rank that does not answer in time, is a CommunicationError that names the
/// rank, as is every later call. End the job then, by `MPI_Abort` or by exiting with an error:
/// `MPI_Finalize` would wait for that rank, and might finish a message whose buffer has gone.
class MpiCommunicator final : public Communicator {
 public:
  explicit MpiCommunicator(MPI_Comm ranks, MpiOptions options = {}) : options_(options) {
    int initialized = 0;
    MPI_Initialized(&initialized);
    if (ranks == MPI_COMM_NULL) give_up("the communicator is MPI_COMM_NULL");
    if (initialized == 0 || finalized()) give_up("make it between MPI_Init and MPI_Finalize");
    if (options.piece_bytes < 1)
      detail::fail<ShapeError>("MpiCommunicator: piece_bytes must be positive");
    detail::require_time_limit("MpiCommunicator", options.time_limit);
#ifdef MPIX_CUDA_AWARE_SUPPORT
    options_.cuda_aware = options.cuda_aware && MPIX_Query_cuda_support() == 1;
#endif
    check(MPI_Comm_rank(ranks, &rank_), "MPI_Comm_rank");
    check(MPI_Comm_size(ranks, &size_), "MPI_Comm_size");
    duplicate(ranks);
    check(MPI_Comm_set_errhandler(own_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  }

  ~MpiCommunicator() override {
    if (!finalized() && failure_->empty()) MPI_Comm_free(&own_);
  }

  Index rank() const override { return rank_; }
  Index size() const override { return size_; }
  Reach reach() const override {
    return options_.cuda_aware ? Reach::host_and_device : Reach::host;
  }

  std::unique_ptr<Pending> start(Span<const Message> sends, Span<const Message> receives,
                                 StreamHandle /*stream*/) const override {
    if (!failure_->empty()) give_up(*failure_);
    // Once one message is under way, a failed allocation would wait for it.
    Index pieces = 0;
    for (const auto messages : {receives, sends}) {
      for (const Message& m : messages)
        pieces += detail::ceil_div<Index>(m.bytes, options_.piece_bytes);
    }
    auto requests = std::make_unique<Requests>(pieces, options_.time_limit, failure_);
    const auto post = [&](Span<const Message> messages, const auto& call) {
      for (const auto& [peer, data, bytes] : messages) {
        for (Index at = 0; at < bytes; at += options_.piece_bytes) {
          const auto count = static_cast<int>(std::min<Index>(bytes - at, options_.piece_bytes));
          const int error = call(static_cast<std::byte*>(data) + at, count, MPI_BYTE,
                                 static_cast<int>(peer), 0, own_, requests->add(peer));
          if (error != MPI_SUCCESS) give_up(*failure_ = failed_message(peer, error));
        }
      }
    };
    post(receives, MPI_Irecv);
    post(sends, MPI_Isend);
    return requests;
  }

 private:
  class Requests final : public Pending {
   public:
    Requests(Index count, detail::Seconds limit, std::shared_ptr<std::string> failure)
        : statuses_(detail::to_size(count)),
          finished_(statuses_.size()),
          limit_(limit),
          failure_(std::move(failure)) {
      all_.reserve(statuses_.size());
      peers_.reserve(statuses_.size());
    }

    ~Requests() override {
      if (finalized()) return;
      try {
        finish();
      } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the next call throws it
      }
      for (MPI_Request& request : all_) {
        if (request != MPI_REQUEST_NULL) MPI_Cancel(&request);
      }
    }

    MPI_Request* add(Index peer) {
      peers_.push_back(peer);
      return &all_.emplace_back(MPI_REQUEST_NULL);
    }

    void wait(StreamHandle /*stream*/) override {
      finish();
      if (!failure_->empty()) give_up(*failure_);
    }

   private:
    void finish() {
      if (detail::poll_until(limit_, [&] { return !failure_->empty() || test(); })) return;
      std::vector<Index> silent;
      for (std::size_t i = 0; i < all_.size(); ++i) {
        if (all_[i] != MPI_REQUEST_NULL) silent.push_back(peers_[i]);
      }
      *failure_ = detail::no_answer(silent, limit_);
    }

    /// Whether all have ended, or any has failed.
    bool test() {
      int count = 1;
      while (count > 0) {
        const int error = MPI_Testsome(static_cast<int>(all_.size()), all_.data(), &count,
                                       finished_.data(), statuses_.data());
        if (error == MPI_SUCCESS) continue;
        *failure_ = error_text(error);
        for (std::size_t i = 0; error == MPI_ERR_IN_STATUS && i < detail::to_size(count); ++i) {
          if (statuses_[i].MPI_ERROR == MPI_SUCCESS) continue;
          *failure_ = failed_message(peers_[detail::to_size(finished_[i])], statuses_[i].MPI_ERROR);
        }
        return true;
      }
      return count == MPI_UNDEFINED;
    }

    std::vector<MPI_Request> all_;
    std::vector<Index> peers_;
    std::vector<MPI_Status> statuses_;
    std::vector<int> finished_;
    detail::Seconds limit_;
    std::shared_ptr<std::string> failure_;
  };

  void duplicate(MPI_Comm ranks) {
    MPI_Request request = MPI_REQUEST_NULL;
    check(MPI_Comm_idup(ranks, &own_, &request), "MPI_Comm_idup");
    const auto done = [&] {
      int ended = 0;
      check(MPI_Test(&request, &ended, MPI_STATUS_IGNORE), "MPI_Comm_idup");
      return ended != 0;
    };
    if (!detail::poll_until(options_.time_limit, done))
      give_up("not every rank made it within the time_limit");
  }

  static bool finalized() {
    int done = 0;
    MPI_Finalized(&done);
    return done != 0;
  }

  static std::string error_text(int error) {
    char text[MPI_MAX_ERROR_STRING] = {};
    int size = 0;
    MPI_Error_string(error, text, &size);
    return text;
  }

  static std::string failed_message(Index peer, int error) {
    return detail::message("a message to or from rank ", peer, " failed: ", error_text(error));
  }

  static void check(int error, const char* call) {
    if (error != MPI_SUCCESS) give_up(detail::message(call, ": ", error_text(error)));
  }

  [[noreturn]] static void give_up(const std::string& cause) {
    detail::fail<CommunicationError>("MpiCommunicator: ", cause, "; end the job");
  }

  MpiOptions options_;
  MPI_Comm own_ = MPI_COMM_NULL;
  int rank_ = 0;
  int size_ = 0;
  std::shared_ptr<std::string> failure_ = std::make_shared<std::string>();  // the first, if any
};

}  // namespace jagged
