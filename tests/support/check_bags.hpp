// Every operation on bags, against plain loops over nested vectors.
#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/backend.hpp"
#include "support/expect.hpp"
#include "support/reference.hpp"

namespace test {

using V = std::vector<Index>;

/// Bags of rows of small integers, so that results are exact, with spare room on both sides.
template <class T, class Offset = Index>
class BagChecks {
  using Bags = Rows<double>;  // each bag's rows, one after the other
  using Flat = std::vector<double>;
  using Tensor = jagged::JaggedTensor<T, Space, Offset>;

 public:
  BagChecks(const Exec& exec, const V& lengths, Index width, bool weighted, Index seed)
      : exec_(exec),
        lengths_(lengths),
        width_(width),
        count_(std::ssize(lengths)),
        weighted_(weighted),
        random_(seed),
        spare_(seed % 3),
        bags_(random_bags(width)),
        weights_(random_bags(1)),
        tensor_(make_tensor()) {}

  void all() {
    structure();
    selections();
    reductions();
    padding();
    elementwise();
    if constexpr (jagged::Real<T>) {
      softmax();
      products();
    }
  }

  void structure() {
    jagged::validate(exec_, tensor_);
    EXPECT_EQUAL(flat(jagged::lengths(exec_, tensor_)), Flat(lengths_.begin(), lengths_.end()));
    EXPECT_EQUAL(jagged::longest_bag(exec_, tensor_),
                 (count_ ? *std::max_element(lengths_.begin(), lengths_.end()) : 0));

    Flat sums{0}, places(spare_, -1);
    for (const Index length : lengths_) {
      sums.push_back(sums.back() + static_cast<double>(length));
      for (Index i = 0; i < length; ++i) places.push_back(static_cast<double>(i));
    }
    places.resize(tensor_.capacity(), -1);
    const auto in = to_backend(exec_, std::vector<Offset>(lengths_.begin(), lengths_.end()));
    EXPECT_EQUAL(flat(jagged::lengths_to_offsets<Offset>(exec_, in)), sums);
    auto out = to_backend(exec_, std::vector<Offset>(count_, -1));
    jagged::exclusive_cumsum(exec_, in, out);
    EXPECT_EQUAL(flat(out), Flat(sums.begin(), sums.end() - 1));
    jagged::inclusive_cumsum(exec_, in, out);
    EXPECT_EQUAL(flat(out), Flat(sums.begin() + 1, sums.end()));
    auto positions = to_backend(exec_, V(places.size(), -1));
    jagged::positions_in_bags(exec_, tensor_.offsets(), positions);
    EXPECT_EQUAL(flat(positions), places);
  }

  void selections() {
    V picks, starts;
    for (Index i = count_ ? random_.below(count_ + 3) : 0; i > 0; --i)
      picks.push_back(random_.below(count_));
    const auto indices = to_backend(exec_, picks);
    Rows<Index> sources;  // positions in the values
    for (const Index bag : picks) sources.push_back(range(first_of(bag), lengths_[bag]));
    check_gather(jagged::select_bags(exec_, tensor_, indices), sources,
                 [&](const auto& grad, auto& out) {
                   jagged::select_bags_backward(exec_, tensor_, indices, grad, out);
                 });
    const auto expanded =
        jagged::expand_permutation(exec_, tensor_.offsets(), indices).to_host(exec_);
    EXPECT_EQUAL(V(expanded.values().begin(), expanded.values().end()),
                 reference::flatten(sources));

    const Index limit = random_.below(4);
    Rows<Index> slices, heads, kept;
    std::vector<std::uint8_t> mask(tensor_.capacity(), 1);
    for (Index bag = 0; bag < count_; ++bag) {
      const Index start = starts.emplace_back(random_.between(0, lengths_[bag]));
      slices.push_back(range(first_of(bag) + start, std::min(limit, lengths_[bag] - start)));
      heads.push_back(range(first_of(bag), std::min(limit, lengths_[bag])));
      kept.emplace_back();
      for (const Index i : range(first_of(bag), lengths_[bag])) {
        mask[i] = static_cast<std::uint8_t>(random_.below(2) * 7);
        if (mask[i] != 0) kept.back().push_back(i);
      }
    }
    const auto from = to_backend(exec_, starts);
    check_gather(jagged::slice_bags(exec_, tensor_, from, limit), slices,
                 [&](const auto& grad, auto& out) {
                   jagged::slice_bags_backward(exec_, tensor_, from, limit, grad, out);
                 });
    check_values(jagged::truncate_bags(exec_, tensor_, limit, jagged::Capacity{tensor_.capacity()}),
                 heads);
    check_values(jagged::select_values(exec_, tensor_, to_backend(exec_, mask)), kept);
  }

