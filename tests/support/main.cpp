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

int main(int argc, char** argv) {
  Catch::Session session;
#if !__has_include(<catch2/catch_session.hpp>)
  // `-w NoTests`, so that a renamed tag fails, as it does in Catch2 3.
  session.configData().warnings = Catch::WarnAbout::NoTests;
#endif
  return session.run(argc, argv) == 0 ? 0 : 1;
}
