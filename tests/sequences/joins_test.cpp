// Joins, cuts, annotations, two levels and top-k, against loops over nested vectors.
#include <numeric>

#include <jagged/sequences.hpp>

#include "support/nested_bags.hpp"

namespace joins_test {

using namespace jagged;
using test::Exec, test::Nested, test::nested_like, test::nested_of, test::Space, test::to_backend;
using V = std::vector<Index>;

template <class T, class Offset>
class Checks {
 public:
  Checks(const Exec& exec, const V& lengths, Index width, Index seed)
      : exec_(exec), lengths_(lengths), count_(std::ssize(lengths)), width_(width), seed_(seed) {}

  void all() { joins(), cuts(), annotations(), two_levels(), top(); }

 private:
  auto make(const Nested& bags, Index spare = 1) const {
    return test::tensor_of<T, Offset>(exec_, bags, width_, (seed_ + spare) % 3, seed_ % 2 == 1);
  }

  V some_of_each() {
    V counts;
    for (const Index length : lengths_) counts.push_back(random_.between(0, length));
    return counts;
  }

  void joins() {
    const Nested other = test::random_bags(some_of_each(), width_, random_),
                 twin = test::random_bags(lengths_, width_, random_);
    Nested joined = bags_, mixed(count_);
    for (Index b = 0; b < count_; ++b) {
      joined[b].insert(joined[b].end(), other[b].begin(), other[b].end());
      joined[b].insert(joined[b].end(), twin[b].begin(), twin[b].end());
      for (Index i = 0; i < lengths_[b]; ++i)
        mixed[b].insert(mixed[b].end(), {bags_[b][i], twin[b][i], bags_[b][i]});
    }
    const auto second = make(other, 2), third = make(twin, 0);
    const auto result = concat_bags(exec_, {tensor_, second, third.view()});
    EXPECT_EQUAL(result.is_weighted(), tensor_.is_weighted());
    EXPECT_EQUAL(nested_of(exec_, result), joined);
    const auto in_turn =
        interleave_bags(exec_, std::vector{tensor_.view(), third.view(), tensor_.view()},
                        Capacity{3 * tensor_.capacity() + 2});
    EXPECT_EQUAL(nested_of(exec_, in_turn), mixed);
    EXPECT_EQUAL(nested_of(exec_, deinterleave_bags(exec_, make(mixed), 1, 3)), twin);
  }

  void cuts() {
    const V cut = some_of_each();
    const From from = seed_ % 4 < 2 ? From::start : From::end;
    const Index most = random_.below(3);
    Nested heads, tails, newest, spread = bags_;
    for (Index b = 0; b < count_; ++b) {
      const auto at = bags_[b].begin() + (from == From::start ? cut[b] : lengths_[b] - cut[b]);
      heads.emplace_back(bags_[b].begin(), at), tails.emplace_back(at, bags_[b].end());
      newest.emplace_back(bags_[b].end() - std::min(most, lengths_[b]), bags_[b].end());
      for (Index i = 0; i < lengths_[b] - most; ++i) spread[b][i].assign(width_, 0);
    }
    const auto [head, tail] = split_bags(exec_, tensor_, to_backend(exec_, cut), from);
    EXPECT_EQUAL(nested_of(exec_, head), heads);
    EXPECT_EQUAL(nested_of(exec_, tail), tails);
    const auto last = last_in_bags(exec_, tensor_, most);
    EXPECT_EQUAL(nested_of(exec_, last), newest);
    auto out = test::spare_rows<T>(exec_, tensor_.capacity(), width_);
    last_in_bags_backward(exec_, tensor_, most, last.value_rows(), out);
    EXPECT_EQUAL(nested_like(exec_, out, tensor_), spread);
  }