  void reductions() {
    using enum jagged::Reduction;
    for (const jagged::Reduction op : {sum, mean, max, min}) {
      const Flat grad = numbers(count_ * width_);
      Flat expected;
      Bags spread = bags_;
      for (Index bag = 0; bag < count_; ++bag) {
        const Index n = lengths_[bag];
        for (Index c = 0; c < width_; ++c) {
          double total = 0;
          Index best = 0;
          for (Index i = 0; i < n; ++i) {
            total += at(bag, i, c);
            if (op == max ? at(bag, i, c) > at(bag, best, c) : at(bag, i, c) < at(bag, best, c))
              best = i;
          }
          expected.push_back(n == 0       ? 0
                             : op == sum  ? total
                             : op == mean ? divided(total, n)
                                          : at(bag, best, c));
          for (Index i = 0; i < n; ++i) {
            const double g = grad[bag * width_ + c];
            spread[bag][i * width_ + c] = op == mean               ? divided(g, n)
                                          : op == sum || i == best ? g
                                                                   : 0;
          }
        }
      }
      EXPECT_EQUAL(flat(jagged::segment_reduce(exec_, tensor_, op)), rounded(expected));
      if constexpr (jagged::Real<T>) {
        auto out = blank(width_);
        jagged::segment_reduce_backward(exec_, tensor_, op, matrix(grad, count_, width_), out);
        EXPECT_EQUAL(flat(out), parallel(spread, width_));
      }
    }
  }

  void padding() {
    for (const Index length : {Index{0}, random_.between(1, 3), Index{count_ > 100 ? 301 : 9}}) {
      const auto dense = jagged::to_padded(exec_, tensor_, length, T(-9));
      EXPECT_EQUAL(dense.rows(), count_);
      EXPECT_EQUAL(flat(dense), padded(bags_, length, -9));
      auto out = blank(width_);
      jagged::from_padded(exec_, dense, tensor_.offsets(), out);
      const Bags cut = map([&](Index b, Index i) { return i < length * width_ ? bags_[b][i] : 0; });
      EXPECT_EQUAL(flat(out), parallel(cut, width_));
      EXPECT_EQUAL(flat(jagged::from_padded(exec_, dense, tensor_.offsets(), width_).value_rows()),
                   cut_to(parallel(cut, width_, 0), (tensor_.capacity() - spare_) * width_));
    }
  }

  void elementwise() {
    const Index length = random_.below(4), cols = length * width_;
    const Flat y = numbers(count_ * cols);
    const auto dense = matrix(y, count_, cols);
    const auto y_at = [&](Index b, Index i) { return i < cols ? y[b * cols + i] : 0; };
    EXPECT_EQUAL(
        flat(jagged::add_dense(exec_, tensor_, dense).value_rows()),
        parallel(map([&](Index b, Index i) { return bags_[b][i] + y_at(b, i); }), width_, 0));
    EXPECT_EQUAL(
        flat(jagged::multiply_dense(exec_, tensor_, dense).value_rows()),
        parallel(map([&](Index b, Index i) { return bags_[b][i] * y_at(b, i); }), width_, 0));
    Flat sums = padded(bags_, length, 0);
    for (std::size_t i = 0; i < y.size(); ++i) sums[i] += y[i];
    EXPECT_EQUAL(flat(jagged::add_to_padded(exec_, tensor_, dense)), sums);

    if constexpr (jagged::Real<T>) {
      const Bags grad = random_bags(width_);
      auto grad_values = blank(width_);
      auto grad_dense = matrix(Flat(y.size(), junk), count_, cols);
      jagged::multiply_dense_backward(exec_, tensor_, dense, rows_of(grad, width_), grad_values,
                                      grad_dense);
      EXPECT_EQUAL(
          flat(grad_values),
          parallel(map([&](Index b, Index i) { return grad[b][i] * y_at(b, i); }), width_));
      EXPECT_EQUAL(
          flat(grad_dense),
          padded(map([&](Index b, Index i) { return grad[b][i] * bags_[b][i]; }), length, 0));
    }
  }

