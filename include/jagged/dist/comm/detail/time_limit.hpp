// How long a transport waits for its peers.
#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include <jagged/core/error.hpp>

namespace jagged::detail {

using Seconds = std::chrono::duration<double>;

inline constexpr Seconds default_time_limit = std::chrono::minutes(10);

inline void require_time_limit(std::string_view owner, Seconds limit) {
  if (!(limit.count() > 0)) fail<ShapeError>(owner, ": time_limit must be positive");
}

/// Whether `done()` came true within the limit. It is asked once more after that has passed, as
/// this process itself may have been stopped.
bool poll_until(Seconds limit, const auto& done) {
  const auto start = std::chrono::steady_clock::now();
  for (bool late = false; !done(); late = std::chrono::steady_clock::now() - start > limit) {
    if (late) return false;
  }
  return true;
}

/// "rank 2", or "ranks 2, 5".
inline std::string name_ranks(std::vector<Index> ranks) {
  if (ranks.empty()) return "the other ranks";
  std::sort(ranks.begin(), ranks.end());
  ranks.erase(std::unique(ranks.begin(), ranks.end()), ranks.end());
  std::string text = ranks.size() == 1 ? "rank " : "ranks ";
  for (const Index rank : ranks) append(text, {rank == ranks.front() ? "" : ", ", rank});
  return text;
}

inline std::string no_answer(const std::vector<Index>& ranks, Seconds limit) {
  return message("no answer from ", name_ranks(ranks), " within the time_limit of ", limit.count(),
                 " s");
}

}  // namespace jagged::detail
