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

/// Messages for an executor of `Space`. Only making it allocates, so that the ranks can agree on
/// that before any starts. Destroy it before the messages' buffers.
template <class Space>
class Transfers {
  using Reach = Communicator::Reach;

 public:
  /// The messages are all in `Memory`.
  template <class Memory>
  Transfers(const Executor auto& exec, const Communicator& comm, Messages messages, Memory /*tag*/)
      : comm_(on_host<Memory> ? comm.for_host_memory() : comm),
        messages_(std::move(messages)),
        from_host_(on_host<Memory>) {
    pair_own_messages();
    if (from_host_ ? comm_.reach() == Reach::stream : comm_.reach() == Reach::host) stage(exec);
  }

  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;

  Transfers& start(const Executor auto& exec) {
    for (const Copy& copy : to_self_) {
      from_host_ ? static_cast<void>(std::memcpy(copy.to, copy.from, to_size(copy.row_bytes)))
                 : copy_bytes(exec, copy);
    }
    if (messages_.sends.empty() && messages_.receives.empty()) return *this;
    for (const Copy& copy : before_) copy_bytes(exec, copy);
    if (!from_host_ && comm_.reach() != Reach::stream) exec.synchronize();
    pending_ = comm_.start(messages_.sends, messages_.receives, exec.allocator().stream);
    return *this;
  }

  void wait(const Executor auto& exec) {
    if (!pending_) return;
    pending_->wait(exec.allocator().stream);
    pending_ = nullptr;
    for (const Copy& copy : after_) copy_bytes(exec, copy);
    if (!after_.empty()) exec.synchronize();
  }

 private:
  using Copy = experimental::ByteCopy;

  static Copy copy_of(const void* from, void* to, Index bytes) {
    return {from, bytes, to, bytes, bytes, 1};
  }

  void pair_own_messages() {
    const auto is_own = [&](const Message& message) { return message.peer == comm_.rank(); };
    auto receive = messages_.receives.begin();
    for (const Message& send : messages_.sends) {
      if (!is_own(send)) continue;
      while (!is_own(*receive)) ++receive;
      void* const to = (receive++)->data;
      if (to != send.data) to_self_.push_back(copy_of(send.data, to, send.bytes));
    }
    std::erase_if(messages_.sends, is_own);
    std::erase_if(messages_.receives, is_own);
  }

  void stage(const Executor auto& exec) {
    Index bytes = 0;
    for (const auto* list : {&messages_.sends, &messages_.receives}) {
      for (const Message& message : *list) bytes += message.bytes;
    }
    std::byte* next = from_host_ ? (on_device_ = scratch<std::byte>(exec, bytes)).data()
                                 : (on_host_ = host_table<std::byte>(bytes)).data();
    for (Message& send : messages_.sends) {
      before_.push_back(copy_of(send.data, next, send.bytes));
      send.data = std::exchange(next, next + send.bytes);
    }
    for (Message& receive : messages_.receives) {
      after_.push_back(copy_of(next, receive.data, receive.bytes));
      receive.data = std::exchange(next, next + receive.bytes);
    }
  }

  const Communicator& comm_;
  Messages messages_;
  bool from_host_;
  std::vector<Copy> to_self_;
  std::vector<Copy> before_;  // into the staging buffer, and out of it
  std::vector<Copy> after_;
  Buffer<std::byte> on_host_;
  Buffer<std::byte, Space> on_device_;
  std::unique_ptr<Communicator::Pending> pending_;  // last, so that it ends first
};

}  // namespace jagged::detail
