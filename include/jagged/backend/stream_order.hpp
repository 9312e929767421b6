// What lets an object be made on one stream, used on others, and dropped while work is queued.
//
// Large objects that are made once are *settled*: making one waits for its stream, and dropping it
// waits for the device. Those that may be made for each batch have a StreamOrder, which never
// waits.
#pragma once

#include <jagged/core/buffer.hpp>
#include <jagged/core/detail/shared.hpp>

namespace jagged::detail {

template <class Exec>
concept HasStreams = requires(const Exec& exec) { wait_now_and_when_dropped(exec); };

/// Keep the result after the memory that it guards, so that it is destroyed first.
template <class Exec>
Share settle([[maybe_unused]] const Exec& exec) {
  if constexpr (HasStreams<Exec>) return wait_now_and_when_dropped(exec);
  return {};
}

/// The same for the one owner of some memory.
std::shared_ptr<const void> settled(const Executor auto& exec, std::shared_ptr<const void> owner) {
  return share<std::pair<std::shared_ptr<const void>, Share>>(std::move(owner), settle(exec))
      .owner();
}

/// Orders the uses of an object's memory on other streams with its *home*, which writes and frees
/// it.
class StreamOrder {
 public:
  virtual ~StreamOrder() = default;
  virtual bool is_home(StreamHandle stream) const = 0;
  virtual void after_write() = 0;
  virtual void before_use(StreamHandle stream) = 0;
  virtual void after_use(StreamHandle stream) noexcept = 0;
  /// Puts later work at home behind all uses.
  virtual void join() noexcept = 0;
};

/// Puts each use of an object behind the one before, on whichever stream.
class StreamTurns {
 public:
  virtual ~StreamTurns() = default;
  virtual void begin(StreamHandle stream) = 0;
  virtual void end(StreamHandle stream) noexcept = 0;
};

/// A share in a StreamOrder, or none. Keep it after the memory that it guards.
template <class Space>
struct OrderGuard {
  Shared<StreamOrder> order;

  OrderGuard() = default;
  OrderGuard(OrderGuard&&) noexcept = default;
  OrderGuard& operator=(OrderGuard&& other) noexcept {
    join();
    order = std::move(other.order);
    return *this;
  }
  ~OrderGuard() { join(); }

  void join() const {
    if (order) order->join();
  }

  template <class Exec>
  void after_write([[maybe_unused]] const Exec& exec) {
    if constexpr (HasStreams<Exec>) {
      if (!order) order = make_stream_order(exec);
      order->after_write();
    }
  }
};

template <>
struct OrderGuard<Host> {
  static void after_write(const auto& /*exec*/) {}
};

/// Spans the queuing of work that reads an object.
template <class Space>
class [[nodiscard]] Use {
 public:
  Use(const Executor auto& exec, const OrderGuard<Space>& guard) : order_(guard.order.get()) {
    if (order_ != nullptr) order_->before_use(stream_ = exec.allocator().stream);
  }
  Use(const Use&) = delete;
  Use& operator=(const Use&) = delete;
  ~Use() {
    if (order_ != nullptr) order_->after_use(stream_);
  }

 private:
  StreamOrder* order_;
  StreamHandle stream_ = nullptr;
};

template <>
class Use<Host> {
 public:
  Use(const auto& /*exec*/, const OrderGuard<Host>& /*guard*/) {}
};

template <class Exec, class Space>
Use(const Exec&, const OrderGuard<Space>&) -> Use<Space>;

}  // namespace jagged::detail
