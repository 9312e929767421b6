// A deliberately naive model of the library, on nested vectors.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

namespace reference {

using Index = std::int64_t;

template <class T>
using Rows = std::vector<std::vector<T>>;

template <class T>
std::vector<T> flatten(const Rows<T>& rows) {
  std::vector<T> flat;
  for (const auto& row : rows) flat.insert(flat.end(), row.begin(), row.end());
  return flat;
}

template <class T>
std::vector<Index> lengths(const Rows<T>& bags) {
  std::vector<Index> result;
  for (const auto& bag : bags) result.push_back(std::ssize(bag));
  return result;
}

/// Calls `visit` with each list of `size` numbers from 0 to 2.
template <class Visit>
void each_list(Index size, const Visit& visit) {
  std::vector<Index> list(size);
  for (Index carry = -1; carry < size;) {
    visit(list);
    for (carry = 0; carry < size && ++list[carry] == 3; ++carry) list[carry] = 0;
  }
}

/// One bag, pooled in double precision. `weights` may be empty.
inline std::vector<double> pool(const Rows<float>& table, Index dim, const std::vector<Index>& ids,
                                const std::vector<float>& weights, bool mean) {
  std::vector<double> sum(dim);
  for (Index i = 0; i < std::ssize(ids); ++i) {
    const double weight = weights.empty() ? 1 : weights[i];
    for (Index c = 0; c < dim; ++c) sum[c] += weight * table[ids[i]][c];
  }
  if (mean && !ids.empty()) {
    for (double& x : sum) x /= static_cast<double>(ids.size());
  }
  return sum;
}

/// The same numbers from every standard library.
class Random {
 public:
  explicit Random(Index seed) : engine_(seed) {}

  Index below(Index limit) { return static_cast<Index>(engine_() % limit); }
  Index between(Index low, Index high) { return low + below(high - low + 1); }

  /// A multiple of 1/16 from -4 to 4: every storage type holds it, and its sums are exact.
  float exact() { return static_cast<float>(between(-64, 64)) / 16; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace reference
