// Each user's items in the order of time, numbered from 0.
#pragma once

#include <cmath>
#include <map>
#include <random>
#include <tuple>

#include <jagged/jagged.hpp>

#include "../ratings.hpp"

using jagged::Index;

struct Histories {
  jagged::JaggedTensor<Index> items;
  Index catalog = 0;
};

/// Two ratings of a user are held out, so one with fewer than three is left out. Ratings of one
/// second keep the order of the file.
inline Histories histories_of(std::vector<Rating> ratings) {
  std::ranges::stable_sort(ratings, {}, [](const Rating& r) { return std::pair(r.user, r.time); });
  std::map<std::int64_t, Index> numbers;
  std::map<std::int64_t, std::vector<Index>> users;
  for (const Rating& rating : ratings)
    users[rating.user].push_back(
        numbers.try_emplace(rating.movie, std::ssize(numbers)).first->second);
  std::vector<Index> items, lengths;
  for (const auto& [user, own] : users) {
    if (own.size() < 3) continue;
    items.insert(items.end(), own.begin(), own.end());
    lengths.push_back(std::ssize(own));
  }
  if (lengths.empty()) throw std::runtime_error("no user has three ratings");
  return {jagged::JaggedTensor<Index>::from_lengths(items, lengths), std::ssize(numbers)};
}

/// Users stay with a genre for a while, and within it prefer its first items.
inline std::vector<Rating> synthetic_ratings() {
  constexpr std::uint64_t users = 600, genres = 40, items_per_genre = 50;
  std::mt19937_64 random(1);
  std::vector<Rating> ratings;
  for (std::uint64_t user = 0; user < users; ++user) {
    std::vector<bool> seen(genres * items_per_genre);
    for (std::uint64_t time = 10 + random() % 60, genre = random() % genres; time > 0; --time) {
      if (random() % 8 == 0) genre = random() % genres;
      const std::uint64_t among = 1 + random() % items_per_genre;
      const std::uint64_t item = genre * items_per_genre + random() % among;
      if (seen[item]) continue;
      seen[item] = true;
      ratings.push_back(
          {static_cast<Index>(user), static_cast<Index>(item), -static_cast<Index>(time), 5});
    }
  }
  return ratings;
}
