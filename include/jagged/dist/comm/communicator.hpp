// What jagged needs of a transport.
#pragma once

#include <jagged/core/memory.hpp>
#include <jagged/core/span.hpp>

namespace jagged {

/// Bytes to or from one other rank.
struct Message {
  /// The rank that sends or receives the `bytes` at `data`.
  Index peer;
  void* data;
  Index bytes;
};

/// Ranks that can exchange messages. Every collective is built on `start`, and sums its terms
/// itself, so its bits do not depend on the transport. Derive from this to add a transport.
class Communicator {
 public:
  /// Which memory `start` can address. Any other is staged through it.
  enum class Reach : std::uint8_t {
    host,
    /// Device memory too, once the stream has been waited for.
    host_and_device,
    /// Only device memory, in the order of the stream.
    stream
  };

  /// Messages under way. Destroying it waits for them.
  class Pending {
   public:
    Pending() = default;
    Pending(const Pending&) = delete;
    Pending& operator=(const Pending&) = delete;
    virtual ~Pending() = default;

    /// Returns once later work on `stream` may use all buffers.
    virtual void wait(StreamHandle stream) = 0;
  };

  Communicator() = default;
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  virtual ~Communicator() = default;

  /// This one's number, among `size()` ranks.
  virtual Index rank() const = 0;
  virtual Index size() const = 0;
  /// The memory that its messages may lie in.
  virtual Reach reach() const = 0;

  /// The same ranks over another transport, for the few bytes that begin each collective; or
  /// itself.
  virtual const Communicator& for_host_memory() const { return *this; }

  /// Starts all of them. None is empty, or for this rank itself. Between two ranks, messages match
  /// in the order of the calls, and then of the lists.
  virtual std::unique_ptr<Pending> start(Span<const Message> sends, Span<const Message> receives,
                                         StreamHandle stream) const = 0;
};

}  // namespace jagged
