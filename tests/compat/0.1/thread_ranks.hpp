// A transport of the user's own: ranks that are threads.
#pragma once

#include <condition_variable>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include <jagged/sharding.hpp>

#include "expect.hpp"

namespace compat {

struct Mail {
  std::mutex mutex;
  std::condition_variable arrived;
  std::deque<Message> awaited[2];
  std::deque<std::vector<char>> unread[2];
  Index delivered[2] = {};
};

class ThreadRank final : public Communicator {
 public:
  ThreadRank(Mail& mail, Index rank) : mail_(mail), rank_(rank) {}

  Index rank() const override { return rank_; }
  Index size() const override { return 2; }
  Reach reach() const override { return Reach::host; }

  std::unique_ptr<Pending> start(Span<const Message> sends, Span<const Message> receives,
                                 StreamHandle /*stream*/) const override {
    const std::lock_guard lock(mail_.mutex);
    for (const Message& message : sends) {
      const auto* const bytes = static_cast<const char*>(message.data);
      mail_.unread[message.peer].emplace_back(bytes, bytes + message.bytes);
    }
    for (const Message& message : receives) mail_.awaited[rank_].push_back(message);
    for (const int r : {0, 1}) {
      for (; !mail_.awaited[r].empty() && !mail_.unread[r].empty(); ++mail_.delivered[r]) {
        std::memcpy(mail_.awaited[r].front().data, mail_.unread[r].front().data(),
                    mail_.unread[r].front().size());
        mail_.awaited[r].pop_front();
        mail_.unread[r].pop_front();
      }
    }
    mail_.arrived.notify_all();
    return std::make_unique<Delivery>(*this,
                                      mail_.delivered[rank_] + std::ssize(mail_.awaited[rank_]));
  }

 private:
  struct Delivery final : Pending {
    Delivery(const ThreadRank& receiver, Index count) : to(receiver), last(count) {}
    ~Delivery() override { wait(nullptr); }

    void wait(StreamHandle /*stream*/) override {
      std::unique_lock lock(to.mail_.mutex);
      to.mail_.arrived.wait(lock, [this] { return to.mail_.delivered[to.rank_] >= last; });
    }

    const ThreadRank& to;
    Index last;
  };

  Mail& mail_;
  Index rank_;
};

template <class Function>
void on_two_ranks(const Function& function) {
  Mail mail;
  std::thread other([&] { function(cpu::Executor(), ThreadRank(mail, 1)); });
  function(cpu::Executor(), ThreadRank(mail, 0));
  other.join();
}

}  // namespace compat
