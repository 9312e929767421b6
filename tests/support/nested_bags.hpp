// Bags as nested vectors, and the way to and from tensors with spare room on both sides.
#pragma once

#include "support/backend.hpp"
#include "support/expect.hpp"
#include "support/reference.hpp"

namespace test {

/// [bag][value][column]
using Nested = std::vector<Rows<double>>;

inline constexpr float spare_value = 96;

inline Nested random_bags(const std::vector<Index>& lengths, Index width,
                          reference::Random& random) {
  Nested bags;
  for (const Index length : lengths) {
    for (auto& row : bags.emplace_back(length, std::vector<double>(width))) {
      for (double& x : row) x = static_cast<double>(random.between(-16, 16)) / 8;
    }
  }
  return bags;
}

/// A value's weight is its first element plus 3.
template <class T = float, class Offset = Index>
jagged::JaggedTensor<T, Space, Offset> tensor_of(const Exec& exec, const Nested& bags, Index width,
                                                 Index spare = 0, bool weighted = false) {
  std::vector<T> values(spare * width, T(spare_value));
  std::vector<float> weights(spare);
  std::vector<Offset> offsets{static_cast<Offset>(spare)};
  for (const Rows<double>& bag : bags) {
    for (const auto& row : bag) {
      for (const double x : row) values.push_back(T(static_cast<float>(x)));
      weights.push_back(width > 0 ? static_cast<float>(row[0] + 3) : 3);
    }
    offsets.push_back(static_cast<Offset>(weights.size()));
  }
  weights.resize(weights.size() + spare);
  values.resize(weights.size() * width, T(spare_value));
  using Tensor = jagged::JaggedTensor<T, Space, Offset>;
  return {{to_backend(exec, values), std::ssize(weights), width},
          to_backend(exec, offsets),
          weighted ? typename Tensor::WeightBuffer(to_backend(exec, weights)) : std::nullopt};
}

/// Also checks that any weights have stayed with their values.
template <class T, class Offset>
Nested nested_of(const Exec& exec, const jagged::JaggedView<T, Space, Offset>& tensor) {
  const auto host = tensor.to_host(exec);
  Nested bags(host.size());
  for (Index b = 0; b < host.size(); ++b) {
    for (Index i = host.extent(b).first; i < host.extent(b).last; ++i) {
      auto& row = bags[b].emplace_back();
      for (const T x : host.value_rows().row(i)) row.push_back(static_cast<double>(x));
      if (host.is_weighted()) EXPECT_EQUAL(host.weights()[i], row.empty() ? 3 : row[0] + 3);
    }
  }
  return bags;
}

/// Rows that are laid out like a tensor's values. Checks that the spare ones are still
/// `spare_value`.
template <class T, class Value, class Offset>
Nested nested_like(const Exec& exec, const jagged::Matrix<T, Space>& rows,
                   const jagged::JaggedView<Value, Space, Offset>& tensor) {
  const auto offsets = to_vector(exec, tensor.offsets());
  const Rows<float> all = to_rows(exec, rows);
  for (Index i = 0; i < rows.rows(); ++i) {
    if (i < offsets.front() || i >= offsets.back())
      EXPECT_EQUAL(all[i], std::vector<float>(rows.cols(), spare_value));
  }
  return nested_of(exec, jagged::JaggedView<T, Space, Offset>(rows, tensor.offsets()));
}

template <class T = float>
jagged::Matrix<T, Space> spare_rows(const Exec& exec, Index rows, Index cols) {
  jagged::Matrix<T, Space> matrix(exec, rows, cols, jagged::uninitialized);
  jagged::fill(exec, matrix, T(spare_value));
  return matrix;
}

}  // namespace test
