// Learns from ratings in the order of their times, with id maps and with hashing, and keeps a
// server fresh with deltas.
#include <algorithm>
#include <iomanip>
#include <random>
#include <set>

#include "server.hpp"

namespace online {
namespace {

constexpr std::size_t batch_size = 16, deltas = 10;

/// Users come, rate for a while and go; movies keep arriving, and the newest are the most watched.
std::vector<Rating> synthetic_ratings() {
  constexpr Index count = 50'000;
  std::mt19937_64 random;
  const auto chance = [&] { return static_cast<double>(random() >> 11) * 0x1p-53; };
  const auto sparse = [](Index number) { return jagged::hash_to_row(number, INT64_MAX); };
  const auto leaning = [](Index id) { return static_cast<double>(id % 1000) / 500 - 1; };
  std::vector<Rating> ratings;
  for (Index time = 0; time < count; ++time) {
    const Index user = sparse(time / 50 + static_cast<Index>(30 * chance()));
    const Index movie = sparse(-(time / 10) + static_cast<Index>(std::pow(2000, chance())) - count);
    const double up = chance(), down = chance();
    const double stars = 3.8 + leaning(user) + leaning(movie) + 3 * (up - down);
    ratings.push_back({user, movie, time, static_cast<float>(stars)});
  }
  return ratings;
}

/// Rows for half of the ids, so that a map must evict and a hash must share.
Index rows_for(const std::vector<Rating>& ratings, Index Rating::* field) {
  std::set<Index> distinct;
  for (const Rating& rating : ratings) distinct.insert(rating.*field);
  return std::max<Index>(std::ssize(distinct) / 2, 128);
}

struct TemporaryFolder {
  TemporaryFolder() {
    std::string name = path;
    if (mkdtemp(name.data()) == nullptr)
      throw std::system_error(errno, std::generic_category(), "cannot make " + name);
    path = name;
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }

  std::filesystem::path path = std::filesystem::temp_directory_path() / "jagged_online_XXXXXX";
};

bool gives_the_same(const Model& model, const std::vector<Rating>& ratings,
                    const std::string& answers) {
  const Served exported(model.exec, model.tables.configs(),
                        jagged::quantize_tables(model.exec, model.tables.tables(), served_format));
  const auto ours = exported.forward(model.exec, batch_of(ratings));
  const jagged::StoredArray theirs = jagged::open_npy(answers);
  return std::ranges::equal(theirs.flat<float>(),
                            jagged::Span(ours.values().data(), std::ssize(ratings) * 2 * width));
}

/// Returns whether the server ended with the trainer's tables.
bool run(std::vector<Rating> ratings) {
  std::ranges::stable_sort(ratings, {}, &Rating::time);
  const Capacity rows{rows_for(ratings, &Rating::user), rows_for(ratings, &Rating::movie)};
  std::cout << ratings.size() << " ratings; " << rows.users << " rows for users, and "
            << rows.movies << " for movies\n"
            << std::fixed << std::setprecision(4);
  Model mapped(rows, jagged::IdMapConfig{}), hashed(rows, std::nullopt);

  const TemporaryFolder folder;
  jagged::save_checkpoint(mapped.exec, folder.path / "checkpoint", mapped.tables);
  Server server(folder.path, ratings);
  for (std::size_t part = 1, done = 0; part <= deltas; ++part) {
    for (const std::size_t end = ratings.size() * part / deltas; done < end;) {
      const auto batch = std::span(ratings).subspan(done, std::min(batch_size, end - done));
      mapped.learn(batch), hashed.learn(batch);
      done += batch.size();
    }
    jagged::save_delta(mapped.exec, folder.path / "delta", mapped.tables,
                       mapped.tables.saved_version(), {.quantization = {served_format}});
    server.announce_delta();
    const auto movies = jagged::read_id_map_stats(mapped.exec, mapped.tables, "movie");
    std::cout << "after " << done << ": auc " << mapped.metrics.auc() << "; movies admitted "
              << movies.admissions << ", evicted " << movies.evictions << ", refused "
              << movies.refusals << "; a delta of " << file_size(folder.path / "delta") << " bytes"
              << std::endl;  // NOLINT(performance-avoid-endl)
  }

  const bool matches =
      server.finish() && gives_the_same(mapped, ratings, folder.path / "answers.npy");
  std::cout << "auc with id maps: " << mapped.metrics.auc()
            << "\nauc with hashing: " << hashed.metrics.auc()
            << "\nserver matches trainer: " << (matches ? "yes" : "no") << '\n';
  return matches;
}

}  // namespace
}  // namespace online

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && std::string_view(argv[1]).starts_with("--"))) {
    std::cerr
        << "usage: examples/run online [RATINGS_CSV]    MovieLens's, or else synthetic ones\n";
    return 2;
  }
  if (argc < 2) std::cout << "No file was given, so these ratings are synthetic.\n";
  std::vector<Rating> ratings = argc < 2 ? online::synthetic_ratings() : read_ratings(argv[1]);
  const auto liked =
      std::ranges::count_if(ratings, [](const Rating& one) { return one.stars >= 4; });
  if (liked == 0 || liked == std::ssize(ratings)) {
    throw std::runtime_error(std::string(argv[1]) +
                             ": an AUC needs ratings of 4 or more, and others; it has " +
                             std::to_string(liked) + " of " + std::to_string(ratings.size()));
  }
  return online::run(std::move(ratings)) ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << "online: " << error.what() << '\n';
  return 1;
}
