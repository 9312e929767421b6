// Host memory that runs out on demand.
#pragma once

#include <jagged/jagged.hpp>

namespace test {

/// Fails once, after `left` more allocations; never while that is negative.
struct FailingResource final : jagged::MemoryResource<jagged::Host> {
  void* allocate(std::size_t bytes, jagged::StreamHandle stream) override {
    if (left-- == 0) throw jagged::OutOfMemory("scarce");
    return upstream.allocate(bytes, stream);
  }
  void deallocate(void* pointer, std::size_t bytes, jagged::StreamHandle stream) noexcept override {
    upstream.deallocate(pointer, bytes, stream);
  }
  jagged::HostResource upstream;
  jagged::Index left = -1;
};

}  // namespace test
