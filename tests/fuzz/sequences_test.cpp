#include "fuzz/sequences.hpp"

#include "fuzz/random_bytes.hpp"
#include "support/backend.hpp"

namespace fuzzed_sequences_test {

TEST_CASE("offsets, cuts and candidates that lie lead no sequence operator out of bounds") {
  const test::Exec exec = test::each_thread_count();
  constexpr int batches = jagged::on_host<test::Space> ? 300 : 30, calls = 15;
  int accepted = 0;
  for (unsigned seed = 0; seed < batches; ++seed) {
    CAPTURE(seed);
    accepted += fuzz::join_attend_and_search<std::int64_t>(exec, fuzz::random_bytes(seed));
  }
  CHECK((accepted > batches * calls / 4 && accepted < batches * calls * 9 / 10));
}

}  // namespace fuzzed_sequences_test
