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
struct NoGrowth final : MemoryResource<Space> {
  void* allocate(std::size_t /*bytes*/, StreamHandle /*stream*/) override {
    fail<DeviceError>(
        "a GroupedIds or SparseGradient cannot grow while a graph is captured; fill it ",
        "once before, from the same buffers");
  }
  void deallocate(void* /*pointer*/, std::size_t /*bytes*/,
                  StreamHandle /*stream*/) noexcept override {}
};

/// For an object that outlives any capture. What it took in one would belong to the graph.
template <class Exec>
auto lasting_allocator(const Exec& exec) {
  auto allocator = exec.allocator();
  if (in_capture(exec))
    allocator.resource = std::make_shared<NoGrowth<typename Exec::space_type>>();
  return allocator;
}

}  // namespace jagged::detail
