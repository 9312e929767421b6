// The memory and the initial weights of a table.
#pragma once

#include <jagged/backend/detail/random.hpp>
#include <jagged/backend/optional_calls.hpp>
#include <jagged/tables/detail/table_block.hpp>
#include <jagged/tables/table_config.hpp>

namespace jagged::detail {

/// Each call fills a few columns of one row, which spreads the division and the row's hash.
template <class T>
struct InitialWeights {
  static constexpr Index columns_per_call = 8;

  T* weights;
  Index dim;
  Index row_stride;
  std::uint64_t stream;
  float bound;
  Origin origin;

  JAGGED_HOST_DEVICE Index calls_per_row() const { return ceil_div(row_stride, columns_per_call); }

  JAGGED_HOST_DEVICE void operator()(Index i) const {
    const Index row = i / calls_per_row();
    const Index first = i % calls_per_row() * columns_per_call;
    const std::uint64_t row_stream = mix(stream, origin.row + row);
    for (Index col = first; col < lesser(first + columns_per_call, row_stride); ++col) {
      const bool random = col < dim && bound != 0;
      weights[row * row_stride + col] =
          random ? uniform(mix(row_stream, origin.col + col), bound) : 0.0f;
    }
  }
};

/// Uninitialized rows with their padding. On a device, rows longer than 16 bytes are padded to a
/// multiple of that, so that any width loads as vectors. `owner` begins any error's message.
template <class T, class Exec>
JAGGED_NOINLINE Matrix<T, SpaceFor<Exec>> allocate_rows(const Exec& exec, const std::string& owner,
                                                        Placement placement, Index rows,
                                                        Index dim) {
  constexpr Index vector = 16 / size_of<T>;
  const bool pad = !on_host<SpaceFor<Exec>> && dim > vector;
  auto allocator = exec.allocator();
  const char* advice = "";
  if constexpr (HasManagedMemory<Exec>) {
    if (placement == Placement::managed) allocator = exec.managed_allocator();
    if (placement == Placement::device)
      advice = "; with Placement::managed a table stays in the host's memory";
  }
  try {
    return {allocator, rows, pad ? round_up(dim, vector) : dim, uninitialized};
  } catch (const OutOfMemory& error) {
    fail<OutOfMemory>(owner, ": ", error.what(), advice);
  } catch (const OverflowError& error) {
    fail<OverflowError>(owner, ": ", error.what());
  }
}

/// Makes a block, with the initial weights that it has in the whole. `owner` gets its memory.
template <class Exec, class T>
JAGGED_NOINLINE TableView<SpaceFor<Exec>> make_block(const Exec& exec, const TableConfig& config,
                                                     std::uint64_t seed, const TableBlock& block,
                                                     Share& owner) {
  if (overflows<T>(config.init_bound.value_or(0))) {
    fail<ValueError>("table '", config.name, "': init_bound is beyond ", to_string(format_of<T>));
  }
  const auto storage = share<Matrix<T, SpaceFor<Exec>>>(allocate_rows<T>(
      exec, message("table '", config.name, "'"), config.placement, block.rows, block.cols));
  const double all_rows = static_cast<double>(greater<Index>(config.rows, 1));
  const float bound = config.init_bound.value_or(static_cast<float>(__builtin_sqrt(1 / all_rows)));
  const std::uint64_t noise = table_stream(seed, config.name);
  const InitialWeights<T> init{storage->data(), block.cols, storage->cols(),
                               noise,           bound,      block.origin};
  for_each_index(exec, block.rows * init.calls_per_row(), init, 64);
  owner = storage;
  return TableView(storage->view().block(0, 0, block.rows, block.cols), config.name)
      .padded()
      .placed(config.placement)
      .with_origin(block.origin);
}

}  // namespace jagged::detail
