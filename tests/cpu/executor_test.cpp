#include "support/backend.hpp"

#ifdef _OPENMP
#include <jagged/openmp.hpp>
#endif

namespace cpu_executor_test {

using namespace jagged;

struct Count {
  int* visits;
  void operator()(Index i) const { ++visits[i]; }
};

void check_each_index_once(const cpu::Threads& threads) {
  std::vector<int> visits(1000003);
  for_each_index(cpu::Executor({.threads = threads}), std::ssize(visits), Count{visits.data()});
  CHECK(std::count(visits.begin(), visits.end(), 1) == std::ssize(visits));
}

TEST_CASE("any pool visits each index once, even one that lends a single thread") {
  check_each_index_once(test::plain_threads(8));
  check_each_index_once(test::plain_threads(detail::cpu_backend::tuning::most_shares + 5));
  check_each_index_once({4, [](int /*workers*/, cpu::Task task) { task(); }});
#ifdef _OPENMP
  check_each_index_once(cpu::openmp_threads(3));
#endif
}

TEST_CASE("small calls do not wake the pool") {
  int wakes = 0;
  const cpu::Executor exec(
      {.threads = {4, [&](int /*workers*/, cpu::Task task) { ++wakes, task(); }}});
  const Buffer<int> small(exec, 100);
  CHECK(wakes == 0);
  const Buffer<int> large(exec, 1000000);
  CHECK(wakes == 1);
}

TEST_CASE("an executor refuses what it cannot run") {
  CHECK_ERROR(ShapeError, cpu::Executor({.threads = {0}}), "0 threads");
  CHECK_ERROR(ShapeError, cpu::Executor({.threads = {2}}), "function");
  const auto beyond = static_cast<cpu::Simd>(static_cast<int>(cpu::best_simd()) + 1);
  CHECK_ERROR(DeviceError, cpu::Executor({.simd = beyond}), "this processor has no");
}

TEST_CASE("large host owners are aligned for huge pages") {
  const Buffer<char> large(host_allocator(), 3 << 20, uninitialized), small(cpu::Executor(), 1);
  CHECK(detail::is_aligned(large.data(), 2 << 20));
  CHECK(detail::is_aligned(small.data(), 64));
}

}  // namespace cpu_executor_test
