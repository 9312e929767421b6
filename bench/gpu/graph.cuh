#pragma once

#include "case.cuh"

namespace bench {

/// What `enqueue` puts on an executor's stream.
class Graph {
 public:
  Graph(const Executor& exec, const std::function<void()>& enqueue) : stream_(exec.stream()) {
    check_cuda(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal), "capture");
    enqueue();
    check_cuda(cudaStreamEndCapture(stream_, &graph_), "capture");
    check_cuda(cudaGraphInstantiate(&executable_, graph_), "cudaGraphInstantiate");
  }

  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  ~Graph() {
    cudaGraphExecDestroy(executable_);
    cudaGraphDestroy(graph_);
  }

  std::size_t nodes() const {
    std::size_t count = 0;
    check_cuda(cudaGraphGetNodes(graph_, nullptr, &count), "cudaGraphGetNodes");
    return count;
  }

  void replay() const { check_cuda(cudaGraphLaunch(executable_, stream_), "cudaGraphLaunch"); }

 private:
  cudaStream_t stream_;
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace bench
