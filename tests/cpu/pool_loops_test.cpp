// The CPU's loops for particular bags and processors, each beside a plain sum.
#include <jagged/cpu/detail/locality.hpp>

#include "support/reference.hpp"
#include "support/tables.hpp"

namespace cpu_pool_loops_test {

using namespace jagged;
using namespace test;
namespace tuning = jagged::detail::cpu_backend::tuning;
using V = std::vector<Index>;

/// Tuned for any processor, whichever this is.
Exec each_tuned_executor() {
  Exec exec = each_executor();
  memory_tuning(exec) =
      GENERATE(tuning::usual_memory, tuning::early_zen_memory, tuning::late_zen_memory);
  return exec;
}

constexpr Index table_rows = 150;

/// Its sums are exact.
Rows<float> random_table(reference::Random& random, Index dim) {
  Rows<float> table(table_rows, std::vector<float>(dim));
  for (auto& row : table) std::generate(row.begin(), row.end(), [&] { return random.exact(); });
  return table;
}

Rows<Index> random_bags(reference::Random& random, Index count, Index length) {
  Rows<Index> bags(count, std::vector<Index>(length));
  for (auto& bag : bags)
    std::generate(bag.begin(), bag.end(), [&] { return random.below(table_rows); });
  return bags;
}

Batch batch_of(const Rows<Index>& bags) {
  return Batch::from_lengths({"k"}, reference::flatten(bags), reference::lengths(bags));
}

template <class T>
void check_sums(const Exec& exec, reference::Random& random, Index dim, const Rows<Index>& bags) {
  CAPTURE(dim);
  const Rows<float> table = random_table(random, dim);
  Placed<T> placed(exec, table, dim, 1, 3);
  Placed<float> out(exec, Rows<float>(bags.size()), dim, 1, 2);
  const Batch batch = batch_of(bags);
  const Plan<T> plan(exec, {{placed.view(), "t"}}, {{"k", 0}}, batch.keys());
  pooled_lookup(exec, plan, batch, out.view());
  Rows<float> expected;
  for (const auto& bag : bags) {
    const auto sum = reference::pool(table, dim, bag, {}, false);
    expected.emplace_back(sum.begin(), sum.end());
  }
  CHECK(to_rows(exec, out.view()) == expected);
  CHECK(out.guards_intact(exec));
  // A flat output takes the same loops even for a few ids.
  CHECK(to_vector(exec, pooled_lookup_flat(exec, plan, batch)) == reference::flatten(expected));

  Placed<Half> narrow(exec, Rows<float>(bags.size()), dim, 1, 2);
  pooled_lookup(exec, plan, batch, narrow.view());
  for (auto& row : expected) {
    for (float& sum : row) sum = Half(sum);
  }
  CHECK(to_rows(exec, narrow.view()) == expected);
  CHECK(narrow.guards_intact(exec));
}

TEST_CASE("bags of one id, at every kind of width, and among bags that only average one") {
  const Exec exec = each_tuned_executor();
  reference::Random random(1);
  Rows<Index> bags = random_bags(random, 2 * tuning::bags_per_pass + 9, 1);
  bags[tuning::bags_per_pass + 3].push_back(5);
  bags[tuning::bags_per_pass + 70].clear();
  for (const Index dim : {1,  3,  4,  7,   9,   16,  17,  32,  33,  48,  49,  65,
                          69, 96, 97, 113, 128, 131, 133, 256, 260, 400, 512, 600}) {
    check_sums<float>(exec, random, dim, bags);
    check_sums<Half>(exec, random, dim, bags);
  }
}

TEST_CASE("wide rows in short bags, in long ones, and in so many that they stay in cache") {
  const Exec exec = each_tuned_executor();
  reference::Random random(2);
  Rows<Index> bags;
  for (const Index length : GENERATE(V{5, 0, 1, 9}, V{5, 0, 18, 19, 1, 100, 0, 49, 2},
                                     V{3, tuning::prefetch_reuse * table_rows}))
    bags.push_back(random_bags(random, 1, length)[0]);
  for (const Index dim : {24,  64,  65,  68,  69,  100, 101, 128, 129, 132,  133,  192,  193, 240,
                          241, 256, 257, 260, 261, 385, 512, 513, 720, 1024, 1030, 1100, 1200}) {
    check_sums<float>(exec, random, dim, bags);
    check_sums<Half>(exec, random, dim, bags);
  }
}

TEST_CASE("wide rows give the same bits, however the processor is tuned") {
  const Exec exec = each_executor();
  const Index dim = GENERATE(64, 68, 128, 132, 200, 260, 460, 1100), length = GENERATE(5, 70);
  const Pooling pooling = GENERATE(Pooling::sum, Pooling::mean);
  const bool weighted = GENERATE(false, true);
  reference::Random random(4);
  Rows<Index> bags = random_bags(random, 3, length);
  bags[0][3] = bags[1].back() = -1;
  const auto ids = reference::flatten(bags), lengths = reference::lengths(bags);
  std::vector<float> weights(ids.size());
  std::generate(weights.begin(), weights.end(), [&] { return random.exact(); });
  const Batch batch = weighted ? Batch::from_lengths({"k"}, ids, lengths, weights) : batch_of(bags);

  const EmbeddingBagCollection<float> drawn(exec, {{"k", table_rows, dim}});
  const auto rows = drawn.weights("k");
  const auto int8 = quantize(exec, rows, {Format::int8, ScaleLayout::fp16_first});
  const auto int4 = quantize(exec, rows, {Format::int4, ScaleLayout::fp16_last});
  const auto int2 = quantize(exec, rows, {Format::int2, ScaleLayout::fp16_first});
  const LookupPlan<AllFormats> plan(
      exec, {{rows, "fp32"}, int8, int4, int2},
      {{"k", 0, pooling}, {"k", 1, pooling}, {"k", 2, pooling}, {"k", 3, pooling}}, batch.keys(),
      BadIds::skip);
  const auto pool_for = [&](const tuning::Memory& memory) {
    memory_tuning(exec) = memory;
    const auto pooled = to_rows(exec, pooled_lookup(exec, plan, batch).values());
    CHECK(exec.take_skipped_id_count() == 8);
    return pooled;
  };
  const auto usual = pool_for(tuning::usual_memory);
  CHECK(pool_for(tuning::early_zen_memory) == usual);
  CHECK(pool_for(tuning::late_zen_memory) == usual);
}

TEST_CASE("quantized rows have the same bits alone in all bags, in cache, and from memory") {
  const Exec exec = each_tuned_executor();
  const Format format = GENERATE(Format::int8, Format::int4, Format::int2);
  reference::Random random(5);
  for (const Index dim : {4, 8, 12, 16, 24, 32, 40, 48, 64, 72, 96, 112, 128, 192, 256}) {
    CAPTURE(format, dim);
    const EmbeddingBagCollection<float> drawn(exec, {{"k", table_rows, dim}});
    const auto table = quantize(exec, drawn.weights("k"), {format, ScaleLayout::fp16_first});
    const LookupPlan<AllFormats> plan(exec, {table}, {{"k", 0}}, Keys{"k"}, BadIds::skip);
    // The bags that follow choose the loop.
    Rows<Index> first = random_bags(random, 110, 1);
    first[7] = {-1};
    const auto pool_before = [&](Index count, Index length) {
      Rows<Index> bags = first;
      for (const auto& bag : random_bags(random, count, length)) bags.push_back(bag);
      Rows<float> rows = to_rows(exec, pooled_lookup(exec, plan, batch_of(bags)).values());
      CHECK(exec.take_skipped_id_count() == 1);
      rows.resize(first.size());
      return rows;
    };
    const Rows<float> expected = pool_before(1, 2);
    CHECK(pool_before(0, 0) == expected);
    CHECK(pool_before(tuning::prefetch_reuse * table_rows, 1) == expected);
    CHECK(pool_before(1, tuning::prefetch_reuse * table_rows) == expected);
  }
}

TEST_CASE("a small table's rows are the same with prefetches, without, and in a race") {
  const Exec exec = each_executor();
  reference::Random random(6);
  const Index dim = 32, length = GENERATE(1, 2);
  const Rows<float> table = random_table(random, dim);
  const Rows<Index> bags = random_bags(random, tuning::raced_small_table_ids, length);
  Placed<float> placed(exec, table, dim);
  const Plan<float> plan(exec, {{placed.view(), "t"}}, {{"k", 0}}, Keys{"k"});
  Rows<float> expected;
  for (const auto& bag : bags) {
    const auto sum = reference::pool(table, dim, bag, {}, false);
    expected.emplace_back(sum.begin(), sum.end());
  }
  for (const bool cached : {false, true}) {
    for (int votes = 0; votes < 4; ++votes) {  // a race follows all but the last
      for (int vote = 0; vote < votes; ++vote)
        jagged::detail::cpu_backend::Locality(exec, placed.view().data(), 0).vote(cached);
      CHECK(to_rows(exec, pooled_lookup(exec, plan, batch_of(bags)).values()) == expected);
    }
  }
}

TEST_CASE("wide rows whose output bypasses the cache") {
  const Exec exec = each_executor();
  memory_tuning(exec) = tuning::late_zen_memory;
  const Index dim = GENERATE(128, 144, 256, 400, 720), length = GENERATE(1, 2);
  const Index rows = tuning::prefetch_table_bytes / (4 * dim) + 1;
  const Index samples = tuning::streaming_bytes / (4 * dim) + 1;
  const EmbeddingBagCollection<float> tables(exec, {{"k", rows, dim}});
  std::vector<Index> ids(samples * length);
  for (Index i = 0; i < samples * length; ++i) ids[i] = i * i % rows;
  const auto pooled =
      tables.forward(exec, Batch::from_lengths({"k"}, ids, std::vector<Index>(samples, length)));
  const auto weights = tables.weights("k");
  const auto sums = pooled["k"];
  Index wrong = 0;
  for (Index sample = 0; sample < samples; ++sample) {
    const float *first = &weights(ids[sample * length], 0), *sum = &sums(sample, 0);
    const float* const last = &weights(ids[sample * length + length - 1], 0);
    for (Index col = 0; col < dim; ++col)
      wrong += sum[col] != (length == 1 ? first[col] : first[col] + last[col]) ? 1 : 0;
  }
  CHECK(wrong == 0);
}

TEST_CASE("bad ids among bags of one") {
  const Exec exec = each_tuned_executor();
  reference::Random random(3);
  const Index dim = GENERATE(16, 100, 200, 512);
  const Rows<float> table = random_table(random, dim);
  Placed<float> placed(exec, table, dim);
  const Batch batch = batch_of({{4}, {-1}, {9}, {table_rows}});
  const Plan<float> plan(exec, {{placed.view(), "t"}}, {{"k", 0}}, batch.keys());
  CHECK_ERROR(IndexError, pooled_lookup(exec, plan, batch), "sample 1, position 0", "id -1 ");

  const Plan<float> skipping(exec, {{placed.view(), "t"}}, {{"k", 0}}, batch.keys(), BadIds::skip);
  const std::vector<float> zeros(dim);
  CHECK(to_rows(exec, pooled_lookup(exec, skipping, batch).values()) ==
        Rows<float>{table[4], zeros, table[9], zeros});
  CHECK(exec.take_skipped_id_count() == 2);
}

}  // namespace cpu_pool_loops_test
