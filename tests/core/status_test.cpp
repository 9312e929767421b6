#include "support/backend.hpp"

namespace status_test {

using namespace jagged;

struct FailFrom {
  Index first;
  const char* label;
  JAGGED_HOST_DEVICE void operator()(Index i, detail::Faults faults) const {
    if (i < first) return;
    faults.report(detail::FaultKind::capacity, i, label, "at # of #, # and #.", i, 0, INT64_MIN,
                  INT64_MAX);
  }
};

TEST_CASE("a kernel's fault is thrown once, with its numbers written out") {
  const auto exec = test::make_executor();
  const auto label = test::to_backend(exec, std::vector{'o', 'p', '#', '\0'});
  CHECK_KERNEL_ERROR(exec, CapacityError, for_each_index(exec, 11, FailFrom{10, label.data()}),
                     "op#: at 10 of 0, -9223372036854775808 and 9223372036854775807.");
  CHECK_NOTHROW(exec.synchronize());
}

TEST_CASE("a message writes text and numbers of every type") {
  const std::string_view part = std::string_view("abc").substr(0, 2);
  CHECK(jagged::detail::message(part, std::string(), " ", INT64_MIN, " ", UINT64_MAX, " ", 0, " ",
                                std::int8_t{-5}, " ", 1.5f, std::string("!")) ==
        "ab -9223372036854775808 18446744073709551615 0 -5 1.5!");
}

TEST_CASE("a long label is cut, and the numbers survive") {
  const auto exec = test::each_thread_count();
  std::vector<char> text(5000, 'x');
  text.push_back('\0');
  const auto label = test::to_backend(exec, text);
  CHECK_KERNEL_ERROR(exec, CapacityError, for_each_index(exec, 100000, FailFrom{0, label.data()}),
                     "x: at ", "9223372036854775807.");
}

}  // namespace status_test
