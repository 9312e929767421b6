// Ranks as threads, over a communicator of the kind that a user writes, with no time limit.
#pragma once

#include <condition_variable>
#include <future>
#include <map>

#include <jagged/sharding.hpp>

namespace test {

class ThreadRank final : public jagged::Communicator {
  using Index = jagged::Index;
  using Messages = jagged::Span<const jagged::Message>;

 public:
  struct Box {
    std::mutex mutex;
    std::condition_variable changed;
    std::map<Index, std::map<Index, std::string>> letters;  // by sender, and then by number
    std::map<Index, Index> sent, expected;
  };

  ThreadRank(std::vector<Box>& boxes, Index rank) : boxes_(boxes), rank_(rank) {}

  Index rank() const override { return rank_; }
  Index size() const override { return std::ssize(boxes_); }
  Reach reach() const override { return Reach::host; }

  std::unique_ptr<Pending> start(Messages sends, Messages receives,
                                 jagged::StreamHandle /*stream*/) const override {
    for (const auto& [peer, data, bytes] : sends) {
      Box& box = boxes_[peer];
      const std::lock_guard lock(box.mutex);
      box.letters[rank_][box.sent[rank_]++].assign(static_cast<const char*>(data), bytes);
      box.changed.notify_all();
    }
    auto pending = std::make_unique<Receives>(boxes_[rank_]);
    for (const auto& message : receives)
      pending->all.emplace_back(message, boxes_[rank_].expected[message.peer]++);
    return pending;
  }

 private:
  struct Receives final : Pending {
    explicit Receives(Box& own) : box(own) {}

    void wait(jagged::StreamHandle /*stream*/) override {
      std::unique_lock lock(box.mutex);
      for (const auto& [message, number] : all) {
        auto& letters = box.letters[message.peer];
        while (!letters.contains(number)) box.changed.wait(lock);
        letters.extract(number).mapped().copy(static_cast<char*>(message.data), message.bytes);
      }
    }

    Box& box;
    std::vector<std::pair<jagged::Message, Index>> all;
  };

  std::vector<Box>& boxes_;
  Index rank_;
};

/// Throws what the lowest rank does. Catch's checks are for one thread, so use them afterwards.
void on_threads(jagged::Index count, const auto& function) {
  std::vector<ThreadRank::Box> boxes(count);
  std::vector<std::future<void>> ranks;
  ranks.reserve(count);
  for (jagged::Index r = 0; r < count; ++r)
    ranks.push_back(std::async(std::launch::async, [&, r] { function(ThreadRank(boxes, r)); }));
  for (auto& rank : ranks) rank.get();
}

}  // namespace test
