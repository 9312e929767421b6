// What the parts of this program share.
#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <vector>

#include <jagged/jagged.hpp>

#define EXPECT(...) compat::expect((__VA_ARGS__), #__VA_ARGS__, __FILE__, __LINE__)
#define EXPECT_THROW(Error, ...) EXPECT(compat::throws<Error>([&] { (void)(__VA_ARGS__); }))

namespace compat {

using namespace jagged;
using Batch = KeyedJaggedTensor<std::int64_t>;
using Tables = EmbeddingBagCollection<float>;

inline void expect(bool holds, const char* text, const char* file, int line) {
  if (holds) return;
  std::fprintf(stderr, "%s:%d: not so: %s\n", file, line, text);
  std::exit(1);
}

template <class Error, class Action>
bool throws(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what()[0] != '\0';
  }
  return false;
}

/// Whether a list, or a matrix row after row, has these elements.
template <class Array>
bool is(const Array& array, std::initializer_list<double> expected) {
  std::vector<double> all;
  if constexpr (requires { array.cols(); }) {
    for (Index r = 0; r < array.rows(); ++r) {
      for (Index c = 0; c < array.cols(); ++c) all.push_back(static_cast<float>(array(r, c)));
    }
  } else {
    for (const auto element : array) all.push_back(static_cast<float>(element));
  }
  return std::equal(all.begin(), all.end(), expected.begin(), expected.end());
}

inline Matrix<float> matrix(Index rows, Index cols, List<float> elements) {
  return {Buffer<float>(elements), rows, cols};
}

/// user = [2, 0], [];  item = [1], [1]
inline Batch sample() { return Batch::from_lengths({"user", "item"}, {2, 0, 1, 1}, {2, 0, 1, 1}); }

inline std::vector<TableConfig> configs() {
  return {
      {.name = "users", .rows = 3, .dim = 2, .features = {"user"}, .pooling = Pooling::mean},
      {.name = "item", .rows = 2, .dim = 2, .init_bound = 0.0f, .placement = Placement::device}};
}

inline Tables make_tables(const cpu::Executor& exec) {
  Tables tables(exec, configs(), CollectionOptions{.seed = 1, .bad_ids = BadIds::error});
  copy(exec, matrix(3, 2, {1, 2, 3, 4, 5, 6}), tables.weights("users"));
  copy(exec, matrix(2, 2, {7, 8, 9, 10}), tables.weights("item"));
  return tables;
}

template <class Matrix>
bool is_sample_output(const Matrix& pooled) {
  return is(pooled, {3, 4, 9, 10, 0, 0, 9, 10});
}

/// The parts in files of their own, which each get main.cpp's tables.
inline std::vector<void (*)(const Tables&)>& other_parts() {
  static std::vector<void (*)(const Tables&)> parts;
  return parts;
}

}  // namespace compat
