// The configuration, storage and initial weights of one table.
#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include <jagged/core/matrix.hpp>
#include <jagged/embedding/lookup_plan.hpp>
#include <jagged/kernel/random.hpp>

namespace jagged {

struct TableConfig {
  std::string name;
  Index rows = 0;
  Index dim = 0;
  /// The keys that are looked up in this table. With none, the key is the table's name.
  std::vector<std::string> features = {};
  Pooling pooling = Pooling::sum;
  /// Weights start uniform within this distance of zero. By default, `sqrt(1 / rows)`.
  std::optional<float> init_bound = std::nullopt;
};

namespace detail {

/// Each call fills a few columns of one row, which spreads the division and the row's hash.
template <class T>
struct InitialWeights {
  static constexpr Index columns_per_call = 8;

  T* weights;
  Index dim;
  Index row_stride;
  std::uint64_t stream;
  float bound;

  JAGGED_HOST_DEVICE Index calls_per_row() const { return ceil_div(row_stride, columns_per_call); }

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index row = i / calls_per_row();
    const Index first = i % calls_per_row() * columns_per_call;
    const std::uint64_t row_stream = mix(stream, row);
    for (Index col = first; col < lesser(first + columns_per_call, row_stride); ++col) {
      const bool random = col < dim && bound != 0;
      weights[row * row_stride + col] = random ? uniform(mix(row_stream, col), bound) : 0.0f;
    }
  }
};

inline void check_config(const TableConfig& config) {
  if (config.name.empty()) fail<ShapeError>("TableConfig: a table needs a name");
  if (config.rows < 0 || config.dim < 1 || config.dim > INT32_MAX) {
    fail<ShapeError>("table '", config.name, "' is ", config.rows, " x ", config.dim,
                     ", but needs 0 or more rows and a width from 1 to ", INT32_MAX);
  }
  if (config.init_bound && !(std::isfinite(*config.init_bound) && *config.init_bound >= 0)) {
    fail<ShapeError>("table '", config.name, "': init_bound must be finite and not negative");
  }
}

/// The table's rows with their padding. On a device, rows longer than 16 bytes are padded to a
/// multiple of that, so that any width loads as vectors.
template <class T, class Exec>
Matrix<T, typename Exec::space_type> make_table(const Exec& exec, const TableConfig& config,
                                                std::uint64_t seed) try {
  using Space = typename Exec::space_type;
  constexpr Index vector = 16 / size_of<T>;
  const bool pad = !std::same_as<Space, Host> && config.dim > vector;
  Matrix<T, Space> storage(exec, config.rows, pad ? round_up(config.dim, vector) : config.dim,
                           uninitialized);
  const double rows = static_cast<double>(greater<Index>(config.rows, 1));
  const InitialWeights<T> init{storage.data(), config.dim, storage.cols(),
                               table_stream(seed, config.name),
                               config.init_bound.value_or(static_cast<float>(std::sqrt(1 / rows)))};
  for_each_index(exec, config.rows * init.calls_per_row(), init, 64);
  return storage;
} catch (const OutOfMemory& error) {
  fail<OutOfMemory>("table '", config.name, "': ", error.what());
} catch (const OverflowError& error) {
  fail<OverflowError>("table '", config.name, "': ", error.what());
}

}  // namespace detail
}  // namespace jagged
