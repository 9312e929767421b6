// MovieLens's ratings.csv.
#pragma once

#include <algorithm>
#include <cstdint>
#include <fstream>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

struct Rating {
  std::int64_t user, movie, time;
  float stars;
};

inline std::vector<Rating> read_ratings(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(path + ": cannot open");
  std::vector<Rating> ratings;
  std::string line;
  for (std::int64_t number = 1; std::getline(file, line); ++number) {
    const bool header = number == 1 && line.find("userId") != std::string::npos;
    if (header || line.find_first_not_of(" \r") == std::string::npos) continue;
    std::replace(line.begin(), line.end(), ',', ' ');
    std::istringstream cells(line);
    Rating rating{};
    if (!(cells >> rating.user >> rating.movie >> rating.stars >> rating.time) || cells >> line) {
      throw std::runtime_error(path + ": line " + std::to_string(number) +
                               ": expected userId,movieId,rating,timestamp");
    }
    ratings.push_back(rating);
  }
  if (file.bad()) throw std::runtime_error(path + ": cannot read; give the path of ratings.csv");
  return ratings;
}
