// The lookup/ and request/ cases of the GPU benchmark.
#pragma once

#include <algorithm>
#include <memory>

#include "embeddings.cuh"
#ifdef JAGGED_CUDA_COMPILER
#include "../graph.cuh"
#endif

namespace bench {

namespace backend = jagged::detail::vendor;

/// Counts the ids of each block, as the lookup's kernel would deal them.
JAGGED_DEFERRED JAGGED_KERNEL(1)
void count_ids_of_blocks(JAGGED_IN_PLACE(backend::PooledLaunch) args, Index* rows) {
  JAGGED_SHARED(backend::RawStorage<backend::PooledTile>, storage);
  backend::PooledTile& tile = storage.get();
  if (backend::block_warp() == 0) backend::find_tile(args, tile);
  backend::sync_block();
  const Index first = tile.run.first_bag, bags = tile.run.bags;
  if (backend::thread() == 0)
    rows[backend::block_index()] = bags > 0 ? args.offsets[first + bags] - args.offsets[first] : 0;
}

/// With the whole batch, on an H100's 132 multiprocessors.
inline double imbalance(const Executor& exec, Shape shape) {
  shape.small_batch_size = shape.batch_size;
  Embeddings<float> all(exec, shape, /*small=*/true);
  const auto planned =
      backend::plan_launch(all.pooled_args(), Index{132} * backend::pooling_blocks<float, float>);
  jagged::Buffer<Index, Device> rows(exec, planned.blocks(), jagged::uninitialized);
  backend::launch<count_ids_of_blocks<>>("imbalance", rows.size(), launch_context(exec).stream,
                                         planned, rows.data());
  std::vector<float> counts = read_floats(exec, rows.data(), rows.size());
  std::erase(counts, 0);  // spare blocks end at once
  return std::ranges::max(counts) / std::ranges::min(counts);
}

template <class T>
Case looking_up(const std::shared_ptr<Embeddings<T>>& all) {
  Case made = all->describe(/*step=*/false);
  made.run = [all] { all->look_up(); };
  made.check = [all] { return all->check_lookup(); };
  return made;
}

template <class T>
MakeCase lookup_case(const Shape& shape, bool weigh_blocks = false) {
  return [=](const Executor& exec, bool small) {
    const auto all = std::make_shared<Embeddings<T>>(exec, shape, small);
    Case made = looking_up(all);
    if (shape.one_user) made.inputs.clear();
    if (weigh_blocks) made.imbalance = [exec, shape] { return imbalance(exec, shape); };
    return made;
  };
}

#ifdef JAGGED_CUDA_COMPILER
/// A request as a graph of one copy from pinned memory and one lookup.
inline MakeCase graph_case(const Shape& shape) {
  return [shape](const Executor& exec, bool small) {
    const auto all = std::make_shared<Embeddings<float>>(exec, shape, small);
    const Integers request = all->request();
    std::int32_t* address = nullptr;
    JAGGED_CHECKED(MallocHost, &address, request.size() * sizeof *address);
    const std::shared_ptr<std::int32_t> pinned(address, cudaFreeHost);
    std::ranges::copy(request, address);
    jagged::fill(exec, all->request_there(), -1);  // so that only the graph's copy makes it right

    const auto graph = std::make_shared<Graph>(exec, [&] {
      jagged::copy(exec, jagged::Span(address, std::ssize(request)), all->request_there());
      all->look_up();
    });
    if (graph->nodes() != 2) throw std::runtime_error("the graph has more than those two nodes");
    Case made = looking_up(all);
    made.run = [graph, pinned] { graph->replay(); };
    made.is_graph = true;
    made.inputs.clear();
    return made;
  };
}
#endif

inline Cases lookup_cases() {
  // When small, these are the shapes of cuEmbed's counters in targets.py.
  const auto one_table = [](int dim, int length) {
    return lookup_case<float>(
        {{4 * most_rows}, {dim}, {length}, (1 << 27) / (dim * length), 512, 160});
  };
  const auto request = [](Index samples, bool one_user = false) {
    Shape shape = mlperf_shape();
    shape.batch_size = shape.small_batch_size = samples;
    shape.one_user = one_user;
    return shape;
  };
  Cases cases{
      {"lookup/mlperf_uniform_fp32", lookup_case<float>(mlperf_shape(), /*weigh_blocks=*/true)},
      {"lookup/mlperf_uniform_fp16", lookup_case<jagged::Half>(mlperf_shape())},
      {"lookup/mlperf_power_law_fp32", lookup_case<float>(power_law_shape())},
      {"lookup/mixed_widths", lookup_case<float>(mixed_shape())},
      {"lookup/skewed_bags", lookup_case<float>(skewed_shape())},
      {"lookup/d128_length_20", one_table(128, 20)},
      {"lookup/d128_length_1", one_table(128, 1)},
      {"lookup/d16_length_20", one_table(16, 20)},
      {"request/batch_1", lookup_case<float>(request(1))},
      {"request/batch_64", lookup_case<float>(request(64))},
      {"request/batch_500", lookup_case<float>(request(500))},
      {"request/variable_500", lookup_case<float>(request(500, /*one_user=*/true))}};
#ifdef JAGGED_CUDA_COMPILER
  cases["request/graph_64"] = graph_case(request(64));
#endif
  return cases;
}

}  // namespace bench