  void annotations() {
    const Nested rows = test::random_bags({count_}, width_, random_);
    const V candidates = some_of_each();
    const PositionOptions options{seed_ % 3 == 0 ? From::start : From::end, 1 + random_.below(6),
                                  random_.below(3)};
    Nested repeated(count_), positions(count_);
    for (Index b = 0; b < count_; ++b) {
      repeated[b].assign(lengths_[b], rows[0][b]);
      const Index history = lengths_[b] - candidates[b];
      for (Index i = 0; i < lengths_[b]; ++i) {
        Index position = options.from == From::start ? history : options.context;
        if (i < history)
          position =
              options.from == From::start || i < options.context ? i : position + history - i;
        positions[b].push_back({static_cast<double>(std::min(position, options.limit - 1))});
      }
    }
    auto out = test::spare_rows<T>(exec_, tensor_.capacity(), width_);
    repeat_in_bags(exec_, tensor_, test::tensor_of<T>(exec_, rows, width_).value_rows(), out);
    EXPECT_EQUAL(nested_like(exec_, out, tensor_), repeated);
    auto ids = test::spare_rows<Offset>(exec_, tensor_.capacity(), 1);
    positions_in_bags(exec_, tensor_.offsets(), ids.flat(), options, to_backend(exec_, candidates));
    EXPECT_EQUAL(nested_like(exec_, ids, tensor_), positions);
  }

  void two_levels() {
    std::vector<Offset> outer{static_cast<Offset>(random_.between(0, std::min<Index>(count_, 1)))};
    for (Index n = random_.below(5); n > 0; --n)
      outer.push_back(static_cast<Offset>(random_.between(outer.back(), count_)));
    V picks, ends{0}, uses(count_);
    Nested inner, sums = bags_;
    for (Index n = outer.size() > 1 ? random_.below(5) : 0; n > 0; --n) {
      const Index pick = picks.emplace_back(random_.below(std::ssize(outer) - 1));
      for (Index b = outer[pick]; b < outer[pick + 1]; ++b) inner.push_back(bags_[b]), ++uses[b];
      ends.push_back(std::ssize(inner));
    }
    const auto levels = to_backend(exec_, outer);
    const auto indices = to_backend(exec_, picks);
    validate(exec_, levels, tensor_);
    const Capacity room = seed_ % 3 == 0 ? Capacity{std::ssize(inner) + 2} : Capacity{};
    inner.resize(room.values.value_or(std::ssize(inner)));
    const auto chosen = select_outer_bags(exec_, levels, tensor_, indices, room);
    const auto found = test::to_vector(exec_, chosen.outer);
    EXPECT_EQUAL(V(found.begin(), found.end()), ends);
    EXPECT_EQUAL(nested_of(exec_, chosen.inner), inner);

    for (Index b = 0; b < count_; ++b) {
      for (auto& row : sums[b])
        std::ranges::for_each(row, [&](double& x) { x *= static_cast<double>(uses[b]); });
    }
    auto out = test::spare_rows<T>(exec_, tensor_.capacity(), width_);
    select_outer_bags_backward(exec_, levels, tensor_, indices, chosen.inner.value_rows(), out);
    EXPECT_EQUAL(nested_like(exec_, out, tensor_), sums);
  }

  void top() {
    if (width_ != 1) return;
    const Index k = random_.below(count_ > 4 ? 40 : 4);
    Nested best(count_), spread = bags_;
    V places;
    for (Index b = 0; b < count_; ++b) {
      V order(lengths_[b]);
      std::iota(order.begin(), order.end(), 0);
      std::ranges::stable_sort(order, std::greater(), [&](Index i) { return bags_[b][i][0]; });
      for (Index i = 0; i < lengths_[b]; ++i) {
        if (i < k) places.push_back(order[i]), best[b].push_back(bags_[b][order[i]]);
        if (i >= k) spread[b][order[i]] = {0};
      }
    }
    const auto result = top_k(exec_, tensor_, k);
    EXPECT_EQUAL(nested_of(exec_, result.values), best);
    EXPECT_EQUAL(test::to_vector(exec_, result.positions), places);
    auto out = test::spare_rows<T>(exec_, tensor_.capacity(), 1);
    top_k_backward(exec_, tensor_, result.values, result.positions, result.values.values(), out);
    EXPECT_EQUAL(nested_like(exec_, out, tensor_), spread);
  }

