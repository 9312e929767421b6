// The segmented copy, through padding and regroup. Its paths differ by size, and some touch more
// than they must.
#include <algorithm>
#include <numeric>

#include "support/backend.hpp"
#include "support/reference.hpp"

namespace copy_test {

using namespace test;
using jagged::JaggedView;
using jagged::MatrixView;

/// Pads the bags into a window of a larger buffer, and reads them back into another.
template <class T>
void check_round_trip(const Exec& exec, const std::vector<Index>& lengths, Index max_length,
                      Index gap) {
  constexpr T guard = 77, padding = 99;
  constexpr Index margin = 64;
  const Index bags = std::ssize(lengths), stride = max_length + gap;
  std::vector<std::int32_t> offsets{margin};
  for (const Index length : lengths)
    offsets.push_back(static_cast<std::int32_t>(offsets.back() + length));
  std::vector<T> values(offsets.back());
  for (Index i = 0; i < std::ssize(values); ++i) values[i] = static_cast<T>(1 + i % 61);

  std::vector<T> padded(bags * stride + 2 * margin, guard), back(values.size() + margin, guard);
  auto dense = to_backend(exec, padded), out = to_backend(exec, back);
  for (Index bag = 0; bag < bags; ++bag) {
    for (Index i = 0; i < max_length; ++i)
      padded[margin + bag * stride + i] = i < lengths[bag] ? values[offsets[bag] + i] : padding;
    for (Index i = 0; i < lengths[bag]; ++i)
      back[offsets[bag] + i] = i < max_length ? values[offsets[bag] + i] : T{0};
  }

  const auto source = to_backend(exec, values);
  const auto starts = to_backend(exec, offsets);
  const MatrixView<T, Space> window(dense.data() + margin, bags, max_length, stride);
  jagged::to_padded(exec, JaggedView(source, starts), max_length, window, padding);
  CHECK((to_vector(exec, dense) == padded));
  jagged::from_padded(exec, window, starts, out);
  CHECK((to_vector(exec, out) == back));
}

TEMPLATE_TEST_CASE("segments of every size leave their surroundings alone", "", std::int8_t,
                   std::int16_t, std::int32_t, std::int64_t) {
  const auto exec = make_executor();
  reference::Random random(1);
  for (const Index max_length :
       {1, 3, 4, 8, 15, 16, 17, 32, 33, 63, 64, 65, 128, 255, 256, 257, 1000}) {
    std::vector<Index> lengths(40);
    for (Index& length : lengths) length = random.below(2 * max_length + 1);
    for (const Index gap : {0, 1, 16}) {
      CAPTURE(max_length, gap);
      check_round_trip<TestType>(exec, lengths, max_length, gap);
    }
  }
}

TEST_CASE("segments that are very many, very long, or far apart") {
  const auto exec = each_thread_count();
  reference::Random random(2);
  std::vector<Index> tiny(70000), desert(30000);
  for (Index& length : tiny) length = random.below(3);
  desert[7] = desert[15000] = desert[29990] = 3;
  check_round_trip<std::int8_t>(exec, tiny, 2, 0);
  check_round_trip<std::int32_t>(exec, tiny, 3, 0);
  check_round_trip<std::int32_t>(exec, desert, 2, 0);
  check_round_trip<std::int32_t>(exec, {5, 70001, 0, 30000}, 50000, 0);
  if constexpr (jagged::on_host<Space>) {  // where so large an output bypasses the cache
    check_round_trip<std::int32_t>(exec, {3, 700001, 0, 699999, 800000}, 750001, 0);
  }
}

TEST_CASE("one offset that lies is found anywhere in a long list") {
  const auto exec = make_executor();
  constexpr Index bags = 700;
  const auto values = to_backend(exec, std::vector<float>(bags, 1));
  const jagged::Matrix<float, Space> dense(exec, bags, 2);
  jagged::Buffer<float, Space> out(exec, bags);
  for (const Index at : {0, 1, 31, 32, 63, 64, 65, 255, 256, 300, 511, 512, 699, 700}) {
    for (const std::int32_t lie : {-1, 702, INT32_MAX, INT32_MIN, INT32_MIN + 800}) {
      CAPTURE(at, lie);
      std::vector<std::int32_t> host(bags + 1);
      std::iota(host.begin(), host.end(), 0);
      host[at] = lie;
      const auto offsets = to_backend(exec, host);
      const JaggedView x(values, offsets);
      const jagged::KeyedJaggedView batch({"a", "b"}, x);
      CHECK_KERNEL_ERROR(exec, jagged::OffsetError, jagged::from_padded(exec, dense, offsets, out),
                         "offsets");
      CHECK_KERNEL_ERROR(exec, jagged::OffsetError, jagged::segment_sum(exec, x, out), "offsets");
      CHECK_KERNEL_ERROR(exec, jagged::OffsetError,
                         jagged::permute(exec, batch, {1, 0}, jagged::Capacity{bags}), "offsets");
    }
  }
}

TEST_CASE("an offset that lies inside the values is found wherever the work is cut") {
  const auto exec = make_executor();
  constexpr Index bags = 9000;
  const auto values = to_backend(exec, std::vector<float>(bags, 1));
  jagged::Matrix<float, Space> dense(exec, bags, 3);
  jagged::Buffer<float, Space> out(exec, bags);
  for (const Index at : {2, 511, 512, 513, 1500, 4095, 4096, 4097, 8998}) {
    for (const Index lie : {Index{0}, at - 2, at + 2, bags}) {
      CAPTURE(at, lie);
      std::vector<Index> host(bags + 1);
      std::iota(host.begin(), host.end(), 0);
      host[at] = lie;
      const auto offsets = to_backend(exec, host);
      const JaggedView x(values, offsets);
      CHECK_KERNEL_ERROR(exec, jagged::OffsetError, jagged::segment_sum(exec, x, out), "offsets");
      CHECK_KERNEL_ERROR(exec, jagged::OffsetError, jagged::to_padded(exec, x, 3, dense),
                         "offsets");
      CHECK_KERNEL_ERROR(exec, jagged::OffsetError, jagged::from_padded(exec, dense, offsets, out),
                         "offsets");
    }
  }
}

TEST_CASE("regrouped blocks of every size leave their surroundings alone") {
  using T = std::int8_t;
  constexpr T guard = 77;
  constexpr Index gap = 3;
  const auto exec = make_executor();
  const auto [width, rows] = GENERATE(table<Index, Index>({{1, 5000},
                                                           {3, 9},
                                                           {4, 9},
                                                           {8, 9},
                                                           {17, 300},
                                                           {32, 9},
                                                           {63, 9},
                                                           {64, 9},
                                                           {130, 70},
                                                           {1500, 9},
                                                           {9000, 3}}));
  CAPTURE(width);
  const Index cols = 2 * width + 1, stride = cols + gap;
  std::vector<T> given(rows * cols), expected(rows * stride, guard);
  auto out = to_backend(exec, expected);
  for (Index i = 0; i < rows * cols; ++i) given[i] = static_cast<T>(i % 61);
  for (Index row = 0; row < rows; ++row) {
    const auto first = given.begin() + row * cols;
    std::rotate_copy(first, first + width, first + cols, expected.begin() + row * stride);
  }

  const jagged::RegroupPlan plan({{{"a", "b"}, {width, width + 1}}}, {{"b", "a"}});
  const auto source = to_backend(exec, given);
  jagged::regroup<T>(exec, plan, {{source.data(), rows, cols}}, {{out.data(), rows, cols, stride}});
  CHECK((to_vector(exec, out) == expected));
}

}  // namespace copy_test
