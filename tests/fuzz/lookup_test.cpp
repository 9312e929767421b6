#include "fuzz/batches.hpp"
#include "fuzz/random_bytes.hpp"
#include "support/backend.hpp"

namespace fuzzed_lookup_test {

TEST_CASE("a batch that may lie is looked up rightly, or refused with nothing changed") {
  const test::Exec exec = test::each_thread_count();
  int good = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    good += fuzz::look_up_and_train<std::int64_t>(exec, fuzz::random_bytes(seed)) ? 1 : 0;
  }
  CHECK((good > 40 && good < 160));
}

}  // namespace fuzzed_lookup_test
