// The CPU's radix sort.
#include "support/reference.hpp"
#include "support/tables.hpp"

namespace cpu_sort_test {

using namespace jagged;
namespace tuning = jagged::detail::cpu_backend::tuning;

template <class Key, class Value>
void check_sort(Index count, int bits) {
  CAPTURE(count, bits);
  const cpu::Executor exec({.threads = test::plain_threads(GENERATE(1, 3))});
  const auto key_of = [&](Index i) { return Key(detail::mix(1, i % 1000) >> (64 - bits)); };
  std::vector<Key> keys(2 * count);
  std::vector<Value> values(2 * count);
  for (Index i = 0; i < count; ++i) keys[i] = key_of(i), values[i] = Value(i);

  detail::SortArgs<Key, Value> args{keys.data(),           values.data(), keys.data() + count,
                                    values.data() + count, count,         bits};
  run_sort_pairs(exec, args);
  // So many pairs that were given, each greater than the last, are all of them.
  const auto pair = [&](Index i) { return std::pair(args.keys[i], Index(args.values[i])); };
  Index wrong = 0;
  for (Index i = 0; i < count; ++i) {
    const auto [key, origin] = pair(i);
    wrong +=
        origin < 0 || origin >= count || key != key_of(origin) || (i > 0 && pair(i - 1) >= pair(i));
  }
  CHECK(wrong == 0);
}

TEST_CASE("pairs are sorted stably, in any number of passes, with and without prefetches") {
  const Index count = GENERATE(Index{1}, Index{300}, tuning::cached_shared_pairs + 1,
                               tuning::cached_sort_bytes / 16 + 1);
  check_sort<std::uint64_t, Index>(count, GENERATE(1, 11, 18, 29, 40, 62));
}

TEST_CASE("so are pairs of 32 bits") {
  const Index count = GENERATE(Index{300}, tuning::cached_sort_bytes / 8 + 1);
  check_sort<std::uint32_t, std::uint32_t>(count, GENERATE(11, 31));
}

}  // namespace cpu_sort_test
