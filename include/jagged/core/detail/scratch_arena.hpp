// The temporary memory of one executor.
#pragma once

#include <mutex>

#include <jagged/core/detail/system/pages.hpp>
#include <jagged/core/memory.hpp>
#include <jagged/core/span.hpp>

namespace jagged::detail {

/// Hands out pieces of chunks that it neither moves nor frees while it lives: a warm call takes
/// nothing from the system, and a captured graph's addresses stay valid. A piece is reused at
/// once, which is safe because all work on it goes to one stream.
template <class Space>
class ScratchArena final : public MemoryResource<Space> {
 public:
  /// Throws if the arena must not grow now.
  using GrowthCheck = void (*)(std::size_t bytes, StreamHandle stream);

  explicit ScratchArena(const Allocator<Space>& upstream, GrowthCheck check_growth = nullptr)
      : upstream_(upstream), check_growth_(check_growth) {}

  ~ScratchArena() override {
    for (const Chunk& chunk : chunks()) {
      if (on_host<Space>) poison(chunk.start, chunk.size, false);
      upstream_.resource->deallocate(chunk.start, chunk.size, upstream_.stream);
    }
  }

  void* allocate(std::size_t bytes, StreamHandle /*stream*/) override {
    const std::lock_guard lock(mutex_);
    const std::size_t room = round_up(bytes, granule);
    Chunk& chunk = chunk_with_room(room);
    ++chunk.pieces;
    if (on_host<Space>) poison(chunk.start + chunk.used, bytes, false);
    return chunk.start + std::exchange(chunk.used, chunk.used + room);
  }

  void deallocate(void* pointer, std::size_t bytes, StreamHandle /*stream*/) noexcept override {
    const std::lock_guard lock(mutex_);
    auto* const piece = static_cast<std::byte*>(pointer);
    if (on_host<Space>) poison(piece, bytes, true);

    for (Chunk& chunk : chunks()) {
      if (address_of(piece) - address_of(chunk.start) >= chunk.size) continue;
      bytes = round_up(bytes, granule);
      if (piece + bytes == chunk.start + chunk.used) chunk.used -= bytes;
      if (--chunk.pieces == 0) chunk.used = 0;
      return;
    }
  }

  void reserve(Index bytes) {
    if (require_count("reserve_scratch: bytes", bytes) == 0) return;
    const std::lock_guard lock(mutex_);
    chunk_with_room(round_up(to_size(bytes), granule));
  }

 private:
  static constexpr std::size_t granule = 256;  // what CUB asks of its temporary storage

  struct Chunk {
    std::byte* start;
    std::size_t size;
    std::size_t used = 0;
    Index pieces = 0;
  };

  Span<Chunk> chunks() { return {&chunks_[0], count_}; }

  Chunk& chunk_with_room(std::size_t bytes) {
    std::size_t held = 0;
    for (Chunk& chunk : chunks()) {
      if (chunk.size - chunk.used >= bytes) return chunk;
      held += chunk.size;
    }
    if (check_growth_ != nullptr) check_growth_(bytes, upstream_.stream);
    const std::size_t size = greater(bytes, held);  // doubling keeps the chunks few
    void* const start = upstream_.resource->allocate(size, upstream_.stream);
    if (on_host<Space>) poison(start, size, true);
    return chunks_[count_++] = {static_cast<std::byte*>(start), size};
  }

  Allocator<Space> upstream_;
  GrowthCheck check_growth_;
  std::mutex mutex_;
  Chunk chunks_[64];  // enough to double past any address
  Index count_ = 0;
};

}  // namespace jagged::detail
