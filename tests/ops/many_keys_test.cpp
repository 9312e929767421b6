// Batches of thousands of keys: their short runs, and what is kept of their names.
#include <atomic>
#include <numeric>
#include <thread>

#include "support/backend.hpp"
#include "support/reference.hpp"

namespace many_keys_test {

using namespace jagged;
using Batch = KeyedJaggedTensor<Index>;

/// Each id is its own position, and so is its weight.
Batch batch_of(const Keys& keys, Index stride, Index seed) {
  reference::Random random(seed);
  std::vector<Index> lengths(keys.size() * stride);
  for (Index& length : lengths) length = random.below(50) == 0 ? 40 : random.below(4);
  std::vector<Index> ids(std::reduce(lengths.begin(), lengths.end()));
  std::iota(ids.begin(), ids.end(), 0);
  return Batch::from_lengths(keys, ids, lengths, std::vector<float>(ids.begin(), ids.end()));
}

Keys numbered(Index count) {
  std::vector<std::string> names(count);
  for (Index key = 0; key < count; ++key) names[key] = "k" + std::to_string(key);
  return names;
}

TEST_CASE("thousands of short keys are permuted, and nothing is written beyond them") {
  const cpu::Executor exec;
  const Batch batch = batch_of(numbered(3000), GENERATE(1, 3), 1);
  reference::Random random(2);
  std::vector<Index> order(2500), offsets{0}, ids;
  for (Index& key : order) key = random.below(3000);
  order.back() = 2999;  // whose values end the source
  for (const Index key : order) {
    for (Index bag = key * batch.stride(); bag < (key + 1) * batch.stride(); ++bag) {
      for (Index i = batch.offsets()[bag]; i < batch.offsets()[bag + 1]; ++i) ids.push_back(i);
      offsets.push_back(std::ssize(ids));
    }
  }
  ids.resize(ids.size() + 20, -1);
  std::vector<Index> out_ids(ids.size(), -1), out_offsets(offsets.size());
  std::vector<float> out_weights(ids.size(), -1);
  const auto result = permute(exec, batch, order, JaggedOut(out_ids, out_offsets, out_weights));
  CHECK((out_ids == ids && out_offsets == offsets));
  CHECK((out_weights == std::vector<float>(ids.begin(), ids.end())));
  CHECK(result.keys()[7] == batch.keys()[order[7]]);

  out_ids.resize(offsets.back() - 1);
  CHECK_ERROR(CapacityError,
              permute(exec, batch, order, JaggedOut(out_ids, out_offsets, out_weights)), "room");
}

TEST_CASE("the keys of a result are made once for all batches") {
  const cpu::Executor exec;
  const Keys keys = numbered(4);
  const Batch first = batch_of(keys, 2, 1), second = batch_of(keys, 3, 2);
  const auto share_keys = [&](const auto& call) {
    const Keys kept = call(first).keys();
    return call(second).keys().begin() == kept.begin();
  };
  const auto buckets = Buckets::block(2, {1000, 1000, 1000, 1000});
  CHECK(share_keys([&](const Batch& batch) { return permute(exec, batch, {3, 1}); }));
  CHECK(share_keys([&](const Batch& batch) { return bucketize(exec, batch, buckets); }));
  CHECK(share_keys([&](const Batch& batch) { return concat(exec, {batch.view(), batch.view()}); }));
}

TEST_CASE("what is kept of some keys never stands in for other work") {
  const cpu::Executor exec;
  const Batch batch = batch_of({"a", "b", "c"}, 1, 1), other = batch_of({"x"}, 1, 2);
  for (int round = 0; round < 2; ++round) {
    CHECK(permute(exec, batch, {0, 1}).keys() == Keys{"a", "b"});
    CHECK(permute(exec, batch, {1, 0}).keys() == Keys{"b", "a"});
    CHECK(permute(exec, batch.slice(1, 2), {1, 0}).keys() == Keys{"c", "b"});
    CHECK(permute(exec, batch, {0, 1, 2}).keys() == batch.keys());
    CHECK(bucketize(exec, batch, Buckets::block(2, {99, 99, 99})).keys().size() == 6);
    CHECK(concat(exec, {batch.view(), other.view()}).keys() == Keys{"a", "b", "c", "x"});
    CHECK(concat(exec, {batch.view(), batch.slice(0, 1)}).keys() == Keys{"a", "b", "c", "a"});
  }
  const Batch bad = Batch::from_lengths({"a"}, {7}, {1});
  CHECK_ERROR(IndexError, check_ids(exec, bad, {5}), "check_ids of key 'a'");
  CHECK_ERROR(IndexError, bucketize(exec, bad, Buckets::block(1, {5})), "bucketize of key 'a'");
}

TEST_CASE("keys do not keep every later permutation alive") {
  const cpu::Executor exec;
  const Batch first = batch_of(numbered(3), 1, 1);
  Batch batch = first;
  std::vector<std::weak_ptr<const void>> made;
  for (int i = 0; i < 20; ++i) {
    batch = permute(exec, batch, {1, 2, 0});
    made.emplace_back(detail::Access::parts(batch.keys()).owner());
  }
  CHECK(std::ranges::count_if(made, [](const auto& keys) { return !keys.expired(); }) == 3);
}

TEST_CASE("threads permute batches that share their keys") {
  const Batch batch = batch_of(numbered(12), 1, 1);
  std::atomic<Index> wrong = 0;
  {
    std::vector<std::jthread> threads(3);
    for (std::jthread& thread : threads) {
      thread = std::jthread([&] {
        const cpu::Executor exec;
        for (Index i = 0; i < 3000; ++i)
          wrong += permute(exec, batch, {i % 12}).keys()[0] != batch.keys()[i % 12];
      });
    }
  }
  CHECK(wrong == 0);
}

}  // namespace many_keys_test
