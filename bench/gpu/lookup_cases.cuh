// The lookup/ and request/ cases of the GPU benchmark.
#pragma once

#include <algorithm>
#include <memory>

#include "embeddings.cuh"

namespace bench {

template <class T>
Case looking_up(const std::shared_ptr<Embeddings<T>>& all) {
  Case made = all->describe(/*step=*/false);
  made.run = [all] { all->look_up(); };
  made.check = [all] { return all->check_lookup(); };
  return made;
}

template <class T>
MakeCase lookup_case(const Shape& shape) {
  return [shape](const Executor& exec, bool small) {
    Case made = looking_up(std::make_shared<Embeddings<T>>(exec, shape, small));
    if (shape.one_user) made.inputs.clear();
    return made;
  };
}

/// A graph of one copy from pinned memory and one lookup.
class RequestGraph {
 public:
  RequestGraph(const Executor& exec, Embeddings<float>& all) : stream_(exec.stream()) {
    const Integers request = all.request();
    check_cuda(cudaMallocHost(&pinned_, request.size() * sizeof *pinned_), "cudaMallocHost");
    std::ranges::copy(request, pinned_);
    jagged::fill(exec, all.request_there(), -1);  // so that only the graph's copy makes it right

    check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), "capture");
    jagged::copy(exec, jagged::Span(pinned_, std::ssize(request)), all.request_there());
    all.look_up();
    check_cuda(cudaStreamEndCapture(stream_, &graph_), "capture");
    std::size_t nodes = 0;
    check_cuda(cudaGraphGetNodes(graph_, nullptr, &nodes), "cudaGraphGetNodes");
    if (nodes != 2) throw std::runtime_error("the graph has " + std::to_string(nodes) + " nodes");
    check_cuda(cudaGraphInstantiate(&executable_, graph_), "cudaGraphInstantiate");
  }

  RequestGraph(const RequestGraph&) = delete;
  RequestGraph& operator=(const RequestGraph&) = delete;

  ~RequestGraph() {
    cudaGraphExecDestroy(executable_);
    cudaGraphDestroy(graph_);
    cudaFreeHost(pinned_);
  }

  void replay() const { check_cuda(cudaGraphLaunch(executable_, stream_), "cudaGraphLaunch"); }

 private:
  cudaStream_t stream_;
  std::int32_t* pinned_ = nullptr;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

inline MakeCase graph_case(const Shape& shape) {
  return [shape](const Executor& exec, bool small) {
    const auto all = std::make_shared<Embeddings<float>>(exec, shape, small);
    Case made = looking_up(all);
    made.run = [graph = std::make_shared<RequestGraph>(exec, *all)] { graph->replay(); };
    made.inputs.clear();
    return made;
  };
}

inline Cases lookup_cases() {
  // When small, these are the shapes of cuEmbed's counters in targets.py.
  const auto one_table = [](int dim, int length) {
    return lookup_case<float>({{4 * most_rows}, {dim}, {length}, (1 << 27) / (dim * length), 512, 160});
  };
  const auto request = [](Index samples, bool one_user = false) {
    Shape shape = mlperf_shape();
    shape.batch_size = shape.small_batch_size = samples;
    shape.one_user = one_user;
    return shape;
  };
  return {{"lookup/mlperf_uniform_fp32", lookup_case<float>(mlperf_shape())},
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
          {"request/variable_500", lookup_case<float>(request(500, /*one_user=*/true))},
          {"request/graph_64", graph_case(request(64))}};
}

}  // namespace bench
