#include <thread>

#include "support/backend.hpp"

namespace memory_test {

using namespace jagged;
using test::Space;

static_assert(std::is_convertible_v<std::vector<int>&, Span<int>>);
static_assert(std::is_convertible_v<Span<int>, Span<const int>>);
static_assert(std::is_convertible_v<std::span<int>, Span<const int>>);
static_assert(!std::is_constructible_v<TableView<>, Matrix<float>>, "a temporary");
static_assert(!std::is_convertible_v<const std::vector<int>&, Span<int>>);
static_assert(!std::is_convertible_v<std::vector<int>, Span<const int>>, "a temporary");
static_assert(!std::is_convertible_v<Span<int, Device>, Span<int>>);
static_assert(!std::is_convertible_v<std::vector<int>&, Span<int, Device>>);
static_assert(std::is_copy_constructible_v<Matrix<int>>);
static_assert(!std::is_copy_constructible_v<Matrix<int, Device>>);
static_assert(std::is_nothrow_move_constructible_v<Matrix<int, Device>>);

TEST_CASE("owners start as zeros, and strided copies and fills keep to their block") {
  const auto exec = test::each_thread_count();
  Matrix<int, Space> matrix(exec, 3, 4);
  const std::vector<int> source{1, 2, 0, 3, 4};
  copy(exec, MatrixView(source.data(), 2, 2, 3), matrix.view().block(1, 1, 2, 2));
  fill(exec, matrix.view().block(0, 3, 2, 1), 9);
  CHECK(test::to_rows<int>(exec, matrix) ==
        test::Rows<int>{{0, 0, 0, 9}, {0, 1, 2, 9}, {0, 3, 4, 0}});
}

TEST_CASE("a large strided copy is the same on any number of threads") {
  const auto exec = test::each_thread_count();
  std::vector<int> source(std::size_t{700} * 301);
  for (std::size_t i = 0; i < source.size(); ++i) source[i] = static_cast<int>(i);
  Matrix<int, Space> target(exec, 700, 299);
  copy(exec, MatrixView(source.data(), 700, 299, 301), target);
  const auto host = target.to_host(exec);
  Index wrong = 0;
  for (Index r = 0; r < 700; ++r) {
    for (Index c = 0; c < 299; ++c) wrong += host(r, c) != r * 301 + c;
  }
  CHECK(wrong == 0);
}

TEST_CASE("empty owners allocate nothing and can be copied") {
  const auto counter = std::make_shared<test::CountingResource>();
  const auto exec = test::make_executor({.results = counter});
  const Index before = counter->allocations;
  CHECK(Buffer<float, Space>(exec, 0).to_host(exec).empty());
  CHECK(Matrix<float, Space>(exec, 0, 7).to_host(exec).cols() == 7);
  CHECK(Matrix<float, Space>(exec, 7, 0).to(exec).rows() == 7);
  CHECK(counter->allocations == before);
}

TEST_CASE("bad sizes are refused by name") {
  const auto exec = test::make_executor();
  using M = Matrix<float, Space>;
  CHECK_ERROR(ShapeError, M(exec, -1, 2), "rows is -1");
  CHECK_ERROR(OverflowError, M(exec, Index{1} << 40, Index{1} << 40), "64 bits");
  CHECK_ERROR(OverflowError, M(exec, Index{1} << 31, Index{1} << 31), "in bytes");
  CHECK_ERROR(ShapeError, MatrixView<float>(nullptr, 2, 3, 2), "row stride 2");
  M a(exec, 2, 3), b(exec, 3, 2);
  CHECK_ERROR(ShapeError, copy(exec, a, b), "3 x 2", "2 x 3");
  CHECK_ERROR(ShapeError, a.view().block(1, 0, 2, 3), "does not fit");
}

TEST_CASE("an owner keeps its resource alive, and may die on another thread") {
  auto counter = std::make_shared<test::CountingResource>();
  const std::weak_ptr<test::CountingResource> watch = counter;
  Buffer<int, Space> buffer(test::make_executor({.results = std::move(counter)}), 100);
  REQUIRE(watch.lock()->live_bytes == 400);
  std::thread([&] { buffer = {}; }).join();
  CHECK(watch.expired());
}

TEST_CASE("scratch is reused, and growing it moves nothing") {
  const auto counter = std::make_shared<test::CountingResource>();
  {
    const auto exec = test::make_executor({.scratch = counter});
    const auto take = [&](Index size) {
      return Buffer<char, Space>(exec.scratch(), size, uninitialized);
    };
    exec.reserve_scratch(4096);
    const auto address = [&](Index bytes) { return detail::address_of(take(bytes).data()); };
    const std::uintptr_t first = address(1000);
    for (int step = 0; step < 3; ++step) {
      const auto a = take(1000), b = take(3000);
      CHECK(detail::address_of(a.data()) == first);
      CHECK(detail::address_of(b.data()) >= first + 1000);
    }
    CHECK(counter->allocations == 1);
    take(100000);
    take(100000);
    CHECK(address(1000) == first);
    CHECK(counter->allocations == 2);
  }
  CHECK(counter->live_bytes == 0);
}

}  // namespace memory_test
