// The operations' tests again, on a back end that the library has never heard of.
#define JAGGED_TEST_MINIMAL_BACKEND

// NOLINTBEGIN(bugprone-suspicious-include)
#include "ops/cases_test.cpp"
#include "ops/copy_test.cpp"
#include "ops/exchange_test.cpp"
#include "ops/seeded_test.cpp"
#include "sequences/joins_test.cpp"
// NOLINTEND(bugprone-suspicious-include)
