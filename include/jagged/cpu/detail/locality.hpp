// Learns whether a feature's rows come from the caches or from memory, which are best prefetched in
// different ways. A table's size does not tell, since a large one may have few rows in use. So now
// and then a lookup races the two ways. Neither changes a result.
#pragma once

#include <ctime>
#ifdef _WIN32
#include <chrono>
#endif

#include <jagged/core/half.hpp>
#include <jagged/cpu/detail/tuning.hpp>
#include <jagged/cpu/executor.hpp>

namespace jagged::detail::cpu_backend {

/// A jump of this clock would only spoil one race.
inline Index nanoseconds_now() {
#ifdef _WIN32  // where the older C library has no timespec_get; elsewhere <chrono> is too slow to
               // parse
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
#else
  std::timespec now{};
  std::timespec_get(&now, TIME_UTC);
  return Index{now.tv_sec} * 1'000'000'000 + now.tv_nsec;
#endif
}

/// A copy of one feature's record in the executor. Threads may overwrite each other's news, and
/// features each other's records, which then start again from rows in memory.
class Locality {
 public:
  Locality(const cpu::Executor& exec, const void* table, Index feature) {
    const std::uint64_t hash = (address_of(table) + to_size(feature)) * 0x9e3779b97f4a7c15;
    slot_ = locality_slot(exec, static_cast<std::uint8_t>(hash >> 56));
    const auto tag = static_cast<std::uint32_t>(hash >> 24);
    record_ = bit_cast<Record>(__atomic_load_n(slot_, __ATOMIC_RELAXED));
    if (record_.tag != tag) record_ = Record{.tag = tag, .votes = 0, .wait = 1};
  }

  bool is_cached() const { return record_.votes > most_votes / 2; }

  /// Counts a task. If its turn has come, the caller should race and `vote`.
  bool takes_turn() {
    if (record_.wait == 0) return true;
    --record_.wait;
    save();
    return false;
  }

  /// One race is noisy, so it takes two to change the answer, and they follow at once.
  void vote(bool cached) {
    const int votes = clamped(record_.votes + (cached ? 1 : -1), 0, most_votes);
    record_.votes = static_cast<std::uint16_t>(votes);
    record_.wait = votes == 0 || votes == most_votes ? tuning::race_interval - 1 : 0;
    save();
  }

 private:
  static constexpr int most_votes = 3;

  struct Record {
    std::uint32_t tag;
    std::uint16_t votes;  // for the caches
    std::uint16_t wait;   // the tasks before the next race
  };

  void save() const { __atomic_store_n(slot_, bit_cast<std::uint64_t>(record_), __ATOMIC_RELAXED); }

  std::uint64_t* slot_;
  Record record_;
};

}  // namespace jagged::detail::cpu_backend
