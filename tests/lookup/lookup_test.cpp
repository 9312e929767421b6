// Pooled lookup against the reference, over widths, formats, alignments and bag lengths.
#include <cmath>
#include <deque>
#include <functional>

#include "support/reference.hpp"
#include "support/tables.hpp"

namespace lookup_test {

using namespace jagged;
using reference::Random;
using test::Rows;
using test::Space;

struct Scenario {
  std::vector<Index> dims;
  Index batch_size;
  std::function<Index(Random&)> length;
  bool aligned = false;
};

/// Tables of random formats and places. Each has a key of its own, and one shared by all.
struct Model {
  std::vector<Rows<float>> values;
  std::deque<test::Placed<float>> fp32;
  std::deque<test::Placed<Half>> fp16;
  std::deque<test::Placed<BFloat16>> bf16;
  std::vector<TableView<Space>> tables;
  std::vector<Feature> features;
  std::vector<std::string> keys{"unused", "shared"};
  static constexpr Index rows = 23;

  Model(const test::Exec& exec, const Scenario& scenario, Random& random) {
    for (const Index dim : scenario.dims) {
      auto& table = values.emplace_back(rows, std::vector<float>(dim));
      for (auto& row : table) std::generate(row.begin(), row.end(), [&] { return random.exact(); });
      const auto place = [&](auto& owners) {
        const Index skew = scenario.aligned ? 0 : random.below(2);
        const Index gap = scenario.aligned ? -dim & 7 : random.below(2) * random.below(9);
        tables.emplace_back(owners.emplace_back(exec, table, dim, skew, gap).view());
      };
      const Index format = random.below(3);
      format == 0 ? place(fp32) : format == 1 ? place(fp16) : place(bf16);

      const Index number = std::ssize(tables) - 1;
      keys.insert(keys.begin() + random.below(std::ssize(keys)), "key" + std::to_string(number));
      features.push_back({"key" + std::to_string(number), number, Pooling(random.below(2))});
      if (number % 4 == 0) features.push_back({"shared", number, Pooling(random.below(2))});
    }
  }
};

template <class Id, class Offset, class Out>
void check_lookup(const test::Exec& exec, const Scenario& scenario, bool weighted, Index seed) {
  CAPTURE(scenario.batch_size, weighted, seed);
  Random random(seed);
  const Model model(exec, scenario, random);
  const Index samples = scenario.batch_size;

  // Bad ids lie before the first offset and after the last, where nothing may read them.
  Rows<Index> bags(model.keys.size() * samples);
  Rows<float> bag_weights(bags.size());
  std::vector<Id> ids{-1, -1, -1};
  std::vector<float> weights(3, NAN);
  std::vector<Index> offsets{3};
  for (std::size_t b = 0; b < bags.size(); ++b) {
    for (Index n = scenario.length(random); n > 0; --n) {
      ids.push_back(static_cast<Id>(bags[b].emplace_back(random.below(Model::rows))));
      if (weighted) weights.push_back(bag_weights[b].emplace_back(random.exact()));
    }
    offsets.push_back(std::ssize(ids));
  }
  ids.push_back(-1);
  weights.push_back(NAN);
  using Batch = KeyedJaggedTensor<Id, Host, Offset>;
  const auto batch = (weighted ? Batch::from_offsets(model.keys, ids, offsets, weights)
                               : Batch::from_offsets(model.keys, ids, offsets))
                         .to(exec);

  const LookupPlan plan(exec, model.tables, model.features, batch.keys());
  const Index cols = plan.columns().size();
  const Index skew = scenario.aligned ? 0 : random.below(2);
  test::Placed<Out> out(exec, Rows<float>(samples, std::vector<float>(cols, NAN)), cols, skew,
                        scenario.aligned ? -cols & 7 : random.below(3));
  pooled_lookup(exec, plan, batch, out.view());
  const auto actual = test::to_rows(exec, out.view());
  CHECK(out.guards_intact(exec));

  Index wrong = 0;
  for (Index f = 0; f < std::ssize(model.features); ++f) {
    const Feature& feature = model.features[f];
    const Index dim = scenario.dims[feature.table];
    for (Index sample = 0; sample < samples; ++sample) {
      const Index bag = batch.keys().position(feature.key) * samples + sample;
      const auto sum =
          reference::pool(model.values[feature.table], dim, bags[bag], bag_weights[bag], false);
      // The sums are exact in any order, so every back end must give these very bits.
      const bool mean = feature.pooling == Pooling::mean && !bags[bag].empty();
      const float scale = mean ? 1 / static_cast<float>(bags[bag].size()) : 1;
      for (Index c = 0; c < dim; ++c) {
        const float expected = Out(static_cast<float>(sum[c]) * scale);
        const float got = actual[sample][plan.columns().first(f) + c];
        if (got != expected && wrong++ == 0) {
          FAIL_CHECK("width " << dim << ", sample " << sample << ", column " << c << ": " << got
                              << ", not " << expected);
        }
      }
    }
  }
  CHECK(wrong == 0);
}

std::vector<Index> every_width() {
  std::vector<Index> dims{191, 255, 256, 257, 300, 513, 1024, 1027};
  for (Index dim = 1; dim <= 136; ++dim) dims.push_back(dim);
  return dims;
}

Index short_bags(Random& random) { return random.below(5); }

TEST_CASE("every width, in every format, id type and output type") {
  const auto exec = test::each_executor();
  for (Index seed = 0; seed < 6; ++seed) {
    const Scenario scenario{every_width(), 3, short_bags, seed % 3 == 0};
    const bool weighted = seed % 2 == 1;
    check_lookup<std::int64_t, std::int32_t, float>(exec, scenario, weighted, seed);
    check_lookup<std::int32_t, std::int64_t, Half>(exec, scenario, weighted, seed);
    check_lookup<std::int32_t, std::int32_t, BFloat16>(exec, scenario, weighted, seed);
  }
}

TEST_CASE("bags of any length, in batches of any size") {
  const auto exec = test::each_executor();
  const std::vector<Index> dims{1, 4, 8, 20, 64, 128, 260};
  const std::vector<Scenario> scenarios{
      {dims, 1, [](Random& r) { return r.below(200); }},
      {dims, 2, [](Random& r) { return r.between(1020, 1028); }},
      {dims, 33, [](Random& r) { return r.below(40); }},
      {dims, 70, [](Random& r) { return r.below(50) == 0 ? r.below(4000) : r.below(3); }},
      {dims, 300, [](Random&) { return 0; }},
      {dims, 700, [](Random& r) { return Index{r.below(30) == 0}; }},
      {{2, 16, 36}, 2500, [](Random&) { return 1; }}};
  Index seed = 100;
  for (Scenario scenario : scenarios) {
    for (const bool aligned : {false, true}) {
      scenario.aligned = aligned;
      check_lookup<std::int64_t, std::int64_t, float>(exec, scenario, seed % 3 == 0, seed);
      ++seed;
    }
  }
}

TEMPLATE_TEST_CASE("the kernels read and round every 16-bit value as the scalar types do", "", Half,
                   BFloat16) {
  const auto exec = test::each_executor();
  Matrix<TestType> all(cpu::Executor(), 512, 128);
  std::vector<Index> ids(512);
  for (int i = 0; i < 0x10000; ++i) all.data()[i].bits = static_cast<std::uint16_t>(i);
  for (int i = 0; i < 512; ++i) ids[i] = i;
  using Batch = KeyedJaggedTensor<std::int32_t>;
  const auto batch = Batch::from_lengths({"a"}, std::vector<std::int32_t>(ids.begin(), ids.end()),
                                         std::vector(512, 1), std::vector(512, 1.5f));
  const auto wrong_as = [&]<class Out>(Out /*type*/) {
    const auto table = all.to(exec);
    const LookupPlan plan(exec, {table}, {{"a", 0}}, batch.keys());
    const auto out = pooled_lookup<Out>(exec, plan, batch.to(exec)).to_host(exec);
    Index wrong = 0;
    for (int i = 0; i < 0x10000; ++i) {
      const float expected = Out(all.data()[i] * 1.5f), actual = out.values().data()[i];
      wrong += std::isnan(expected) ? !std::isnan(actual) : actual != expected;
    }
    return wrong;
  };
  CHECK(wrong_as(0.0f) == 0);
  if constexpr (std::is_same_v<TestType, Half>) {
    CHECK_ERROR(ValueError, wrong_as(Half()), "beyond fp16");
    for (Half& x : all.flat()) x = std::isinf(Half(x * 1.5f)) ? Half(0.0f) : x;
  }
  CHECK(wrong_as(TestType()) == 0);
}

}  // namespace lookup_test
