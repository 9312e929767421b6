// Checks for loops that run millions of times: unlike Catch's, they cost nothing until one fails.
#pragma once

#include "support/catch.hpp"

#define EXPECT(...)                                           \
  do {                                                        \
    if (!(__VA_ARGS__)) FAIL("this is false: " #__VA_ARGS__); \
  } while (false)

#define EXPECT_EQUAL(...) test::expect_equal(__VA_ARGS__, #__VA_ARGS__, __FILE__, __LINE__)

namespace test {

template <class A, class B>
void expect_equal(const A& actual, const B& expected, const char* text, const char* file,
                  int line) {
  if (actual == expected) return;
  INFO(file << ":" << line << ": " << text);
  REQUIRE(actual == expected);
}

}  // namespace test
