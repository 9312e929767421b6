// The CPU's lists of rows, which pool many features of a few ids together.
#include <deque>
#include <numeric>

#include "support/reference.hpp"
#include "support/tables.hpp"

namespace cpu_small_features_test {

using namespace jagged;
using namespace test;
namespace tuning = jagged::detail::cpu_backend::tuning;
using V = std::vector<Index>;

constexpr Index table_rows = 9;

Keys numbered_keys(Index count) {
  std::vector<std::string> names;
  for (Index key = 0; key < count; ++key) names.push_back("k" + std::to_string(key));
  return names;
}

/// Each key has a feature, and all have the same table.
template <class T = float>
Plan<T> one_table_plan(const Exec& exec, Placed<T>& table, const Keys& keys,
                       BadIds bad_ids = BadIds::error) {
  std::vector<Feature> features;
  for (Index key = 0; key < keys.size(); ++key) features.push_back({keys[key], 0});
  return {exec, {{table.view(), "t"}}, features, keys, bad_ids};
}

template <class Id, class Offset>
void check_random_model(const Exec& exec, Index seed) {
  CAPTURE(seed);
  reference::Random random(seed);
  const Index samples = V{1, 1, 2, 5, 20}[seed % 5], num_keys = 90;
  const Keys keys = numbered_keys(num_keys);
  Rows<Index> bags(num_keys * samples);
  for (auto& bag : bags) {
    bag.resize(random.below(40) == 0 ? 60 : random.below(4));
    for (Index& id : bag) id = random.below(table_rows);
  }

  std::deque<Placed<float>> floats;
  std::deque<Placed<Half>> halves;
  std::vector<TableView<>> tables;
  std::vector<Feature> features;
  Rows<float> expected(samples);
  Index dim = 1;
  for (Index f = 0; f < num_keys; ++f) {
    if (random.below(3) == 0) dim = random.between(1, random.below(2) == 0 ? 36 : 140);
    Rows<float> rows(table_rows, std::vector<float>(dim));
    for (auto& row : rows) std::generate(row.begin(), row.end(), [&] { return random.exact(); });
    const Index skew = random.below(2);
    if (random.below(4) == 0) {
      tables.emplace_back(halves.emplace_back(exec, rows, dim, skew).view());
    } else {
      tables.emplace_back(floats.emplace_back(exec, rows, dim, skew).view());
    }
    const Index key = random.below(num_keys);
    const bool mean = random.below(4) == 0;
    features.push_back(
        {keys[key], f, mean ? Pooling::mean : Pooling::sum, "f" + std::to_string(f)});
    for (Index sample = 0; sample < samples; ++sample) {
      const V& bag = bags[key * samples + sample];
      const float scale = mean && !bag.empty() ? 1.0f / static_cast<float>(bag.size()) : 1;
      for (const double sum : reference::pool(rows, dim, bag, {}, false))
        expected[sample].push_back(static_cast<float>(sum) * scale);
    }
  }

  std::vector<Id> ids;
  std::vector<Offset> offsets{0};
  for (const V& bag : bags) {
    ids.insert(ids.end(), bag.begin(), bag.end());
    offsets.push_back(static_cast<Offset>(ids.size()));
  }
  const LookupPlan<Formats<float, Half>> plan(exec, tables, features, keys);
  Placed<float> out(exec, Rows<float>(samples), plan.columns().size(), 1, 2);
  pooled_lookup(exec, plan, KeyedJaggedView<Id, Host, Offset>(keys, {ids, offsets}), out.view());
  CHECK(to_rows(exec, out.view()) == expected);
  CHECK(out.guards_intact(exec));
}

TEST_CASE("small features among large ones, of any width, and in any order of their keys") {
  const Exec exec = each_executor();
  for (Index seed = 0; seed < 5; ++seed) {
    check_random_model<Index, Index>(exec, seed);
    check_random_model<Index, std::int32_t>(exec, 5 + seed);
    check_random_model<std::int32_t, std::int32_t>(exec, 10 + seed);
  }
}

TEST_CASE("a small quantized feature has the bits that it has with a flat output") {
  const Exec exec = each_executor();
  const Format format = GENERATE(Format::int8, Format::int4, Format::int2);
  const ScaleLayout layout = GENERATE(ScaleLayout::fp16_first, ScaleLayout::fp16_last);
  const Pooling pooling = GENERATE(Pooling::sum, Pooling::mean);
  const Batch batch = Batch::from_lengths({"k"}, {8, 0, 3, 5}, {3, 0, 1});
  for (Index dim = 4; dim <= 200; dim += 4) {
    CAPTURE(format, dim);
    const EmbeddingBagCollection<float> drawn(exec, {{"k", table_rows, dim}});
    const auto table = quantize(exec, drawn.weights("k"), {format, layout});
    const LookupPlan<AllFormats> plan(exec, {table}, {{"k", 0, pooling}}, batch.keys());
    CHECK(reference::flatten(to_rows(exec, pooled_lookup(exec, plan, batch).values())) ==
          to_vector(exec, pooled_lookup_flat(exec, plan, batch)));
  }
}

TEST_CASE("lists that are as full as they can be, with ids or with bags") {
  const Exec exec = each_executor();
  constexpr Index most = tuning::small_feature_cost / tuning::least_row_cost;
  constexpr Index nearly_full = tuning::most_list_cost / tuning::least_row_cost - 1;
  Placed<float> table(exec, numbered_rows(table_rows, 4), 4);
  const Keys keys = numbered_keys(nearly_full + 2);
  const Plan<> plan = one_table_plan(exec, table, keys);
  const auto first_columns = [&](const V& lengths) {
    const V ids(std::accumulate(lengths.begin(), lengths.end(), Index{0}), 0);
    const auto pooled = pooled_lookup(exec, plan, Batch::from_lengths(keys, ids, lengths));
    V sums;
    for (Index key = 0; key < keys.size(); ++key) {
      for (Index sample = 0; sample < pooled.values().rows(); ++sample)
        sums.push_back(static_cast<Index>(pooled.values()(sample, 4 * key)));
    }
    return sums;
  };
  V lengths(keys.size(), most - 1);
  lengths[0] = nearly_full - most - 1;
  CHECK(first_columns(lengths) == lengths);
  for (const Index samples : {Index{1}, most - 1, most, most + 1}) {
    const V empty(keys.size() * samples);
    CHECK(first_columns(empty) == empty);
  }
}

TEST_CASE("a fault among small features is named, and a skipped id is counted once") {
  const Exec exec = each_executor();
  const Index dim = GENERATE(8, 80), samples = GENERATE(1, 3), num_keys = 60;
  Placed<float> table(exec, numbered_rows(table_rows, dim), dim);
  const Keys keys = numbered_keys(num_keys);
  const Plan<> strict = one_table_plan(exec, table, keys);
  const Plan<> lenient = one_table_plan(exec, table, keys, BadIds::skip);
  V ids(num_keys * samples, 1), offsets(ids.size() + 1);
  std::iota(offsets.begin(), offsets.end(), 0);
  const KeyedJaggedView<Index> batch(keys, {ids, offsets});
  const std::string sample = "sample " + std::to_string(samples - 1);

  for (const Index key : {0, 37, 59}) {
    const Index bag = (key + 1) * samples - 1;
    const std::string name = "key '" + keys[key] + "'";
    for (const Index bad : {Index{-1}, table_rows, INT64_MIN, Index{1} << 62}) {
      ids[bag] = bad;
      CHECK_ERROR(IndexError, pooled_lookup(exec, strict, batch), name, sample,
                  "id " + std::to_string(bad));
      const auto pooled = pooled_lookup(exec, lenient, batch);
      CHECK(exec.take_skipped_id_count() == 1);
      for (Index other = 0; other < num_keys; ++other)
        CHECK(pooled.values()(samples - 1, other * dim) == (other == key ? 0 : 11));
    }
    ids[bag] = 1;

    // The last is right in its low bits, which are all that a list keeps.
    for (const Index lie : {Index{-1}, INT64_MIN, INT64_MAX, bag + (Index{1} << 32)}) {
      offsets[bag] = lie;
      CHECK_ERROR(OffsetError, pooled_lookup(exec, lenient, batch), std::to_string(lie));
    }
    offsets[bag] = bag;
  }
}

TEST_CASE("the small feature whose sum is beyond fp16 is named") {
  const Exec exec = each_executor();
  Placed<float> table(exec, {{1, 1, 1, 1}, {1, 1, 1, 70000}}, 4);
  const Keys keys = numbered_keys(3);
  const Batch batch = Batch::from_lengths(keys, {0, 0, 0, 1, 0, 0}, V(6, 1));
  CHECK_ERROR(ValueError, pooled_lookup<Half>(exec, one_table_plan(exec, table, keys), batch),
              "key 'k1'", "result 1 is beyond fp16");
}

}  // namespace cpu_small_features_test
