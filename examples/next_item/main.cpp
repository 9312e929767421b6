// Predicts each user's last item from those before it, among all items that they have not had.
//
//     next_item [ratings.csv]
//
// The item before the last chooses the round of training whose result is reported.
#include <cstdio>

#include "histories.hpp"
#include "model.hpp"

namespace {

constexpr Index rounds = 10, users_per_step = 32, listed = 10;
constexpr Index steps = 120;  // of each round

/// `recommend(histories)` gets a bounded number at a time, since its memory grows with them.
double hit_rate(const auto& recommend, const Bags& histories, const Bags& held_out) {
  constexpr Index users_at_a_time = 1024;
  double hits = 0;
  for (Index first = 0; first < histories.size(); first += users_at_a_time) {
    const auto lists =
        recommend(histories.slice(first, std::min(users_at_a_time, histories.size() - first)));
    for (Index user = 0; user < lists.size(); ++user)
      hits += static_cast<double>(std::ranges::count(lists[user], held_out[first + user][0]));
  }
  return hits / static_cast<double>(histories.size());
}

/// By the same search, in a table whose one column counts each item's users.
double hit_rate_of_popular(const jagged::cpu::Executor& exec, const Bags& known, const Bags& last,
                           Index catalog) {
  jagged::Matrix<float> counts(exec, catalog, 1);
  for (const Index item : known.values()) ++counts(item, 0);
  const auto most_popular = [&](const Bags& histories) {
    const std::vector<float> ones(static_cast<std::size_t>(histories.size()), 1);
    return jagged::search(exec, counts, {ones.data(), histories.size(), 1}, listed, histories);
  };
  return hit_rate(most_popular, known, last);
}

/// Some runs of items. Half of their users are drawn evenly, and half by the length of their
/// history.
jagged::JaggedTensor<Index> draw_windows(const jagged::cpu::Executor& exec, const Bags& histories,
                                         std::mt19937_64& random) {
  std::vector<Index> users, starts;
  const auto offsets = histories.offsets();
  for (Index i = 0; i < users_per_step; ++i) {
    const auto any = [&](Index count) {
      return static_cast<Index>(random() % static_cast<std::uint64_t>(count));
    };
    const Index user =
        i % 2 == 0 ? any(histories.size())
                   : std::ranges::upper_bound(offsets, any(offsets.back())) - offsets.begin() - 1;
    users.push_back(user);
    starts.push_back(any(std::max<Index>(histories[user].size() - Model::window, 1)));
  }
  return jagged::slice_bags(exec, jagged::select_bags(exec, histories, users), starts,
                            Model::window + 1);
}

void run(const Histories& all) {
  const jagged::cpu::Executor exec;
  const auto [known, last] = jagged::split_bags(exec, all.items, 1, jagged::From::end);
  const auto [training, before_last] = jagged::split_bags(exec, known, 1, jagged::From::end);
  std::printf("%lld users, %lld items\n", static_cast<long long>(known.size()),
              static_cast<long long>(all.catalog));

  Model model(all.catalog);
  const auto recommend = [&](const Bags& histories) { return model.recommend(histories, listed); };
  std::mt19937_64 random;
  double best = -1, result = 0;
  for (Index round = 1; round <= rounds; ++round) {
    float loss = 0;
    for (Index step = 0; step < steps; ++step)
      loss += model.train(draw_windows(exec, training, random)) / steps;
    const double chosen = hit_rate(recommend, training, before_last);
    std::printf("round %2d: loss %.3f, hit rate on the item before the last %.4f\n",
                static_cast<int>(round), loss, chosen);
    std::fflush(stdout);
    if (chosen > best) best = chosen, result = hit_rate(recommend, known, last);
  }
  std::printf("hit rate at 10: %.4f\npopularity baseline: %.4f\n", result,
              hit_rate_of_popular(exec, known, last, all.catalog));
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc > 2 || (argc == 2 && argv[1][0] == '-'))
    throw std::runtime_error("usage: next_item [ratings.csv]");
  if (argc == 1) std::puts("No file was given, so the ratings are synthetic.");
  run(histories_of(argc == 2 ? read_ratings(argv[1]) : synthetic_ratings()));
} catch (const std::exception& error) {
  std::fprintf(stderr, "next_item: %s\n", error.what());
  return 1;
}
