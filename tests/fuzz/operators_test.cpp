#include "fuzz/batches.hpp"
#include "fuzz/random_bytes.hpp"
#include "support/backend.hpp"

namespace fuzzed_operators_test {

TEST_CASE("offsets, permutations and inverse indices that lie lead no operator out of bounds") {
  const test::Exec exec = test::each_thread_count();
  int accepted = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    accepted += fuzz::build_and_operate<std::int64_t>(exec, fuzz::random_bytes(seed));
  }
  CHECK((accepted > 4 * 200 && accepted < 13 * 200));  // of 17 calls each
}

}  // namespace fuzzed_operators_test
