// What a case of the GPU benchmark is, and the inputs that the cases share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include "vendor.cuh"

namespace bench {

using jagged::Device;
using jagged::Index;
using Integers = std::vector<std::int32_t>;

struct Case {
  /// Queues the work once.
  std::function<void()> run = {};
  /// After the first run: throws unless a sample of the result is right. Returns a part of it for
  /// the peers to be compared with.
  std::function<std::vector<float>()> check = {};
  /// The same work by CUB, if it has a call for it.
  std::function<void()> cub = nullptr;
  /// Of a lookup: the ids in its fullest block, over those in its emptiest.
  std::function<double()> imbalance = nullptr;
  bool is_graph = false;
  /// The least that must be read and written, if no row is found in a cache.
  Index read_bytes = 0;
  Index written_bytes = 0;
  /// How much less it is if no row moves twice.
  Index repeated_bytes = 0;
  /// All that the peers need to do the same, or nothing if they have no such call.
  std::map<std::string, Integers> inputs;
};

/// Makes a case: a small one, for an interpreter, or one that is many times the size of L2.
using MakeCase = std::function<Case(const Executor& exec, bool small)>;
using Cases = std::map<std::string, MakeCase>;

inline constexpr Index period = 251;

/// Element `i` of every table, gradient and list of values. Exact in fp16, and so are short sums.
inline float pattern(Index i) { return static_cast<float>(i % period - 125) / 128; }

/// Integers get 128 times the pattern. Made by copies, which an interpreter does at full speed.
template <class T>
jagged::Matrix<T, Device> patterned(const Executor& exec, Index rows, Index cols) {
  jagged::Matrix<T, Device> matrix(exec, rows, cols, jagged::uninitialized);
  const jagged::Span<T, Device> all = matrix.flat();
  std::vector<T> start;
  for (Index i = 0; i < std::min(period, all.size()); ++i)
    start.push_back(static_cast<T>(std::is_integral_v<T> ? 128 * pattern(i) : pattern(i)));
  jagged::copy(exec, start, all.subspan(0, std::ssize(start)));
  for (Index done = period; done < all.size(); done *= 2) {
    const Index more = std::min(done, all.size() - done);
    jagged::copy(exec, all.subspan(0, more), all.subspan(done, more));
  }
  exec.synchronize();
  return matrix;
}

template <class T>
jagged::Buffer<T, Device> to_device(const Executor& exec, const std::vector<T>& list) {
  jagged::Buffer<T, Device> buffer(exec, std::ssize(list), jagged::uninitialized);
  jagged::copy(exec, list, buffer);
  exec.synchronize();
  return buffer;
}

template <class T>
std::vector<float> read_floats(const Executor& exec, const T* data, Index count) {
  std::vector<T> host(static_cast<std::size_t>(count));
  jagged::copy(exec, jagged::Span<const T, Device>(data, count), host);
  exec.synchronize();
  return {host.begin(), host.end()};
}

inline void expect(double got, double right, Index where) {
  if (std::abs(got - right) <= 1e-3 * (1 + std::abs(right))) return;
  throw std::runtime_error("element " + std::to_string(where) + " is " + std::to_string(got) +
                           ", but should be " + std::to_string(right));
}

/// The median is 2, the mean 16, and the longest of a million many thousands.
inline std::int32_t skewed_length(std::mt19937_64& random) {
  return static_cast<std::int32_t>(std::lround(std::lognormal_distribution(0.8, 2.0)(random)));
}

inline jagged::Keys numbered_keys(Index count) {
  std::vector<std::string> names;
  for (Index key = 0; key < count; ++key) names.push_back("k" + std::to_string(key));
  return names;
}

}  // namespace bench
