// Keeps what calls derive from a list of keys, so that the next batch with those keys finds it.
#pragma once

#include <jagged/core/detail/function_ref.hpp>
#include <jagged/core/detail/shared.hpp>

namespace jagged::detail {

/// The last few results, of any types. Threads share it and never wait: one that finds it busy
/// goes without.
class Memo {
 public:
  static constexpr int room = 8;

  /// What a result was made of, and as what.
  struct Origin {
    const void* kind = nullptr;
    const std::string* names = nullptr;
    Index count = 0;
    friend bool operator==(const Origin&, const Origin&) = default;
  };

  /// Sets `found` to a result of that origin for which `is_wanted` holds, if there is one.
  JAGGED_NOINLINE void find(const Origin& origin, FunctionRef<bool(const void*)> is_wanted,
                            Share& found) {
    for (const Entry& entry : entries_) {
      if (!try_lock()) return;
      Share result = entry.origin == origin ? entry.result : Share();
      unlock();
      if (result.owner() == nullptr || !is_wanted(result.owner().get())) continue;
      found = std::move(result);
      return;
    }
  }

  JAGGED_NOINLINE void keep(const Origin& origin, const Share& result) {
    Entry entry{origin, result};
    if (!try_lock()) return;
    std::swap(entry, entries_[oldest_]);  // which is then freed outside the lock
    oldest_ = (oldest_ + 1) % room;
    unlock();
  }

 private:
  struct Entry {
    Origin origin;
    Share result;
  };

  bool try_lock() { return !__atomic_test_and_set(&locked_, __ATOMIC_ACQUIRE); }
  void unlock() { __atomic_clear(&locked_, __ATOMIC_RELEASE); }

  Entry entries_[room];
  int oldest_ = 0;
  bool locked_ = false;
};

}  // namespace jagged::detail
