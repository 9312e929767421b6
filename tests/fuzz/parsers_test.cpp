#include "fuzz/parsers.hpp"
#include "fuzz/random_bytes.hpp"
#include "support/catch.hpp"

namespace parsers_test {

TEST_CASE("each parser reads its seeds, and reads or refuses their mutations") {
  for (const fuzz::Parser& parser : fuzz::parsers()) {
    int refused = 0;
    for (const std::string& seed : parser.seeds) {
      CAPTURE(parser.name, &seed - parser.seeds.data());
      CHECK(parser.run(seed));
      for (unsigned number = 0; number < 150; ++number) {
        CAPTURE(number);
        refused += parser.run(fuzz::mutated(seed, number)) ? 0 : 1;
      }
    }
    // Most mutations of a file's values are legal, but a parser that checks nothing must not pass.
    CAPTURE(parser.name);
    CHECK(refused >= std::ssize(parser.seeds) * 150 / 10);
    CHECK_FALSE(parser.run(fuzz::random_bytes(1)));
  }
}

}  // namespace parsers_test
