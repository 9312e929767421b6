#include <bit>
#include <cmath>

#include "support/backend.hpp"

namespace half_test {

using namespace jagged;

template <class From, class To>
struct Convert {
  const From* from;
  To* to;
  JAGGED_HOST_DEVICE void operator()(Index i) const { to[i] = from[i]; }
};

template <class To, class From>
std::vector<To> convert(const test::Exec& exec, const std::vector<From>& items) {
  const auto from = test::to_backend(exec, items);
  Buffer<To, test::Space> to(exec, from.size());
  for_each_index(exec, from.size(), Convert<From, To>{from.data(), to.data()});
  return test::to_vector(exec, to);
}

template <class T>
constexpr int mantissa_bits = std::same_as<T, Half> ? 10 : 7;

template <class T>
constexpr int infinity_bits = 0x7fff >> mantissa_bits<T> << mantissa_bits<T>;

/// The value of non-negative bits by the definition, with the infinity read as one more number.
template <class T>
double defined_value(int bits) {
  constexpr int m = mantissa_bits<T>, bias = (1 << (14 - m)) - 1;
  const int exponent = bits >> m, mantissa = bits & ((1 << m) - 1);
  return std::ldexp(exponent == 0 ? mantissa : mantissa + (1 << m),
                    std::max(exponent, 1) - bias - m);
}

TEMPLATE_TEST_CASE("every 16-bit pattern converts to its value", "", Half, BFloat16) {
  std::vector<TestType> all(0x10000);
  for (int bits = 0; bits < 0x10000; ++bits) all[bits].bits = static_cast<std::uint16_t>(bits);
  const auto values = convert<float>(test::make_executor(), all);

  Index wrong = 0;
  for (int bits = 0; bits < 0x10000; ++bits) {
    const int magnitude = bits & 0x7fff;
    const float value = values[bits];
    if (magnitude > infinity_bits<TestType>) {
      wrong += !std::isnan(value);
      continue;
    }
    wrong += std::signbit(value) != (bits >= 0x8000);
    wrong += magnitude == infinity_bits<TestType>
                 ? !std::isinf(value)
                 : std::abs(value) != defined_value<TestType>(magnitude);
  }
  CHECK(wrong == 0);
}

TEMPLATE_TEST_CASE("floats round to nearest, ties to even", "", Half, BFloat16) {
  std::vector<float> floats;
  std::vector<int> expected;
  for (int low = 0; low < infinity_bits<TestType>; ++low) {
    const auto tie =
        static_cast<float>((defined_value<TestType>(low) + defined_value<TestType>(low + 1)) / 2);
    floats.insert(floats.end(),
                  {std::nextafter(tie, 0.0f), tie, std::nextafter(tie, INFINITY), -tie});
    expected.insert(expected.end(), {low, low + low % 2, low + 1, 0x8000 + low + low % 2});
  }
  floats.insert(floats.end(), {INFINITY, 3.4e38f});
  expected.insert(expected.end(), 2, infinity_bits<TestType>);

  const auto exec = test::make_executor();
  std::vector<int> actual;
  for (const TestType x : convert<TestType>(exec, floats)) actual.push_back(x.bits);
  CHECK((actual == expected));

  const std::vector nans{std::bit_cast<float>(0x7f800001), std::bit_cast<float>(0xffffffff)};
  for (const TestType x : convert<TestType>(exec, nans)) CHECK(std::isnan(float{x}));
}

}  // namespace half_test
