#pragma once

#include "support/backend.hpp"

namespace test {

/// The work that `enqueue` puts on the test stream. Capture fails if that waits or calls
/// cudaMalloc.
class Graph {
 public:
  template <class Enqueue>
  explicit Graph(const Enqueue& enqueue) {
    REQUIRE(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeGlobal) == cudaSuccess);
    try {
      enqueue();
    } catch (...) {
      cudaStreamEndCapture(stream(), &graph_);
      cudaGraphDestroy(graph_);
      throw;
    }
    REQUIRE(cudaStreamEndCapture(stream(), &graph_) == cudaSuccess);
    REQUIRE(cudaGraphInstantiate(&executable_, graph_) == cudaSuccess);
  }

  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  ~Graph() {
    cudaGraphExecDestroy(executable_);
    cudaGraphDestroy(graph_);
  }

  std::size_t nodes() const {
    std::size_t count = 0;
    REQUIRE(cudaGraphGetNodes(graph_, nullptr, &count) == cudaSuccess);
    return count;
  }

  void replay() const { REQUIRE(cudaGraphLaunch(executable_, stream()) == cudaSuccess); }

 private:
  cudaGraph_t graph_ = nullptr;
  cudaGraphExec_t executable_ = nullptr;
};

}  // namespace test