  void softmax() {
    const Index limit = random_.below(2) ? random_.below(3) : INT64_MAX;
    const Bags grad = random_bags(width_);
    Bags expected = bags_, expected_grad = bags_;
    for (Index b = 0; b < count_; ++b) {
      for (Index c = 0; c < width_; ++c) {
        const Index n = std::min(limit, lengths_[b]);
        double total = 0, dot = 0;
        for (Index i = 0; i < n; ++i) total += std::exp(at(b, i, c));
        for (Index i = 0; i < n; ++i)
          dot += std::exp(at(b, i, c)) / total * grad[b][i * width_ + c];
        for (Index i = 0; i < lengths_[b]; ++i) {
          const double y = expected[b][i * width_ + c] = i < n ? std::exp(at(b, i, c)) / total : 0;
          expected_grad[b][i * width_ + c] = y * (grad[b][i * width_ + c] - dot);
        }
      }
    }
    const auto result = jagged::softmax(exec_, tensor_, limit);
    expect_close(flat(result.value_rows()), parallel(expected, width_, 0));
    auto out = blank(width_);
    jagged::softmax_backward(exec_, result, rows_of(grad, width_), out, limit);
    expect_close(flat(out), parallel(expected_grad, width_));
  }

  void products() {
    const Index m = width_, n = width_ > 4 ? 21 : random_.below(3);
    const Index limit = random_.below(2) ? random_.below(3) : INT64_MAX;
    const Flat w = numbers(count_ * m * n);
    const Bags y = random_bags(n);
    Bags x_w(count_), y_wt(count_);
    Flat xt_y(w.size());
    for (Index b = 0; b < count_; ++b) {
      x_w[b].resize(lengths_[b] * n);
      y_wt[b].resize(lengths_[b] * m);
      for (Index r = 0; r < std::min(limit, lengths_[b]); ++r) {
        for (Index i = 0; i < m * n; ++i) {
          x_w[b][r * n + i % n] += at(b, r, i / n) * w[b * m * n + i];
          y_wt[b][r * m + i / n] += y[b][r * n + i % n] * w[b * m * n + i];
          xt_y[b * m * n + i] += at(b, r, i / n) * y[b][r * n + i % n];
        }
      }
    }
    const auto dense = matrix(w, count_, m * n), other = rows_of(y, n);
    EXPECT_EQUAL(flat(jagged::jagged_dense_bmm(exec_, tensor_, dense, n, limit).value_rows()),
                 parallel(x_w, n, 0));
    EXPECT_EQUAL(flat(jagged::jagged_jagged_bmm(exec_, tensor_, other, limit)), rounded(xt_y));

    // With `other` and `dense` as the gradients, the two backwards are made of the same products.
    auto grad_x = blank(m), grad_y = blank(n),
         grad_dense = matrix(Flat(w.size(), junk), count_, m * n);
    jagged::jagged_dense_bmm_backward(exec_, tensor_, dense, other, grad_x, grad_dense, limit);
    EXPECT_EQUAL(flat(grad_x), parallel(y_wt, m));
    EXPECT_EQUAL(flat(grad_dense), rounded(xt_y));
    grad_x = blank(m);
    jagged::jagged_jagged_bmm_backward(exec_, tensor_, other, dense, grad_x, grad_y, limit);
    EXPECT_EQUAL(flat(grad_x), parallel(y_wt, m));
    EXPECT_EQUAL(flat(grad_y), parallel(x_w, n));
  }

 private:
  static constexpr double junk = 96;  // in spare room, which nothing may read or write

  static V range(Index first, Index count) {
    V items(count);
    std::iota(items.begin(), items.end(), first);
    return items;
  }

  using A = std::conditional_t<std::integral<T>, __int128_t, jagged::detail::Accumulator<T>>;

  static T narrow(double x) { return static_cast<T>(static_cast<A>(x)); }

  static double divided(double x, Index n) {
    const A quotient = static_cast<A>(x) / static_cast<A>(n);
    return static_cast<double>(quotient);
  }

  static Flat rounded(Flat items) {
    for (double& x : items) x = static_cast<double>(narrow(x));
    return items;
  }

  static Flat cut_to(Flat items, Index size) {
    items.resize(size);
    return items;
  }

  static void expect_close(const Flat& actual, const Flat& expected) {
    const double tolerance = sizeof(T) == 2 ? 0.03 : 1e-5;
    const auto close = [&](double x, double y) {
      return std::abs(x - y) <= tolerance * (0.5 + std::abs(y));
    };
    if (std::equal(actual.begin(), actual.end(), expected.begin(), expected.end(), close)) return;
    CAPTURE(actual, expected);
    FAIL("they differ by more than " << tolerance);
  }

  Flat numbers(Index count) {
    Flat items(count);
    for (double& x : items) x = static_cast<double>(random_.between(-3, 3));
    return items;
  }

  Bags random_bags(Index width) {
    Bags bags;
    for (const Index length : lengths_) bags.push_back(numbers(length * width));
    return bags;
  }

