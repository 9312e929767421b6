// What a trainable table remembers of the forwards of one key that takes a maximum, so that a
// gradient finds its forward's winners though the rows have changed since.
//
// A log goes with the table's memory, so that all plans over that share it.
#pragma once

#include <mutex>

#include <jagged/backend/optional_calls.hpp>
#include <jagged/backend/stream_order.hpp>
#include <jagged/core/buffer.hpp>

namespace jagged::detail {

/// For one bag and column: the position in the bag of the id with the largest value, or -1.
using Winner = std::int32_t;

struct LoggedForward {
  Index number;
  Index digest;  // of its winners
  /// The forwards of this batch whose gradients no step has applied; and how many of those a
  /// SparseGradient took when the log had seen `claimed_at` steps.
  Index waiting;
  Index claims;
  Index claimed_at;
};

/// The part that lies in the table's space and changes, so that a captured call needs no host.
/// It starts as zeros. Forward `n` has place `n` in each ring.
struct LogState {
  static constexpr Index kept = 8, remembered = 4096;

  Index forwards;
  Index steps;
  Winner* in_use;  // in this turn, or null
  Winner* winners[kept];
  Index sizes[kept];
  Index fingerprints[remembered];  // 0 once a later forward has the same
  LoggedForward entries[remembered];

  /// An entry, less the claims that a step has since applied.
  JAGGED_HOST_DEVICE LoggedForward& settled(Index place) {
    LoggedForward& entry = entries[place];
    if (entry.claimed_at != steps) entry.waiting -= entry.claims, entry.claims = 0;
    entry.claimed_at = steps;
    return entry;
  }
};

template <class Space>
class WinnerLog {
 public:
  const void* rows;
  Index dim;
  std::string key;

  /// Spans a call's use of a log. Threads and streams take turns.
  class [[nodiscard]] Turn {
   public:
    Turn(const Executor auto& exec, WinnerLog& log) : lock_(log.mutex_), log_(log) {
      if constexpr (!on_host<Space>) log.turns_->begin(stream_ = exec.allocator().stream);
    }
    ~Turn() {
      if constexpr (!on_host<Space>) log_.turns_->end(stream_);
    }

   private:
    std::lock_guard<std::mutex> lock_;
    WinnerLog& log_;
    StreamHandle stream_ = nullptr;
  };

  /// A share in the log of these rows and this key. If there is none, it `makes` one or gives null.
  template <class Exec>
  static WinnerLog* acquire(const Exec& exec, const void* rows, Index dim, const std::string& key,
                            bool makes) {
    const std::lock_guard lock(all_mutex_);
    WinnerLog* log = first_;
    while (log != nullptr && !log->is_of(rows, dim, key)) log = log->next_;
    if (log == nullptr && makes) first_ = log = new WinnerLog(exec, rows, dim, key);
    if (log != nullptr) ++log->shares_;
    return log;
  }

  void release() noexcept {
    {
      const std::lock_guard lock(all_mutex_);
      if (--shares_ > 0) return;
      WinnerLog** link = &first_;
      while (*link != this) link = &(*link)->next_;
      *link = next_;
    }
    if constexpr (!on_host<Space>) {
      try {
        turns_->begin(home_);
      } catch (const DeviceError&) {  // NOLINT(bugprone-empty-catch): then nothing is running
      }
    }
    delete this;
  }

  void swap_rows(WinnerLog& other) {
    const std::lock_guard lock(all_mutex_);
    std::swap(rows, other.rows);
  }

  bool is_of(const void* other_rows, Index other_dim, const std::string& other_key) const {
    return rows == other_rows && dim == other_dim && key == other_key;
  }

  LogState* state() const { return state_; }

  /// For the winners of each forward that is kept.
  Index room() const { return room_; }
  Winner* winners() const { return static_cast<Winner*>(memory_->data); }

  /// @pre There is a Turn.
  void make_room(const Executor auto& exec, Index count) {
    count = greater(count, 2 * room_);
    allocate(exec.allocator(), checked_product("winners", count, LogState::kept * size_of<Winner>));
    room_ = count;
  }

 private:
  /// None is freed before the log, as its records and captured graphs point into the older ones.
  /// Then all are on its home stream, since that of a lookup may be gone.
  struct Memory {
    Allocator<Space> allocator;
    std::size_t bytes;
    Share older;
    void* data = nullptr;

    ~Memory() {
      if (data != nullptr) allocator.resource->deallocate(data, bytes, allocator.stream);
    }
  };

  template <class Exec>
  WinnerLog(const Exec& exec, const void* its_rows, Index its_dim, const std::string& its_key)
      : rows(its_rows), dim(its_dim), next_(first_), home_(exec.allocator().stream) {
    append(key, {its_key});
    if constexpr (HasStreams<Exec>) turns_ = make_stream_turns(exec);
    const Turn turn(exec, *this);
    allocate(exec.allocator(), size_of<LogState>);
    state_ = static_cast<LogState*>(memory_->data);
    if constexpr (on_host<Space>) {  // with no pool, which might run a call that needs a lock
      std::memset(memory_->data, 0, sizeof(LogState));
    } else {
      jagged::fill(exec,
                   Span<Index, Space>(static_cast<Index*>(memory_->data),
                                      size_of<LogState> / size_of<Index>),
                   0);
    }
  }

  JAGGED_NOINLINE void allocate(const Allocator<Space>& allocator, Index bytes) {
    auto more = share<Memory>(Allocator<Space>{allocator.resource, home_}, to_size(bytes), memory_);
    more->data = allocator.resource->allocate(more->bytes, allocator.stream);
    memory_ = std::move(more);
  }

  static inline std::mutex all_mutex_;
  static inline WinnerLog* first_ = nullptr;

  WinnerLog* next_;
  Index shares_ = 0;
  StreamHandle home_;
  std::mutex mutex_;
  Shared<StreamTurns> turns_;
  Shared<Memory> memory_;
  LogState* state_ = nullptr;
  Index room_ = 0;
};

/// Shares in the logs of some features: one for each, or null.
template <class Space>
struct WinnerLogs {
  Buffer<WinnerLog<Space>*> each;

  explicit WinnerLogs(Index features) : each(host_table<WinnerLog<Space>*>(features)) {
    for (WinnerLog<Space>*& log : each) log = nullptr;
  }

  ~WinnerLogs() {
    for (WinnerLog<Space>* const log : each) {
      if (log != nullptr) log->release();
    }
  }
};

}  // namespace jagged::detail
