// Every shape in a small box, through every operation.
#include <cstdio>
#include <cstdlib>

#include "support/check_keys.hpp"
#include "support/check_pooling.hpp"

namespace exhaustive_test {

using namespace test;
using reference::each_list;

// Interpreters and sanitizers are many times slower.
#if defined(JAGGED_GPU_COMPILER) || defined(__SANITIZE_ADDRESS__)
constexpr Index box = 2;
#else
constexpr Index box = 3;
#endif
constexpr Index rows = 7;

class Sweep {
 public:
  Sweep(Index keys, bool weighted) : weighted_(weighted) {
    for (Index k = 0; k < keys; ++k) names_.emplace_back(1, static_cast<char>('a' + k));
    pooling_.emplace(exec_, names_, rows, 3);
  }

  void run() {
    const Index keys = std::ssize(names_);
    BatchModel model{{}, weighted_};
    for (const std::string& name : names_) model.keys.push_back({name, {}, {}, {}});
    for (model.stride = 0; model.stride <= box; ++model.stride)
      each_filling(model, keys * model.stride);

    for (model.stride = 0, model.ranks = 1; model.ranks <= box; ++model.ranks) {
      each_list(keys * model.ranks, [&](const V& entries) {
        for (Index k = 0; k < keys; ++k) {
          model.keys[k].strides.assign(entries.begin() + k * model.ranks,
                                       entries.begin() + (k + 1) * model.ranks);
        }
        ++matrices;
        each_filling(model, std::accumulate(entries.begin(), entries.end(), Index{0}));
      });
    }
  }

  Index matrices = 0, shapes = 0;

 private:
  /// Up to four bags, every filling, which includes the others.
  void each_filling(const BatchModel& model, Index bags) {
    if (bags <= 4) return each_list(bags, [&](const V& lengths) { check(model, lengths); });
    check(model, V(bags, 0));
    check(model, V(bags, 2));
    for (int filling = 0; filling < 3; ++filling) {
      V lengths(bags);
      for (Index& length : lengths) length = random_.below(3);
      check(model, lengths);
    }
  }

  void check(BatchModel model, const V& lengths) {
    fill_bags(model, lengths, rows, random_);
    if (model.ranks > 0 && random_.below(2) == 0) {
      const bool possible = std::none_of(model.keys.begin(), model.keys.end(),
                                         [](auto& k) { return k.bags.empty(); });
      model.samples = possible ? random_.between(1, 3) : 0;
      for (KeyModel& key : model.keys) {
        for (Index s = 0; s < *model.samples; ++s)
          key.inverse.push_back(random_.below(std::ssize(key.bags)));
      }
    }
    const Index seed = shapes++;
    try {
      KeyChecks<> checks(exec_, model, rows, seed);
      checks.accessors();
      checks.every_permutation();
      checks.every_split();
      checks.select_samples();
      checks.bucketize(3, false);
      checks.bucketize(2, true);
      checks.unique_and_bounds();
      pooling_->check(model, checks.batch());
      // These see only the bags, so lengths that they have had need not be repeated.
      if (seen_.insert(lengths).second)
        BagChecks<float>(exec_, lengths, 1 + seed % 2, weighted_, seed).all();
    } catch (...) {
      std::printf("failed on shape %s: %s\n", std::to_string(seed).c_str(),
                  jagged::to_string(model.build()).c_str());
      throw;
    }
  }

  Exec exec_ = make_executor();
  bool weighted_;
  std::vector<std::string> names_;
  std::optional<PoolingChecks> pooling_;
  reference::Random random_{1};
  std::set<V> seen_;
};

void sweep(bool weighted) {
  Index matrices = 0, shapes = 0;
  for (Index keys = 0; keys <= box; ++keys) {
    Sweep sweep(keys, weighted);
    sweep.run();
    matrices += sweep.matrices, shapes += sweep.shapes;
  }
  CHECK(matrices == (box == 3 ? 21300 : 104));
  std::puts(jagged::detail::message("covered ", shapes, weighted ? " weighted" : " unweighted",
                                    " shapes of ", matrices,
                                    " stride matrices, and the uniform ones")
                .c_str());
}

TEST_CASE("every small shape, unweighted", "[.unweighted]") { sweep(false); }
TEST_CASE("every small shape, weighted", "[.weighted]") { sweep(true); }

}  // namespace exhaustive_test
