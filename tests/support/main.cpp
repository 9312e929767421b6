#define CATCH_CONFIG_RUNNER
#include "support/catch.hpp"

#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#endif

#include <cstdio>
#include <cstdlib>

void test::skip_all(const std::string& reason) {
  std::fprintf(stderr, "skipped: %s\n", reason.c_str());
  std::_Exit(77);
}

int main(int argc, char** argv) { return Catch::Session().run(argc, argv) == 0 ? 0 : 1; }