  double at(Index bag, Index row, Index col) const { return bags_[bag][row * width_ + col]; }
  Index first_of(Index bag) const { return offsets_[bag]; }

  template <class F>
  Bags map(const F& f) const {
    Bags bags = bags_;
    for (Index b = 0; b < count_; ++b) {
      for (Index i = 0; i < std::ssize(bags[b]); ++i) bags[b][i] = f(b, i);
    }
    return bags;
  }

  /// Laid out like the tensor's values.
  Flat parallel(const Bags& bags, Index width, double spare = junk) const {
    Flat all(spare_ * width, spare);
    for (const Flat& bag : bags) all.insert(all.end(), bag.begin(), bag.end());
    all.resize(all.size() + spare_ * width, spare);
    return rounded(all);
  }

  Flat padded(const Bags& bags, Index length, double padding) const {
    Flat all;
    for (Flat bag : bags) {
      bag.resize(length * width_, padding);
      all.insert(all.end(), bag.begin(), bag.end());
    }
    return all;
  }

  jagged::Matrix<T, Space> matrix(const Flat& items, Index rows, Index cols) const {
    std::vector<T> narrowed;
    for (const double x : items) narrowed.push_back(narrow(x));
    return {to_backend(exec_, narrowed), rows, cols};
  }

  jagged::Matrix<T, Space> rows_of(const Bags& bags, Index width) const {
    return matrix(parallel(bags, width), offsets_.back() + spare_, width);
  }

  jagged::Matrix<T, Space> blank(Index width) const {
    return matrix(Flat(tensor_.capacity() * width, junk), tensor_.capacity(), width);
  }

  template <class Array>
  Flat flat(const Array& array) const {
    const auto view = jagged::detail::as_matrix(array);
    const auto items = to_vector(exec_, jagged::Span<const jagged::detail::ValueOf<Array>, Space>(
                                            view.data(), view.rows() * view.cols()));
    Flat wide;
    for (const auto x : items) wide.push_back(static_cast<double>(x));
    return wide;
  }

  Tensor make_tensor() {
    offsets_ = {static_cast<Offset>(spare_)};
    for (const Index length : lengths_)
      offsets_.push_back(static_cast<Offset>(offsets_.back() + length));
    const Flat weights = parallel(weights_, 1);
    return {rows_of(bags_, width_), to_backend(exec_, offsets_),
            weighted_ ? typename Tensor::WeightBuffer(
                            to_backend(exec_, std::vector<float>(weights.begin(), weights.end())))
                      : std::nullopt};
  }

  /// Checks that `result` holds the values at those positions.
  void check_values(const Tensor& result, const Rows<Index>& sources) const {
    const auto host = result.to_host(exec_);
    const Flat values = parallel(bags_, width_), weights = parallel(weights_, 1);
    EXPECT_EQUAL(host.size(), std::ssize(sources));
    EXPECT_EQUAL(host.is_weighted(), weighted_);
    EXPECT_EQUAL(host.offsets()[0], 0);
    for (Index bag = 0; bag < host.size(); ++bag) {
      EXPECT_EQUAL(host.extent(bag).size(), std::ssize(sources[bag]));
      Index to = host.extent(bag).first;
      for (const Index from : sources[bag]) {
        for (Index c = 0; c < width_; ++c) {
          EXPECT_EQUAL(static_cast<double>(host.value_rows()(to, c)), values[from * width_ + c]);
        }
        if (weighted_) EXPECT_EQUAL(host.weights()[to], weights[from]);
        ++to;
      }
    }
  }

  template <class Backward>
  void check_gather(const Tensor& result, const Rows<Index>& sources, const Backward& backward) {
    check_values(result, sources);
    if constexpr (jagged::Real<T>) {
      const V from = reference::flatten(sources);
      const Index rows = std::ssize(from) + spare_;
      const Flat grad = numbers(rows * width_);
      Flat expected(tensor_.capacity() * width_);
      for (Index i = 0; i < std::ssize(from) * width_; ++i)
        expected[from[i / width_] * width_ + i % width_] += grad[i];
      std::fill_n(expected.begin(), spare_ * width_, junk);
      std::fill_n(expected.rbegin(), spare_ * width_, junk);
      auto out = blank(width_);
      backward(matrix(grad, rows, width_), out);
      EXPECT_EQUAL(flat(out), rounded(expected));
    }
  }

  const Exec& exec_;
  V lengths_;
  Index width_;
  Index count_;
  bool weighted_;
  reference::Random random_;
  Index spare_;
  Bags bags_;
  Bags weights_;
  std::vector<Offset> offsets_;
  Tensor tensor_;
};

}  // namespace test
