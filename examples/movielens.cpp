// Pads each user's most recent MovieLens ratings to one length, as a sequence model wants them.
#include <algorithm>
#include <charconv>
#include <iostream>
#include <string>
#include <tuple>
#include <vector>

#include <jagged/jagged.hpp>

#include "ratings.hpp"

namespace {

using jagged::Index;

void pad_histories(std::vector<Rating> ratings, Index length) {
  std::sort(ratings.begin(), ratings.end(), [](const Rating& a, const Rating& b) {
    return std::tie(a.user, b.time, a.movie) < std::tie(b.user, a.time, b.movie);  // newest first
  });

  // A sample for each user: the movies, weighted by their stars.
  jagged::KeyedJaggedBuilder<Index> builder({"movies"}, jagged::Weighted::yes);
  std::vector<Index> users;
  for (std::size_t i = 0; i < ratings.size(); ++i) {
    builder.add("movies", {ratings[i].movie}, {ratings[i].stars});
    if (i + 1 < ratings.size() && ratings[i + 1].user == ratings[i].user) continue;
    builder.end_sample();
    users.push_back(ratings[i].user);
  }
  const auto histories = builder.build()["movies"];

  const jagged::cpu::Executor exec;
  const auto padded = jagged::to_padded(exec, histories, length, /*padding=*/-1);
  const auto stars =
      jagged::segment_reduce(exec, jagged::weight_bags(histories), jagged::Reduction::mean);
  const Index padding = std::count(padded.flat().begin(), padded.flat().end(), -1);

  std::cout << "users: " << histories.size() << "\nratings: " << ratings.size()
            << "\nlongest history: " << jagged::longest_bag(exec, histories)
            << "\npadded: " << padded.rows() << " x " << padded.cols()
            << ", of which padding: " << padding << '\n';
  for (Index row = 0; row < std::min<Index>(padded.rows(), 5); ++row) {
    std::cout << "user " << users[static_cast<std::size_t>(row)] << " (mean rating "
              << stars(row, 0) << "):";
    for (const Index movie : padded.view().row(row)) std::cout << ' ' << movie;
    std::cout << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  const std::string text = arguments.size() == 2 ? arguments[1] : "32";
  Index length = -1;
  const char* const end = std::from_chars(text.data(), text.data() + text.size(), length).ptr;
  if (arguments.empty() || arguments.size() > 2 || arguments[0] == "--help" || length < 0 ||
      *end != '\0') {
    std::cerr << "usage: examples/run movielens RATINGS_CSV [LENGTH]    LENGTH is 32 by default\n";
    return 2;
  }
  pad_histories(read_ratings(arguments[0]), length);
} catch (const std::exception& error) {
  std::cerr << "movielens: " << error.what() << '\n';
  return 1;
}
