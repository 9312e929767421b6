// MovieLens's ratings.csv.
#pragma once

#include <algorithm>
#include <cctype>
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

/// In lower case, with no quotes or spaces. No cell that is needed can hold a separator.
inline std::vector<std::string> cells_of(const std::string& line) {
  std::vector<std::string> cells(1);
  for (const unsigned char letter : line) {
    if (letter == ',' || letter == ';' || letter == '\t') {
      cells.emplace_back();
    } else if (letter != '"' && letter != ' ') {
      cells.back() += static_cast<char>(std::tolower(letter));
    }
  }
  return cells;
}

/// Columns go by the names in the header, or with none, by GroupLens's order.
inline std::vector<Rating> read_ratings(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(path + ": cannot open");
  const std::vector<std::string> needed{"userid", "movieid", "rating", "timestamp"};
  std::vector<std::string> columns = needed;
  std::vector<Rating> ratings;
  std::int64_t number = 0;
  const auto read_line = [&](const std::string& line) {
    const std::string where = path + ": line " + std::to_string(++number) + ": ";
    const std::vector<std::string> cells = cells_of(line);
    const auto names_users = [](const std::string& cell) { return cell.ends_with("userid"); };
    if (std::ranges::all_of(cells, &std::string::empty)) return;
    if (std::ranges::any_of(cells, names_users)) return void(columns = cells);
    if (cells.size() != columns.size()) {
      throw std::runtime_error(where + "it has " + std::to_string(cells.size()) +
                               " cells, but there are " + std::to_string(columns.size()) +
                               " columns");
    }
    const auto read = [&](const std::string& name, auto& value) {
      // The first name may follow a byte order mark.
      const auto column = std::ranges::find_if(columns, [&](const std::string& its) {
        return its == name || its == "\xef\xbb\xbf" + name;
      });
      if (column == columns.end()) throw std::runtime_error(path + ": it has no column " + name);
      std::istringstream cell(cells.begin()[column - columns.begin()]);
      if (!(cell >> value) || !cell.eof())
        throw std::runtime_error(where + "its " + name + " is not a number of the right kind");
    };
    Rating& rating = ratings.emplace_back();
    read(needed[0], rating.user), read(needed[1], rating.movie);
    read(needed[2], rating.stars), read(needed[3], rating.time);
  };
  for (std::string text; std::getline(file, text);) {
    std::istringstream lines(text + (text.ends_with('\r') ? "" : "\r"));
    for (std::string line; std::getline(lines, line, '\r');) read_line(line);
  }
  if (file.bad()) throw std::runtime_error(path + ": cannot read; give the path of ratings.csv");
  return ratings;
}
