// Messages in any memory, over a Communicator that may reach only some.
#pragma once

#include <jagged/core/buffer.hpp>
#include <jagged/dist/comm/communicator.hpp>

namespace jagged::detail {

struct Messages {
  std::vector<Message> sends;
  std::vector<Message> receives;

  template <class T>
  void send(Index peer, const T* data, Index count) {
    if (count > 0) sends.push_back({peer, const_cast<T*>(data), count * size_of<T>});
  }

  template <class T>
  void receive(Index peer, T* data, Index count) {
    if (count > 0) receives.push_back({peer, data, count * size_of<T>});
  }
};

/// Messages under way, for an executor of `Space`. Destroy it before their buffers.
template <class Space>
class Transfers {
 public:
  /// The messages are all in `Memory`.
  template <class Memory, class Exec>
  Transfers(const Exec& exec, const Communicator& comm, Messages messages, Memory /*tag*/) {
    const bool ordered = comm.reach() == Communicator::Reach::stream;
    if (ordered && on_host<Space>) {
      fail<ShapeError>("this communicator reaches only device memory, so needs a GPU's executor");
    }
    copy_to_self<on_host<Memory>>(exec, comm.rank(), messages);
    if (messages.sends.empty() && messages.receives.empty()) return;
    if (on_host<Memory> ? ordered : comm.reach() == Communicator::Reach::host)
      stage(exec, messages, on_host<Memory>);
    if (!on_host<Memory> && !ordered) exec.synchronize();
    pending_ = comm.start(messages.sends, messages.receives, exec.allocator().stream);
  }

  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;

  void wait(const Executor auto& exec) {
    if (!pending_) return;
    pending_->wait(exec.allocator().stream);
    pending_ = nullptr;
    for (const auto& [from, to] : staged_) move(exec, from, to.data, to.bytes);
    if (!staged_.empty()) exec.synchronize();
  }

 private:
  static void move(const Executor auto& exec, const void* from, void* to, Index bytes) {
    copy_bytes(exec, experimental::ByteCopy{from, bytes, to, bytes, bytes, 1});
  }

  template <bool OnHost, class Exec>
  static void copy_to_self(const Exec& exec, Index self, Messages& messages) {
    auto receive = messages.receives.begin();
    for (const Message& send : messages.sends) {
      if (send.peer != self) continue;
      while (receive->peer != self) ++receive;
      void* const to = (receive++)->data;
      if (to == send.data) continue;
      OnHost ? static_cast<void>(std::memcpy(to, send.data, to_size(send.bytes)))
             : move(exec, send.data, to, send.bytes);
    }
    const auto is_own = [self](const Message& message) { return message.peer == self; };
    std::erase_if(messages.sends, is_own);
    std::erase_if(messages.receives, is_own);
  }

  void stage(const Executor auto& exec, Messages& messages, bool to_device) {
    Index bytes = 0;
    for (const auto* list : {&messages.sends, &messages.receives}) {
      for (const Message& message : *list) bytes += message.bytes;
    }
    std::byte* next = to_device ? (on_device_ = {exec.scratch(), bytes, uninitialized}).data()
                                : (on_host_ = {host_allocator(), bytes, uninitialized}).data();
    for (Message& send : messages.sends) {
      move(exec, send.data, next, send.bytes);
      send.data = std::exchange(next, next + send.bytes);
    }
    for (Message& receive : messages.receives) {
      staged_.emplace_back(next, receive);
      receive.data = std::exchange(next, next + receive.bytes);
    }
  }

  Buffer<std::byte> on_host_;
  Buffer<std::byte, Space> on_device_;
  std::vector<std::pair<const void*, Message>> staged_;
  std::unique_ptr<Communicator::Pending> pending_;  // last, so that it ends first
};

}  // namespace jagged::detail
