#pragma once

#include "case.cuh"

namespace bench {

/// What `enqueue` puts on an executor's stream.
class Graph {
 public:
  Graph(const Executor& exec, const std::function<void()>& enqueue) : stream_(exec.stream()) {
    JAGGED_CHECKED(StreamBeginCapture, stream_, cudaStreamCaptureModeGlobal);
    enqueue();
    JAGGED_CHECKED(StreamEndCapture, stream_, &graph_);
    JAGGED_CHECKED(GraphInstantiate, &executable_, graph_);
  }

  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  ~Graph() {
    cudaGraphExecDestroy(executable_);
    cudaGraphDestroy(graph_);
  }

  std::size_t nodes() const {
    std::size_t count = 0;
    JAGGED_CHECKED(GraphGetNodes, graph_, nullptr, &count);
    return count;
  }

  void replay() const { JAGGED_CHECKED(GraphLaunch, executable_, stream_); }

 private:
  cudaStream_t stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace bench