  const Exec& exec_;
  V lengths_;
  Index count_, width_, seed_;
  reference::Random random_{seed_};
  Nested bags_ = test::random_bags(lengths_, width_, random_);
  JaggedTensor<T, Space, Offset> tensor_ = make(bags_);
};

TEST_CASE("every small shape is joined, cut, annotated and ranked") {
  const Exec exec = test::make_executor();
  Index seed = 0;
  for (Index bags = 0; bags <= 4; ++bags) {
    reference::each_list(bags, [&](const V& lengths) {
      CAPTURE(lengths, seed);
      for (const Index width : {1, 2}) Checks<float, Index>(exec, lengths, width, seed++ / 2).all();
    });
  }
  Checks<float, Index>(exec, {2, 0, 1}, 0, 1).all();
}

TEST_CASE("many skewed bags are too") {
  const Exec exec = test::each_thread_count();
  reference::Random random(1);
  V lengths(150);
  for (Index& length : lengths) length = random.below(random.below(30) == 0 ? 900 : 9);
  Checks<float, Index>(exec, lengths, 24, 0).all();
  Checks<Half, std::int32_t>(exec, lengths, 1, 1).all();
  Checks<Half, std::int32_t>(exec, lengths, 3, 2).all();
}

template <class T = Index>
JaggedTensor<T, Space> bags_of(const Exec& exec, const test::Rows<T>& bags) {
  return JaggedTensor<T>::from_lengths(reference::flatten(bags), reference::lengths(bags)).to(exec);
}

template <class T>
test::Rows<T> rows_of(const Exec& exec, const JaggedView<T, Space>& bags) {
  const auto host = bags.to_host(exec);
  test::Rows<T> rows;
  for (Index b = 0; b < host.size(); ++b) rows.push_back(host[b].to_vector());
  return rows;
}

TEST_CASE("a dense part joins bags, into the caller's buffers, and is cut off again") {
  const Exec exec = test::make_executor();
  const auto history = bags_of(exec, {{1, 2}, {}, {3}});
  const auto context = to_backend(exec, V{7, 8, 9, 10, 11, 12});
  Buffer<Index, Space> values(exec, 10), offsets(exec, 4);
  const auto joined =
      concat_bags(exec, {DenseBags(exec, context, 2), history}, JaggedOut(values, offsets));
  CHECK(rows_of(exec, joined) == test::Rows<Index>{{7, 8, 1, 2}, {9, 10}, {11, 12, 3}});
  CHECK(rows_of(exec, split_bags(exec, joined, 2).tail) == rows_of(exec, history));
  CHECK(rows_of(exec, split_bags(exec, joined, {0, 2, 1}, From::end).head) ==
        test::Rows<Index>{{7, 8, 1, 2}, {}, {11, 12}});
}

TEST_CASE("time buckets tell seconds apart in 64 bits, and put the future in the first") {
  const Exec exec = test::make_executor();
  constexpr Index now = 1'800'000'001'000;
  const auto times =
      bags_of(exec, {{now + 1, now, now - 59, now - 60, now - 3600}, {}, {INT64_MIN, 5}});
  CHECK(rows_of(exec, time_buckets(exec, times, {now, 0, INT64_MAX}, {0, 60, 3600, INT64_MAX})) ==
        test::Rows<Index>{{0, 1, 1, 2, 3}, {}, {4, 3}});
  CHECK(rows_of(exec, time_buckets(exec, times, {0, 0, 9}, {})) ==
        test::Rows<Index>{{0, 0, 0, 0, 0}, {}, {0, 0}});
  CHECK_KERNEL_ERROR(exec, ValueError, time_buckets(exec, times, {0, 0, 0}, {1, 9, 4}),
                     "fall from 9 to 4 at entry 2");
  CHECK_ERROR(ShapeError, time_buckets(exec, times, {0}, {1}), "1 reference times for 3 bags");
}

TEST_CASE("top_k puts NaN last, ties both zeros, and tells 64-bit values apart") {
  const Exec exec = test::make_executor();
  const auto places = [&](const auto& bags) {
    return test::to_vector(exec, top_k(exec, bags, 5).positions);
  };
  CHECK(places(bags_of<float>(exec, {{NAN, -0.0f, -INFINITY, 0, INFINITY, -NAN}})) ==
        V{4, 1, 3, 2, 0});
  CHECK(places(bags_of<double>(exec, {{1, NAN, 1 + 1e-15}, {-2, -1}})) == V{2, 0, 1, 1, 0});
  CHECK(places(bags_of(exec, {{INT64_MIN, INT64_MAX - 1, INT64_MAX, -1}})) == V{2, 1, 3, 0});
}

TEST_CASE("parts that do not fit, and cuts beyond a bag, name the part or the bag") {
  const Exec exec = test::make_executor();
  const auto three = bags_of(exec, {{1, 2}, {}, {3}}), two = bags_of(exec, {{1}, {2}}),
             other = bags_of(exec, {{1, 2}, {5}, {3}});
  CHECK_ERROR(ShapeError, concat_bags(exec, {three, three, two}),
              "part 2 has 2 bags, but part 0 has 3");
  CHECK_ERROR(ShapeError, concat_bags(exec, std::vector<JaggedView<Index, Space>>()), "no parts");
  CHECK_ERROR(ShapeError, DenseBags(exec, three.values(), 2), "3 rows do not make bags of 2");
  CHECK_KERNEL_ERROR(exec, CapacityError, concat_bags(exec, {three, other}, Capacity{6}),
                     "room for 7");
  CHECK_KERNEL_ERROR(exec, OffsetError, interleave_bags(exec, {three, other}),
                     "bag 1 has 1 values in part 1, but 0 in part 0");
  CHECK_KERNEL_ERROR(exec, OffsetError, deinterleave_bags(exec, three, 0, 2), "bag 2 has 1 values");
  CHECK_ERROR(IndexError, deinterleave_bags(exec, three, 2, 2), "no part 2 of 2");
  CHECK_KERNEL_ERROR(exec, IndexError, split_bags(exec, three, 1),
                     "bag 1 has 0 values, so 1 cannot");
  CHECK_KERNEL_ERROR(exec, IndexError, split_bags(exec, three, {0, 0, -1}), "bag 2");
  CHECK_ERROR(ShapeError, split_bags(exec, three, {1, 1}), "2 lengths for 3 bags");
  CHECK_ERROR(ShapeError, last_in_bags(exec, three, -1), "max_length");
  CHECK_ERROR(ShapeError, repeat_in_bags(exec, three, two.values()), "2 rows for 3 bags");
  Buffer<Index, Space> out(exec, 3);
  CHECK_KERNEL_ERROR(exec, IndexError, positions_in_bags(exec, three.offsets(), out, {}, {0, 0, 2}),
                     "bag 2 has 1 values, so it cannot have 2 candidates");
  const auto outer = to_backend(exec, V{0, 3, 2});
  CHECK_KERNEL_ERROR(exec, OffsetError, validate(exec, outer, three),
                     "outer bag 1 runs from 3 to 2");
  CHECK_ERROR(ShapeError, top_k(exec, three, -1), "top_k: k");
}

TEST_CASE("unique takes raw ids, and passes over skipped ones") {
  const Exec exec = test::make_executor();
  const auto batch = KeyedJaggedTensor<Index>::from_lengths(
                         {"a", "b", "c"}, {9, INT64_MIN, -4, 2, 7, 0, 2, 9, INT64_MAX}, {3, 4, 2})
                         .to(exec);
  Buffer<Index, Space> inverse(exec, 9);
  CHECK(rows_of(exec,
                unique(exec, batch, {0, 1, 0}, {raw_ids, 3}, inverse, Capacity{}, BadIds::skip)) ==
        test::Rows<Index>{{INT64_MIN, -4, 9, INT64_MAX}, {0, 2}});
  CHECK(test::to_vector(exec, inverse) == V{2, 0, 1, 5, -1, 4, 5, 2, 3});
#ifndef JAGGED_TEST_MINIMAL_BACKEND
  CHECK(exec.take_skipped_id_count() == 1);
#endif
}

}  // namespace joins_test
