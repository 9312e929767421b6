// Memory that an object keeps from call to call, while a graph may be captured.
#pragma once

#include <jagged/backend/optional_calls.hpp>

namespace jagged::detail {

template <class Exec>
bool in_capture(const Exec& exec) {
  if constexpr (HasCapture<Exec>) return is_capturing(exec);
  return false;
}

template <class Space>
class NoGrowth final : public MemoryResource<Space> {
 public:
  explicit NoGrowth(bool& in_graph) : in_graph_(in_graph), before_(std::exchange(in_graph, true)) {}

  void* allocate(std::size_t /*bytes*/, StreamHandle /*stream*/) override {
    in_graph_ = before_;  // a call that fails is in no graph
    fail<DeviceError>(
        "a GroupedIds or SparseGradient cannot grow while a graph is captured, or once it is in ",
        "one; fill it once before, from the same buffers");
  }
  void deallocate(void* /*pointer*/, std::size_t /*bytes*/,
                  StreamHandle /*stream*/) noexcept override {}

 private:
  bool& in_graph_;
  bool before_;
};

/// For an object that outlives any capture. What it took in one would belong to the graph, and
/// what it gave up afterwards a graph would still use. It keeps `in_graph` for this.
template <class Exec>
auto lasting_allocator(const Exec& exec, bool& in_graph) {
  auto allocator = exec.allocator();
  if (in_graph || in_capture(exec))
    allocator.resource = std::make_shared<NoGrowth<SpaceFor<Exec>>>(in_graph);
  return allocator;
}

}  // namespace jagged::detail
