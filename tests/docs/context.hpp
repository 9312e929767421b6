// The names that the manual's snippets use without declaring them.
#pragma once

#include <iostream>
#include <ranges>
#include <string>
#include <vector>

#include <jagged/jagged.hpp>
#ifdef __CUDACC__
#include <jagged/gpu.cuh>
#endif

namespace docs {

/// Those of the README.
struct Context {
  using Batch = jagged::KeyedJaggedTensor<std::int64_t>;

  jagged::cpu::Executor exec;
  Batch batch = Batch::from_lengths({"user", "item"}, {7, 8, 9, 3, 4, 4}, {2, 0, 1, 1, 1, 1});
  Batch next_batch = Batch::from_lengths({"user", "item"}, {1, 2}, {1, 1});
  std::vector<jagged::TableConfig> configs{{"users", 1000, 16, {"user"}},
                                           {"items", 5000, 32, {"item"}}};
  jagged::EmbeddingBagCollection<float> tables{exec, configs};
  jagged::Optimizer<jagged::Adagrad> optimizer{exec, tables, {}};
  jagged::Matrix<float> grad{exec, 3, 48};
#ifdef __CUDACC__
  cudaStream_t stream = nullptr;
  Context() { cudaStreamCreate(&stream); }
#endif
};

inline std::string joined(const auto& items, const auto& text_of) {
  std::string all;
  for (const auto& item : items) all += (all.empty() ? "" : ", ") + text_of(item);
  return all;
}

/// A result as the manual's tables write it.
template <class T>
std::string text(const T& result) {
  const auto list = [](const auto& items) {
    return "[" + joined(items, [](const auto& item) { return text(item); }) + "]";
  };
  if constexpr (std::is_floating_point_v<T>) {
    return jagged::detail::message(result);
  } else if constexpr (std::is_integral_v<T>) {
    return std::to_string(result);
  } else if constexpr (requires { result.keys(); }) {
    const auto entry = [&](jagged::Index key) {
      return result.keys()[key] + ": " + text(result.at(key));
    };
    return "{" + joined(std::views::iota(jagged::Index{0}, result.keys().size()), entry) + "}";
  } else if constexpr (requires { result.cols(); }) {
    const jagged::MatrixView<const typename T::value_type> rows(result);
    const auto row = [&](jagged::Index r) { return list(rows.row(r)); };
    return "[" + joined(std::views::iota(jagged::Index{0}, rows.rows()), row) + "]";
  } else if constexpr (std::ranges::range<T>) {
    return list(result);
  } else {
    const auto& [first, second] = result;
    return "{" + text(first) + ", " + text(second) + "}";
  }
}

void show(const auto& result) { std::cout << text(result) << '\n'; }

template <class Snippet>
int run() try {
  Snippet().run();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return std::string(error.what()).find("NVIDIA driver") != std::string::npos ? 77 : 1;
}

}  // namespace docs
