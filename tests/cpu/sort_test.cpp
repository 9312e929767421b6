// The CPU's radix sort, beside the standard library's.
#include "support/reference.hpp"
#include "support/tables.hpp"

namespace cpu_sort_test {

using namespace jagged;
namespace tuning = jagged::detail::cpu_backend::tuning;

TEST_CASE("pairs are sorted stably, in any number of passes, with and without prefetches") {
  const cpu::Executor exec({.threads = test::plain_threads(GENERATE(1, 3))});
  const Index count = GENERATE(Index{1}, Index{300}, tuning::cached_sort_pairs + 1);
  const int bits = GENERATE(1, 11, 18, 29, 40, 62);
  CAPTURE(count, bits);
  std::vector<std::uint64_t> keys(2 * count);
  std::vector<Index> values(2 * count);
  std::vector<std::pair<std::uint64_t, Index>> expected, sorted;
  for (Index i = 0; i < count; ++i) {
    keys[i] = detail::mix(1, i % 1000) >> (64 - bits), values[i] = i;
    expected.emplace_back(keys[i], i);
  }
  std::ranges::sort(expected);

  detail::SortArgs<std::uint64_t> args{keys.data(),           values.data(), keys.data() + count,
                                       values.data() + count, count,         bits};
  run_sort_pairs(exec, args);
  for (Index i = 0; i < count; ++i) sorted.emplace_back(args.keys[i], args.values[i]);
  CHECK(sorted == expected);
}

}  // namespace cpu_sort_test
