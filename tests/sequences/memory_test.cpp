// The calls of sequence models when memory runs out.
#include <jagged/sequences.hpp>

#include "support/fail_each_allocation.hpp"

namespace sequences_memory_test {

using namespace jagged;

/// What a call has given, if it came to its end.
struct Outcome {
  std::vector<float> everything() const { return numbers; }
  void keep(const auto& list) { numbers = std::vector<float>(list.begin(), list.end()); }

  cpu::Executor exec;
  std::vector<float> numbers;
};

TEST_CASE("a failed allocation in a join, a cut, attention or a search leaks nothing") {
  const auto fail_each = test::fail_each_allocation<Outcome>;
  const auto a = JaggedTensor<float>::from_lengths({3, 1, 2, 4}, {3, 0, 1});
  const auto times = JaggedTensor<Index>::from_lengths({3, 1, 2, 0}, {3, 0, 1});
  const Matrix<float> rows(Buffer<float>({1, 3, 2, 4}), 4, 1);
  const std::vector<Index> outer{0, 2, 3};
  fail_each([&](Outcome& o) { o.keep(concat_bags(o.exec, {a, a}).values()); });
  fail_each([&](Outcome& o) {
    o.keep(deinterleave_bags(o.exec, interleave_bags(o.exec, {a, a}), 1, 2).values());
  });
  fail_each([&](Outcome& o) { o.keep(split_bags(o.exec, a, {1, 0, 1}).tail.values()); });
  fail_each([&](Outcome& o) { o.keep(last_in_bags(o.exec, a, 2).values()); });
  fail_each([&](Outcome& o) { o.keep(repeat_in_bags(o.exec, a, outer).values()); });
  fail_each([&](Outcome& o) { o.keep(time_buckets(o.exec, times, {5, 5, 5}, {3}).values()); });
  fail_each(
      [&](Outcome& o) { o.keep(select_outer_bags(o.exec, outer, a, {1, 0}).inner.values()); });
  fail_each([&](Outcome& o) { o.keep(top_k(o.exec, a, 2).values.values()); });
  fail_each([&](Outcome& o) { o.keep(attention(o.exec, a, a, a, {}, {1, 0, 0}).values()); });
  fail_each([&](Outcome& o) { o.keep(attention_backward(o.exec, a, a, a, rows).keys.flat()); });
  fail_each([&](Outcome& o) {
    o.keep(search(o.exec, rows, rows.view().block(0, 0, 3, 1), 2, times).values());
  });
}

}  // namespace sequences_memory_test
